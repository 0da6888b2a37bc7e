//! The right to run a body, under both of the limits that can apply to it.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio::task::coop::unconstrained;

use super::limit::{Counted, Limit};
use super::queue::Want;
use crate::base::sync::locked;

/// The limits of one call.
pub(in crate::engine) struct Applicable {
    pub function: Option<Arc<Limit>>,
    pub origin: Option<Arc<Limit>>,
}

/// Its parts are taken back in order, the origin's first. So two bodies never wait for each other's.
pub(crate) struct Permit([Option<Part>; 2]);

/// A permit under one limit.
struct Part {
    limit: Arc<Limit>,
    _admitted: Option<Counted>,
    /// `None` while it is lent.
    working: Mutex<Option<Counted>>,
}

impl Applicable {
    /// `None` if the origin is paused, or for a load that does not wait, busy.
    ///
    /// The load may borrow once `may_borrow` has resolved.
    pub async fn acquire(
        &self,
        want: Want,
        may_borrow: impl Future<Output = ()>,
    ) -> Option<Permit> {
        let may_borrow = may_borrow.shared();
        let acquire = async |limit: &Option<Arc<Limit>>| match limit {
            Some(limit) => Part::acquire(limit, want, may_borrow.clone())
                .await
                .map(Some),
            None => Some(None),
        };
        let paused = async || match &self.origin {
            Some(origin) if want.is_refusable => origin.until_paused().await,
            _ => pending().await,
        };
        loop {
            // The origin comes last, since its rate and its pause count from the body's start.
            let function = tokio::select! {
                biased;
                function = acquire(&self.function) => function?,
                () = paused() => return None,
            };
            if want.waits && self.origin.is_some() {
                function.iter().for_each(Part::lend);
            }
            let permit = Permit([acquire(&self.origin).await?, function]);
            let Some(origin) = &self.origin else {
                return Some(permit);
            };
            // If a borrower keeps it waiting, its turn passes, and it would start too close to the next.
            let mut has_turn = unconstrained(permit.take_back()).now_or_never().is_some();
            if !has_turn {
                permit.take_back().await;
                has_turn = origin.another_turn().await;
            }
            if has_turn && !origin.is_paused() {
                return Some(permit);
            }
        }
    }
}

impl Permit {
    pub(in crate::engine) fn is_under(&self, limits: &Applicable) -> bool {
        let mut limits = limits.function.iter().chain(&limits.origin);
        limits.any(|limit| self.parts().any(|part| Arc::ptr_eq(&part.limit, limit)))
    }

    /// Lets others work in its place.
    pub fn lend(&self) {
        self.parts().for_each(Part::lend);
    }

    pub fn is_lent(&self) -> bool {
        self.parts().any(Part::is_lent)
    }

    /// Waits until its body may work again.
    pub async fn take_back(&self) {
        for part in self.0.iter().flatten() {
            if part.is_lent()
                && part.limit.limits_concurrency()
                && let Some((_place, grant)) = part.limit.enqueue(None)
            {
                part.set(grant.await.ok().map(|grant| grant.working));
            }
        }
        self.seize();
    }

    /// Takes it back at once, for a body that cannot be kept waiting.
    pub fn seize(&self) {
        let lent = self.parts().filter(|part| part.is_lent());
        lent.for_each(|part| part.set(Some(part.limit.seize())));
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.0.iter().flatten()
    }
}

impl Part {
    async fn acquire(
        limit: &Arc<Limit>,
        want: Want,
        may_borrow: impl Future<Output = ()>,
    ) -> Option<Self> {
        let (place, grant) = limit.enqueue(Some(want))?;
        let grant = tokio::select! {
            biased;
            grant = pin!(grant) => grant.ok()?,
            never = may_borrow.map(|()| place.let_borrow()).then(|()| pending()) => never,
        };
        Some(Self {
            limit: limit.clone(),
            _admitted: grant.admitted,
            working: Mutex::new(Some(grant.working)),
        })
    }

    fn lend(&self) {
        self.set(None);
    }

    fn is_lent(&self) -> bool {
        locked(self.working.lock()).is_none()
    }

    fn set(&self, working: Option<Counted>) {
        let before = std::mem::replace(&mut *locked(self.working.lock()), working);
        drop(before);
    }
}

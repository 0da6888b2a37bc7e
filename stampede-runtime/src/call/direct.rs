//! Reading and writing an entry without a load.

use std::time::Duration;

use super::keep::Fate;
use super::{Call, Context, Mode};
use crate::erased::{AnyValue, Value};
use crate::fence::Change;
use crate::flight::next_rank;
use crate::remote::{Ask, Claim, Reach, Settled, Want};
use crate::{Error, ErrorKind};

impl<V: Value> Call<V> {
    pub(crate) async fn peek(&self) -> Option<V> {
        self.0.peek().await.map(AnyValue::take)
    }

    pub(crate) async fn set(&self, value: V) -> Result<(), Error> {
        self.0.set(AnyValue::new(value)).await
    }
}

impl Context {
    async fn peek(&self) -> Option<AnyValue> {
        if self.refusal.is_some() {
            return None;
        }
        if let Some(held) = self.recall().filter(|held| self.now() < held.life.stale) {
            return Some(held.value);
        }
        let (remote, codec) = self.sharing()?;
        remote.first_attempt().await;
        self.read(remote, codec).await.map(|held| held.value)
    }

    async fn set(&self, value: AnyValue) -> Result<(), Error> {
        if let Some(refusal) = self.refusal {
            return Err(Error::new(ErrorKind::Limit, refusal));
        }
        let (core, order) = (self.core(), self.order(Change::Invalidate));
        let fate = match self.fate_of_given(&value) {
            Fate::Keep(life, weight) if self.mode != Mode::Bypass => Fate::Keep(life, weight),
            _ => return core.carry_out(order).await,
        };
        let unfinished = Unfinished(self);
        if let Some(remote) = &core.remote {
            // Connecting drops every copy.
            remote.first_attempt().await;
        }
        let Some((remote, _)) = self.sharing() else {
            std::mem::forget(unfinished);
            core.fences.invalidate(self.address);
            self.keep(&value, &fate, None, self.now(), &self.stamp(), next_rank());
            return match &core.remote {
                Some(remote) => remote.send(order, false).await,
                None => Ok(()),
            };
        };

        // It is written as a load would be, behind a fence, so that a write that is held up on its
        // way cannot undo a later invalidation. The next call makes the copy.
        let ask = Ask {
            want: Want::Replace,
            reject: None,
            oust: None,
        };
        let settled = match remote.claim(self.place(), ask).await {
            Claim::Granted(lock, _) => {
                lock.settle(self.settlement(&value, &fate), Reach::Variants)
                    .await
            }
            _ => Settled::Unavailable,
        };
        std::mem::forget(unfinished);
        match settled {
            Settled::Accepted { .. } | Settled::Fenced { .. } => Ok(()),
            Settled::Unavailable => core.carry_out(order).await,
        }
    }

    fn fate_of_given(&self, value: &AnyValue) -> Fate {
        // No load was timed, so XFetch goes by the last one.
        let mut delta = Duration::ZERO;
        self.with_copy(|copy| delta = copy.life.delta);
        self.fate(value, self.now(), delta)
    }
}

/// Turns a `set` that is cancelled into an invalidation, since the origin has changed either way.
struct Unfinished<'a>(&'a Context);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.core().begin(self.0.order(Change::Invalidate));
    }
}

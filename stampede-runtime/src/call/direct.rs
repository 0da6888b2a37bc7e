//! Reading and writing an entry without a load.

use std::time::Duration;

use super::keep::Fate;
use super::{Call, Context, Mode, Value};
use crate::fence::Change;
use crate::flight::next_rank;
use crate::remote::{Ask, Claim, Reach, Settled, Want};
use crate::{Error, ErrorKind};

impl<V: Value> Call<V> {
    pub(crate) async fn peek(&self) -> Option<V> {
        let call = &*self.0;
        if call.refusal.is_some() {
            return None;
        }
        if let Some(held) = call.recall().filter(|held| call.now() < held.life.stale) {
            return Some(held.value);
        }
        let (remote, codec) = call.sharing()?;
        remote.first_attempt().await;
        call.read(remote, codec).await.map(|held| held.value)
    }

    pub(crate) async fn set(&self, value: V) -> Result<(), Error> {
        let call = &*self.0;
        if let Some(refusal) = call.refusal {
            return Err(Error::new(ErrorKind::Limit, refusal));
        }
        let (core, order) = (call.core(), call.order(Change::Invalidate));
        let fate = match call.fate_of_given(&value) {
            Fate::Keep(life, weight) if call.mode != Mode::Bypass => Fate::Keep(life, weight),
            _ => return core.carry_out(order).await,
        };
        let unfinished = Unfinished(call);
        if let Some(remote) = &core.remote {
            // Connecting drops every copy.
            remote.first_attempt().await;
        }
        let Some((remote, _)) = call.sharing() else {
            std::mem::forget(unfinished);
            core.fences.invalidate(call.address);
            call.keep(&value, &fate, None, call.now(), &call.stamp(), next_rank());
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
        let settled = match remote.claim(call.place(), ask).await {
            Claim::Granted(lock, _) => {
                lock.settle(call.settlement(&value, &fate), Reach::Variants)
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
}

/// Turns a `set` that is cancelled into an invalidation, since the origin has changed either way.
struct Unfinished<'a, V>(&'a Context<V>);

impl<V> Drop for Unfinished<'_, V> {
    fn drop(&mut self) {
        self.0.core().begin(self.0.order(Change::Invalidate));
    }
}

impl<V: Value> Context<V> {
    fn fate_of_given(&self, value: &V) -> Fate {
        // No load was timed, so XFetch goes by the last one.
        let delta = self
            .instance
            .shelf
            .read(self.key.borrowed(), |item| item.status.life.delta);
        self.fate(value, self.now(), delta.unwrap_or(Duration::ZERO))
    }
}

//! Reading and writing an entry without a load.

use std::time::Duration;

use super::keep::Fate;
use super::{Call, Context, Mode, Value};
use crate::fence::Change;
use crate::flight::next_order;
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
        let (stamp, began) = (
            call.core().fences.stamp(call.core().scope, &call.scopes),
            call.now(),
        );
        let unfinished = Unfinished(call);
        let overwritten = call.mode != Mode::Bypass && call.overwrite_in_redis(&value).await;
        std::mem::forget(unfinished);
        if overwritten {
            return Ok(());
        }
        let invalidated = call.core().carry_out(call.order(Change::Invalidate)).await;
        // The address's stamp has to be new, since this call broke the last; the wider ones do not.
        let fresh_stamp = call.stamp();
        if call.mode != Mode::Bypass && stamp.is_intact() {
            call.keep(
                &value,
                &call.fate_of_given(&value),
                None,
                began,
                &fresh_stamp,
                next_order(),
            );
        }
        invalidated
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
    /// Writes as a load would, behind a fence, so that a write that is delayed on its way cannot
    /// undo a later invalidation.
    async fn overwrite_in_redis(&self, value: &V) -> bool {
        let Some((remote, _)) = self.sharing() else {
            return false;
        };
        remote.first_attempt().await;
        let ask = Ask {
            want: Want::Replace,
            reject: None,
            oust: None,
        };
        let Claim::Granted(lock, _) = remote.claim(self.place(), ask).await else {
            return false;
        };
        let settlement = self.settlement(value, &self.fate_of_given(value));
        matches!(
            lock.settle(settlement, Reach::Variants).await,
            Settled::Accepted { id: Some(_), .. }
        )
    }

    fn fate_of_given(&self, value: &V) -> Fate {
        // No load was timed, so XFetch goes by the last one.
        let delta = self
            .instance
            .shelf
            .read(&self.key, |item| item.status.load_time());
        self.fate(value, self.now(), delta.unwrap_or(Duration::ZERO))
    }
}

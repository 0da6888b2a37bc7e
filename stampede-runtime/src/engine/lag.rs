//! Loads that may read a replica which lacks a write.
//!
//! Such a value is given an early end as it is stored, and that passes to the values made from it. So nobody has to
//! come back to invalidate it, and it makes no difference who sent the invalidation. For that, a process applies
//! the log after it has taken a key's lock: an invalidation is then either known to it, or voids the lock.

use std::time::Duration;

use super::call::Call;
use crate::base::clock::Time;
use crate::model::invalidation::{ANY_SCOPE, Dependencies};

/// Processes hear an invalidation at slightly different times. With this, the next load is past the lag in all.
const MARGIN: Duration = Duration::from_millis(10);

/// When the value of a load that began then must end, if it may be from before a write.
pub(super) fn cap(call: &Call, dependencies: &Dependencies, began: Time) -> Option<Time> {
    let lag = Some(call.engine.settings.replica_lag).filter(|lag| !lag.is_zero())?;
    let (first, last) = call
        .engine
        .invalidations
        .changes_within_lag(call.scopes(dependencies), began)?;
    // A later change has voided the load, and the table may have dropped the one before it.
    Some(if last > began {
        began
    } else {
        first + lag + MARGIN
    })
}

/// Whether a load that begins now may be within the lag of a write.
pub(super) fn is_after_write(call: &Call, now: Time) -> bool {
    if call.engine.settings.replica_lag.is_zero() {
        return false;
    }
    // Its value may turn out to have any tag.
    let tags = Dependencies::new(call.policy.tags_from.iter().map(|_| ANY_SCOPE).collect());
    let is_out_of_touch = call.engine.invalidations.heard_at() < call.arrived
        || call
            .engine
            .redis
            .as_ref()
            .is_some_and(|redis| !redis.reaches_log());
    is_out_of_touch || cap(call, &tags, now).is_some()
}

/// Whether a value with this cap may have got it from [`cap`], and not from `ttl_from`.
pub(super) fn may_be_capped(call: &Call, cap: Time) -> bool {
    let lag = call.engine.settings.replica_lag;
    !lag.is_zero() && cap <= call.now() + lag + MARGIN * 2
}

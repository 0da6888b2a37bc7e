//! Reading and writing an entry without a load.

use std::time::Duration;

use super::call::{Call, Mode};
use super::stages::commit::{self, Admission, Load, PendingInvalidation};
use super::stages::{remote, serve};
use super::{context, copies};
use crate::local::{Rank, Rivals};
use crate::model::error::{Error, ErrorKind};
use crate::model::invalidation::{Author, Change};
use crate::model::value::{AnyValue, CachedValue};
use crate::redis::{Commit, Committed, Intent, LockReply, LockRequest, Redis, Superseded};

/// A plain `set` only invalidates if another task has changed its key within this time before it.
const SET_WINDOW: Duration = Duration::from_secs(1);

/// The value that a call would get without loading.
pub async fn peek(call: &Call) -> Option<AnyValue> {
    let is_servable = |cached: &CachedValue| call.now() < cached.expiry.stale;
    let mut found = copies::recall(call).filter(is_servable);
    if let (None, Some(redis)) = (&found, call.redis()) {
        redis.first_attempt().await;
        found = remote::peek(call, false)
            .await
            .flatten()
            .filter(is_servable);
    }
    // An entry may have been made outside the load that peeks at it.
    if let Some(context) = context::current() {
        serve::note_input(&context, call, found.as_ref());
    }
    found.map(|cached| cached.value)
}

/// A plain `set`. Its caller's commit came at some time before, and another writer's may have followed that.
pub async fn set(call: &Call, value: AnyValue) -> Result<(), Error> {
    let (engine, tasks_since) = (&call.engine, call.now() - SET_WINDOW);
    let unfinished = PendingInvalidation::new(
        engine,
        Vec::from_iter(
            call.refusal
                .is_none()
                .then(|| call.invalidation(Change::Invalidate)),
        ),
    );
    if let Some(redis) = &engine.redis {
        redis.first_attempt().await;
    }
    unfinished.take();
    let rivals = Rivals {
        author: Author::here(),
        operations_since: engine.invalidations.snapshot(),
        tasks_since,
    };
    set_unless(call, value, rivals).await
}

/// Stores the value, or only invalidates if the key has rivals.
///
/// Of two writers, the one whose invalidation comes later in the log always learns of the other's. So each
/// looks once more after its own, and takes its value back if need be.
pub(super) async fn set_unless(call: &Call, value: AnyValue, rivals: Rivals) -> Result<(), Error> {
    if let Some(refusal) = call.refusal {
        return Err(Error::new(ErrorKind::Limit, refusal));
    }
    let engine = &call.engine;
    let invalidation = || vec![call.invalidation(Change::Invalidate)];
    let announce = |delete| engine.announce(invalidation(), delete, rivals.author);
    let unfinished = PendingInvalidation::new(engine, invalidation());
    // A refresh that takes the lock just after this must find the write in the log. `lag.rs` says why.
    let is_logged = engine.settings.replica_lag.is_zero()
        || call.redis().is_none()
        || announce(false).await.is_ok();
    let now = call.now();
    // No load was timed, so XFetch goes by the last one.
    let load_time = copies::with_copy(call, |copy| copy.load_time()).unwrap_or_default();
    let load = Load {
        is_set: true,
        began: now - load_time,
        ended: now,
        snapshot: engine.invalidations.snapshot(),
        dependencies: Default::default(),
        inputs: Default::default(),
    };
    let (mut cached, admission) = commit::admit(call, value, &load);
    let has_rivals = |cached: &CachedValue| {
        engine
            .invalidations
            .has_rivals(call.scopes(&cached.dependencies), rivals)
    };
    let (Admission::Keep(weight), false) = (admission, !is_logged || has_rivals(&cached)) else {
        unfinished.take();
        return announce(true).await;
    };

    let is_written = match call.redis() {
        Some(redis) => write(call, redis, &cached, admission).await,
        None => false,
    };
    let mut sent = announce(!is_written).await;
    let has_heard = match &engine.redis {
        Some(redis) if sent.is_ok() => redis.catch_up_with_own().await,
        _ => true,
    };
    // A copy is made only now, or its own invalidation would end it. In Redis's tiers the next call makes it.
    (cached.checked, cached.confirmed) = (engine.invalidations.snapshot(), now);
    match has_heard && !has_rivals(&cached) {
        true if call.redis().is_none() => copies::keep(call, &cached, weight, Rank::next()),
        false if is_written && sent.is_ok() => sent = announce(true).await,
        _ => {}
    }
    unfinished.take();
    sent
}

/// Invalidates the entry if its value passes `test`, and says whether it did.
pub async fn invalidate_if(
    call: &Call,
    test: &(dyn Fn(&AnyValue) -> bool + Sync),
) -> Result<bool, Error> {
    let (engine, invalidation) = (&call.engine, vec![call.invalidation(Change::Invalidate)]);
    let mut redis_answered = false;
    if let Some(redis) = call.redis() {
        redis.first_attempt().await;
        // A value that a pause hides is served again afterwards.
        let stored = remote::peek(call, true).await;
        redis_answered = stored.is_some();
        if let Some(CachedValue {
            value,
            id: Some(id),
            ..
        }) = stored.flatten()
        {
            if test(&value) {
                let unfinished = PendingInvalidation::new(engine, invalidation.clone());
                let deleted = redis.delete_if(&call.entry_key(0), id).await;
                unfinished.take();
                // `Some(false)` says that another caller was first.
                if deleted != Some(false) {
                    let sent = engine.announce(invalidation, deleted.is_none(), Author::here());
                    return sent.await.map(|()| true);
                }
            }
            // A copy here may be of the value before, whose invalidation is still on its way.
            take_copy_if(call, test);
            return Ok(false);
        }
        // Another build may have the value in its own variant. This comes first, since nothing may be awaited
        // between taking the copy and announcing that: the announcement would void the load that replaces it.
        if redis_answered && copies::recall(call).is_some_and(|copy| test(&copy.value)) {
            redis_answered = redis.delete_other_variants(&call.entry_key(0)).await;
        }
    }
    if call.mode == Mode::Bypass || !take_copy_if(call, test) {
        if call.redis().is_some() && !redis_answered {
            let message = "Redis is out of reach, so the stored value could not be tested";
            return Err(Error::new(ErrorKind::Redis, message));
        }
        return Ok(false);
    }
    // If Redis has no value, its entry may be the lock of the load that replaces this one.
    engine
        .announce(invalidation, !redis_answered, Author::here())
        .await
        .map(|()| true)
}

/// Ends the copy in memory if it passes `test`. `true` for only one of several callers.
fn take_copy_if(call: &Call, test: &(dyn Fn(&AnyValue) -> bool + Sync)) -> bool {
    let (invalidations, function) = (&call.engine.invalidations, call.function());
    let taken = copies::with_copy(call, |copy| {
        let expiry = function.revalidate(copy, invalidations);
        expiry.is_some_and(|expiry| call.now() < expiry.kept)
            && test(&copy.value)
            && copy.invalidate()
    });
    taken == Some(true)
}

/// It is written as a load would be, behind a fence, so that a write that is held up on its way cannot
/// undo a later invalidation. `false` if the old value may still be there.
async fn write(call: &Call, redis: &Redis, cached: &CachedValue, admission: Admission) -> bool {
    let request = LockRequest {
        entry: call.entry_key(0),
        intent: Intent::Replace,
        reject: None,
        steal_from: None,
        life: call.policy.longest_life(),
        alive_until: None,
    };
    let Some(LockReply::Granted(lock, _)) = redis.get_or_lock(&[request]).await.pop() else {
        return false;
    };
    let is_intact = |_| call.is_unchanged(cached.checked, &cached.dependencies);
    let commit = Commit {
        lock,
        write: commit::write(call, cached, admission),
        superseded: Superseded::All,
    };
    match redis.commit(vec![commit], &is_intact).await[0] {
        Committed::Accepted { .. } => true,
        // With dependencies it may have been turned down here, before Redis saw it.
        Committed::Fenced { .. } => cached.dependencies.is_empty(),
        Committed::Unavailable => false,
    }
}

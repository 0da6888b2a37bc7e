//! A leader asks Redis, and gets a value, gets the lock, or learns that another process has it.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tracing::{Instrument, Span};

use crate::base::clock::Time;
use crate::encoding::codec::{Unreadable, digest_in};
use crate::engine::call::{Call, Mode};
use crate::engine::caller::Caller;
use crate::engine::machine::{Busy, Event, Found, LockAttempt, Need};
use crate::engine::reloads;
use crate::engine::slot::Slot;
use crate::model::expiry::Freshness;
use crate::model::invalidation::Snapshot;
use crate::model::value::{AnyValue, CachedValue};
use crate::redis::{Intent, LockReply, LockRequest, Redis, Stored};

/// A list is read in parts of this many keys. All are sent before any reply is awaited, so Redis works
/// on one while this process encodes the next or decodes the last.
const READ_PART: usize = 70;

/// A plain read is cheaper than the script for a hit, and a wasted round trip for a miss. So it comes
/// first for a list, for a function whose last look was a hit, and where a round trip is needed for
/// versions anyway.
pub async fn read(slots: &mut [Slot]) {
    let is_worth_it = |call: &Call, redis: &Redis| {
        let is_likely_found = call.item.is_some() || call.instance.found_last.load(Relaxed);
        call.mode == Mode::Read && (is_likely_found || !redis.knows_versions(&call.entry_key(0)))
    };
    let mut unread = Vec::new();
    for slot in slots.iter_mut().filter(|slot| slot.need() == Need::Read) {
        match slot
            .call
            .redis()
            .is_some_and(|redis| is_worth_it(&slot.call, redis))
        {
            true => unread.push(slot),
            false => slot.step(Event::NotFound),
        }
    }
    match unread.len() {
        0 => {}
        1..=READ_PART => Box::pin(read_part(&mut unread)).await,
        _ => drop(
            join_all(
                unread
                    .chunks_mut(READ_PART)
                    .map(read_part)
                    .collect::<Vec<_>>(),
            )
            .await,
        ),
    }
}

async fn read_part(slots: &mut [&mut Slot]) {
    let call = slots[0].call.clone();
    let (redis, checked) = (
        call.engine.redis.as_ref().expect("it is used"),
        call.engine.invalidations.snapshot(),
    );
    let entries: Vec<_> = slots.iter().map(|slot| slot.call.entry_key(0)).collect();
    let found = redis
        .read(&entries, Some(call.policy.longest_life()))
        .instrument(span(&call, entries.len()))
        .await;
    let (mut found, now) = (found.into_iter().flatten(), call.now());
    for slot in slots {
        // Only the script knows whether a value past its stale window is to be served.
        let stored = found
            .next()
            .flatten()
            .filter(|stored| now < stored.expiry.stale);
        if stored.is_some() {
            call.instance.found_last.store(true, Relaxed);
        }
        slot.step(stored.map_or(Event::NotFound, |stored| {
            on_found(slot, stored, checked, now)
        }));
    }
}

/// Asks once for each key's value or lock.
pub async fn lock(mut slots: Vec<&mut Slot>, caller: &Caller) {
    let is_shared = |slot: &&mut Slot| slot.call.redis().is_some();
    let unshared = slots.iter_mut().filter(|slot| !is_shared(slot));
    unshared.for_each(|slot| slot.step(Event::Granted(None)));
    let Some(redis) = &caller.call.engine.redis else {
        return;
    };
    let shared: Vec<_> = slots
        .iter_mut()
        .filter(|slot| is_shared(slot))
        .map(|slot| &mut **slot)
        .collect();
    if !shared.is_empty() {
        Box::pin(ask(redis, shared, caller)).await;
    }
    let will_load = |slot: &&mut Slot| slot.need() == Need::Load && !slot.call.is_bypassed();
    // A process that cannot know of recent writes keeps what it loads to itself. `lag.rs` says why.
    if !caller.call.engine.settings.replica_lag.is_zero()
        && slots.iter().any(will_load)
        && !Box::pin(redis.catch_up()).await
    {
        slots.into_iter().for_each(|slot| slot.lock = None);
    }
}

/// The value in Redis, whatever its stage, for a caller who will not load. `None` if Redis does not answer.
pub async fn peek(call: &Call, ignores_pause: bool) -> Option<Option<CachedValue>> {
    let (redis, checked) = (call.redis()?, call.engine.invalidations.snapshot());
    for slot in 0..LockAttempt::VARIANT_SLOTS {
        let Some(stored) = redis.read(&[call.entry_key(slot)], None).await?.pop()? else {
            break;
        };
        match decode(
            call,
            stored,
            checked,
            if ignores_pause { Time::MIN } else { Time::MAX },
        ) {
            Err(Unreadable::OtherType) => {}
            decoded => return Some(decoded.ok()),
        }
    }
    Some(None)
}

async fn ask(redis: &Redis, slots: Vec<&mut Slot>, caller: &Caller) {
    let engine = &caller.call.engine;
    let (checked, wakeups) = (engine.invalidations.snapshot(), redis.wakeups());
    let requests: Vec<_> = slots
        .iter()
        .map(|slot| lock_request(slot, caller))
        .collect();
    let replies = redis
        .get_or_lock(&requests)
        .instrument(span(&caller.call, requests.len()))
        .await;
    let (now, patience) = (engine.now(), engine.settings.patience);
    for (slot, reply) in slots.into_iter().zip(replies) {
        let has_waited = slot.machine.attempt.wait.is_some();
        if !slot.machine.is_refresh() && !has_waited {
            slot.call
                .instance
                .found_last
                .store(matches!(reply, LockReply::Found(_)), Relaxed);
        }
        let event = match reply {
            LockReply::Found(stored) => on_found(slot, stored, checked, now),
            LockReply::Granted(lock, stored) => {
                slot.lock = Some(lock);
                Event::Granted(
                    stored.and_then(|stored| decode(&slot.call, stored, checked, Time::MAX).ok()),
                )
            }
            LockReply::Busy(holder) => {
                slot.flight().inspect(|flight| flight.note_progress(now));
                Event::Busy(Busy {
                    holder,
                    wakeups,
                    now,
                    patience,
                })
            }
            LockReply::Unavailable => Event::Granted(None),
        };
        slot.step(event);
        if has_waited && matches!(slot.need(), Need::Nothing | Need::Load) {
            slot.call.note_wait();
        }
    }
}

fn span(call: &Call, keys: usize) -> Span {
    tracing::debug_span!(target: "stampede", "redis_read", function = &*call.function().name, keys)
}

fn lock_request<'a>(slot: &'a Slot, caller: &Caller) -> LockRequest<'a> {
    let (call, machine, attempt) = (&slot.call, &slot.machine, &slot.machine.attempt);
    // After a failure here, queueing for the lock again would add up every process's rounds.
    let has_failed = slot
        .flight()
        .is_some_and(|flight| flight.progress().failures > 0);
    let refreshed = machine.last().filter(|_| machine.is_refresh());
    LockRequest {
        entry: call.entry_key(attempt.variant_slot),
        intent: match call.mode {
            Mode::Forced => Intent::Replace,
            _ if machine.is_refresh() => Intent::Refresh,
            _ if attempt.bypasses() || has_failed => Intent::BypassLock,
            _ => Intent::Wait,
        },
        reject: attempt.reject.or(refreshed.and_then(|last| last.id)),
        steal_from: attempt.steal_from,
        life: call.policy.longest_life(),
        alive_until: caller.alive_until.clone(),
    }
}

fn on_found(slot: &Slot, stored: Stored, checked: Snapshot, now: Time) -> Event {
    let (id, failing, attempt) = (stored.id, stored.failing, &slot.machine.attempt);
    let has_looked = attempt.wait.is_some() || attempt.reject.is_some();
    let hidden_until = if has_looked {
        slot.call.arrived
    } else {
        Time::MAX
    };
    let value = decode(&slot.call, stored, checked, hidden_until);
    let is_due =
        (value.iter()).any(|it| it.expiry.freshness(now, fastrand::f64) == Freshness::Refresh);
    Event::Found(Found {
        id,
        value,
        failing,
        is_due,
        now,
    })
}

/// `checked` was taken before the request was sent. An operator's pause hides the values that were loaded
/// up to `hidden_until`.
fn decode(
    call: &Call,
    stored: Stored,
    checked: Snapshot,
    hidden_until: Time,
) -> Result<CachedValue, Unreadable> {
    let encoded = stored.encoded.ok_or(Unreadable::Corrupt)?;
    let codec = if encoded.is_error {
        &call.errors.negative_codec
    } else {
        &call.instance.codec
    };
    let value = codec
        .as_ref()
        .ok_or(Unreadable::Corrupt)?
        .decode(&encoded.envelope)?;
    let value = match call.errors.negative_type {
        _ if !encoded.is_error => value,
        Some(error_type) => AnyValue::negative_error(error_type, value),
        None => return Err(Unreadable::Corrupt),
    };
    let expiry = call.overridden(
        call.policy.adopt(&value, stored.expiry),
        &encoded.dependencies,
        hidden_until,
    );
    let cached = CachedValue {
        expiry: expiry.ok_or(Unreadable::Corrupt)?,
        value,
        id: Some(stored.id),
        confirmed: stored.confirmed,
        checked,
        dependencies: encoded.dependencies,
    };
    let digest = digest_in(&encoded.envelope).filter(|_| !encoded.is_error);
    reloads::note_read(call, &cached, digest);
    Ok(cached)
}

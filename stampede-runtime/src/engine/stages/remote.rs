//! A leader asks Redis, and gets a value, gets the lock, or learns that another process has it.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tracing::{Instrument, Span};

use crate::base::clock::Time;
use crate::encoding::codec::Unreadable;
use crate::engine::call::{Call, Mode};
use crate::engine::caller::Caller;
use crate::engine::decode::Look;
use crate::engine::machine::{Busy, Event, Found, LockAttempt, Need};
use crate::engine::slot::Slot;
use crate::model::expiry::Freshness;
use crate::model::value::CachedValue;
use crate::redis::{EntryKey, Intent, LockReply, LockRequest, Redis, Stored};

/// A list is read in parts of this many keys. All are sent before any reply is awaited, so Redis works
/// on one while this process encodes the next or decodes the last.
const READ_PART: usize = 70;

/// A plain read is cheaper than the script for a hit, and a wasted round trip for a miss. So it comes
/// first for a list, under `migrate_from`, for a function whose last look was a hit, and where a round trip is needed for
/// versions anyway.
pub async fn read(slots: &mut [Slot]) {
    let is_worth_it = |call: &Call, redis: &Redis| {
        let is_likely_found = call.item.is_some()
            || call.old_variant.is_some()
            || call.instance.found_last.load(Relaxed);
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
    let (look, migrates) = (
        Look::new(&slots[0].call),
        slots[0].call.old_variant.is_some(),
    );
    read_variant(slots, look).await;
    if migrates {
        let mut missing: Vec<_> = slots
            .iter_mut()
            .map(|slot| &mut **slot)
            .filter(|slot| slot.need() == Need::Read)
            .collect();
        if !missing.is_empty() {
            Box::pin(read_variant(
                &mut missing,
                Look {
                    is_for_old_type: true,
                    ..look
                },
            ))
            .await;
        }
    }
    slots.iter_mut().for_each(|slot| slot.step(Event::NotFound));
}

async fn read_variant(slots: &mut [&mut Slot], look: Look) {
    let call = slots[0].call.clone();
    let redis = call.engine.redis.as_ref().expect("it is used");
    let entries: Vec<_> = slots
        .iter()
        .map(|slot| entry_key(&slot.call, look, 0))
        .collect();
    let found = redis
        .read(&entries, Some(call.policy.longest_life()))
        .instrument(span(&call, entries.len()))
        .await;
    let now = call.now();
    for (slot, stored) in slots.iter_mut().zip(found.unwrap_or_default()) {
        match stored {
            Some(stored) if now < stored.expiry.stale => {
                call.instance.found_last.store(true, Relaxed);
                let mut found = found_in(slot, stored, look, now);
                // Only the present type has further slots to try.
                if look.is_for_old_type {
                    found.value = found.value.map_err(|_| Unreadable::Corrupt);
                }
                slot.step(Event::Found(found));
            }
            Some(stored) if look.is_for_old_type => {
                slot.machine.note_last(look.decode(&slot.call, stored).ok())
            }
            // Only the script knows whether a value past its stale window is to be served.
            _ => {}
        }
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
    let (redis, hidden_until) = (
        call.redis()?,
        if ignores_pause { Time::MIN } else { Time::MAX },
    );
    let look = Look {
        hidden_until,
        ..Look::new(call)
    };
    let old = call.old_variant.map(|_| Look {
        is_for_old_type: true,
        ..look
    });
    for look in [look].into_iter().chain(old) {
        for slot in 0..LockAttempt::VARIANT_SLOTS {
            let stored = redis
                .read(&[entry_key(call, look, slot)], None)
                .await?
                .pop()?;
            match stored.map(|stored| look.decode(call, stored)) {
                Some(Ok(value)) => return Some(Some(value)),
                Some(Err(Unreadable::OtherType)) => {}
                _ => break,
            }
        }
    }
    Some(None)
}

fn entry_key(call: &Call, look: Look, slot: u8) -> EntryKey<'_> {
    EntryKey {
        variant: look.variant(call),
        ..call.entry_key(slot)
    }
}

async fn ask(redis: &Redis, slots: Vec<&mut Slot>, caller: &Caller) {
    let engine = &caller.call.engine;
    let (look, wakeups) = (Look::new(&caller.call), redis.wakeups());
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
            LockReply::Found(stored) => Event::Found(found_in(slot, stored, look, now)),
            LockReply::Granted(lock, stored) => {
                slot.lock = Some(lock);
                Event::Granted(stored.and_then(|stored| look.decode(&slot.call, stored).ok()))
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

fn found_in(slot: &Slot, stored: Stored, look: Look, now: Time) -> Found {
    let (id, failing, attempt) = (stored.id, stored.failing, &slot.machine.attempt);
    let has_looked = attempt.wait.is_some() || attempt.reject.is_some();
    let hidden_until = if has_looked {
        slot.call.arrived
    } else {
        Time::MAX
    };
    let value = Look {
        hidden_until,
        ..look
    }
    .decode(&slot.call, stored);
    let is_due =
        (value.iter()).any(|it| it.expiry.freshness(now, fastrand::f64) == Freshness::Refresh);
    Found {
        id,
        value,
        failing,
        is_due,
        now,
    }
}

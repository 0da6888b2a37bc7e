//! Deduplication within the process: each key joins its flight, and its leader looks in memory once more.

use crate::engine::call::Mode;
use crate::engine::caller::Caller;
use crate::engine::copies;
use crate::engine::flight::FlightKind;
use crate::engine::machine::{Event, Need, Sharing};
use crate::engine::slot::{Part, Slot};
use crate::model::invalidation::Dependencies;
use crate::model::value::CachedValue;

/// Each key that is in no flight joins one, to lead it or to wait.
///
/// A caller with a permit does not wait for a leader that has none. Otherwise each invalidation would send its
/// key to the back of the queue.
pub fn join<'a>(slots: impl Iterator<Item = &'a mut Slot>, caller: &Caller, has_permit: bool) {
    let (engine, now) = (&caller.call.engine, caller.call.now());
    for slot in slots.filter(|slot| slot.need() == Need::Flight) {
        let call = &slot.call;
        let snapshot = || engine.invalidations.snapshot();
        let is_current = |since| call.is_unchanged(since, &Dependencies::default());
        let waiter =
            (call.function().flights).join(&call.key, flight_kind(slot), now, snapshot, is_current);
        let event;
        let turn = match waiter.try_lead(now, engine.settings.patience) {
            Err(waiter) if has_permit => waiter.replace_queued_leader(now),
            turn => turn,
        };
        (slot.part, event) = match turn {
            Ok(guard) => {
                guard.set_liveness(caller.alive_until.clone());
                (Part::Leads(guard), Event::Led)
            }
            Err(waiter) => (Part::Waits(waiter), Event::Followed),
        };
        slot.step(event);
    }
}

/// Checks each leader's flight and memory again, since either may have changed while it waited.
pub fn recall<'a>(slots: impl Iterator<Item = &'a mut Slot>) {
    for slot in slots.filter(|slot| slot.need() == Need::Copy) {
        let (call, flight) = (&*slot.call, slot.flight().expect("it leads one"));
        if flight.outcome().is_some() {
            slot.take_outcome();
            continue;
        }
        // Work that began before an invalidation is of no use to anyone who has not done it yet.
        let is_replaced = matches!(&slot.part, Part::Leads(guard) if guard.is_replaced());
        if is_replaced || !call.is_current(flight.snapshot()) {
            slot.step(Event::Outdated {
                needs_younger: false,
            });
            continue;
        }
        let (copy, now) = (copies::recall(call), call.now());
        let suits_outer_load = |copy: &CachedValue| {
            let trusted_until = call.trusted_until(copy.confirmed);
            call.collector().is_none()
                || call
                    .function()
                    .suits_a_load(&copy.expiry, trusted_until, now)
        };
        let suits = call.mode == Mode::Read && copy.as_ref().is_some_and(suits_outer_load);
        // Another caller may have tried a refresh since this one fell due.
        let backs_off = slot.machine.is_refresh()
            && copies::with_copy(call, |it| it.backs_off(now)) == Some(true);
        slot.step(if backs_off {
            Event::Followed
        } else {
            Event::Recalled { copy, suits, now }
        });
    }
}

fn flight_kind(Slot { call, machine, .. }: &Slot) -> FlightKind {
    match call.mode {
        Mode::Bypass => FlightKind::Private,
        Mode::Forced if machine.sharing() == Sharing::Alone => FlightKind::Private,
        Mode::Forced if call.refreshes_inputs() => FlightKind::Refreshed,
        Mode::Forced => FlightKind::Forced,
        Mode::Read if machine.sharing() == Sharing::Alone => FlightKind::Second,
        // Without copies, other callers go on finding the old value in Redis, and must not wait for this.
        Mode::Read if machine.is_refresh() && !call.keeps_copies() => FlightKind::Refresh,
        Mode::Read if machine.needs_younger && call.redis().is_some() => FlightKind::Younger,
        Mode::Read => FlightKind::Read,
    }
}

//! Waiting for the loads of other callers and processes, unless they are waiting for this call.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tracing::Instrument;

use super::give_up::give_up;
use super::permit::Admitted;
use crate::base::clock::Time;
use crate::engine::answer::Outcome;
use crate::engine::caller::Caller;
use crate::engine::flight::Flight;
use crate::engine::machine::{Event, Need, Sharing};
use crate::engine::nesting::{NestedWait, WaitingLoads};
use crate::engine::slot::{Part, Slot};

/// How long a caller that has queued for a permit keeps it while it waits for a lock. The lock's holder may
/// be about to release it for want of that permit, and the two would then swap again and again.
const PERMIT_KEPT: Duration = Duration::from_millis(20);

/// Waits until a key has something to do, or all are done.
pub async fn wait(slots: &mut [Slot], caller: &mut Caller, admitted: &mut Option<Admitted>) {
    admitted.take_if(|_| !slots.iter().any(|slot| slot.machine.is_blocked()));
    if leave_cycles(slots, caller) {
        return;
    }
    let nested = caller
        .outer()
        .map(|outer| Arc::new(NestedWait(outer.clone())));
    for (nested, flight) in nested.iter().flat_map(|it| {
        slots
            .iter()
            .filter_map(awaited)
            .map(move |flight| (it, flight))
    }) {
        flight.add_nested_wait(nested);
    }
    caller.note_wait();

    // A run that it shares counts as its own body.
    let shared_since = matches!(slots[0].part, Part::Lent(..)).then(|| caller.call.now());
    let deadline = if shared_since.is_some() {
        caller.fallback_deadline()
    } else {
        caller.deadline()
    };
    let call = caller.call.clone();
    let clock = &call.engine.settings.clock;
    let span = tracing::debug_span!(target: "stampede", "wait", function = &*call.function().name, key = %call.address);
    // There may be many thousands of waiters, and most wait for a flight alone. So the other futures are
    // boxed where they are needed, and this one is pinned, which keeps it from being held twice.
    let (cycle, locks) = (until_cycle(slots, caller), wait_for_locks(slots, caller));
    let release_permit = admitted.is_some().then(|| {
        Box::pin(async {
            clock.sleep(PERMIT_KEPT).await;
            *admitted = None;
            pending().await
        })
    });
    let news = async {
        tokio::select! {
            biased;
            Some(never) = OptionFuture::from(release_permit) => never,
            () = wait_for_flights(slots) => false,
            Some(()) = OptionFuture::from(cycle) => false,
            Some(may_be_cycle) = OptionFuture::from(locks) => may_be_cycle,
        }
    };
    let news = clock.until(deadline, pin!(news)).instrument(span).await;
    shared_since.inspect(|&since| caller.note_run(call.now().since(since), true));
    match news {
        None => {
            give_up(
                slots,
                caller,
                caller.refusal().filter(|_| shared_since.is_none()),
            )
            .await
        }
        Some(may_be_cycle) => {
            let blocked = slots.iter_mut().filter(|slot| slot.machine.is_blocked());
            blocked.for_each(|slot| {
                slot.step(if may_be_cycle {
                    Event::Cycle
                } else {
                    Event::Recheck
                })
            });
        }
    }
}

/// Returns when a key that waits in a flight has something to do, or all are answered and none is blocked.
async fn wait_for_flights(slots: &mut [Slot]) {
    if let [slot] = slots
        && awaited(slot).is_some()
    {
        wait_for_flight(slot).await;
        return;
    }
    let is_blocked = slots.iter().any(|slot| slot.machine.is_blocked());
    let waiting = slots.iter_mut().filter(|slot| awaited(slot).is_some());
    let mut waits: FuturesUnordered<_> = waiting.map(wait_for_flight).collect();
    while let Some(need) = waits.next().await {
        if need != Need::Nothing {
            // Keys that were given up together are loaded together.
            while let Some(Some(_)) = waits.next().now_or_never() {}
            return;
        }
    }
    if is_blocked {
        pending().await
    }
}

async fn wait_for_flight(slot: &mut Slot) -> Need {
    let settings = &slot.call.engine.settings;
    match &mut slot.part {
        Part::Waits(waiter) => match waiter.wait(&settings.clock, settings.patience).await {
            Some(guard) => {
                slot.part = Part::Leads(guard);
                slot.step(Event::Led);
            }
            None => slot.take_outcome(),
        },
        Part::Lent(flight, back) => tokio::select! {
            biased;
            Ok(own) = back => *slot = own,
            () = flight.until(|progress| progress.finished) => slot.take_outcome(),
            () = settings.clock.sleep(settings.patience) => slot.step(Event::RestartUnshared),
        },
        Part::None | Part::Leads(_) => {}
    }
    slot.need()
}

/// The flight in which the key waits for another caller.
fn awaited(slot: &Slot) -> Option<&Arc<Flight<Outcome>>> {
    slot.flight()
        .filter(|_| !matches!(slot.part, Part::Leads(_)))
}

/// The same, if the key would rather be loaded a second time than be in a cycle.
///
/// A run of several items waits for the inputs of all, so an item's input may be in the same run, or in one
/// that waits for it. Any other cycle is in the data itself, and loading again would not end it.
fn breakable(slot: &Slot) -> Option<&Arc<Flight<Outcome>>> {
    awaited(slot).filter(|_| slot.call.item.is_some() && slot.machine.sharing() != Sharing::Alone)
}

/// `true` if a key was in a cycle.
fn leave_cycles(slots: &mut [Slot], caller: &Caller) -> bool {
    let Some(held_up) = caller
        .outer()
        .filter(|_| caller.call.item.is_some())
        .map(WaitingLoads::find)
    else {
        return false;
    };
    let in_cycle =
        |slot: &&mut Slot| breakable(slot).is_some_and(|flight| flight.is_among(&held_up));
    slots
        .iter_mut()
        .filter(in_cycle)
        .map(|slot| slot.step(Event::Cycle))
        .count()
        > 0
}

/// Resolves when a later call has closed a cycle.
fn until_cycle(slots: &[Slot], caller: &Caller) -> Option<BoxFuture<'static, ()>> {
    let flights: Vec<_> = slots.iter().filter_map(breakable).cloned().collect();
    let outer = caller.outer().filter(|_| !flights.is_empty())?.clone();
    let call = caller.call.clone();
    Some(Box::pin(async move {
        let due = |held_up: &_| match flights.iter().any(|flight| flight.is_among(held_up)) {
            true => Time::MIN,
            false => Time::MAX,
        };
        outer.until(&call.engine.settings.clock, due).await;
    }))
}

/// Resolves when a lock that a key is blocked on may have been released, or with `true` when it may be in a cycle.
///
/// What another process waits for cannot be seen. But a cycle needs a run of several items, so only a call that
/// holds up such a run stops waiting, once that run has lasted `cycle_wait`.
fn wait_for_locks(slots: &[Slot], caller: &Caller) -> Option<BoxFuture<'static, bool>> {
    let blocked = || slots.iter().filter(|slot| slot.machine.is_blocked());
    let waits = blocked().filter_map(|slot| slot.machine.attempt.wait);
    let first = waits.map(|it| (it.since, it.until, it.wakeups, it.polls));
    let (since, until, wakeups, polls) =
        first.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1), a.2.min(b.2), a.3.min(b.3)))?;
    let call = caller.call.clone();
    let listener = (call.engine.redis.as_ref()?)
        .listen(blocked().map(|slot| slot.call.address).collect(), wakeups);
    let leader = caller.as_leader_of(blocked().filter_map(Slot::flight));
    Some(Box::pin(async move {
        let settings = &call.engine.settings;
        let due = |held_up: &WaitingLoads| match held_up
            .iter()
            .filter_map(|load| load.several_keys_since)
            .min()
        {
            Some(began) => (began + settings.cycle_wait()).max(since + settings.cycle_wait() / 5),
            None => Time::MAX,
        };
        tokio::select! {
            biased;
            () = leader.until(&settings.clock, due) => true,
            () = listener.wait(until.since(call.now()), polls) => false,
        }
    }))
}

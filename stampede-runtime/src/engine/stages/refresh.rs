//! Refreshes that their caller does not wait for. They take the same path as any call, in a task of their own.

use std::future::pending;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::join;
use crate::base::clock::{AtomicTime, Clock};
use crate::base::driver;
use crate::engine::body::Body;
use crate::engine::caller::Caller;
use crate::engine::machine::{Event, Need};
use crate::engine::slot::Slot;

type Resolve = for<'a> fn(&'a mut [Slot], &'a mut Caller, &'a Body) -> BoxFuture<'a, ()>;

/// Answers the keys that are due with their last values, and refreshes them together in a new task,
/// unless the function is running as many refreshes as it may.
pub async fn detach(slots: &mut [Slot], body: &Body, resolve: Resolve) {
    let is_due = |slot: &Slot| slot.machine.is_refresh() && slot.need() == Need::Flight;
    if !slots.iter().any(is_due) {
        return;
    }
    let Some(body) = body.for_task().await else {
        return;
    };
    let take = |slot: &mut Slot| {
        let mut refresh = Slot::with(slot.call.clone(), slot.machine.clone());
        refresh.is_counted = true;
        slot.step(Event::Followed);
        refresh
    };
    let mut due: Vec<_> = slots
        .iter_mut()
        .filter(|slot| is_due(slot))
        .map(take)
        .collect();
    let call = due[0].call.clone();
    let Some(room) = call.function().try_refresh() else {
        return;
    };
    // A test's paused clock can jump past a lease before the task has had a chance to run.
    let settings = &call.engine.settings;
    let alive_until = matches!(settings.clock, Clock::System)
        .then(|| Arc::new(AtomicTime::new(call.now() + settings.lease)));
    let mut caller = Caller::of_refresh(&call, alive_until.clone());
    join::join(due.iter_mut(), &caller, false);
    let Some(first) = due.iter().find(|slot| !slot.is_done()) else {
        return;
    };

    let body = Body::InRefresh(body.clone(), first.call.span(true, true));
    let running = (room, call.engine.refreshes.subscribe());
    driver::spawn_on(&driver::callers_runtime(), async move {
        // If the runtime is blocked and this time is not renewed, other callers take over within a lease.
        let stay_alive = async {
            let settings = &call.engine.settings;
            while let Some(alive_until) = &alive_until {
                alive_until.set(call.now() + settings.lease);
                settings.clock.sleep(settings.lease / 4).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            () = stay_alive => {}
            () = resolve(&mut due, &mut caller, &body) => {}
        }
        drop(running);
    });
}

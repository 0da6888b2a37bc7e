//! Which keys the next run of the body has, and where it runs.

use std::time::Duration;

use super::permit::{self, Admitted};
use super::run::Run;
use super::{background, serve};
use crate::engine::body::Body;
use crate::engine::call::Mode;
use crate::engine::caller::Caller;
use crate::engine::machine::{Event, Need, Sharing};
use crate::engine::slot::{AnySlot, Slot};

/// The keys with this need that one run has room for. The others leave their flights and locks, so
/// whoever else wants them meanwhile loads them, and need not wait for this caller's earlier runs.
pub fn next_run(slots: &mut [Slot], need: Need) -> Vec<&mut Slot> {
    let mut room = slots[0].call.policy.batch_size.max(1);
    let mut is_empty = true;
    let fits = |slot: &mut &mut Slot| {
        // One that has waited for a lock will most likely get a value.
        if need == Need::Lock && slot.machine.attempt.wait.is_some() {
            return true;
        }
        let is_alone = slot.machine.sharing() == Sharing::Alone;
        if room == 0 || is_alone && !is_empty {
            slot.step(Event::NoRoom);
            return false;
        }
        (room, is_empty) = (if is_alone { 0 } else { room - 1 }, false);
        true
    };
    let mut run: Vec<_> = slots
        .iter_mut()
        .filter(|slot| slot.need() == need)
        .collect();
    run.retain_mut(fits);
    run
}

/// Brings back enough postponed keys to fill one run.
pub fn resume_postponed(slots: &mut [Slot]) {
    let room = slots[0].call.policy.batch_size.max(1);
    let postponed = slots.iter_mut().filter(|slot| slot.need() == Need::Room);
    postponed.take(room).for_each(|slot| slot.step(Event::Room));
}

/// Loads a run of the caller's own keys, if it has a permit or one is free.
pub async fn load_own(
    slots: &mut [Slot],
    admitted: Option<Admitted>,
    caller: &mut Caller,
    body: &Body,
) {
    // A caller in its body or in a queue cannot watch the locks of its other keys.
    let blocked = slots.iter_mut().filter(|slot| slot.machine.is_blocked());
    blocked.for_each(|slot| slot.step(Event::NoRoom));
    let granted = next_run(slots, Need::Load);
    let admitted = match admitted {
        None => permit::try_admit(caller).await,
        admitted => admitted,
    };
    let may_go_on = match admitted {
        Some(admitted) => load(granted, admitted, caller, body).await,
        None => false,
    };
    for slot in slots {
        slot.take_back();
        if !may_go_on {
            slot.step(Event::NotNow);
        }
    }
}

/// Runs the body for these keys, which are all the caller's own or else begin with its own.
///
/// `false` if it was a refresh, and was dropped because it had taken too long to be of use.
pub async fn load<S: AnySlot>(
    mut slots: Vec<S>,
    admitted: Admitted,
    caller: &mut Caller,
    body: &Body,
) -> bool {
    let timeout = caller.time_for_run(|| slots.iter().all(|slot| slot.fallback().is_some()));
    if timeout == Some(Duration::ZERO) && caller.call.errors.timeout != timeout {
        // The body would have no time at all, which says nothing of the origin.
        caller.has_fallen_back = false;
        return true;
    }
    let (call, began) = (
        caller.call.clone(),
        caller.has_deadlines().then(|| caller.call.now()),
    );
    call.engine
        .redis
        .iter()
        .for_each(|redis| call.engine.catalogue.send(redis));
    let in_task = body.for_task().await.is_some() && call.mode != Mode::Bypass;
    let run = Run::new(&slots, caller, body, timeout, in_task);
    slots
        .iter_mut()
        .filter(|slot| run.is_own(slot))
        .for_each(|slot| serve::count_load(slot));

    let for_caller = match body {
        _ if in_task => Box::pin(background::in_task(run, slots, admitted)).await,
        Body::InRefresh(..) => {
            match Box::pin(background::while_wanted(run, slots, admitted, async {})).await {
                Some(for_caller) => for_caller,
                None => return false,
            }
        }
        _ => run.load(slots, admitted).await,
    };
    caller.values.extend(for_caller.values);
    if let Some(took) = began.map(|began| call.now().since(began + for_caller.waited)) {
        caller.note_run(took, timeout.is_some_and(|timeout| took >= timeout));
    }
    true
}

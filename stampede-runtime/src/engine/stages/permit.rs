//! Getting the permit that a body needs under `max_concurrency` and an origin's limits.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::give_up::give_up;
use crate::base::clock::Time;
use crate::engine::call::Call;
use crate::engine::caller::Caller;
use crate::engine::limiter::{Needs, Permit, Want};
use crate::engine::machine::Event;
use crate::engine::nesting::WaitingLoads;
use crate::engine::slot::{Part, Slot};
use crate::model::error::Error;

/// Leave to run a body, with its permit if it has limits.
pub struct Admitted(pub Option<Arc<Permit>>);

/// Leave to run, if it can be had now. It cannot while anyone is queued, except on a lent permit.
pub async fn try_admit(caller: &Caller) -> Option<Admitted> {
    let Some(limits) = caller.call.limits() else {
        return Some(Admitted(None));
    };
    let borrows = caller
        .outer()
        .is_some_and(|outer| outer.lend_permits(|it| it.is_under(&limits)));
    let want = Want {
        needs: if borrows {
            Needs::AnyPermit
        } else {
            Needs::NewPermit
        },
        waits: false,
        is_refusable: true,
    };
    let permit = Box::pin(limits.acquire(want, pending())).await?;
    Some(Admitted(Some(Arc::new(permit))))
}

/// Leave for one more run, on a permit that its caller has. A rate or a pause can still keep it waiting.
pub async fn admit_again(
    call: &Call,
    Admitted(own): &Admitted,
    max_wait: Option<Duration>,
) -> Result<Admitted, Error> {
    let Some((limits, own)) = call.limits().zip(own.as_ref()) else {
        return Ok(Admitted(None));
    };
    own.lend();
    let want = Want {
        needs: Needs::AnyPermit,
        waits: true,
        is_refusable: call.errors.converts,
    };
    let deadline = max_wait.map_or(Time::MAX, |limit| call.now() + limit);
    let permit = call
        .engine
        .settings
        .clock
        .until(deadline, limits.acquire(want, pending()))
        .await;
    let permit = permit
        .ok_or_else(|| call.wait_error())?
        .ok_or_else(|| call.pause_error())?;
    Ok(Admitted(Some(Arc::new(permit))))
}

/// Waits for a permit for the keys that are queued or lent. `None` if they no longer need one.
pub async fn queue(slots: &mut [Slot], caller: &mut Caller) -> Option<Admitted> {
    let is_queued = |slot: &&Slot| slot.machine.is_queued() || matches!(slot.part, Part::Lent(..));
    let flights: Vec<_> = slots
        .iter()
        .filter(is_queued)
        .filter_map(Slot::flight)
        .cloned()
        .collect();
    let (call, leader) = (caller.call.clone(), caller.as_leader_of(flights.iter()));
    let (settings, limits) = (
        &call.engine.settings,
        call.limits().expect("it was refused a permit"),
    );
    flights.iter().for_each(|flight| flight.set_queued(&leader));

    // A load that it holds up may hold a lock, for which a body with a permit waits in another process.
    let unseen_wait = match call.engine.redis {
        Some(_) => call.now() + settings.cycle_wait(),
        None => Time::MAX,
    };
    let may_borrow = leader.until(&settings.clock, |held_up: &WaitingLoads| {
        match held_up.iter().nth(1) {
            _ if held_up.iter().any(|load| load.permit().is_some()) => Time::MIN,
            Some(_) => unseen_wait,
            None => Time::MAX,
        }
    });
    let want = Want {
        needs: Needs::NewPermit,
        waits: true,
        is_refusable: call.errors.converts,
    };
    let mut permit = pin!(limits.acquire(want, may_borrow));
    let all_finished = async || {
        for flight in &flights {
            flight.until(|progress| progress.finished).await;
        }
    };
    let admitted = loop {
        caller.note_wait();
        // A second leader would only queue behind this one, and then load beside it.
        let now = call.now();
        flights.iter().for_each(|flight| flight.note_progress(now));
        let progress_due = now + settings.patience / 2;
        let news = async {
            tokio::select! {
                biased;
                permit = &mut permit => Some(permit),
                () = all_finished() => None,
            }
        };
        match settings
            .clock
            .until(caller.deadline().min(progress_due), news)
            .await
        {
            Some(Some(Some(permit))) => break Some(Admitted(Some(Arc::new(permit)))),
            Some(Some(None)) => give_up(slots, caller, Some(call.pause_error())).await,
            Some(None) => break None,
            None if caller.deadline() <= progress_due => {
                give_up(slots, caller, caller.refusal()).await
            }
            None => {}
        }
        if !slots.iter().any(|slot| is_queued(&slot)) {
            limits
                .origin
                .iter()
                .for_each(|origin| origin.note_refusal());
            return None;
        }
    };
    slots.iter_mut().for_each(|slot| slot.step(Event::Recheck));
    admitted
}

//! Runs in a task of their own, on the caller's runtime.
//!
//! Such a run outlives its callers, but not without end. Once its own caller has left and
//! `patience` is up, it is dropped if two later loads of its keys have started, or if it could no
//! longer be stored.

use std::future::pending;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::permit::Admitted;
use super::run::{ForCaller, Run};
use crate::base::driver;
use crate::engine::answer::Outcome;
use crate::engine::call::Call;
use crate::engine::flight::Flight;
use crate::engine::machine::Event;
use crate::engine::outcome;
use crate::engine::slot::{AnySlot, Loan};

type Flights = Vec<(Arc<Call>, Arc<Flight<Outcome>>)>;

/// Lends the keys to a new task, and waits for that.
pub async fn in_task<S: AnySlot>(run: Run, slots: Vec<S>, admitted: Admitted) -> ForCaller {
    let own = flights_of(slots.iter().filter(|slot| run.is_own(slot)));
    let (loans, (_present, left)) = (
        slots.into_iter().map(S::into).collect(),
        oneshot::channel::<()>(),
    );
    let task = driver::spawn_here(while_wanted::<Loan>(run, loans, admitted, left));
    let ended = async {
        match task.await {
            Ok(Ok(Some(ended))) => return ended,
            Ok(Err(panic)) => std::panic::resume_unwind(panic),
            _ => {}
        }
        // The runtime is shutting down, and will most likely drop this caller too.
        let settings = &own[0].0.engine.settings;
        settings.clock.sleep(settings.patience).await;
        panic!("the runtime that ran this call's load has shut down");
    };
    // If the load hangs, a later one's values serve this caller as they do the other waiters.
    let overtaken = async {
        for (call, flight) in &own {
            flight.until(|progress| progress.finished).await;
            let outcome = flight
                .outcome()
                .filter(|it| it.answer.result.is_ok() && flight.progress().takeovers > 0);
            if !outcome.is_some_and(|it| matches!(outcome::accept(call, it), Event::Answered(_))) {
                pending::<()>().await;
            }
        }
    };
    tokio::select! {
        biased;
        ended = ended => ended,
        () = overtaken => ForCaller::default(),
    }
}

/// `None` if the run was dropped.
pub async fn while_wanted<S: AnySlot>(
    run: Run,
    slots: Vec<S>,
    admitted: Admitted,
    caller_left: impl Future,
) -> Option<ForCaller> {
    let flights = flights_of(slots.iter());
    let unwanted = async {
        let superseded: Vec<_> = flights
            .iter()
            .map(|(call, flight)| superseded(call, flight))
            .collect();
        tokio::join!(join_all(superseded), async { drop(caller_left.await) });
    };
    tokio::select! {
        biased;
        ended = run.load(slots, admitted) => Some(ended),
        () = unwanted => None,
    }
}

async fn superseded(call: &Call, flight: &Flight<Outcome>) {
    let (settings, takeovers) = (&call.engine.settings, flight.progress().takeovers);
    let overtaken = async {
        settings.clock.sleep(settings.patience).await;
        flight
            .until(|progress| progress.finished || progress.takeovers >= takeovers + 2)
            .await;
    };
    let invalidated = async {
        while {
            settings.clock.sleep(settings.patience).await;
            call.is_current(flight.snapshot())
        } {}
    };
    tokio::select! {
        () = overtaken => {}
        () = invalidated => {}
        () = settings.clock.sleep(settings.longest_load()) => {}
    }
}

fn flights_of<'a, S: AnySlot + 'a>(slots: impl Iterator<Item = &'a S>) -> Flights {
    slots
        .filter_map(|slot| Some((slot.call.clone(), slot.flight()?.clone())))
        .collect()
}

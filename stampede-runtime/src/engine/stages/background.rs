//! Loads that run in a task of their own, on the caller's runtime.
//!
//! Such a load outlives its callers, but not without end. Once its own caller has left and
//! `patience` is up, it is dropped if two later loads of its keys have started, or if it could no
//! longer be stored.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::runtime::{Handle, Id};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tracing::Span;

use super::wait::Deadlines;
use super::{join, load};
use crate::base::clock::{AtomicTime, Clock};
use crate::base::driver;
use crate::base::sync::locked;
use crate::engine::body::{Body, OwnedBody};
use crate::engine::call::Call;
use crate::engine::flight::Waiter;
use crate::engine::limiter::Permit;
use crate::engine::resolve::resolve;
use crate::engine::slot::{Answer, Outcome, Slot, SlotState};
use crate::model::observation::Source;

/// The most refreshes that one function runs at once on one runtime.
const MAX_REFRESHES: usize = 256;

/// A function's room for refreshes. Each runtime has its own, so one that stands still stops no other.
#[derive(Default)]
pub struct RefreshSlots(Mutex<foldhash::HashMap<Id, Weak<Semaphore>>>);

impl RefreshSlots {
    fn try_take(&self) -> Option<OwnedSemaphorePermit> {
        let (id, mut runtimes) = (runtime().id(), locked(self.0.lock()));
        let slots = runtimes
            .get(&id)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let slots = Arc::new(Semaphore::new(MAX_REFRESHES));
                runtimes.retain(|_, slots| slots.strong_count() > 0);
                runtimes.insert(id, Arc::downgrade(&slots));
                slots
            });
        slots.try_acquire_owned().ok()
    }
}

/// Answers the slots that are due with their last values, and refreshes them together in a new task,
/// unless the function is running as many refreshes as it may.
pub async fn start_refreshes(slots: &mut [Slot], body: &Body) {
    let is_due = |slot: &Slot| slot.is_refresh && matches!(slot.state, SlotState::New);
    if !slots.iter().any(is_due) {
        return;
    }
    let Some(body) = body.for_task().await else {
        return;
    };
    let call = slots[0].call.clone();
    let settings = &call.engine.settings;
    // A test's paused clock can jump past a lease before the task has had a chance to run.
    let alive_until = matches!(settings.clock, Clock::System)
        .then(|| Arc::new(AtomicTime::new(call.now() + settings.lease)));
    let take = |slot: &mut Slot| Slot {
        alive_until: alive_until.clone(),
        ..slot.hand_over(slot.serving_last())
    };
    let mut due: Vec<_> = slots
        .iter_mut()
        .filter(|slot| is_due(slot))
        .map(take)
        .collect();
    let Some(slot) = call.function().refresh_slots.try_take() else {
        return;
    };
    join::join_flights(&mut due);
    due.retain(Slot::is_leading);
    if let Some(first) = due.first() {
        let body = Body::InRefresh(body.clone(), load::span(&first.call, true, true));
        let running = (slot, call.engine.refreshes.subscribe());
        driver::spawn_on(&runtime(), async move {
            refresh(due, body, alive_until).await;
            drop(running);
        });
    }
}

/// While its runtime polls it, the task keeps moving `alive_until`. If the runtime stands still, other
/// callers take over within a lease.
fn refresh(
    mut slots: Vec<Slot>,
    body: Body,
    alive_until: Option<Arc<AtomicTime>>,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let engine = slots[0].call.engine.clone();
        let (settings, mut deadlines) = (&engine.settings, Deadlines::NONE);
        let stay_alive = async {
            while let Some(alive_until) = &alive_until {
                alive_until.set(engine.now() + settings.lease);
                settings.clock.sleep(settings.lease / 4).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            () = stay_alive => {}
            () = resolve(&mut slots, &body, &mut deadlines) => {}
        }
    })
}

/// Loads the slots in a new task, and waits for it.
pub async fn load_in_task(
    mut slots: Vec<&mut Slot>,
    permit: Permit,
    body: Arc<OwnedBody>,
    timeout: Option<Duration>,
) {
    let (call, waiters) = (slots[0].call.clone(), waiters_of(&slots));
    let span = load::span(&call, false, true);
    let mut moved: Vec<_> = slots
        .iter_mut()
        .map(|slot| slot.hand_over(SlotState::New))
        .collect();
    let (_present, left) = oneshot::channel::<()>();
    let task = spawn(async move {
        let loaded = load_while_wanted(
            moved.iter_mut().collect(),
            permit,
            &Body::Owned(body),
            span,
            timeout,
            left,
        )
        .await;
        loaded.then(|| moved.into_iter().map(|slot| slot.state).collect::<Vec<_>>())
    });

    let own = async {
        match task.await {
            Ok(Ok(Some(states))) => return states,
            Ok(Err(panic)) => std::panic::resume_unwind(panic),
            _ => {}
        }
        // The runtime is shutting down, and will most likely drop this caller too.
        call.engine
            .settings
            .clock
            .sleep(call.engine.settings.patience)
            .await;
        panic!("the runtime that ran this call's load has shut down");
    };
    // If the load hangs, a later one's values serve this caller as they do the other waiters.
    let later = async {
        let mut states = Vec::new();
        for (call, waiter) in &waiters {
            waiter.flight().until(|progress| progress.finished).await;
            let outcome = waiter
                .outcome()
                .filter(|it| it.answer.result.is_ok() && waiter.flight().progress().takeovers > 0);
            let Some(answer) = outcome.and_then(|outcome| join::accept(call, outcome)) else {
                return pending().await;
            };
            states.push(SlotState::Done(Answer {
                source: Source::Load,
                ..answer
            }));
        }
        states
    };
    let states = tokio::select! {
        biased;
        states = own => states,
        states = later => states,
    };
    slots
        .into_iter()
        .zip(states)
        .for_each(|(slot, state)| slot.state = state);
}

/// `false` if the load was dropped.
pub async fn load_while_wanted(
    mut slots: Vec<&mut Slot>,
    permit: Permit,
    body: &Body,
    span: Span,
    timeout: Option<Duration>,
    caller_left: impl Future,
) -> bool {
    let waiters = waiters_of(&slots);
    let unwanted = async {
        let superseded = join_all(
            waiters
                .iter()
                .map(|(call, waiter)| superseded(call, waiter))
                .collect::<Vec<_>>(),
        );
        tokio::join!(superseded, async { drop(caller_left.await) });
    };
    let loaded = tokio::select! {
        biased;
        () = load::load(slots.iter_mut().map(|slot| &mut **slot).collect(), permit, body, span, timeout) => true,
        () = unwanted => false,
    };
    slots
        .into_iter()
        .filter(|slot| !slot.is_done())
        .for_each(|slot| slot.state = SlotState::Left);
    loaded
}

async fn superseded(call: &Call, waiter: &Waiter<Outcome>) {
    let (settings, takeovers) = (&call.engine.settings, waiter.flight().progress().takeovers);
    let overtaken = async {
        settings.clock.sleep(settings.patience).await;
        waiter
            .flight()
            .until(|progress| progress.finished || progress.takeovers >= takeovers + 2)
            .await;
    };
    let invalidated = async {
        while {
            settings.clock.sleep(settings.patience).await;
            join::is_current(call, waiter)
        } {}
    };
    tokio::select! {
        () = overtaken => {}
        () = invalidated => {}
        () = settings.clock.sleep(settings.longest_load()) => {}
    }
}

fn waiters_of(slots: &[&mut Slot]) -> Vec<(Arc<Call>, Waiter<Outcome>)> {
    slots
        .iter()
        .filter_map(|slot| Some((slot.call.clone(), slot.guard()?.waiter().clone())))
        .collect()
}

/// The receiver gets the task's output or its panic.
pub fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> oneshot::Receiver<std::thread::Result<T>> {
    let (sender, output) = oneshot::channel();
    let task = AssertUnwindSafe(task).catch_unwind();
    driver::spawn_on(&runtime(), task.map(|output| drop(sender.send(output))));
    output
}

/// The caller's, or under an executor other than tokio, the library's own.
fn runtime() -> Handle {
    Handle::try_current().unwrap_or_else(|_| driver::handle().into_owned())
}

//! The hand-over, under the interleavings that shuttle chooses.
//!
//! Threads can switch at each use of a lock, a semaphore or a notification. A caller who is never
//! woken shows as a deadlock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{DfsScheduler, PctScheduler, RandomScheduler, Scheduler};
pub(super) use shuttle::sync::Mutex;
use shuttle::{Config, Runner, thread};
use tokio::sync::{AcquireError, SemaphorePermit, TryAcquireError};

use super::{FlightKind, Flights, LoadGuard, NestedWait, RunningLoad, Waiter};
use crate::base::clock::Clock;
use crate::engine::nesting::WaitingLoads;
use crate::local::MapKey;
use crate::model::invalidation::Snapshot;

/// No timer ends within a test. A takeover comes from a caller who says that it is much later.
const PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

const SCHEDULES: usize = 2000;

/// Tokio's semaphore, with a chance to switch threads before each use.
pub(super) struct Semaphore(tokio::sync::Semaphore);

impl Semaphore {
    pub fn new(permits: usize) -> Self {
        Self(tokio::sync::Semaphore::new(permits))
    }

    pub async fn acquire(&self) -> Result<SemaphorePermit<'_>, AcquireError> {
        self.after_switch().acquire().await
    }

    pub fn try_acquire(&self) -> Result<SemaphorePermit<'_>, TryAcquireError> {
        self.after_switch().try_acquire()
    }

    pub fn add_permits(&self, permits: usize) {
        self.after_switch().add_permits(permits);
    }

    pub fn available_permits(&self) -> usize {
        self.after_switch().available_permits()
    }

    pub fn close(&self) {
        self.after_switch().close();
    }

    fn after_switch(&self) -> &tokio::sync::Semaphore {
        switch();
        &self.0
    }
}

/// The same for tokio's `Notify`.
pub(super) struct Notify(tokio::sync::Notify);

impl Notify {
    pub fn new() -> Self {
        Self(tokio::sync::Notify::new())
    }

    pub fn notified(&self) -> impl Future<Output = ()> {
        switch();
        self.0.notified()
    }

    pub fn notify_waiters(&self) {
        switch();
        self.0.notify_waiters();
    }
}

fn switch() {
    thread::sleep(Duration::ZERO);
}

/// How a caller comes, and what it does while another leads.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    Waits,
    /// Queues for a turn, and is cancelled.
    Leaves,
    /// Finds any leader overdue.
    Late,
    Invalidates,
}

/// What a caller does with a turn.
#[derive(Clone, Copy)]
enum Ending {
    Finishes,
    /// Gives the turn to another thread and watches from a second waiter, as for a background load.
    Delegates,
    Fails,
    Cancelled,
    /// A broken hand-over: the turn is never passed on.
    Leaks,
}

/// One key's flights, and the test's own record of them. An outcome is its flight's snapshot.
struct Key {
    flights: Arc<Flights<u64>>,
    leaders: AtomicU32,
    /// One, and one more for each event that may add a leader.
    allowed: AtomicU32,
    invalidations: AtomicU64,
}

impl Key {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            flights: Flights::new(),
            leaders: AtomicU32::new(0),
            allowed: AtomicU32::new(1),
            invalidations: AtomicU64::new(0),
        })
    }

    fn join(&self) -> Waiter<u64> {
        let snapshot = Snapshot(self.invalidations.load(SeqCst));
        let is_current = |began: Snapshot| began.0 == self.invalidations.load(SeqCst);
        let waiter = (self.flights).join(
            &MapKey::default(),
            FlightKind::Read,
            Clock::System.now(),
            || Snapshot(self.invalidations.load(SeqCst)),
            is_current,
        );
        assert!(
            waiter.flight().snapshot() >= snapshot,
            "joined an older flight"
        );
        waiter
    }

    fn call(self: &Arc<Self>, arrival: Arrival, ending: Ending) {
        let mut now = Clock::System.now();
        match arrival {
            Arrival::Waits | Arrival::Leaves => {}
            Arrival::Late => {
                self.allow_another();
                now = now + 2 * PATIENCE;
            }
            Arrival::Invalidates => {
                self.allow_another();
                self.invalidations.fetch_add(1, SeqCst);
            }
        }
        let waiter = match self.join().try_lead(now, PATIENCE) {
            Ok(guard) => return self.lead(guard, ending),
            Err(waiter) => waiter,
        };
        let guard = if arrival == Arrival::Leaves {
            let mut wait = pin!(waiter.wait(&Clock::System, PATIENCE));
            match wait.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(guard) => guard,
                Poll::Pending => return switch(),
            }
        } else {
            block_on(waiter.wait(&Clock::System, PATIENCE))
        };
        match guard {
            Some(guard) => self.lead(guard, ending),
            None => assert_eq!(
                waiter.flight().outcome(),
                Some(&waiter.flight().snapshot().0),
                "another flight's outcome"
            ),
        }
    }

    fn lead(self: &Arc<Self>, turn: LoadGuard<u64>, ending: Ending) {
        let leaders = self.leaders.fetch_add(1, SeqCst) + 1;
        assert!(
            leaders <= self.allowed.load(SeqCst),
            "too many turns at once"
        );
        switch();
        self.leaders.fetch_sub(1, SeqCst);

        let began = turn.flight().snapshot().0;
        match ending {
            Ending::Finishes => turn.finish(|| began),
            Ending::Delegates => {
                let (waiter, key) = (turn.waiter.clone(), self.clone());
                let task = thread::spawn(move || key.lead(turn, Ending::Finishes));
                block_on(waiter.flight().until(|progress| progress.finished));
                assert_eq!(waiter.flight().outcome(), Some(&began));
                task.join().unwrap();
            }
            Ending::Fails => {
                self.allow_another();
                turn.fail();
            }
            Ending::Cancelled => drop(turn),
            Ending::Leaks => std::mem::forget(turn),
        }
    }

    fn allow_another(&self) {
        self.allowed.fetch_add(1, SeqCst);
    }

    /// Runs the callers at once, until all have returned.
    fn race(self: &Arc<Self>, callers: impl IntoIterator<Item = (Arrival, Ending)>) {
        let spawn = |(arrival, ending)| {
            let key = self.clone();
            thread::spawn(move || key.call(arrival, ending))
        };
        for caller in callers.into_iter().map(spawn).collect::<Vec<_>>() {
            caller.join().unwrap();
        }
    }

    fn assert_unlisted(&self) {
        assert_eq!(self.flights.len(), 0, "a flight stays listed");
    }
}

fn run(scheduler: impl Scheduler + 'static, test: impl Fn() + Send + Sync + 'static) {
    let mut config = Config::new();
    config.stack_size = 256 << 10;
    Runner::new(scheduler, config).run(test);
}

/// Uniform schedules switch often; those of PCT let one thread fall far behind.
fn explore(test: impl Fn() + Copy + Send + Sync + 'static) {
    run(RandomScheduler::new_from_seed(1, SCHEDULES), test);
    run(PctScheduler::new_from_seed(1, 3, SCHEDULES), test);
}

/// Four callers, each drawn from these.
fn explore_mixes(arrivals: &'static [Arrival], endings: &'static [Ending]) {
    fn pick<T: Copy>(choices: &[T]) -> T {
        choices[thread_rng().gen_range(0..choices.len())]
    }

    explore(move || {
        let key = Key::new();
        key.race([(); 4].map(|()| (pick(arrivals), pick(endings))));
        key.assert_unlisted();
    });
}

#[test]
fn a_second_caller_gets_the_outcome_or_the_turn_in_every_interleaving() {
    for arrival in [Arrival::Waits, Arrival::Leaves] {
        for ending in [Ending::Finishes, Ending::Cancelled] {
            run(DfsScheduler::new(None, false), move || {
                let key = Key::new();
                let first = key.join().try_lead(Clock::System.now(), PATIENCE);
                let second = thread::spawn({
                    let key = key.clone();
                    move || key.call(arrival, Ending::Finishes)
                });
                key.lead(first.ok().expect("a new flight has a turn"), ending);
                second.join().unwrap();
                key.assert_unlisted();
            });
        }
    }
}

#[test]
fn cancellations_and_finishes_leave_one_leader_and_no_waiter_behind() {
    explore_mixes(
        &[Arrival::Waits, Arrival::Leaves],
        &[Ending::Finishes, Ending::Delegates, Ending::Cancelled],
    );
}

#[test]
fn a_failure_or_a_takeover_adds_at_most_one_leader() {
    explore_mixes(
        &[
            Arrival::Waits,
            Arrival::Waits,
            Arrival::Leaves,
            Arrival::Late,
        ],
        &[
            Ending::Finishes,
            Ending::Delegates,
            Ending::Fails,
            Ending::Cancelled,
        ],
    );
}

#[test]
fn a_caller_after_an_invalidation_never_joins_an_older_flight() {
    explore_mixes(
        &[Arrival::Waits, Arrival::Leaves, Arrival::Invalidates],
        &[
            Ending::Finishes,
            Ending::Delegates,
            Ending::Fails,
            Ending::Cancelled,
        ],
    );
}

#[test]
fn a_late_caller_frees_the_waiters_of_a_leader_who_never_returns() {
    explore(|| {
        let key = Key::new();
        let stuck = key.join().try_lead(Clock::System.now(), PATIENCE);
        let arrivals = [Arrival::Waits, Arrival::Leaves, Arrival::Late];
        key.race(arrivals.map(|arrival| (arrival, Ending::Cancelled)));
        drop(stuck);
        key.assert_unlisted();
    });
}

#[test]
fn a_leader_who_was_replaced_passes_no_turn_on() {
    explore(|| {
        let (key, now) = (Key::new(), Clock::System.now());
        let replaced = key.join().try_lead(now, PATIENCE);
        let replacement = key.join().try_lead(now + 2 * PATIENCE, PATIENCE);
        let leaving = thread::spawn(move || drop((replaced, replacement)));
        key.race([(Arrival::Waits, Ending::Cancelled); 3]);
        leaving.join().unwrap();
        key.assert_unlisted();
    });
}

#[test]
fn a_load_learns_of_a_nested_wait_whichever_begins_first() {
    explore(|| {
        let key = Key::new();
        let (leader, waiter) = (key.join(), key.join());
        let [load, outer] = [(); 2].map(|()| RunningLoad::new(None, None, None));
        let wait = Arc::new(NestedWait(outer.clone()));
        let waiting = thread::spawn(move || {
            waiter.flight().add_nested_wait(&wait);
            wait
        });
        leader.flight().add_load(&load);
        let _wait = waiting.join().unwrap();
        assert!(WaitingLoads::find(&load).contains(&outer));
    });
}

#[test]
#[should_panic(expected = "deadlock")]
fn a_turn_that_is_not_passed_on_is_caught() {
    explore_mixes(&[Arrival::Waits], &[Ending::Leaks]);
}

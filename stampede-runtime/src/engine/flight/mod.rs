//! Deduplication: the callers of one key join one flight, and take turns to lead it.
//!
//! The right to load is a [`LoadGuard`]. There is one at first, and dropping it passes it to a waiter,
//! so neither cancellation nor a panic leaves a key stuck. More turns are handed out only when a
//! leader makes no progress for too long, or fails in a way that the others cannot share. The
//! first leader to finish ends the flight for everyone.

#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
#[cfg(not(test))]
use std::sync::Mutex;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::TryAcquireError;
#[cfg(not(test))]
use tokio::sync::{Notify, Semaphore};

#[cfg(test)]
use self::tests::{Mutex, Notify, Semaphore};
use super::nesting::{NestedWait, NestedWaits, RunningLoad, WaitingLoads};
use crate::base::clock::{AtomicTime, Clock, Time};
use crate::base::sync::locked;
use crate::local::{MapKey, Rank};
use crate::model::invalidation::Snapshot;

/// The most turns that failures open up: rounds of 1, 2, 4 and so on end here.
const MAX_LEADERS: u32 = 32;

/// A key has one flight of each kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FlightKind {
    Read,
    /// Reads for which the value of the last flight was too old. Plain reads could keep them waiting.
    Younger,
    /// A refresh that readers need not wait for.
    Refresh,
    /// The second load of a key whose first is waiting for these callers.
    Second,
    /// A load under `refresh_if`.
    Forced,
    /// A load under `refreshed`, whose inputs are loaded again too.
    Refreshed,
    /// A call that nobody can join.
    Private,
}

/// The flights of one function. `T` is what a leader hands to the waiters.
pub(crate) struct Flights<T>(Mutex<foldhash::HashMap<(MapKey, FlightKind), Listed<T>>>);

struct Listed<T> {
    flight: Arc<Flight<T>>,
    members: usize,
}

pub(crate) struct Flight<T> {
    key: (MapKey, FlightKind),
    /// From when it began.
    snapshot: Snapshot,
    /// One permit per free turn. Closed once there is an outcome.
    turns: Semaphore,
    outcome: OnceLock<T>,
    state: Mutex<FlightState>,
    changed: Notify,
}

#[derive(Default)]
struct FlightState {
    progress: FlightProgress,
    /// If there is one, the leader is overdue past this time too.
    alive_until: Option<Arc<AtomicTime>>,
    /// One for each leader.
    loads: SmallVec<[Weak<RunningLoad>; 1]>,
    nested_waits: NestedWaits,
    /// It is alive while the leader is queued for a permit.
    queued: Weak<RunningLoad>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct FlightProgress {
    /// When a leader last showed that it is at work.
    at: Time,
    /// How many times a leader has been replaced.
    pub takeovers: u32,
    /// How many turns failures have added.
    pub failures: u32,
    pub finished: bool,
}

/// A caller's part in a flight. The flight is forgotten when its last waiter is dropped.
pub(crate) struct Waiter<T> {
    flights: Arc<Flights<T>>,
    flight: Arc<Flight<T>>,
    /// It has ended the flight, so there is nothing to leave or to pass on.
    has_finished: bool,
}

pub(crate) struct LoadGuard<T> {
    waiter: Waiter<T>,
    rank: Rank,
    /// The flight's takeovers when the turn was taken. One more, and it has been replaced.
    takeovers: u32,
}

impl<T> Flights<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(foldhash::HashMap::default())))
    }

    pub fn len(&self) -> usize {
        locked(self.0.lock()).len()
    }

    /// Joins the key's flight. Starts a new one if there is none, or if `is_current` says that the one
    /// there began before an invalidation.
    pub fn join(
        self: &Arc<Self>,
        key: &MapKey,
        kind: FlightKind,
        now: Time,
        snapshot: impl FnOnce() -> Snapshot,
        is_current: impl FnOnce(Snapshot) -> bool,
    ) -> Waiter<T> {
        let (key, mut flights) = ((key.clone(), kind), locked(self.0.lock()));
        let flight = match flights.get_mut(&key) {
            Some(listed) if is_current(listed.flight.snapshot) => {
                listed.members += 1;
                listed.flight.clone()
            }
            _ => {
                let mut state = FlightState::default();
                state.progress.at = now;
                let flight = Arc::new(Flight {
                    key: key.clone(),
                    snapshot: snapshot(),
                    turns: Semaphore::new(1),
                    outcome: OnceLock::new(),
                    state: Mutex::new(state),
                    changed: Notify::new(),
                });
                if kind != FlightKind::Private {
                    flights.insert(
                        key,
                        Listed {
                            flight: flight.clone(),
                            members: 1,
                        },
                    );
                }
                flight
            }
        };
        Waiter {
            flights: self.clone(),
            flight,
            has_finished: false,
        }
    }
}

impl FlightState {
    fn overdue_at(&self, patience: Duration) -> Time {
        let alive_until = self.alive_until.as_ref().map_or(Time::MAX, |it| it.get());
        alive_until.min(self.progress.at + patience)
    }
}

impl<T> Flight<T> {
    pub fn progress(&self) -> FlightProgress {
        locked(self.state.lock()).progress
    }

    /// Resolves once its progress passes `test`.
    pub async fn until(&self, test: impl Fn(FlightProgress) -> bool) {
        loop {
            let changed = self.changed.notified();
            if test(self.progress()) {
                return;
            }
            changed.await;
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot
    }

    pub fn outcome(&self) -> Option<&T> {
        self.outcome.get()
    }

    /// Starts the waiters' patience afresh.
    pub fn note_progress(&self, now: Time) {
        locked(self.state.lock()).progress.at = now;
    }

    /// Whether a load of its is one of these.
    pub(super) fn is_among(&self, loads: &WaitingLoads) -> bool {
        let own = locked(self.state.lock()).loads.clone();
        (own.iter().filter_map(Weak::upgrade)).any(|load| loads.contains(&load))
    }

    /// The load learns of every nested call that waits here, now or later.
    pub(super) fn add_load(&self, load: &Arc<RunningLoad>) {
        let mut state = locked(self.state.lock());
        state.loads.retain(|load| load.strong_count() > 0);
        state.loads.push(Arc::downgrade(load));
        (state.nested_waits.live()).for_each(|wait| load.add_wait(&wait));
    }

    /// Until `leader` is dropped, a caller that has a permit may take the lead from it.
    pub(super) fn set_queued(&self, leader: &Arc<RunningLoad>) {
        locked(self.state.lock()).queued = Arc::downgrade(leader);
    }

    pub(super) fn add_nested_wait(&self, wait: &Arc<NestedWait>) {
        let mut state = locked(self.state.lock());
        state.nested_waits.add(wait);
        (state.loads.iter().filter_map(Weak::upgrade)).for_each(|load| load.add_wait(wait));
    }
}

impl<T> Waiter<T> {
    pub fn flight(&self) -> &Arc<Flight<T>> {
        &self.flight
    }

    /// A turn, if one is free or the leader is overdue.
    pub fn try_lead(self, now: Time, patience: Duration) -> Result<LoadGuard<T>, Self> {
        if self.flight.turns.available_permits() == 0 {
            self.replace_overdue_leader(now, patience);
        }
        match self
            .flight
            .turns
            .try_acquire()
            .map(|permit| permit.forget())
        {
            Ok(()) => Ok(self.into_guard(now)),
            Err(TryAcquireError::Closed | TryAcquireError::NoPermits) => Err(self),
        }
    }

    /// The turn of a leader that is queued for a permit.
    pub fn replace_queued_leader(self, now: Time) -> Result<LoadGuard<T>, Self> {
        let mut state = locked(self.flight.state.lock());
        let is_queued = std::mem::take(&mut state.queued).strong_count() > 0;
        state.progress.takeovers += u32::from(is_queued);
        drop(state);
        if is_queued {
            Ok(self.into_guard(now))
        } else {
            Err(self)
        }
    }

    /// Waits for a turn. `None` once there is an outcome. Cancel safe: a turn on its way is passed on.
    pub async fn wait(&self, clock: &Clock, patience: Duration) -> Option<LoadGuard<T>> {
        let mut turn = std::pin::pin!(self.flight.turns.acquire());
        loop {
            let overdue_at = locked(self.flight.state.lock()).overdue_at(patience);
            match clock.until(overdue_at, &mut turn).await {
                Some(turn) => break turn.ok()?.forget(),
                None => self.replace_overdue_leader(clock.now(), patience),
            }
        }
        Some(self.clone().into_guard(clock.now()))
    }

    fn into_guard(self, now: Time) -> LoadGuard<T> {
        let mut state = locked(self.flight.state.lock());
        (state.progress.at, state.alive_until) = (now, None);
        let takeovers = state.progress.takeovers;
        drop(state);
        LoadGuard {
            waiter: self,
            rank: Rank::next(),
            takeovers,
        }
    }

    fn replace_overdue_leader(&self, now: Time, patience: Duration) {
        let mut state = locked(self.flight.state.lock());
        if state.overdue_at(patience) <= now && self.flight.turns.available_permits() == 0 {
            // Every leader is overdue, and this one turn replaces them all.
            (
                state.progress.at,
                state.progress.failures,
                state.alive_until,
            ) = (now, 0, None);
            state.progress.takeovers += 1;
            self.flight.turns.add_permits(1);
            drop(state);
            self.flight.changed.notify_waiters();
        }
    }

    /// Changes the count of members, if the flight is still the listed one, and unlists it at zero.
    /// Returns the count from before.
    fn recount(&self, members: impl FnOnce(usize) -> usize) -> Option<usize> {
        let mut flights = locked(self.flights.0.lock());
        let Entry::Occupied(mut listed) = flights.entry(self.flight.key.clone()) else {
            return None;
        };
        let before =
            Arc::ptr_eq(&listed.get().flight, &self.flight).then_some(listed.get().members)?;
        match members(before) {
            0 => drop(listed.remove()),
            members => listed.get_mut().members = members,
        }
        Some(before)
    }
}

impl<T> Clone for Waiter<T> {
    fn clone(&self) -> Self {
        self.recount(|members| members + 1);
        Self {
            flights: self.flights.clone(),
            flight: self.flight.clone(),
            has_finished: false,
        }
    }
}

impl<T> Drop for Waiter<T> {
    fn drop(&mut self) {
        if !self.has_finished && self.flight.outcome().is_none() {
            self.recount(|members| members - 1);
        }
    }
}

impl<T> LoadGuard<T> {
    pub fn flight(&self) -> &Arc<Flight<T>> {
        &self.waiter.flight
    }

    /// A flight that an invalidation has replaced may have.
    pub fn has_waiters(&self) -> bool {
        self.flight().key.1 != FlightKind::Private
            && self.waiter.recount(|members| members) != Some(1)
    }

    pub fn is_replaced(&self) -> bool {
        self.flight().progress().takeovers != self.takeovers
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Makes this leader overdue once `alive_until` has passed.
    pub fn set_liveness(&self, alive_until: Option<Arc<AtomicTime>>) {
        if alive_until.is_some() {
            locked(self.waiter.flight.state.lock()).alive_until = alive_until;
        }
    }

    /// Ends the flight. `outcome` is called only if someone may be waiting for it.
    pub fn finish(mut self, outcome: impl FnOnce() -> T) {
        if self.waiter.recount(|_| 0) != Some(1) {
            // An earlier outcome stands.
            let _ = self.waiter.flight.outcome.set(outcome());
            self.waiter.flight.turns.close();
            locked(self.waiter.flight.state.lock()).progress.finished = true;
            self.waiter.flight.changed.notify_waiters();
        }
        self.waiter.has_finished = true;
    }

    /// Gives up after a failure, and lets two waiters try in its stead.
    pub fn fail(self) {
        let mut state = locked(self.waiter.flight.state.lock());
        let progress = &mut state.progress;
        if progress.failures < MAX_LEADERS - 1 {
            progress.failures += 1;
            self.waiter.flight.turns.add_permits(1);
        }
    }
}

impl<T> Drop for LoadGuard<T> {
    fn drop(&mut self) {
        if self.waiter.has_finished {
            return;
        }
        let state = locked(self.waiter.flight.state.lock());
        if state.progress.takeovers == self.takeovers {
            self.waiter.flight.turns.add_permits(1);
        }
    }
}

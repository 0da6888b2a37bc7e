//! What belongs to a call as a whole, however many keys it has: its deadlines, the load that it was made
//! in, and its values.

use std::sync::Arc;
use std::time::Duration;

use super::answer::Outcome;
use super::body::ItemValue;
use super::call::Call;
use super::flight::Flight;
use super::nesting::{NestedCall, RunningLoad};
use crate::base::clock::{AtomicTime, Time};
use crate::model::error::Error;

pub(super) struct Caller {
    /// Its first key's. All its keys have the same limits.
    pub call: Arc<Call>,
    /// Its tie to the load that waits for it.
    pub nested: Option<NestedCall>,
    /// From `max_wait`, or `Time::MAX`.
    overloaded: Time,
    /// From `timeout`, or `Time::MAX`. It counts only for keys that have a last value.
    fallback: Time,
    /// The keys at hand that have last values have been given them.
    pub has_fallen_back: bool,
    /// For a refresh in a task of its own: until when that task counts as running.
    pub alive_until: Option<Arc<AtomicTime>>,
    /// Its values so far.
    pub values: Vec<ItemValue>,
}

impl Caller {
    pub fn new(call: &Arc<Call>) -> Self {
        let after = |limit: Option<Duration>| limit.map_or(Time::MAX, |limit| call.arrived + limit);
        let outer = call
            .context
            .as_ref()
            .and_then(|context| context.load.as_ref());
        Self {
            nested: outer.map(NestedCall::new),
            overloaded: after(call.errors.max_wait),
            fallback: after(
                call.errors
                    .timeout
                    .filter(|_| !call.policy.stale_if_error.is_zero()),
            ),
            ..Self::of_refresh(call, None)
        }
    }

    /// For a refresh in the background, which nobody waits for.
    pub fn of_refresh(call: &Arc<Call>, alive_until: Option<Arc<AtomicTime>>) -> Self {
        Self {
            call: call.clone(),
            nested: None,
            overloaded: Time::MAX,
            fallback: Time::MAX,
            has_fallen_back: false,
            alive_until,
            values: Vec::new(),
        }
    }

    pub fn outer(&self) -> Option<&Arc<RunningLoad>> {
        self.nested.as_ref().map(NestedCall::outer)
    }

    /// Call it before waiting for anything that another load may hold.
    pub fn note_wait(&self) {
        if let Some(outer) = self.outer() {
            outer.lend_permits(|_| true);
        }
    }

    /// Stands for this caller while it leads these flights and runs no body, so that it can find the loads
    /// that it holds up.
    pub fn as_leader_of<'a>(
        &self,
        flights: impl Iterator<Item = &'a Arc<Flight<Outcome>>>,
    ) -> Arc<RunningLoad> {
        let leader = RunningLoad::new(self.outer(), None, None);
        flights.for_each(|flight| flight.add_load(&leader));
        leader
    }

    /// When to give the keys that have last values those.
    pub fn fallback_deadline(&self) -> Time {
        if self.has_fallen_back {
            Time::MAX
        } else {
            self.fallback
        }
    }

    pub fn must_fall_back(&self) -> bool {
        self.fallback_deadline() < Time::MAX && self.fallback <= self.call.now()
    }

    /// When to stop waiting.
    pub fn deadline(&self) -> Time {
        self.overloaded.min(self.fallback_deadline())
    }

    /// Call it when the deadline has come. With no error, keys that have no last value go on waiting.
    pub fn refusal(&self) -> Option<Error> {
        (self.overloaded <= self.fallback_deadline()).then(|| self.call.wait_error())
    }

    /// How long a run may take. A caller with last values waits one `timeout` in all, in queues and in its body.
    pub fn time_for_run(&self, has_last_values: impl FnOnce() -> bool) -> Option<Duration> {
        let timeout = self.call.errors.timeout?;
        let left = self.fallback.since(self.call.now());
        Some(if left < timeout && has_last_values() {
            left
        } else {
            timeout
        })
    }

    pub fn wait_left(&self) -> Option<Duration> {
        (self.overloaded < Time::MAX).then(|| self.overloaded.since(self.call.now()))
    }

    pub fn has_deadlines(&self) -> bool {
        self.overloaded.min(self.fallback) < Time::MAX
    }

    /// Time in the caller's own body, or in a run that it shares, is no wait. But after a run that timed out,
    /// the keys of later runs take their last values.
    pub fn note_run(&mut self, took: Duration, timed_out: bool) {
        self.overloaded = self.overloaded + took;
        if !timed_out {
            self.fallback = self.fallback + took;
        }
    }
}

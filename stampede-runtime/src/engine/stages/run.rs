//! Running the body for a set of keys, and what becomes of them if it fails.
//!
//! One bad item must not fail callers who did not ask for it. So if other callers have a part in a run that
//! fails, it is split in two, and both halves are run. While exactly one half fails, that half is split again.
//! An origin that is down is therefore asked three times. A timeout or a pause is never split.
//!
//! Each key of a part that has failed for good, with its flight's waiters, then gets:
//!
//! 1. its last value, if `stale_if_error` allows;
//! 2. or else the error: as it is for the caller whose body ran, and in its shared form for the others;
//! 3. or else, if there is no such form, another try, by its own caller and with no other call's keys.
//!
//! The run has the `timeout` of the caller whose body it is. A key whose own caller has time left after that is
//! tried again. If the body panics, so does that caller, and each other key is tried again by itself.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tracing::Span;

use super::commit;
use super::permit::{self, Admitted};
use crate::base::clock::Time;
use crate::engine::answer::{Answer, CallFailure};
use crate::engine::body::{Body, BodyRun, ItemValue};
use crate::engine::call::Call;
use crate::engine::caller::Caller;
use crate::engine::context::{Collector, Context};
use crate::engine::machine::{Event, Sharing};
use crate::engine::nesting::RunningLoad;
use crate::engine::slot::{AnySlot, Part, Slot};
use crate::engine::{copies, lag, outcome};
use crate::model::invalidation::Dependencies;
use crate::model::observation::Source;
use crate::stats::Count;

pub struct Run {
    /// That of the caller whose body runs.
    call: Arc<Call>,
    outer: Option<Arc<RunningLoad>>,
    body: Body,
    span: Span,
    timeout: Option<Duration>,
    /// What is left of its caller's `max_wait`.
    max_wait: Option<Duration>,
}

/// What a run leaves its own caller, besides the answers of its keys.
#[derive(Default)]
pub struct ForCaller {
    pub values: Vec<ItemValue>,
    /// How long its halves waited to start.
    pub waited: Duration,
}

#[derive(Default)]
struct Failure {
    /// What the caller whose body ran gets, and what the others can. With `None`, they try again.
    own: Option<CallFailure>,
    shared: Option<CallFailure>,
    /// Fewer items might succeed.
    may_split: bool,
    began: Time,
    dependencies: Dependencies,
}

impl Failure {
    fn is_timeout(&self) -> bool {
        matches!(self.shared, Some(CallFailure::Cache(_)))
    }
}

impl Run {
    pub fn new(
        slots: &[impl AnySlot],
        caller: &Caller,
        body: &Body,
        timeout: Option<Duration>,
        in_task: bool,
    ) -> Self {
        let span = match body {
            Body::InRefresh(_, span) => span.clone(),
            _ => slots[0]
                .call
                .span(slots.iter().all(|slot| slot.machine.is_refresh()), in_task),
        };
        let (call, outer) = (caller.call.clone(), caller.outer().cloned());
        Self {
            call,
            outer,
            body: body.clone(),
            span,
            timeout,
            max_wait: caller.wait_left(),
        }
    }

    /// Whether the key is not another caller's.
    pub fn is_own(&self, slot: &Slot) -> bool {
        slot.machine.sharing() != Sharing::Gathered || Arc::ptr_eq(&slot.call, &self.call)
    }

    /// Leaves each key done, or to be tried again. The caller's own keys come first.
    pub async fn load<S: AnySlot>(&self, mut slots: Vec<S>, admitted: Admitted) -> ForCaller {
        let mut for_caller = ForCaller::default();
        let Some((mut failure, admitted)) = self
            .attempt(&mut slots, &[], admitted, &mut for_caller)
            .await
        else {
            return for_caller;
        };
        let has_waiters =
            |slot: &S| matches!(&slot.part, Part::Leads(guard) if guard.has_waiters());
        let concerns_others = slots
            .iter()
            .any(|slot| !self.is_own(slot) || failure.shared.is_some() && has_waiters(slot));
        while concerns_others && failure.may_split && slots.len() > 1 {
            // A body gives up its error when it runs again, so the caller's own half runs last.
            let mut second = slots.split_off(slots.len() / 2);
            let other =
                Box::pin(self.attempt_again(&mut second, &slots, &admitted, &mut for_caller)).await;
            let first =
                Box::pin(self.attempt_again(&mut slots, &second, &admitted, &mut for_caller)).await;
            match (first, other) {
                (None, None) => return for_caller,
                (Some(first), None) => failure = first,
                (None, Some(other)) => (slots, failure) = (second, Failure { own: None, ..other }),
                (Some(first), Some(other)) => {
                    // A half that was refused does not show that the origin is down.
                    let is_down =
                        !matches!(first.own, Some(CallFailure::Cache(_))) || second.len() == 1;
                    self.fail(
                        second,
                        &Failure {
                            own: first.own.clone(),
                            shared: other.shared.filter(|_| is_down),
                            ..other
                        },
                    );
                    failure = Failure {
                        may_split: false,
                        ..first
                    };
                }
            }
        }
        drop(admitted);
        self.fail(slots, &failure);
        for_caller
    }

    async fn attempt_again<S: AnySlot>(
        &self,
        slots: &mut Vec<S>,
        held: &[S],
        admitted: &Admitted,
        for_caller: &mut ForCaller,
    ) -> Option<Failure> {
        let (began, left) = (
            self.call.now(),
            self.max_wait.map(|it| it.saturating_sub(for_caller.waited)),
        );
        let admitted = permit::admit_again(&self.call, admitted, left).await;
        for_caller.waited += self.call.now().since(began);
        match admitted {
            Ok(admitted) => Some(self.attempt(slots, held, admitted, for_caller).await?.0),
            Err(refusal) => Some(Failure {
                own: Some(CallFailure::Cache(refusal)),
                began: self.call.now(),
                ..Failure::default()
            }),
        }
    }

    /// Runs the body once. If that succeeds, it takes the keys out of the list and commits them.
    ///
    /// `held` are the keys of the other half, which wait for this run too.
    async fn attempt<S: AnySlot>(
        &self,
        slots: &mut Vec<S>,
        held: &[S],
        admitted: Admitted,
        for_caller: &mut ForCaller,
    ) -> Option<(Failure, Admitted)> {
        let (call, engine, began) = (&self.call, &self.call.engine, self.call.now());
        let (counters, snapshot) = (&call.function().counters, engine.invalidations.snapshot());
        counters.add(Count::Load);
        if slots.iter().all(|slot| slot.machine.is_refresh()) {
            counters.add(Count::Refresh);
        }
        let (context, collector) = self.context(slots, held, &admitted, began);
        let run = self.body.run(Box::new(BodyRun {
            items: slots
                .iter()
                .filter_map(|slot| slot.call.item.clone())
                .collect(),
            context,
            span: self.span.clone(),
            catches_panics: false,
            _permit: admitted.0.clone(),
        }));
        let result = self.in_time(run, slots, began).await;
        let (end, (dependencies, inputs)) = (call.now(), collector.finish());
        counters.note_load(end.since(began));

        let failure = match result {
            Some(Ok(loaded)) => {
                drop(admitted);
                let load = commit::Load {
                    is_set: false,
                    began,
                    ended: end,
                    snapshot,
                    dependencies,
                    inputs,
                };
                let has_other_items = call.item.is_some() && !loaded.for_caller.is_empty();
                commit::commit(std::mem::take(slots), loaded.values, &load, has_other_items).await;
                // A single call cannot tell which of them it has asked for.
                for_caller.values.extend(
                    loaded
                        .for_caller
                        .into_iter()
                        .filter(|_| call.gathering.is_none()),
                );
                return None;
            }
            Some(Err(error)) => {
                // The pause comes before the permit's release, or the next body would start on that.
                error
                    .retry_after
                    .into_iter()
                    .for_each(|pause| call.pause_origin(pause));
                Failure {
                    own: Some(CallFailure::Own(error.own)),
                    shared: error.shared.map(CallFailure::Shared),
                    may_split: error.retry_after.is_none(),
                    began,
                    dependencies,
                }
            }
            None => {
                let own = Some(CallFailure::Cache(call.timeout_error()));
                Failure {
                    shared: own.clone(),
                    own,
                    began,
                    dependencies,
                    ..Failure::default()
                }
            }
        };
        counters.add(Count::Error);
        mark_failed(&self.span);
        Some((failure, admitted))
    }

    /// `None` if the body has timed out.
    async fn in_time<T>(
        &self,
        body: impl Future<Output = T>,
        slots: &[impl AnySlot],
        began: Time,
    ) -> Option<T> {
        let (clock, mut body) = (&self.call.engine.settings.clock, pin!(body));
        let (after, _watch) = (
            |limit: Option<_>| limit.map_or(Time::MAX, |it| began + it),
            PanicWatch(slots, &self.span, began),
        );
        match clock.until(after(self.timeout), &mut body).await {
            // It was given less time for the sake of last values, which have been invalidated since.
            None if slots.iter().any(|slot| slot.fallback().is_none()) => {
                clock.until(after(self.call.errors.timeout), body).await
            }
            result => result,
        }
    }

    fn context<S: AnySlot>(
        &self,
        slots: &[S],
        held: &[S],
        admitted: &Admitted,
        began: Time,
    ) -> (Arc<Context>, Arc<Collector>) {
        let (call, collector) = (&self.call, Arc::new(Collector::new(self.call.engine.id())));
        let keeps_previous = call.policy.keeps_previous && call.item.is_none();
        let previous = slots[0].machine.last().filter(|_| keeps_previous).cloned();
        let previous = previous.and_then(|last| copies::still_valid(call, last));
        // The body may return it without making the calls that it was made from.
        (previous.iter())
            .for_each(|last| collector.add_previous(last, call.policy.ttl_from.is_none()));
        let running = RunningLoad::new(
            self.outer.as_ref(),
            admitted.0.as_ref(),
            (slots.len() + held.len() > 1).then_some(began),
        );
        for flight in slots.iter().chain(held).filter_map(|slot| slot.flight()) {
            flight.note_progress(began);
            flight.add_load(&running);
        }
        let context = Context {
            collector: Some(collector.clone()),
            load: Some(running),
            previous: previous.map(|last| last.value),
            is_after_write: slots
                .iter()
                .any(|slot| lag::is_after_write(&slot.call, began)),
            refreshes: call.refreshes_inputs(),
            has_deadline: call.errors.timeout.or(call.errors.max_wait).is_some()
                || call.context.as_ref().is_some_and(|it| it.has_deadline),
            ..Context::default()
        };
        (Arc::new(context), collector)
    }

    /// Ends each key as the list at the top of this file says. It does not wait.
    fn fail(&self, slots: Vec<impl AnySlot>, failure: &Failure) {
        let failed = |it: &CallFailure| Answer {
            result: Err((it.clone(), failure.dependencies.clone())),
            source: Source::Load,
        };
        for mut slot in slots {
            let (call, is_own) = (slot.call.clone(), self.is_own(&slot));
            // A run that a long wait of its leader's has cut short says nothing of a key that came later.
            let has_time_left = |limit: Duration| call.now() < call.arrived + limit - limit / 8;
            if !is_own && failure.is_timeout() && call.errors.timeout.is_some_and(has_time_left) {
                continue;
            }
            note_failure(&call, failure.began);
            let locked_at = slot.lock.take().map_or(failure.began, |lock| {
                lock.fail();
                lock.locked_at()
            });
            let guard = slot.take_guard();
            if let Some(last) = slot.fallback() {
                let good_until = call.good_until(locked_at).min(last.expiry.fallback);
                let answer = Answer::value(last, Source::Load);
                outcome::publish(&call, guard, &answer, good_until);
                slot.step(Event::Answered(answer));
                continue;
            }
            match &failure.shared {
                Some(shared) => outcome::publish(&call, guard, &failed(shared), Time::MAX),
                None => guard.fail(),
            }
            let error = match is_own {
                true => failure.own.as_ref(),
                false => failure
                    .shared
                    .as_ref()
                    .filter(|shared| outcome::can_have(&call, shared)),
            };
            slot.step(error.map_or(Event::RestartUnshared, |error| {
                Event::Answered(failed(error))
            }));
        }
    }
}

fn mark_failed(span: &Span) {
    span.record("otel.status_code", "ERROR");
    tracing::debug!(target: "stampede", parent: span, "the load failed");
}

/// Makes the refreshes of the call's copy back off, unless that was loaded after the failed run began.
fn note_failure(call: &Call, began: Time) {
    copies::with_copy(call, |copy| {
        (copy.loaded <= began).then(|| copy.note_failure(call.now()))
    });
}

/// Makes a body that panics count as a failure.
struct PanicWatch<'a, S: AnySlot>(&'a [S], &'a Span, Time);

impl<S: AnySlot> Drop for PanicWatch<'_, S> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0[0].call.function().counters.add(Count::Error);
            mark_failed(self.1);
            self.0
                .iter()
                .for_each(|slot| note_failure(&slot.call, self.2));
        }
    }
}

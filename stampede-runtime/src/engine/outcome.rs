//! What a flight's leader hands to its waiters, and which of them may have it.

use super::answer::{Answer, CallFailure, Outcome};
use super::call::Call;
use super::flight::LoadGuard;
use super::machine::Event;
use crate::base::clock::Time;
use crate::model::expiry::Expiry;
use crate::model::observation::Source;

/// Ends the flight. Its waiters get `answer` if they arrived by `good_until`.
pub(super) fn publish(call: &Call, guard: LoadGuard<Outcome>, answer: &Answer, good_until: Time) {
    let (rank, began) = (guard.rank(), guard.flight().snapshot());
    guard.finish(|| {
        let (dependencies, since) = match &answer.result {
            Ok(cached) => (&cached.dependencies, cached.checked),
            Err((_, dependencies)) => (dependencies, began),
        };
        let voided = !dependencies.is_empty() && !call.is_unchanged(since, dependencies);
        // A waiter may have joined while this process was out of touch, and the invalidation old already.
        let good_until = match &answer.result {
            Ok(cached) if call.engine.redis.is_some() && (voided || !call.is_current(began)) => {
                good_until.min(cached.confirmed + call.function().trust(call.address))
            }
            _ => good_until,
        };
        let source = match answer.source {
            Source::Load => Source::Shared,
            source => source,
        };
        Outcome {
            answer: Answer {
                source,
                ..answer.clone()
            },
            good_until,
            voided_after: voided.then_some(since),
            rank,
        }
    });
}

/// The outcome as this call's answer, unless it is too old for it or is an error that it cannot have.
pub(super) fn accept(call: &Call, outcome: &Outcome) -> Event {
    let (is_usable, needs_younger) = match &outcome.answer.result {
        Ok(cached) => (
            cached.value.is_value_or(call.errors.negative_type),
            !is_young_enough(call, &cached.expiry),
        ),
        Err((failure, _)) => (can_have(call, failure), false),
    };
    let is_in_time = call.arrived <= outcome.good_until
        && outcome
            .voided_after
            .is_none_or(|voided| call.snapshot <= voided)
        && call
            .rank
            .is_none_or(|arrived| outcome.rank.is_after(arrived));
    match is_usable && is_in_time && !needs_younger {
        true => Event::Answered(outcome.answer.clone()),
        // A value that has ended for everyone is no reason for a flight of its own.
        false => Event::Outdated {
            needs_younger: needs_younger && is_in_time,
        },
    }
}

/// Whether the call can make its own error from the failure of another's load.
pub(super) fn can_have(call: &Call, failure: &CallFailure) -> bool {
    match failure {
        CallFailure::Shared(error) => Some((**error).type_id()) == call.errors.shared_type,
        CallFailure::Cache(_) => call.errors.converts,
        CallFailure::Own(_) => false,
    }
}

/// The leader's `ttl` may be longer than this call's own.
fn is_young_enough(call: &Call, expiry: &Expiry) -> bool {
    let ours = call.policy.limit(*expiry);
    // It is past its stale window only if it stands in for a failing origin.
    let end = if call.arrived < expiry.stale {
        ours.stale
    } else {
        ours.fallback
    };
    call.arrived <= end.max(expiry.loaded)
}

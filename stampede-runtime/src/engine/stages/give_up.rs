//! What a caller gets when it may wait no longer.

use futures_util::future::join_all;

use super::remote;
use crate::engine::answer::{Answer, CallFailure};
use crate::engine::caller::Caller;
use crate::engine::machine::Event;
use crate::engine::slot::Slot;
use crate::model::error::Error;
use crate::model::observation::Source;

/// Answers each key that is not done with its last value, or else with `error` if there is one.
pub async fn give_up(slots: &mut [Slot], caller: &mut Caller, error: Option<Error>) {
    // A caller who has only waited has not been sent the last value.
    let is_unseen = |slot: &&mut Slot| {
        !slot.is_done() && !slot.call.policy.stale_if_error.is_zero() && slot.fallback().is_none()
    };
    let peek = async |slot: &mut Slot| {
        slot.machine
            .note_last(remote::peek(&slot.call, false).await.flatten())
    };
    join_all(
        slots
            .iter_mut()
            .filter(is_unseen)
            .map(&peek)
            .collect::<Vec<_>>(),
    )
    .await;

    caller.has_fallen_back = true;
    for slot in slots.iter_mut().filter(|slot| !slot.is_done()) {
        let call = &slot.call;
        let answer = match (slot.fallback(), &error) {
            (Some(last), _) if call.keeps_copies() && last.confirmed <= call.arrived => {
                Answer::value(last, Source::Memory)
            }
            (Some(last), _) => Answer::value(last, Source::Redis),
            (None, Some(error)) => Answer {
                result: Err((CallFailure::Cache(error.clone()), Default::default())),
                source: Source::Shared,
            },
            (None, None) => continue,
        };
        slot.step(Event::Answered(answer));
    }
}

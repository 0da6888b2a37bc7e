//! What an answer leaves behind: in statistics, in the load that made the call, and for `observe`.

use std::time::Duration;

use crate::engine::answer::{Answer, CallFailure};
use crate::engine::body::ItemValue;
use crate::engine::call::Call;
use crate::engine::context::Context;
use crate::engine::slot::Slot;
use crate::model::error::{Error, ErrorKind};
use crate::model::invalidation::Dependencies;
use crate::model::observation::Source;
use crate::model::value::CachedValue;
use crate::stats::{Count, Sample};

/// Makes the running load depend on this key, even if the call fails or is cancelled.
pub fn note_call(call: &Call) {
    (call.context.iter()).for_each(|context| note_input(context, call, None));
}

/// Makes the context's load depend on this key, and on what its value was made from.
pub fn note_input(context: &Context, call: &Call, cached: Option<&CachedValue>) {
    let Some(collector) = call.collector_in(context) else {
        return;
    };
    let Some(cached) = cached else {
        return collector.add_scopes(call.scopes(&Dependencies::default()));
    };
    collector.add_scopes(call.scopes(&cached.dependencies));
    let trusted_until = call.trusted_until(cached.confirmed);
    collector.add_value(&cached.expiry, trusted_until, call.now());
}

/// Adds the slots' values to `values`, or returns the first failure.
pub fn serve(slots: Vec<Slot>, values: &mut Vec<ItemValue>) -> Result<(), CallFailure> {
    let (now, mut failed) = (slots[0].call.now(), None);
    for Slot {
        call,
        machine,
        is_counted,
        ..
    } in slots
    {
        let Some(Answer { result, mut source }) = machine.into_answer() else {
            continue;
        };
        if source == Source::Load && !is_counted {
            // Another caller's run has loaded it.
            source = Source::Shared;
        }
        let function = call.function();
        let expiry = result.as_ref().ok().map(|cached| &cached.expiry);
        if !is_counted {
            let is_hit = source != Source::Shared;
            let is_refusal = |error: &Error| error.kind() == ErrorKind::Overloaded;
            function.counters.add(match &result {
                Err((CallFailure::Cache(error), _)) if is_refusal(error) => Count::Refused,
                _ => source.into(),
            });
            sample(&call, 1, is_hit.into(), None);
            if is_hit && expiry.is_some_and(|expiry| expiry.negative) {
                function.counters.add(Count::Negative);
            }
        }
        if expiry.is_some_and(|expiry| expiry.is_stale(now)) {
            function.counters.add(Count::Stale);
        }
        if let Some(context) = &call.context {
            context.observe(&function.name, source, expiry, now);
            match (&result, call.collector()) {
                (Err((_, inputs)), Some(collector)) => collector.add_scopes(call.scopes(inputs)),
                _ => note_input(context, &call, result.as_ref().ok()),
            }
        }
        match result {
            Ok(cached) => values.push((call.item.clone(), cached.value)),
            Err((failure, _)) => failed = failed.or(Some(failure)),
        }
    }
    failed.map_or(Ok(()), Err)
}

/// Counts a call when its load begins, since it may be cancelled before the end.
pub fn count_load(slot: &mut Slot) {
    if !std::mem::replace(&mut slot.is_counted, true) {
        slot.call.function().counters.add(Source::Load.into());
        sample(&slot.call, 1, 0, None);
    }
}

pub fn sample(call: &Call, calls: u32, hits: u32, load_time: Option<Duration>) {
    if call.refusal.is_none() {
        let (function, address, label) = (&call.function().name, call.address, call.label.as_ref());
        call.engine.sketches.record(Sample {
            function,
            address,
            label,
            calls,
            hits,
            load_time,
        });
    }
}

//! Reading, keeping and dropping a call's copy in memory.

use super::call::Call;
use crate::local::{CachedItem, NewItem, Rank};
use crate::model::policy::run_hook;
use crate::model::refusal::Refusal;
use crate::model::value::{AnyValue, CachedValue};

/// What a negative error weighs if nothing can look inside it.
const OPAQUE_ERROR: usize = 256;

/// The copy in memory, if it is still of some use.
pub fn recall(call: &Call) -> Option<CachedValue> {
    let (invalidations, function) = (&call.engine.invalidations, call.function());
    let cached = with_copy(call, |item| {
        let checked = invalidations.snapshot();
        let expiry = function.revalidate(item, invalidations)?;
        Some(item.to_cached(call.policy.limit(expiry), checked))
    });
    still_valid(call, cached??)
}

/// A value as it stands now, unless it has ended, been invalidated, or is no longer trusted.
pub fn still_valid(call: &Call, cached: CachedValue) -> Option<CachedValue> {
    // Read first: a gap is recorded before this moves on.
    let trusted_until = call.trusted_until(cached.confirmed);
    let effect = call
        .engine
        .invalidations
        .effect(cached.checked, call.scopes(&cached.dependencies));
    let expiry = effect.apply(
        cached.expiry,
        cached.confirmed,
        call.function().trust(call.address),
    )?;
    let expiry = call.overridden(expiry, &cached.dependencies, call.arrived)?;
    let readable = cached.value.is_value_or(call.errors.negative_type);
    (readable && call.now() < expiry.kept.min(trusted_until))
        .then_some(CachedValue { expiry, ..cached })
}

pub fn with_copy<T>(call: &Call, read: impl FnOnce(&CachedItem) -> T) -> Option<T> {
    call.keeps_copies().then(|| {
        call.engine
            .memory
            .read(call.key.as_ref(), |item| Some(read(item)))
    })?
}

/// Keeps a copy, unless it has been invalidated or a later load's is there.
pub fn keep(call: &Call, cached: &CachedValue, weight: usize, rank: Rank) {
    let engine = &call.engine;
    if call.keeps_copies()
        && !engine.memory.insert(
            &call.key,
            &new_item(call, cached, weight, rank),
            &engine.invalidations,
        )
    {
        let refusal = Refusal::OverMemoryLimit;
        call.function().warn(
            refusal,
            format_args!("the value is not kept in memory: {refusal}"),
        );
    }
}

/// Drops the copy, because `newer` is not to be kept.
pub fn discard(call: &Call, newer: &CachedValue, rank: Rank) {
    if call.keeps_copies() {
        call.engine.memory.remove(
            &call.key,
            &new_item(call, newer, 0, rank),
            &call.engine.invalidations,
        );
    }
}

pub fn weigh(call: &Call, value: &AnyValue) -> Result<usize, Refusal> {
    match (value.as_negative_error(), &call.errors.negative_codec) {
        (Some(error), Some(codec)) => codec.weigh(&error),
        (Some(_), None) => Ok(OPAQUE_ERROR),
        _ if call.policy.weight.is_some() => Ok(run_hook(&call.policy.weight, value).unwrap_or(0)),
        _ => call
            .instance
            .weigher
            .as_ref()
            .map_or(Ok(0), |weigher| weigher.weigh(value)),
    }
}

fn new_item<'a>(call: &'a Call, cached: &'a CachedValue, weight: usize, rank: Rank) -> NewItem<'a> {
    NewItem {
        cached,
        scopes: call.scopes(&cached.dependencies),
        rank,
        weight,
        label: call.label.as_ref(),
        trust: call.function().trust(call.address),
    }
}

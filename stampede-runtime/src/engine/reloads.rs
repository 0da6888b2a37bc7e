//! Counts the loads that replace an aged value, by whether they change it.

use std::time::Duration;

use super::call::{Call, Mode};
use super::digests::Known;
use super::lag;
use crate::base::clock::Time;
use crate::model::value::CachedValue;
use crate::stats::Count;

/// A value in Redis can end this much before its loader's copy.
const ROUNDING: Duration = Duration::from_millis(20);

pub(super) fn note_read(call: &Call, cached: &CachedValue, digest: Option<u64>) {
    replace(call, cached, || digest);
}

pub(super) fn note_load(call: &Call, cached: &CachedValue, began: Time) {
    let digest = || call.instance.comparer.as_ref()?.digest(&cached.value);
    if let Some((last, digest, weight)) = replace(call, cached, digest)
        && call.mode == Mode::Read
        && last.aged <= began + ROUNDING
        && call.is_unchanged(last.checked, &cached.dependencies)
    {
        let (function, differs) = (call.function(), last.digest != digest);
        function.counters.add(if differs {
            Count::Changed
        } else {
            Count::Unchanged
        });
        let mut findings = function.findings();
        findings.ttl = cached.expiry.fresh.since(cached.expiry.loaded);
        findings
            .reloads
            .add(began.since(last.loaded), differs, weight);
    }
}

/// What was known of the key, its digest now, and how many keys it stands for.
fn replace(
    call: &Call,
    cached: &CachedValue,
    digest: impl FnOnce() -> Option<u64>,
) -> Option<(Known, u64, u64)> {
    let (digests, key, expiry) = (
        &call.engine.digests,
        call.address.short() ^ call.variant.short(),
        &cached.expiry,
    );
    let weight = digests.weight(key)?;
    // Such a value ends early because of a write, and not with age.
    let digest = digest().filter(|_| !expiry.expired && !lag::may_be_capped(call, expiry.cap));
    Some((
        digests.replace(key, digest, expiry, cached.checked)?,
        digest?,
        weight,
    ))
}

//! The look in memory, which is all that most calls do. It is synchronous, and on a hit it
//! allocates nothing, digests nothing and writes nothing that another core reads.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::call::{Call, Due, Mode};
use super::context;
use super::function::{FunctionState, Instance};
use super::state::Engine;
use crate::base::clock::Time;
use crate::encoding::key::Key;
use crate::local::{CachedItem, MapKey};
use crate::model::expiry::Freshness;
use crate::model::observation::Source;
use crate::model::policy::Policy;
use crate::model::value::{AnyValue, CachedValue};
use crate::stats::{Count, Sample};

/// Gives the value to `take` if memory has one that needs nothing done about it. `take` says whether
/// it is of the caller's type.
///
/// `policy` is needed only if it can differ between calls, or does not propagate.
pub(crate) fn lookup(
    engine: &Arc<Engine>,
    instance: &Arc<Instance>,
    key: &Key,
    mode: Mode,
    policy: Option<&Policy>,
    take: &mut dyn FnMut(&AnyValue) -> bool,
) -> Result<(), Arc<Call>> {
    // A hit leaves it `None`, and is spared the call that would drop it.
    let (function, mut due) = (&*instance.function, ManuallyDrop::new(None));
    if mode == Mode::Read
        && let Some(map_key) = MapKey::borrow(instance.number, key)
        && let Some(()) = engine.memory.read(map_key, |item| {
            let servable = is_plain_hit(engine, function, item, policy)
                || examine(engine, function, item, policy, &mut due);
            (servable && take(&item.value)).then(|| count_hit(engine, function, item))
        })
    {
        return Ok(());
    }
    Err(Call::new(
        engine,
        instance,
        key,
        mode_in_context(mode),
        due.take(),
    ))
}

#[inline(never)]
fn mode_in_context(mode: Mode) -> Mode {
    match mode {
        Mode::Read if context::current().is_some_and(|it| it.refreshes) => Mode::Forced,
        mode => mode,
    }
}

#[inline(always)]
fn is_plain_hit(
    engine: &Engine,
    function: &FunctionState,
    item: &CachedItem,
    policy: Option<&Policy>,
) -> bool {
    let (invalidations, soon) = (&engine.invalidations, engine.settings.clock.upper_bound());
    // Read first: a gap is recorded before this moves on.
    let heard_at = invalidations.heard_at();
    let is_current = || item.is_fresh_and_checked(invalidations.snapshot(), soon);
    soon < heard_at.offset_by(function.unchecked_for.get())
        && soon < function.sampler.due.get()
        && policy.is_none_or(|policy| soon < item.loaded + policy.ttl(item.negative))
        && !context::is_active()
        && (is_current() || {
            item.catch_up(invalidations, function.scope, || {
                function.trust(item.address)
            });
            is_current()
        })
}

/// The full check. `false` sends the call on, with `due` set if it is to refresh or audit the item.
#[inline(never)]
fn examine(
    engine: &Engine,
    function: &FunctionState,
    item: &CachedItem,
    policy: Option<&Policy>,
    due: &mut Option<Box<(CachedValue, Due)>>,
) -> bool {
    let (invalidations, trust) = (&engine.invalidations, function.trust(item.address));
    let trusted_until = item.confirmed().max(invalidations.heard_at()) + trust;
    let (checked, now) = (invalidations.snapshot(), engine.now());
    let expiry = (function.revalidate(item, invalidations))
        .map(|expiry| policy.map_or(expiry, |policy| policy.limit(expiry)))
        .and_then(|expiry| {
            engine
                .overrides
                .limit(expiry, item.scopes(function.scope), Time::MAX)
        });
    // Only the later stages can turn a negative error back into the caller's error.
    let Some(expiry) = expiry.filter(|_| now < trusted_until && item.value.is_value_or(None))
    else {
        return false;
    };
    let context = context::current();
    if context.as_ref().is_some_and(|context| context.refreshes) {
        return false;
    }
    let collector = (context
        .as_ref()
        .and_then(|context| context.collector(engine.id())))
    .filter(|_| policy.is_none_or(|it| it.propagates));
    if collector.is_some()
        && !function.suits_a_load(&expiry, trusted_until, now)
        && (item.failures() == 0 || item.try_begin_refresh(now))
    {
        return false;
    }
    let needs_refresh = match expiry.freshness(now, fastrand::f64) {
        Freshness::Fresh => false,
        Freshness::Refresh => true,
        // Once a load has failed, callers stop waiting for the retries.
        Freshness::Fallback if item.failures() > 0 => true,
        Freshness::Fallback | Freshness::Gone => return false,
    };
    let work = match needs_refresh {
        true => item.try_begin_refresh(now).then_some(Due::Refresh),
        false => (function
            .sampler
            .picks(engine.settings.clock.upper_bound(), &function.counters))
        .then_some(Due::Audit),
    };
    if let Some(work) = work {
        *due = Some(Box::new((item.to_cached(expiry, checked), work)));
        return false;
    }
    if now >= expiry.fresh {
        function.counters.add(Count::Stale);
    }
    if let Some(context) = &context {
        context.observe(&function.name, Source::Memory, Some(&expiry), now);
    }
    if let Some(collector) = collector {
        collector.add_scopes(item.scopes(function.scope));
        collector.add_value(&expiry, trusted_until, now);
    }
    true
}

#[inline(always)]
fn count_hit(engine: &Engine, function: &FunctionState, item: &CachedItem) {
    item.touch();
    function.counters.add_hit(item.negative, |calls| {
        engine.sketches.record(Sample {
            function: &function.name,
            address: item.address,
            label: item.label(),
            calls,
            hits: calls,
            load_time: Some(item.load_time()),
        })
    });
}

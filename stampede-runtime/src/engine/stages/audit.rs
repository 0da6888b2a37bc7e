//! Runs the body for hits that have been served, and compares.
//!
//! The load takes no lock and stores nothing, and its result never reaches the caller. So the cache behaves
//! as it would without audits, and a value is seen at every age that it would reach.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;

use super::permit;
use crate::base::driver;
use crate::base::sync::locked;
use crate::engine::body::{Body, BodyRun};
use crate::engine::call::{Call, Due};
use crate::engine::caller::Caller;
use crate::engine::context::{Collector, Context};
use crate::engine::difference::Difference;
use crate::engine::lag;
use crate::engine::nesting::RunningLoad;
use crate::engine::slot::Slot;
use crate::model::invalidation::Dependencies;
use crate::model::policy::run_hook;
use crate::model::settings::Audits;
use crate::model::value::CachedValue;
use crate::stats::Count;

/// The caller has its value, so it waits only a few times as long as the last load took, and this much more.
const SPARE_TIME: Duration = Duration::from_secs(1);

/// How long an invalidation may take to follow its commit, besides `replica_lag`.
const GRACE: Duration = Duration::from_secs(2);

pub type Hit = (Arc<Call>, CachedValue);

/// The key's value, if it was a hit and is to be audited.
pub fn pick(slot: &Slot) -> Option<Hit> {
    let (call, served) = (&slot.call, slot.machine.hit().filter(|_| !slot.is_counted)?);
    let (function, expiry) = (call.function(), &served.expiry);
    let is_picked = matches!(call.due.as_deref(), Some((_, Due::Audit)))
        || function
            .sampler
            .picks(call.engine.settings.clock.upper_bound(), &function.counters);
    // Within one audit, each inner key is audited once.
    let is_new = || {
        let audited = call.context.as_ref().and_then(|it| it.audited.as_ref());
        audited.is_none_or(|keys| locked(keys.lock()).insert(call.address))
    };
    // A value that is known to be old would be no news.
    let is_meant_to_be_right = || {
        call.arrived < expiry.fresh && !expiry.unverified && !lag::may_be_capped(call, expiry.cap)
    };
    // One that does not propagate is often a login, which gives a new token each time.
    (is_picked
        && call.policy.propagates
        && call.instance.comparer.is_some()
        && is_meant_to_be_right()
        && is_new())
    .then(|| (call.clone(), served.clone()))
}

/// Audits the hits, in a task of its own if the function's loads run in one. A test must not end before that.
pub async fn audit(hits: Vec<Hit>, caller: &Caller, body: &Body) {
    let call = caller.call.clone();
    if call.engine.settings.audits == Audits::EveryHit {
        compare_all(&hits, caller, body).await;
    } else if body.for_task().await.is_some() {
        let body = body.clone();
        let task = async move { compare_all(&hits, &Caller::of_refresh(&call, None), &body).await };
        driver::spawn_on(&driver::callers_runtime(), task);
    } else if !call.context.as_ref().is_some_and(|it| it.has_deadline) {
        compare_all(&hits, caller, body).await;
    }
}

async fn compare_all(hits: &[Hit], caller: &Caller, body: &Body) {
    for hits in hits.chunks(caller.call.policy.batch_size.max(1)) {
        // The user's `==` or `cache_if` may panic on a value that no call has had yet.
        drop(
            AssertUnwindSafe(compare(hits, caller, body))
                .catch_unwind()
                .await,
        );
    }
}

async fn compare(hits: &[Hit], caller: &Caller, body: &Body) {
    let Some(admitted) = permit::try_admit(caller).await else {
        return;
    };
    let ((call, served), began) = (&hits[0], caller.call.now());
    let (settings, counters) = (&call.engine.settings, &call.function().counters);
    let collector = Arc::new(Collector::new(call.engine.id()));
    let context = Context {
        collector: Some(collector.clone()),
        load: Some(RunningLoad::new(
            caller.outer(),
            admitted.0.as_ref(),
            (hits.len() > 1).then_some(began),
        )),
        audited: Some(
            call.context
                .as_ref()
                .and_then(|it| it.audited.clone())
                .unwrap_or_default(),
        ),
        is_after_write: hits
            .iter()
            .any(|(call, _)| lag::is_after_write(call, began)),
        previous: call.policy.keeps_previous.then(|| served.value.clone()),
        ..Context::default()
    };
    let run = body.run(Box::new(BodyRun {
        items: hits.iter().filter_map(|(call, _)| call.item.clone()).collect(),
        context: Arc::new(context),
        span: tracing::info_span!(target: "stampede", "audit", function = &*call.function().name, key = %call.address),
        catches_panics: true,
        _permit: admitted.0.clone(),
    }));
    let limit = match settings.audits {
        Audits::EveryHit => settings.patience,
        Audits::Share(_) => served.expiry.load_time * 4 + SPARE_TIME,
    };
    counters.add(Count::Load);
    let loaded = match settings
        .clock
        .until(began + limit.min(call.errors.timeout.unwrap_or(limit)), run)
        .await
    {
        Some(Ok(loaded)) => loaded,
        Some(Err(error)) => {
            error.retry_after.inspect(|&pause| call.pause_origin(pause));
            return counters.add(Count::Error);
        }
        None => return,
    };
    let (dependencies, inputs) = collector.finish();
    if !inputs.are_current()
        || lag::may_be_capped(call, inputs.cap)
        || call.item.is_some() && !loaded.for_caller.is_empty()
    {
        return;
    }
    for ((call, served), value) in hits.iter().zip(&loaded.values) {
        // The replica that it has read may be behind the value that was served.
        let is_within_lag = [&dependencies, &served.dependencies]
            .iter()
            .any(|it| lag::cap(call, it, began).is_some());
        if let Some(comparer) = &call.instance.comparer
            && !is_within_lag
            && run_hook(&call.policy.cache_if, value) != Some(false)
        {
            note(
                call,
                served,
                comparer.difference(&served.value, value),
                &dependencies,
            );
        }
    }
}

/// Counts a comparison. `fields` is `None` if the values were the same, and `dependencies` are the origin's value's.
fn note(
    call: &Call,
    served: &CachedValue,
    fields: Option<Vec<&'static str>>,
    dependencies: &Dependencies,
) {
    let (engine, function, age) = (
        &call.engine,
        call.function(),
        call.arrived.since(served.expiry.loaded),
    );
    function.counters.add(Count::Audited);
    function.findings().ttl = served.expiry.fresh.since(served.expiry.loaded);
    let Some(fields) = fields else {
        return function.findings().audits.add(age, false, 1);
    };
    let difference = Arc::new(Difference {
        function: call.instance.function.clone(),
        address: call.address,
        label: call
            .label
            .as_deref()
            .map_or_else(|| call.address.to_string(), str::to_owned),
        fields,
        age,
        scopes: Dependencies::new(
            [
                &call.tags,
                served.dependencies.scopes(),
                dependencies.scopes(),
            ]
            .concat(),
        ),
        since: served.checked,
        is_outdated: OnceLock::new(),
    });
    if engine.settings.audits == Audits::EveryHit {
        locked(engine.differences.lock()).push(difference.clone());
    }
    let clock = &engine.settings.clock;
    let (weak, grace) = (
        Arc::downgrade(engine),
        clock.sleep(GRACE + engine.settings.replica_lag),
    );
    driver::spawn_on(&clock.runtime(), async move {
        grace.await;
        if let Some(engine) = weak.upgrade() {
            let has_heard_all = match &engine.redis {
                Some(redis) => redis.catch_up().await,
                None => true,
            };
            difference.judge(&engine.invalidations, has_heard_all);
        }
    });
}

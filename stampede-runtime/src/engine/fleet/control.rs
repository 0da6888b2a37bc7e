//! Following the operators' `control` text, which every heartbeat brings. While that is empty, nothing is sent.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::state::Engine;
use crate::model::control::{Control, escape};
use crate::redis::{Heartbeat, Redis, Upload};

/// Returns what is to be written to Redis in answer.
pub fn on_heartbeat(engine: &Engine, heartbeat: &Heartbeat<'_>) -> Vec<Upload> {
    let control = Control::parse(heartbeat.control, heartbeat.redis_now);
    let mut uploads = Vec::from_iter(engine.catalogue.on_heartbeat(heartbeat, control.functions));
    if engine.overrides.is_news(heartbeat.control) {
        let (now, namespace) = (engine.now(), &engine.settings.namespace);
        engine.origins.follow(&control, now);
        for function in engine.registry.functions() {
            let its = control
                .audits
                .iter()
                .filter(|(name, _)| name.as_ref().is_none_or(|name| **name == *function.name));
            function
                .sampler
                .request_until(its.map(|(_, remaining)| now + *remaining).max());
        }
        engine.overrides.set(
            control.overrides,
            heartbeat.redis_now,
            now,
            &engine.registry,
            namespace,
        );
        uploads.extend(
            control
                .report
                .map(|request| Upload::Report(report(engine, request, control.labels))),
        );
    }
    uploads
}

/// This process's statistics, as `stampede top` reads them. `request` is the end of the line that asked for it.
fn report(engine: &Engine, request: u64, with_labels: bool) -> String {
    let mut text = String::new();
    let mut line = |words: &[&dyn Display]| {
        let words: Vec<_> = words.iter().map(|word| escape(&word.to_string())).collect();
        let _ = writeln!(text, "{}", words.join(" "));
    };
    let (now, memory) = (engine.now(), engine.memory_stats());
    let (host, program) = (
        engine.redis.as_deref().map(Redis::host).unwrap_or_default(),
        std::env::current_exe().unwrap_or_default(),
    );
    line(&[
        &"process",
        &request,
        &now.since(engine.started).as_millis(),
        &host.display(),
        &std::process::id(),
        &program.file_name().unwrap_or_default().display(),
        &memory.bytes,
        &memory.limit,
        &memory.entries,
        &engine.redis_state(),
        &engine.settings.offline_ttl.as_millis(),
        &engine.settings.replica_lag.as_millis(),
        &engine.tag_invalidations.load(Relaxed),
    ]);
    for function in engine.registry.functions() {
        let it = function.stats();
        let times = function.counters.load_times();
        let times: Vec<_> = times
            .iter()
            .map(|(micros, count)| format!("{micros}:{count}"))
            .collect();
        line(&[
            &"function",
            &it.name,
            &it.calls,
            &it.memory_hits,
            &it.redis_hits,
            &it.shared,
            &it.stale_hits,
            &it.loads,
            &it.errors,
            &it.in_flight,
            &times.join(","),
            &it.refused,
            &it.audited,
            &it.outdated,
            &it.unchanged,
            &it.changed,
            &it.invalidations,
            &it.sets,
        ]);
        if with_labels {
            let findings = function.findings();
            line(&[
                &"findings",
                &it.name,
                &findings.ttl.as_millis(),
                &findings.audits.text(),
                &findings.reloads.text(),
            ]);
            findings
                .fields
                .iter()
                .for_each(|(field, count)| line(&[&"field", &it.name, field, count]));
            findings
                .labels
                .iter()
                .for_each(|label| line(&[&"outdated", &it.name, label]));
        }
    }
    for it in engine.origins.stats() {
        let (rate, period) = it.limits.rate.unwrap_or_default();
        line(&[
            &"origin",
            &it.name,
            &it.limits.concurrency.unwrap_or(0),
            &rate,
            &period.as_millis(),
            &it.running,
            &it.waiting,
            &it.paused_for.as_millis(),
            &it.refusals,
        ]);
    }
    if with_labels {
        for it in engine.sketches.hottest() {
            line(&[
                &"key",
                &it.function,
                &it.label,
                &it.calls_per_second,
                &it.hit_rate,
                &it.load_time.as_micros(),
            ]);
        }
    }
    text
}

//! Guarantee 3: no value is served past its `ttl`, its jitter and its stale windows, nor past what
//! `ttl_from` or an operator's override leaves of those.

use super::{Facts, Report, Rule};
use crate::history::{Call, Failure, Source, Value};
use crate::plan::{HEARTBEAT, Millis};

pub fn check(facts: &Facts, report: Report) {
    let caps = caps_of_inputs(facts);
    for (index, call) in facts.calls() {
        for value in call.values() {
            if let Source::Load(load) = value.source
                && caps[load].max(facts.made_at(value).ms) + 2 * facts.slack < call.began.ms
            {
                let message = format!(
                    "call {index} got {value}, though `ttl_from` had ended an input of it at {} ms",
                    caps[load]
                );
                report(Rule::Age, call.end().ms, message);
            }
            let (age, limit) = (
                call.began.ms.saturating_sub(facts.made_at(value).ms),
                longest_life(facts, call, value),
            );
            if age > limit {
                let message = format!(
                    "call {index} got {value} at the age of {age} ms, where {limit} ms is the most"
                );
                report(Rule::Age, call.end().ms, message);
            }
        }
    }
}

/// For each load, when `ttl_from` ends the first of the values that it was made from, at any depth.
fn caps_of_inputs(facts: &Facts) -> Vec<Millis> {
    let mut caps = vec![Millis::MAX / 2; facts.history.loads.len()];
    let mut calls: Vec<_> = facts.calls().map(|(_, call)| call).collect();
    calls.sort_by_key(|call| call.end());
    for call in calls {
        let function = facts.function(call.what.request.function);
        let (Some(outer), Some(Ok(values)), false) =
            (call.what.outer, call.output(), function.detached)
        else {
            continue;
        };
        for value in values {
            let (stored, inputs) = match value.source {
                Source::Load(load) => (facts.made_at(value).ms, caps[load]),
                Source::Set(write) => (facts.history.writes[write].end().ms, Millis::MAX),
            };
            let own = function.ttl_from.map_or(Millis::MAX, |cap| stored + cap);
            caps[outer] = caps[outer].min(own).min(inputs);
        }
    }
    caps
}

fn longest_life(facts: &Facts, call: &Call, value: &Value) -> Millis {
    let (function, made) = (facts.function(value.key.function), facts.made_at(value).ms);
    let is_error = matches!(call.output(), Some(Err(Failure::NotFound(_))));
    let mut fresh = function.life(is_error) * if function.jitter { 3 } else { 2 } / 2;
    let mut window = if is_error || function.ttl == 0 {
        0
    } else {
        function.stale()
    };
    if !is_error && may_fall_back(facts, call, value) {
        window = window.max(function.stale_if_error.unwrap_or(0));
    }
    let inputs = facts
        .plan
        .row(value.key)
        .inputs
        .iter()
        .filter(|_| matches!(value.source, Source::Load(_)));
    let functions = inputs
        .map(|key| key.function)
        .filter(|&it| !facts.function(it).detached);
    if let Some((set, ttl, lapses)) = functions
        .chain([value.key.function])
        .find_map(|it| facts.override_of(it))
        && (set + HEARTBEAT + facts.slack..lapses - facts.slack).contains(&call.began.ms)
        && call.end().ms < lapses - facts.slack
        && !facts.is_disturbed(set, call.end().ms)
    {
        // Under a pause a call can still join an earlier one, whose load it shares.
        let joined = facts
            .calls()
            .map(|(_, it)| it)
            .filter(|it| it.process == call.process && it.asks_for(value.key));
        let joined = joined
            .filter(|it| call.began < it.end())
            .map(|it| it.began.ms)
            .min()
            .unwrap_or(0);
        let shared = facts.slack + (call.began.ms - joined);
        (fresh, window) = ttl.map_or((shared, 0), |ttl| (fresh.min(ttl + facts.slack), window));
    }
    let life = (fresh + window).min(
        function
            .ttl_from
            .filter(|_| !is_error)
            .unwrap_or(Millis::MAX),
    );
    match value.source {
        Source::Load(_) => life,
        // It is not known when in its span a `set` takes effect.
        Source::Set(write) => life + (facts.history.writes[write].end().ms - made),
    }
}

/// Whether anything happened that `stale_if_error` is for.
fn may_fall_back(facts: &Facts, call: &Call, value: &Value) -> bool {
    let (function, made) = (facts.function(value.key.function), facts.made_at(value));
    let waited = call.end().ms - call.began.ms;
    let mut loads = facts
        .loads_of(value.key)
        .filter(|(_, load)| load.began < call.end() && made < load.end());
    loads.any(|(_, load)| !load.succeeded())
        || [function.max_wait, function.timeout]
            .iter()
            .flatten()
            .any(|&limit| waited >= limit)
        || facts.pauses(value.key.function).any(|(from, until, _)| {
            from < call.end() && made.ms <= facts.healthy_from(until) + facts.slack
        })
        || facts
            .disturbances_in(made.ms, call.end().ms)
            .any(|it| it.suspends())
}

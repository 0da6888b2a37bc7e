//! Guarantee 2, and the first half of 6: a call gets its own keys' values, or an error that it has
//! reason to get. Trouble in Redis is no such reason.

use super::{Facts, Report, Rule};
use crate::history::{Call, End, Failure, Load, Source, Value};
use crate::plan::{Content, LEASE, Mode, Trouble};

pub fn check(facts: &Facts, report: Report) {
    for (index, call) in facts.calls() {
        let mut complain = |rule, problem: Option<&str>| {
            problem
                .inspect(|problem| report(rule, call.end().ms, format!("call {index} {problem}")));
        };
        for value in call.values() {
            complain(Rule::WrongValue, wrong_value(facts, index, call, value));
        }
        match call.output() {
            Some(Ok(values)) => complain(Rule::WrongValue, missing_value(facts, call, values)),
            Some(Err(Failure::Overloaded)) => {
                complain(Rule::Refusal, wrong_refusal(facts, index, call))
            }
            Some(Err(error)) => complain(Rule::WrongError, wrong_error(facts, index, call, error)),
            None => {}
        }
    }
    for (index, load) in facts.loads() {
        let (keys, limit) = (
            &load.what.keys,
            facts.function(load.function()).batch_size.unwrap_or(1),
        );
        if keys.len() > limit || (1..keys.len()).any(|at| keys[..at].contains(&keys[at])) {
            report(
                Rule::WrongValue,
                load.began.ms,
                format!("load {index} got too many ids, or one twice"),
            );
        }
    }
}

fn wrong_value(facts: &Facts, index: usize, call: &Call, value: &Value) -> Option<&'static str> {
    let load = match value.source {
        Source::Load(load) => Some(&facts.history.loads[load]),
        Source::Set(_) => None,
    };
    let is_own = load.is_some_and(|load| load.what.call == index);
    // A result goes on being handed to waiters while its leader tells Redis.
    let (made, began) = (facts.made_at(value).ms, call.began.ms);
    let was_stored = made + facts.slack < began && !facts.is_isolated(made, began);
    match call.what.request.mode {
        _ if !call.asks_for(value.key) => Some("got another key's value"),
        Mode::Bypass if !is_own => Some("bypassed the cache, and got a value from it"),
        Mode::Refresh if load.is_none_or(|load| load.began < call.began) => {
            Some("asked for a refresh, and got a value from before the call")
        }
        _ if value.rejected && was_stored => {
            Some("got a stored value that `cache_if` had rejected")
        }
        _ if !is_own
            && load.is_some_and(|load| facts.owner(load).what.request.mode == Mode::Bypass) =>
        {
            Some("got the value of a call that bypassed the cache")
        }
        _ => None,
    }
}

fn missing_value(facts: &Facts, call: &Call, values: &[Value]) -> Option<&'static str> {
    let is_missing = |key| {
        facts.plan.row(key).content != Content::Absent && values.iter().all(|it| it.key != key)
    };
    let request = &call.what.request;
    (request.mode != Mode::Peek && request.keys().any(is_missing))
        .then_some("got no value for a key that has one")
}

fn wrong_error(facts: &Facts, index: usize, call: &Call, error: &Failure) -> Option<&'static str> {
    let concerns = |load: &Load| {
        let is_shared = load.what.keys.iter().any(|&key| call.asks_for(key));
        // A part of a split run hands out its error when the other part has ended too.
        let later = facts
            .loads()
            .map(|(_, it)| it)
            .filter(|it| it.what.call == load.what.call);
        // That part may wait for its start, and be refused.
        let is_part = facts.first_run(load).began < load.began;
        let wait = facts.function(load.function()).max_wait.filter(|_| is_part);
        let mut under_way = later.filter(|it| {
            call.began < it.end()
                || it.began > load.began && call.began.ms <= it.end().ms + facts.slack
                || wait.is_some_and(|wait| call.began.ms <= it.end().ms + wait + facts.slack)
        });
        load.process == call.process
            && (is_shared || load.what.call == index)
            && under_way.any(|it| facts.first_run(it).began == facts.first_run(load).began)
    };
    match *error {
        Failure::Load(load) | Failure::Throttled(load) => {
            let load = &facts.history.loads[load];
            if !concerns(load) {
                return Some("got the error of a load that it had no part in");
            }
            is_for_anothers_id(facts, call, load)
                .then_some("failed because of an id that it did not ask for")
        }
        Failure::Timeout => {
            let limit = facts.function(call.what.request.function).timeout;
            let timed_out = |load: &Load| {
                matches!(load.ended, Some((_, End::Dropped)))
                    && limit.is_some_and(|it| load.began.ms + it <= load.end().ms)
            };
            let has_cause = facts
                .loads()
                .any(|(_, load)| concerns(load) && timed_out(load));
            // A body that is not polled in time does not even begin.
            (!has_cause
                && !facts
                    .disturbances_in(call.began.ms, call.end().ms)
                    .any(|it| it.suspends()))
            .then_some("timed out, though no load of its keys did")
        }
        Failure::Other(_) => Some("got an error of the cache's that no option explains"),
        Failure::NotFound(_) | Failure::Overloaded => None,
    }
}

/// Whether all that went wrong around the call was one malformed id, which it did not ask for.
fn is_for_anothers_id(facts: &Facts, call: &Call, failed: &Load) -> bool {
    let malformed = |key| facts.plan.row(key).content == Content::Malformed;
    let loads = || {
        let loads = facts.loads().filter(|(_, load)| {
            load.function() == failed.function() && load.process == call.process
        });
        let from = call.began.min(facts.first_run(failed).began);
        loads.filter(move |(_, load)| load.overlaps(from.ms, call.end().ms))
    };
    let mut bad: Vec<_> = loads()
        .flat_map(|(_, load)| &load.what.keys)
        .filter(|&&key| malformed(key))
        .collect();
    bad.sort_unstable();
    bad.dedup();
    let is_otherwise_well = |(index, load): (usize, &Load)| {
        matches!(load.what.trouble, None | Some(Trouble::IsRejected))
            && load.output().is_some()
            && facts.calls_in(index).all(Call::succeeded)
    };
    bad.len() == 1 && !call.what.request.keys().any(malformed) && loads().all(is_otherwise_well)
}

fn wrong_refusal(facts: &Facts, index: usize, call: &Call) -> Option<&'static str> {
    let (request, (began, ended)) = (&call.what.request, (call.began.ms, call.end().ms));
    let function = facts.function(request.function);
    // A process that learns of a pause late, or tells Redis of it late, makes it end late.
    let is_paused = |(from, until, _): (crate::history::Moment, _, _)| {
        from < call.end() && began <= facts.healthy_from(until) + facts.slack
    };
    if facts.pauses(request.function).any(is_paused) {
        return None;
    }
    if function.max_wait.is_none_or(|limit| ended < began + limit) {
        return Some("was refused before any `max_wait` was up");
    }
    let from = began.saturating_sub(facts.slack);
    let has_rival = |key| {
        let mut calls = facts
            .calls()
            .filter(|&(other, it)| other != index && it.asks_for(key));
        let mut earlier_loads = facts
            .loads_of(key)
            .filter(|(_, load)| load.began < call.began);
        calls.any(|(_, it)| it.overlaps(from, ended))
            || earlier_loads.any(|(_, load)| load.overlaps(from, ended))
    };
    let has_cause = function.is_limited()
        || request.keys().any(has_rival)
        || function.max_wait <= Some(facts.slack)
            && (function.retry_after.is_some()
                || facts.loads().all(|(_, load)| !is_loading_for(load, call)))
        || facts.is_disturbed(began.saturating_sub(LEASE), ended);
    (!has_cause)
        .then_some("was refused, though it needed no permit and nobody else wanted its keys")
}

fn is_loading_for(load: &Load, call: &Call) -> bool {
    load.what.keys.iter().any(|&key| call.asks_for(key))
        && load.began < call.end()
        && call.began < load.end()
}

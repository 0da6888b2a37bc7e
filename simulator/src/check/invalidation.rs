//! Guarantee 4: once an invalidation has returned and has had time to arrive, no call gets the result
//! of a load that began before it, or a value made from such a result.

use stampede::Tier;

use super::facts::Disturbance;
use super::{Facts, Report, Rule, writes};
use crate::history::{self, Call, Load, Moment, Source, Value};
use crate::plan::{Content, FaultKind, HEARTBEAT, Key, Millis, Mode, OFFLINE_TTL, Write};

/// Something that a value was made from: its own key's row, or an input's at any depth.
#[derive(Clone, Copy, PartialEq)]
struct Ingredient {
    key: Key,
    /// A write that began after this is missing from it.
    read_at: Moment,
    /// The load or the `set` that it is from, unless it is an absence.
    source: Option<Source>,
    /// It may not have been stored until then.
    stored_by: Millis,
    /// `tags_from` has seen it.
    has_value: bool,
    /// Every function from the value down to it keeps no copies.
    only_in_redis: bool,
    /// Some function on that way can serve an expired value.
    has_windows: bool,
}

pub fn check(facts: &Facts, report: Report) {
    check_absences(facts, report);
    let mut known = vec![None; facts.history.loads.len()];
    let offered = facts
        .loads()
        .filter_map(|(_, load)| Some((load.what.call, load.what.previous?, true)));
    let served = facts.calls().flat_map(|(index, call)| {
        call.values()
            .iter()
            .map(move |value| (index, *value, false))
    });
    for (index, value, is_previous) in served.chain(offered) {
        let (call, ingredients) = (
            &facts.history.calls[index],
            ingredients(facts, &value, &mut known),
        );
        for (number, write) in facts.history.writes.iter().enumerate() {
            let is_void = |it: &Ingredient| {
                let is_expiry = matches!(write.what, Write::Expire(_));
                // `invalidate_if` is about the stored value, and may spare the load that replaces it.
                let is_spared =
                    matches!(write.what, Write::InvalidateIf(_)) && write.began.ms <= it.stored_by;
                it.read_at < write.began
                    && !is_spared
                    && facts.plan.reaches(&write.what, it.key, it.has_value)
                    && !(is_expiry && (it.has_windows || is_previous))
                    && is_after(facts, call, write, it.only_in_redis)
            };
            let is_old = |it: &&Ingredient| {
                !is_previous
                    && facts.plan.reaches(&write.what, it.key, it.has_value)
                    && it
                        .source
                        .is_some_and(|source| writes::is_too_old(facts, call, source, number))
            };
            if let Some(Ingredient { key, .. }) = ingredients.iter().find(is_old) {
                let message = format!(
                    "call {index} got {value}, in which {key} is from before write {number} committed"
                );
                report(Rule::Write, call.end().ms, message);
            }
            if let Some(ingredient) = ingredients.iter().find(|it| is_void(it)) {
                let message = format!(
                    "call {index} got {value}, though write {number} had invalidated {}",
                    ingredient.key
                );
                report(Rule::Invalidation, call.end().ms, message);
            }
        }
    }
}

/// An absence does not say which load it is from. So some load of its key must be young enough, and not void.
fn check_absences(facts: &Facts, report: Report) {
    for (index, call) in facts.calls() {
        let (request, Some(Ok(values))) = (&call.what.request, call.output()) else {
            continue;
        };
        let function = facts.function(request.function);
        let life = function.life(true) * 3 / 2
            + function.stale().max(function.stale_if_error.unwrap_or(0));
        let is_absent =
            |key: &Key| request.mode != Mode::Peek && values.iter().all(|it| it.key != *key);
        for key in request.keys().filter(is_absent) {
            let voids = |load: &Load, write: &history::Write| {
                load.began < write.began
                    && !matches!(write.what, Write::Expire(_) | Write::InvalidateIf(_))
                    && facts.plan.reaches(&write.what, key, false)
                    && is_after(facts, call, write, false)
            };
            let explains = |(_, load): (usize, &Load)| {
                load.succeeded()
                    && load.end() < call.end()
                    && call.began.ms <= load.end().ms + life + facts.slack
                    && !facts.history.writes.iter().any(|write| voids(load, write))
            };
            if !facts.loads_of(key).any(explains) {
                let message = format!(
                    "call {index} got an absence of {key} that had expired or been invalidated"
                );
                report(Rule::Invalidation, call.end().ms, message);
            }
        }
    }
}

/// `known` has the inputs of the loads that have been looked at.
fn ingredients(
    facts: &Facts,
    value: &Value,
    known: &mut [Option<Vec<Ingredient>>],
) -> Vec<Ingredient> {
    let function = facts.function(value.key.function);
    let (read_at, mut all) = match value.source {
        Source::Set(write) => (facts.history.writes[write].end(), Vec::new()),
        Source::Load(load) => (facts.history.loads[load].began, inputs(facts, load, known)),
    };
    let has_value = matches!(value.source, Source::Set(_))
        || facts.plan.row(value.key).content == Content::Present;
    all.push(Ingredient {
        key: value.key,
        read_at,
        source: Some(value.source),
        stored_by: facts.made_at(value).ms + facts.hop,
        has_value,
        only_in_redis: true,
        has_windows: false,
    });
    for ingredient in &mut all {
        ingredient.only_in_redis &= function.tier == Tier::Redis;
        ingredient.has_windows |= function.stale() > 0 || function.stale_if_error.is_some();
    }
    all
}

fn inputs(facts: &Facts, load: usize, known: &mut [Option<Vec<Ingredient>>]) -> Vec<Ingredient> {
    if let Some(inputs) = &known[load] {
        return inputs.clone();
    }
    let mut all = Vec::new();
    for call in facts
        .calls_in(load)
        .filter(|call| !facts.function(call.what.request.function).detached)
    {
        // An absence does not say which load it is from, but that began before the call ended.
        let absence = |key| Ingredient {
            key,
            read_at: call.end(),
            source: None,
            stored_by: call.end().ms,
            has_value: false,
            only_in_redis: false,
            has_windows: true,
        };
        let values: Vec<_> = call
            .values()
            .iter()
            .flat_map(|value| ingredients(facts, value, known))
            .collect();
        for ingredient in call.what.request.keys().map(absence).chain(values) {
            if !all.contains(&ingredient) {
                all.push(ingredient);
            }
        }
    }
    known[load].insert(all).clone()
}

/// Whether the write must have taken effect in the call's process when the call began.
fn is_after(facts: &Facts, call: &Call, write: &history::Write, only_in_redis: bool) -> bool {
    let Some(&Some(reached_redis)) = write.output() else {
        return false;
    };
    if call.process == write.process {
        return write.end() < call.began;
    }
    let (returned, began) = (write.end().ms, call.began.ms);
    // A guarded write does not say whether it has reached Redis.
    let reached_redis = reached_redis
        && !(matches!(write.what, Write::Guarded(..))
            && facts.is_isolated(write.began.ms, returned));
    if reached_redis
        && call.what.caught_up.is_some_and(|at| write.end() < at)
        && !facts
            .disturbances_in(write.began.ms, call.end().ms)
            .any(Disturbance::loses_data)
    {
        return true;
    }
    if facts.only_a_primary_without_the_log_is_dead(write.began.ms, call.end().ms) {
        return returned + facts.delivery() < began;
    }
    let failovers = facts.plan.faults().filter(|&(step, fault, _)| {
        fault.kind == FaultKind::Failover
            && step.at <= call.end().ms
            && step.at.saturating_sub(fault.lag) <= facts.healthy_from(returned)
    });
    let resent_from = failovers
        .map(|(step, ..)| step.at)
        .chain((!reached_redis).then_some(returned))
        .max();
    if let Some(resent_from) = resent_from {
        // Its process must live to send it again.
        let sent = facts.healthy_from(resent_from.max(returned));
        let is_killed = facts.plan.faults().any(|(step, fault, _)| {
            fault.kind == FaultKind::Kill
                && step.process == write.process.index
                && (write.began.ms..=sent).contains(&step.at)
        });
        return !is_killed && heard_by(facts, sent, sent, facts.delivery()) < began;
    }
    match only_in_redis && !facts.is_disturbed(write.began.ms, call.end().ms) {
        true => write.end() < call.began,
        false => heard_by(facts, write.began.ms, returned, facts.delivery()) < began,
    }
}

/// When every process has applied an invalidation that reached Redis from `from` to `until`.
fn heard_by(facts: &Facts, from: Millis, until: Millis, delivery: Millis) -> Millis {
    let by_heartbeat = until + HEARTBEAT + facts.slack;
    let is_fault = |it: &&Disturbance| it.kind.is_some();
    if !facts.is_disturbed(from, until + delivery) {
        until + delivery
    } else if !facts
        .disturbances_in(from, by_heartbeat)
        .filter(is_fault)
        .any(Disturbance::isolates)
    {
        by_heartbeat
    } else {
        let (healthy, distrusted) = (
            facts.healthy_from(by_heartbeat),
            until + OFFLINE_TTL + facts.slack,
        );
        let log_may_be_lost = facts
            .disturbances_in(from, healthy)
            .any(Disturbance::loses_data);
        if log_may_be_lost {
            distrusted
        } else {
            distrusted.min(healthy)
        }
    }
}

//! Guarantee 5, and the cost of an outage in 6: every call ends, and none waits for long while nothing
//! is being done that it could be waiting for.
//!
//! So a wait that only `patience`, a lease or a poll ends is a violation, unless a fault explains it.

use stampede::Tier;

use super::facts::Disturbance;
use super::{Facts, Report, Rule};
use crate::history::{Call, Load};
use crate::plan::{FaultKind, LEASE, Millis, Mode, PATIENCE, REDIS_TIMEOUT, Write};

/// How often a waiter looks again: without pub/sub, and with it.
const POLL: Millis = 200;
const SUBSCRIBED_POLL: Millis = 1000;

pub fn check(facts: &Facts, report: Report) {
    let groups: Vec<_> = (0..facts.plan.functions.len())
        .map(|it| Group::of(facts, it))
        .collect();
    for (index, call) in facts.calls() {
        // A nested call returns when its body has its permit back.
        let outermost = facts.outer_loads(call).last().map(Load::function);
        let group = &groups[outermost.unwrap_or(call.what.request.function)];
        if call.ended.is_none() {
            report(
                Rule::Hang,
                call.began.ms,
                format!("call {index} never ends"),
            );
        } else if let Some((from, until, limit)) = group.stall(index, call) {
            let message = format!(
                "call {index} waited from {from} to {until} ms with nothing to wait for, where {limit} ms is the most"
            );
            report(Rule::Stall, until, message);
        } else if let Some(option) = missed_deadline(facts, index, call) {
            report(
                Rule::Deadline,
                call.end().ms,
                format!("call {index} outlasted its {option}"),
            );
        }
    }
    for (index, write) in facts.history.writes.iter().enumerate() {
        let (began, ended) = (write.began.ms, write.end().ms);
        let allowed = match write.what {
            Write::Guarded(_, commit) => 2 * facts.slack + commit.length,
            Write::Set(_) => 2 * facts.slack,
            _ => facts.slack,
        };
        if write.ended.is_none() {
            report(Rule::Hang, began, format!("write {index} never ends"));
        } else if ended - began > allowed && !facts.is_disturbed(began, ended) {
            report(
                Rule::Stall,
                ended,
                format!("write {index} took {} ms", ended - began),
            );
        }
    }
}

/// A function, and those that it can wait for through nested calls and origins.
struct Group<'a> {
    facts: &'a Facts<'a>,
    functions: Vec<usize>,
    is_nested: bool,
    /// How many limits on concurrency they have.
    limits: usize,
    /// The longest time between two starts that a rate asks for.
    spacing: Millis,
}

impl<'a> Group<'a> {
    fn of(facts: &'a Facts<'a>, function: usize) -> Self {
        let calls = |a: usize, b| {
            facts
                .function(a)
                .rows
                .iter()
                .flat_map(|row| &row.inputs)
                .any(|key| key.function == b)
        };
        let are_linked = |a, b| {
            calls(a, b)
                || facts
                    .function(a)
                    .origin
                    .is_some_and(|it| facts.function(b).origin == Some(it))
        };
        let mut functions = vec![function];
        while let Some(next) = (0..facts.plan.functions.len()).find(|next| {
            !functions.contains(next) && functions.iter().any(|&it| are_linked(it, *next))
        }) {
            functions.push(next);
        }
        let members = || functions.iter().map(|&it| facts.function(it));
        let origins = facts
            .plan
            .origins
            .iter()
            .enumerate()
            .filter(|(index, _)| members().any(|it| it.origin == Some(*index)));
        let origins: Vec<_> = origins.map(|(_, origin)| origin).collect();
        Self {
            is_nested: members().any(|it| it.rows.iter().any(|row| !row.inputs.is_empty())),
            limits: members().filter_map(|it| it.max_concurrency).count()
                + origins.iter().filter_map(|it| it.concurrency).count(),
            spacing: origins
                .iter()
                .filter_map(|it| it.rate)
                .map(|(loads, period)| period.div_ceil(loads.into()))
                .max()
                .unwrap_or(0),
            facts,
            functions,
        }
    }

    /// The first time that the call waited idle for too long: from when, until when, and the limit.
    fn stall(&self, index: usize, call: &Call) -> Option<(Millis, Millis, Millis)> {
        let (began, ended) = (call.began.ms, call.end().ms);
        if ended - began <= self.facts.slack {
            return None;
        }
        let mut busy = self.activity(index, call);
        busy.push((ended, ended));
        busy.sort_unstable();
        let mut idle_from = began;
        for (from, until) in busy.into_iter().filter(|&(from, _)| from <= ended) {
            if from > idle_from + self.facts.slack
                && from - idle_from > self.longest_idle(call, idle_from, from)
            {
                return Some((idle_from, from, self.longest_idle(call, idle_from, from)));
            }
            idle_from = idle_from.max(until);
        }
        None
    }

    /// The spans of time in which something happened that the call may have been waiting for.
    fn activity(&self, index: usize, call: &Call) -> Vec<(Millis, Millis)> {
        let (facts, mut busy) = (self.facts, Vec::new());
        for (_, load) in facts
            .loads()
            .filter(|(_, load)| self.functions.contains(&load.function()))
        {
            let shares_a_key = load.what.keys.iter().any(|&key| call.asks_for(key));
            let is_gathered =
                call.what.request.mode == Mode::Single && load.process == call.process;
            let is_batch = facts.function(load.function()).batch_size.is_some();
            let is_linked = self.limits > 0 || self.spacing > 0 || self.is_nested;
            if !(shares_a_key
                || is_gathered
                || is_linked
                || is_batch && facts.first_run(load).began < load.began)
            {
                continue;
            }
            // A key is taken over after `patience`, but a permit is not.
            let is_waited_out =
                self.limits > 0 || self.is_nested || is_own(facts, index, call, load);
            let given_up = if is_waited_out {
                Millis::MAX
            } else {
                load.began.ms.max(call.began.ms) + PATIENCE
            };
            busy.extend(
                load.work()
                    .map(|(from, until)| (from.ms, until.ms.min(given_up))),
            );
            busy.push((load.end().ms, load.end().ms));
        }
        let calls = facts
            .calls()
            .map(|(_, it)| it)
            .filter(|it| self.functions.contains(&it.what.request.function));
        // A nested call that Redis answers is progress, and so is a leader's leaving. Under a limit, a call
        // that is answered while it queues still takes its turn.
        let ends = calls
            .filter(|it| {
                it.what.outer.is_some() || !it.succeeded() || self.spacing > 0 || self.limits > 0
            })
            .map(|it| it.end().ms);
        busy.extend(ends.map(|end| (end, end)));
        let pauses = self.functions.iter().flat_map(|&it| facts.pauses(it));
        busy.extend(pauses.map(|(from, until, _)| {
            (
                from.ms,
                if facts.is_disturbed(from.ms, until) {
                    facts.healthy_from(until)
                } else {
                    until
                },
            )
        }));
        busy.extend(
            facts
                .disturbances
                .iter()
                .filter(|it| it.kind.is_none())
                .map(|it| (it.from, it.ends)),
        );
        let freezes = facts.plan.faults().filter(|(step, fault, _)| {
            fault.kind == FaultKind::Freeze && step.process == call.process.index
        });
        busy.extend(freezes.map(|(step, _, length)| (step.at, step.at + length)));
        busy
    }

    fn longest_idle(&self, call: &Call, from: Millis, until: Millis) -> Millis {
        let (facts, processes) = (self.facts, self.facts.plan.processes as Millis);
        // A call has used up its turn of a rate if it is answered while it queues, or its key is set meanwhile.
        let has_key_set = |call: &Call| {
            let mut writes = (facts.history.writes.iter())
                .filter(|it| it.began.ms <= until && call.began < it.end());
            writes.any(|write| {
                let what = match &write.what {
                    Write::Guarded(target, _) => target,
                    what => what,
                };
                matches!(*what, Write::Set(key) if call.asks_for(key))
            })
        };
        let answered = facts
            .calls()
            .filter(|(_, it)| it.began.ms < from && from <= it.end().ms)
            .filter(|(_, it)| it.end().ms == from || has_key_set(it))
            .count() as Millis;
        let mut limit = facts.slack + self.spacing * (2 * processes + answered);
        if facts.plan.no_pub_sub {
            limit += POLL;
        }
        // Only a lease ends a cycle of limits, or one that passes through another process.
        let has_batch = self
            .functions
            .iter()
            .any(|&it| facts.function(it).batch_size.is_some());
        if self.is_nested && (self.limits > 1 || processes > 1 && (has_batch || self.limits > 0)) {
            limit += LEASE;
        }
        let cost = |it: &Disturbance| match it.kind {
            Some(FaultKind::Delay) => 8 * REDIS_TIMEOUT + LEASE + SUBSCRIBED_POLL,
            _ if !self.can_be_blocked(call) => 2 * REDIS_TIMEOUT,
            Some(FaultKind::Kill | FaultKind::Freeze) => LEASE + REDIS_TIMEOUT,
            _ => LEASE + SUBSCRIBED_POLL + REDIS_TIMEOUT,
        };
        limit + facts.disturbances_in(from, until).map(cost).sum::<Millis>()
    }

    /// Whether a lock or a permit that a fault has left behind could be in the call's way.
    fn can_be_blocked(&self, call: &Call) -> bool {
        let (facts, request) = (self.facts, &call.what.request);
        let function = facts.function(request.function);
        let from = call.began.ms.saturating_sub(PATIENCE + LEASE);
        let is_rival = |other: &Call| {
            other.began != call.began
                && other.overlaps(from, call.end().ms)
                && request.keys().any(|key| other.asks_for(key))
        };
        self.is_nested
            || function.is_limited()
            || function.retry_after.is_some()
            || function.tier != Tier::Memory
                && (request.mode == Mode::Single || facts.calls().any(|(_, it)| is_rival(it)))
    }
}

/// Whether the load is the call's own body, or one that it shares as a single.
fn is_own(facts: &Facts, index: usize, call: &Call, load: &Load) -> bool {
    let is_gathered = call.what.request.mode == Mode::Single
        && load.process == call.process
        && call.began < load.began;
    load.what.call == index
        || is_gathered
            && facts
                .first_run(load)
                .what
                .keys
                .iter()
                .any(|&key| call.asks_for(key))
}

/// The option whose limit a call on a healthy fleet has passed, if there is one.
fn missed_deadline(facts: &Facts, index: usize, call: &Call) -> Option<&'static str> {
    let (function, began, ended) = (
        facts.function(call.what.request.function),
        call.began.ms,
        call.end().ms,
    );
    if facts.is_disturbed(began, ended) {
        return None;
    }
    let own = || {
        facts
            .loads()
            .map(|(_, load)| load)
            .filter(|load| is_own(facts, index, call, load) && load.began < call.end())
    };
    let length = |load: &Load| load.end().ms - load.began.ms;
    if own().any(|load| {
        function
            .timeout
            .is_some_and(|limit| length(load) > limit + 1)
            && !facts.is_disturbed(load.began.ms, load.end().ms)
    }) {
        return Some("`timeout`");
    }
    // Its wait for its outer body's permit is not cut short, nor are its own round trips to Redis.
    if (facts.outer_loads(call).next())
        .is_some_and(|outer| facts.function(outer.function()).is_limited())
    {
        return None;
    }
    let max_wait = function.max_wait?;
    // The halves of another caller's run wait on that caller's `max_wait`.
    let is_split_by_another = |load: &Load| {
        load.what.call != index && !load.succeeded() && facts.first_run(load).began == load.began
    };
    let time_in = |load: &Load| {
        length(load) + facts.slack + Millis::from(is_split_by_another(load)) * max_wait
    };
    let allowed = max_wait + facts.slack + own().map(time_in).sum::<Millis>();
    (ended - began > allowed).then_some("`max_wait`")
}

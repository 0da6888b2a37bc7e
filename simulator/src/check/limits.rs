//! An origin's concurrency, rate and pause, and a function's `max_concurrency`.
//!
//! They hold for the fleet while it is healthy, and for each process at all times. A body that is
//! waiting for a nested call is not using the origin, so it does not count. Nor does one that has gone on
//! without its permit, because it dropped a nested call or got the error of that call's own body.

use super::{Facts, Report, Rule};
use crate::history::{Call, Load};
use crate::plan::{FaultKind, Millis};

pub fn check(facts: &Facts, report: Report) {
    for (index, load) in facts.loads() {
        let function = facts.function(load.function());
        let of_function = || {
            facts
                .loads()
                .map(|(_, it)| it)
                .filter(|it| it.function() == load.function())
        };
        if let Some(limit) = function.max_concurrency {
            let in_process = of_function().filter(|it| it.process == load.process);
            check_concurrency(
                facts,
                index,
                load,
                limit,
                &in_process.collect::<Vec<_>>(),
                |_, _| true,
                report,
            );
        }
        check_pause(facts, index, load, report);

        let Some(origin) = function.origin.map(|it| facts.plan.origins[it]) else {
            continue;
        };
        let loads = facts
            .loads()
            .map(|(_, it)| it)
            .filter(|it| facts.function(it.function()).origin == function.origin);
        let loads: Vec<_> = loads.collect();
        // A process that has only just started may not have reached Redis.
        let are_coordinated = |other: &Load, now| {
            let from = other
                .began
                .ms
                .min(load.began.ms)
                .saturating_sub(facts.slack);
            let is_new = [load, other].iter().any(|it| {
                it.process.started > 0 && it.began.ms < it.process.started + 3 * facts.slack
            });
            // A process that misses messages connects anew, and is briefly without Redis.
            let is_healthy =
                (facts.disturbances_in(from, now)).all(|it| it.kind == Some(FaultKind::Kill));
            other.process == load.process || is_healthy && !is_new
        };
        if let Some(limit) = origin.concurrency {
            check_concurrency(
                facts,
                index,
                load,
                limit as usize,
                &loads,
                are_coordinated,
                report,
            );
        }
        if let Some((limit, period)) = origin.rate {
            // A body starts some round trips after its permit was granted.
            let (now, window) = (
                load.began.ms,
                if facts.hop == 0 {
                    period
                } else {
                    period - facts.slack
                },
            );
            let counts =
                |other: &&&Load| other.began <= load.began && now < other.began.ms + window;
            let started = loads.iter().filter(counts).count();
            if started > limit as usize
                && !facts.is_disturbed(now.saturating_sub(period + facts.slack), now)
            {
                report(
                    Rule::Rate,
                    now,
                    format!("load {index} is number {started} in {window} ms, over the rate"),
                );
            }
        }
    }
}

fn check_concurrency(
    facts: &Facts,
    index: usize,
    load: &Load,
    limit: usize,
    others: &[&Load],
    counts: impl Fn(&Load, Millis) -> bool,
    report: Report,
) {
    // A body that only returns after its nested calls does no more work.
    for (now, _) in load
        .work()
        .filter(|(from, until)| *from == load.began || from.ms < until.ms)
    {
        let is_working = |other: &&&Load| {
            other.work().any(|(from, until)| from <= now && now < until) && counts(other, now.ms)
        };
        let has_permit = |other: &&&Load| {
            other.what.waited.1.is_none_or(|resumed| now < resumed) || !could_not_wait(facts, other)
        };
        let working = others.iter().filter(is_working).filter(has_permit).count();
        if working > limit {
            report(
                Rule::Concurrency,
                now.ms,
                format!("with load {index}, {working} bodies work under a limit of {limit}"),
            );
        }
    }
}

fn could_not_wait(facts: &Facts, load: &Load) -> bool {
    let index = facts
        .history
        .loads
        .partition_point(|it| it.began < load.began);
    let has_own_error = |call: &Call| {
        let mut own = facts
            .loads()
            .filter(|(_, it)| facts.owner(it).began == call.began);
        !call.succeeded() && own.any(|(_, it)| !it.succeeded() && it.output().is_some())
    };
    (facts.calls_in(index)).any(|call| call.output().is_none() || has_own_error(call))
}

fn check_pause(facts: &Facts, index: usize, load: &Load, report: Report) {
    let now = load.began.ms;
    for (from, until, asker) in facts.pauses(load.function()) {
        let mut disturbances = facts.disturbances_in(from.ms.saturating_sub(facts.slack), now);
        // A permit that was granted before the pause is still used.
        if (from.ms + facts.slack..until).contains(&now)
            && !disturbances.any(|it| it.suspends() || asker.process != load.process)
        {
            report(
                Rule::Pause,
                now,
                format!("load {index} began in a pause that lasts until {until} ms"),
            );
        }
    }
}

//! Guarantee 9: once a write has committed, no process serves the value from before it for longer than the
//! replica's lag, or if its writer has not finished, two leases more. A body that asks `after_write` reads no old row.

use super::{Facts, Report, Rule};
use crate::history::{Call, Load, Source};
use crate::plan::{FaultKind, HEARTBEAT, LEASE, Millis, Write};

/// What the library adds to the lag, besides a sixteenth of it.
const MARGIN: Millis = 10;

/// How close after another write a plain `set` is sure to be only an invalidation.
const SET_WINDOW: Millis = 900;

pub fn check(facts: &Facts, report: Report) {
    let chose_replica =
        |(_, load): &(usize, &Load)| facts.plan.chooses_primary && load.what.reads_replica;
    for (index, load) in facts.loads().filter(chose_replica) {
        for (number, write) in facts.history.writes.iter().enumerate() {
            let is_recent = write.output() == Some(&Some(true))
                && write.end() < facts.owner(load).began
                && load.began.ms
                    < committed_at(facts, number).unwrap_or(0) + facts.plan.replica_lag
                && !facts.is_isolated(write.began.ms, load.began.ms);
            if is_recent
                && (load.what.keys.iter()).any(|&key| {
                    facts.owner(load).asks_for(key) && facts.plan.reaches(&write.what, key, true)
                })
            {
                report(
                    Rule::Write,
                    load.began.ms,
                    format!("load {index} was not told of write {number}"),
                );
            }
        }
    }
}

/// Whether something from this source lacks the commit of this write, and the call came too late to get that.
pub fn is_too_old(facts: &Facts, call: &Call, source: Source, number: usize) -> bool {
    let (write, lag) = (&facts.history.writes[number], facts.plan.replica_lag);
    let Some(committed) = committed_at(facts, number) else {
        return false;
    };
    let mut ended = write.end().ms;
    let as_of = match source {
        Source::Load(load) => {
            let load = &facts.history.loads[load];
            load.began
                .ms
                .saturating_sub(if load.what.reads_replica { lag } else { 0 })
        }
        Source::Set(set) if set == number => return false,
        Source::Set(set) => {
            let own = &facts.history.writes[set];
            ended = ended.max(own.end().ms);
            match facts.history.commits.get(&set) {
                // It cannot be taken back by a writer that has died, until its record is due.
                Some(&at) if own.output().is_none() => {
                    ended += 2 * LEASE;
                    at
                }
                Some(&at) => at,
                None if own.output().is_none()
                    || write.began.ms < own.process.started + facts.slack =>
                {
                    return false;
                }
                None => own.began.ms.saturating_sub(SET_WINDOW),
            }
        }
    };
    let unfinished = if write.output().is_some() {
        0
    } else {
        2 * LEASE
    };
    let due = ended + unfinished + lag + lag / 16 + MARGIN + facts.delivery() + facts.slack;
    // The other faults have their own bounds, which `invalidation.rs` checks. A record needs a process to claim it.
    let mut faults = facts.disturbances_in(write.began.ms.min(as_of), call.end().ms);
    let has_survivor = facts.plan.faults().count() < facts.plan.processes;
    as_of < committed
        && due < call.began.ms
        && faults.all(|it| {
            it.kind == Some(FaultKind::LostMessages) && due + HEARTBEAT < call.began.ms
                || it.kind == Some(FaultKind::Kill) && has_survivor
        })
}

/// `None` if it has changed nothing that must be seen.
fn committed_at(facts: &Facts, number: usize) -> Option<Millis> {
    let write = &facts.history.writes[number];
    match write.what {
        Write::Guarded(..) => facts.history.commits.get(&number).copied(),
        Write::Expire(_) | Write::InvalidateIf(_) => None,
        _ => write.output().map(|_| write.began.ms),
    }
}

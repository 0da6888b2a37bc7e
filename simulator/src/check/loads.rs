//! Guarantee 1, and the second half of 6: how often the origin is asked.

use stampede::Tier;

use super::{Facts, Report, Rule};
use crate::history::{Call, End, Load};
use crate::plan::{
    Content, FaultKind, HEARTBEAT, Key, LEASE, Millis, OFFLINE_TTL, PATIENCE, Strategy, Trouble,
    Write,
};

/// The least pause after a refresh that has failed, and after one whose value was rejected.
const BACKOFF: Millis = 75;

pub fn check(facts: &Facts, report: Report) {
    for key in facts.plan.keys() {
        let key = KeyFacts {
            facts,
            key,
            inputs: facts.with_inputs(key),
        };
        let loads: Vec<_> = facts.loads_of(key.key).collect();
        for (place, &(later, second)) in loads
            .iter()
            .enumerate()
            .filter(|(_, (_, it))| facts.is_for_a_read(it))
        {
            let mut complain = |rule, problem: String| {
                report(
                    rule,
                    second.began.ms,
                    format!("load {later} of {} began {problem}", key.key),
                );
            };
            for &(earlier, first) in &loads[..place] {
                if second.began < first.end() && !key.may_overlap(first, second) {
                    complain(Rule::Overlap, format!("while load {earlier} was running"));
                }
            }
            let Some(&(earlier, first)) = loads[..place].last() else {
                continue;
            };
            let ran_alone = loads[..place - 1]
                .iter()
                .all(|(_, it)| it.end().ms + facts.slack < facts.first_run(first).began.ms);
            if first.end() < facts.first_run(second).began && ran_alone {
                // A second leader may have looked for a value just before the first had one.
                let was_beside =
                    key.locked_from(second) <= first.end().ms && key.may_overlap(first, second);
                if key.is_still_fresh(first, second) && !was_beside {
                    complain(
                        Rule::NeedlessLoad,
                        format!("though the value of load {earlier} was fresh"),
                    );
                }
                if key.ignores_backoff(first, second) {
                    complain(
                        Rule::Backoff,
                        format!("just after the refresh in load {earlier} had come to nothing"),
                    );
                }
            }
        }
    }
}

struct KeyFacts<'a> {
    facts: &'a Facts<'a>,
    key: Key,
    /// The key, and those that its values can depend on.
    inputs: Vec<Key>,
}

impl KeyFacts<'_> {
    fn is_nested(&self) -> bool {
        let function = self.facts.function(self.key.function);
        self.inputs.len() > 1
            || function.batch_size.is_some()
                && function.rows.iter().any(|row| !row.inputs.is_empty())
    }

    /// The earliest time at which the load can have taken its flight and its lock.
    fn locked_from(&self, load: &Load) -> Millis {
        (self.facts.first_run(load).began.ms).saturating_sub(self.facts.slack)
    }

    fn may_overlap(&self, first: &Load, second: &Load) -> bool {
        let (facts, function) = (self.facts, self.facts.function(self.key.function));
        let (from, until) = (self.locked_from(first), second.began.ms);
        let shares_a_lock = function.tier != Tier::Memory && !facts.is_isolated(from, until);
        // After a failure, callers load in rounds until the key has no caller left.
        let busy_since = self.busy_since(from).saturating_sub(LEASE + facts.slack);
        let came_to_nothing = |(_, load): (usize, &Load)| {
            (busy_since..=until).contains(&load.end().ms) && !self.is_kept(load)
        };
        let is_recursive = function.batch_size.is_some()
            && facts.loads_of(self.key).any(|(_, load)| {
                load.what.waited.0.is_some_and(|it| it < second.began) && first.began < load.end()
            });
        // A cycle through another process cannot be seen, so a long wait of a run of several keys counts as one.
        let may_be_in_cycle = first.process != second.process
            && facts.loads().any(|(_, run)| {
                run.process == second.process
                    && facts.first_run(run).what.keys.len() > 1
                    && run.what.waited.0.is_some()
                    && run.began.ms + LEASE / 3 <= until
                    && until.saturating_sub(facts.slack) <= run.end().ms
            });
        // A process waits out two loads that leave it nothing, and then loads beside the third.
        let asked = self.busy_since(from);
        let has_ended = |(_, load): &(usize, &Load)| (asked..=until).contains(&load.end().ms);
        let has_waited_enough = first.process != second.process
            && facts.loads_of(self.key).filter(has_ended).count() >= 2
            && (self.is_written(asked, until) || facts.is_disturbed(asked, until));
        // Once a later load has stored, this one cannot, and its lock ends with that value.
        let is_superseded = facts.loads_of(self.key).any(|(_, load)| {
            first.began < load.began && load.end() < second.began && self.is_kept(load)
        });
        // A load that has outlasted `patience` still ends its flight. Those who came after an invalidation start another.
        let has_lost_its_flight = facts.loads_of(self.key).any(|(_, load)| {
            load.process == second.process
                && self.locked_from(load) + PATIENCE <= first.began.ms
                && (from..=until).contains(&load.end().ms)
                && self.is_written(self.locked_from(load), until)
        });
        let has_own_flights = first.process != second.process || function.tier == Tier::Redis;

        !facts.is_for_a_read(first)
            || has_own_flights && !shares_a_lock
            || facts
                .disturbances_in(from, until)
                .any(|it| it.suspends() || it.loses_data())
            || from + PATIENCE <= until
            || is_recursive
            || may_be_in_cycle
            || has_waited_enough
            || is_superseded
            || has_lost_its_flight
            || self.is_written(from, until)
            || facts.loads_of(self.key).any(came_to_nothing)
    }

    fn is_still_fresh(&self, first: &Load, second: &Load) -> bool {
        let (facts, function) = (self.facts, self.facts.function(self.key.function));
        let (from, stored, now) = (self.locked_from(first), first.end().ms, second.began.ms);
        let mut fresh = function.life(facts.plan.row(self.key).content != Content::Present);
        for input in self.inputs.iter().map(|key| facts.function(key.function)) {
            // An input may have been near its cap.
            fresh = fresh.min(
                input
                    .ttl_from
                    .map_or(fresh, |cap| if self.is_nested() { 0 } else { cap }),
            );
        }
        if function.strategy == Strategy::XFetch {
            fresh /= 2;
        }
        let was_handed_out = |call: &Call| {
            call.process == first.process
                && call.values().iter().any(|it| first.values().contains(it))
        };
        let is_stored = self.is_kept(first)
            && facts.is_for_a_read(first)
            && (function.background || facts.owner(first).output().is_some())
            && first.began.ms + PATIENCE > stored + facts.slack;
        let is_expired = |write: &crate::history::Write| {
            matches!(write.what, Write::Expire(key) if self.inputs.contains(&key))
                && self.is_nested()
                && write.began < second.began
        };

        let in_redis = function.tier != Tier::Memory
            && facts.hop > 0
            && !facts.is_disturbed(from.saturating_sub(OFFLINE_TTL), now)
            && stored + facts.slack < now;
        // A copy outlasts an outage by half of `offline_ttl`, and one that a body reads by a little less.
        let trusted_until = facts
            .disturbances_in(from, now)
            .map(|it| it.from.max(from))
            .min()
            .map_or(Millis::MAX, |outage| {
                (outage + OFFLINE_TTL * 3 / 8).saturating_sub(HEARTBEAT + facts.slack)
            });
        let in_memory = first.process == second.process
            && (function.tier != Tier::Redis || facts.hop == 0)
            && !facts.plan.small_memory
            && (now < trusted_until || self.reconnects_in_time(from, now))
            && (!self.is_nested() || !facts.is_disturbed(from.saturating_sub(OFFLINE_TTL), now))
            && !facts
                .disturbances_in(from, now)
                .any(|it| it.loses_data() || it.suspends())
            && facts
                .calls()
                .any(|(_, call)| was_handed_out(call) && call.end() < second.began);

        is_stored
            && now + facts.slack < stored + fresh
            && (in_redis || in_memory)
            && !self.is_written(from, now)
            && !facts.history.writes.iter().any(is_expired)
            && self
                .inputs
                .iter()
                .all(|key| facts.override_of(key.function).is_none())
    }

    /// Whether every disturbance in that time only loses messages or other processes.
    fn reconnects_in_time(&self, from: Millis, until: Millis) -> bool {
        let mut disturbances = self.facts.disturbances_in(from, until);
        disturbances.all(|it| matches!(it.kind, Some(FaultKind::Kill | FaultKind::LostMessages)))
    }

    fn ignores_backoff(&self, first: &Load, second: &Load) -> bool {
        let (facts, from) = (self.facts, first.began.ms.saturating_sub(self.facts.slack));
        let was_rejected = first
            .values()
            .iter()
            .any(|value| value.key == self.key && value.rejected);
        let has_failed = first.what.trouble == Some(Trouble::Fails) && first.output().is_some();
        (was_rejected || has_failed)
            && first.process == second.process
            && second.began.ms < first.end().ms + BACKOFF
            && [first, second]
                .iter()
                .all(|load| self.is_in_background(load))
            && !facts.plan.small_memory
            && !self.is_written(from, second.began.ms)
            && !facts.is_disturbed(from, second.began.ms)
    }

    /// Whether every call that wanted the key in its process had been answered when the load began.
    fn is_in_background(&self, load: &Load) -> bool {
        let from = load.began.ms.saturating_sub(self.facts.slack);
        let calls = self
            .facts
            .calls()
            .map(|(_, call)| call)
            .filter(|call| call.process == load.process && call.asks_for(self.key));
        let mut recent = calls
            .filter(|call| call.overlaps(from, load.began.ms))
            .chain([self.facts.owner(load)]);
        self.facts.is_for_a_read(load)
            && recent.all(|call| {
                call.succeeded() && call.end().ms <= load.began.ms && call.end() < load.end()
            })
    }

    /// Whether the load ended with a value for the key that its rules let it store.
    fn is_kept(&self, load: &Load) -> bool {
        let function = self.facts.function(self.key.function);
        load.succeeded()
            && !matches!(load.ended, Some((_, End::Killed)))
            && load.what.trouble != Some(Trouble::IsRejected)
            && function.ttl > 0
            && (!self.is_nested()
                || self
                    .inputs
                    .iter()
                    .all(|key| self.facts.function(key.function).ttl_from.is_none()))
    }

    /// Whether a write, or a forced refresh, may have taken effect on the key somewhere in that time.
    fn is_written(&self, from: Millis, until: Millis) -> bool {
        let facts = self.facts;
        // After a fault it may be heard late, or sent again.
        let is_in_time = |began: Millis, ended: Millis| {
            let heard = ended + facts.delivery() + facts.slack + 2 * facts.plan.replica_lag;
            began <= until
                && (from <= facts.healthy_from(heard) + facts.slack
                    || facts.disturbances_in(from, until).any(|it| it.isolates()))
        };
        let mut writes = facts.history.writes.iter().filter(|it| {
            // A write that does not finish in a healthy fleet is carried out later.
            let is_left = matches!(it.what, Write::Guarded(..))
                && (it.output().is_none() || facts.is_disturbed(it.began.ms, it.end().ms));
            is_in_time(
                it.began.ms,
                if is_left {
                    facts.healthy_from(it.end().ms) + 2 * LEASE
                } else {
                    it.end().ms
                },
            )
        });
        let mut forced = facts
            .calls()
            .filter(|(_, call)| call.what.request.mode == crate::plan::Mode::Refresh);
        let mut forced_loads = facts
            .loads_of(self.key)
            .filter(|(_, load)| !facts.is_for_a_read(load));
        // After a gap, a process takes every key for one that has just been written.
        let lag = facts.plan.replica_lag;
        lag > 0 && facts.is_disturbed(from.saturating_sub(lag), until)
            || writes.any(|write| {
                self.inputs
                    .iter()
                    .any(|&key| facts.plan.reaches(&write.what, key, true))
            })
            || forced.any(|(_, call)| {
                call.asks_for(self.key) && is_in_time(call.began.ms, call.end().ms)
            })
            || forced_loads.any(|(_, load)| is_in_time(load.began.ms, load.end().ms))
    }

    /// Since when the key has had callers or loads without a break.
    fn busy_since(&self, mut time: Millis) -> Millis {
        let calls = self
            .facts
            .calls()
            .filter(|(_, call)| call.asks_for(self.key))
            .map(|(_, it)| (it.began.ms, it.end().ms));
        let mut spans: Vec<_> = calls
            .chain(
                self.facts
                    .loads_of(self.key)
                    .map(|(_, it)| (it.began.ms, it.end().ms)),
            )
            .collect();
        spans.sort_unstable_by_key(|&(_, end)| std::cmp::Reverse(end));
        for (began, ended) in spans {
            if time <= ended + self.facts.slack {
                time = time.min(began);
            }
        }
        time
    }
}

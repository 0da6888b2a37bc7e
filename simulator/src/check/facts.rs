//! What several checks need to know about a run.

use std::sync::LazyLock;

use crate::history::{Call, Failure, History, Load, Moment, Source, Value};
use crate::plan::{
    Action, Fault, FaultKind, Function, HEARTBEAT, Interruption, Key, LEASE, Millis, Mode, Plan,
    Step, Topology,
};
use crate::redis::Servers;

static LOG_SHARD: LazyLock<usize> = LazyLock::new(|| Servers::cluster().owner(b"log"));

pub struct Facts<'a> {
    pub plan: &'a Plan,
    pub history: &'a History,
    /// The longest that a healthy network takes to carry one message.
    pub hop: Millis,
    /// The longest that the round trips of one miss take on a healthy network.
    pub slack: Millis,
    pub disturbances: Vec<Disturbance>,
}

/// A time in which the fleet is not healthy: a fault and the recovery from it, or a parked call.
#[derive(Clone, Copy)]
pub struct Disturbance {
    /// `None` for a parked call.
    pub kind: Option<FaultKind>,
    pub from: Millis,
    /// When the fault itself ends.
    pub ends: Millis,
    pub recovered: Millis,
}

impl Disturbance {
    /// Whether it can keep a running process from using Redis, or from doing its part in time.
    pub fn isolates(&self) -> bool {
        !matches!(self.kind, Some(FaultKind::Kill | FaultKind::LostMessages))
    }

    pub fn loses_data(&self) -> bool {
        self.kind.is_some_and(FaultKind::loses_data)
    }

    /// Whether it stops futures from being polled.
    pub fn suspends(&self) -> bool {
        matches!(self.kind, None | Some(FaultKind::Freeze))
    }
}

impl<'a> Facts<'a> {
    pub fn new(plan: &'a Plan, history: &'a History) -> Self {
        let hop = if plan.topology == Topology::NoRedis {
            0
        } else {
            plan.latency + 1
        };
        let disturbance = |step: &Step| {
            let (kind, from, length, recovery) = match step.action {
                Action::Fault(fault, length) => {
                    (Some(fault.kind), step.at, length, fault.recovery())
                }
                Action::Call(_, Some((after, Interruption::Park(length)))) => {
                    // It begins late if its process is frozen.
                    let freezes = plan.faults().filter(|(it, fault, _)| {
                        fault.kind == FaultKind::Freeze && it.process == step.process
                    });
                    (
                        None,
                        step.at + after,
                        length + freezes.map(|it| it.2).sum::<Millis>(),
                        LEASE,
                    )
                }
                _ => return None,
            };
            Some(Disturbance {
                kind,
                from,
                ends: from + length,
                recovered: from + length + recovery,
            })
        };
        Self {
            plan,
            history,
            hop,
            // Under a lag, a miss waits for a heartbeat too.
            slack: if plan.replica_lag > 0 { 26 } else { 16 } * hop + 5,
            disturbances: plan.steps.iter().filter_map(disturbance).collect(),
        }
    }

    pub fn function(&self, index: usize) -> &'a Function {
        &self.plan.functions[index]
    }

    pub fn calls(&self) -> impl Iterator<Item = (usize, &'a Call)> + use<'a> {
        self.history.calls.iter().enumerate()
    }

    pub fn loads(&self) -> impl Iterator<Item = (usize, &'a Load)> + use<'a> {
        self.history.loads.iter().enumerate()
    }

    pub fn loads_of(&self, key: Key) -> impl Iterator<Item = (usize, &'a Load)> + use<'a> {
        self.loads()
            .filter(move |(_, load)| load.what.keys.contains(&key))
    }

    /// The calls that a load's body made.
    pub fn calls_in(&self, load: usize) -> impl Iterator<Item = &'a Call> + use<'a> {
        self.history
            .calls
            .iter()
            .filter(move |call| call.what.outer == Some(load))
    }

    pub fn owner(&self, load: &Load) -> &'a Call {
        &self.history.calls[load.what.call]
    }

    /// The failed run that this load is a part of after a split, or else the load itself.
    pub fn first_run<'b>(&'b self, load: &'b Load) -> &'b Load {
        let has_it = |run: &&Load| {
            let has_keys = load.what.keys.iter().all(|key| run.what.keys.contains(key));
            run.what.call == load.what.call && !run.succeeded() && has_keys
        };
        let mut earlier = self
            .history
            .loads
            .iter()
            .take_while(|it| it.began < load.began);
        earlier.find(has_it).unwrap_or(load)
    }

    /// The loads that the call was made in, from the inside out.
    pub fn outer_loads(&self, call: &Call) -> impl Iterator<Item = &'a Load> {
        let outer = |call: &Call| Some(&self.history.loads[call.what.outer?]);
        std::iter::successors(outer(call), move |load| outer(self.owner(load)))
    }

    /// Whether the load was for a call that would have taken a stored value.
    pub fn is_for_a_read(&self, load: &Load) -> bool {
        matches!(
            self.owner(load).what.request.mode,
            Mode::Read | Mode::Single
        )
    }

    pub fn disturbances_in(
        &self,
        from: Millis,
        until: Millis,
    ) -> impl Iterator<Item = &Disturbance> {
        self.disturbances
            .iter()
            .filter(move |it| it.from <= until && from <= it.recovered)
    }

    pub fn is_disturbed(&self, from: Millis, until: Millis) -> bool {
        self.disturbances_in(from, until).next().is_some()
    }

    pub fn is_isolated(&self, from: Millis, until: Millis) -> bool {
        self.disturbances_in(from, until).any(Disturbance::isolates)
    }

    /// Whether one such fault lasts through all that time, and is the run's only disturbance.
    pub fn only_a_primary_without_the_log_is_dead(&self, from: Millis, until: Millis) -> bool {
        let is_such = |(step, fault, length): (&Step, Fault, Millis)| {
            matches!(
                fault.kind,
                FaultKind::DeadPrimary | FaultKind::EmptyRestart | FaultKind::Failover
            ) && fault.shard != *LOG_SHARD
                && step.at <= from
                && until < step.at + length
        };
        self.plan.topology == Topology::Cluster
            && self.disturbances.len() == 1
            && self.plan.faults().all(is_such)
            && self.plan.faults().count() == 1
    }

    /// The first time from `time` on at which the fleet is healthy.
    pub fn healthy_from(&self, mut time: Millis) -> Millis {
        while let Some(disturbance) = self.disturbances_in(time, time).next() {
            time = disturbance.recovered + 1;
        }
        time
    }

    /// How long an invalidation that Redis has takes to reach a healthy process.
    pub fn delivery(&self) -> Millis {
        if self.plan.no_pub_sub {
            HEARTBEAT + self.slack
        } else {
            2 * self.hop
        }
    }

    /// When the load or the `set` that made a value ended.
    pub fn made_at(&self, value: &Value) -> Moment {
        match value.source {
            Source::Load(load) => self.history.loads[load].end(),
            Source::Set(write) => self.history.writes[write].began,
        }
    }

    /// The key, and every key that a value of it can depend on. A batch's items share their inputs.
    pub fn with_inputs(&self, key: Key) -> Vec<Key> {
        let mut keys = vec![key];
        for next in 0.. {
            let Some(&key) = keys.get(next) else { break };
            let is_batch = self.function(key.function).batch_size.is_some();
            let run = self
                .plan
                .keys()
                .filter(|it| *it == key || is_batch && it.function == key.function);
            for &input in run.flat_map(|it| &self.plan.row(it).inputs) {
                if !keys.contains(&input) {
                    keys.push(input);
                }
            }
        }
        keys
    }

    /// The spans of time for which a function's origin asked for a pause.
    pub fn pauses(&self, function: usize) -> impl Iterator<Item = (Moment, Millis, &'a Load)> {
        let origin = self.function(function).origin;
        self.loads().filter_map(move |(_, load)| {
            let asker = self.function(load.function());
            let is_its_origin =
                load.function() == function || origin.is_some() && asker.origin == origin;
            let pause = asker.retry_after.filter(|_| is_its_origin)?;
            matches!(load.output(), Some(Err(Failure::Throttled(_))))
                .then(|| (load.end(), load.end().ms + pause, load))
        })
    }

    /// An operator's override of a function: when it was set, its `ttl`, and when it lapses.
    pub fn override_of(&self, function: usize) -> Option<(Millis, Option<Millis>, Millis)> {
        self.plan.steps.iter().find_map(|step| match step.action {
            Action::Override(of, ttl, length) if of == function => {
                Some((step.at, ttl, step.at + length))
            }
            _ => None,
        })
    }
}

//! Begins and ends the plan's faults, and acts as the operator.

use turmoil::Sim;

use super::environment;
use super::process::{self, ms};
use super::server::{HOST, NAMESPACE, Network, State};
use crate::plan::{Action, Fault, FaultKind, Millis, Plan, Step};
use crate::redis::{Keyspace, Refusal, slot};

/// The script with which the `stampede` program sets an override.
const EDIT_CONTROL: &str = include_str!("../../../stampede-cli/src/fleet/lua/edit.lua");

/// How often some keys of the migrating slots are moved.
const MIGRATION_STEP: Millis = 25;

pub struct Injector<'a> {
    plan: &'a Plan,
    network: &'a Network,
    /// The faults and overrides that have not ended.
    pending: Vec<Pending<'a>>,
}

struct Pending<'a> {
    step: &'a Step,
    /// The node that it has hit.
    node: usize,
    /// For a failover, what the replica has.
    replica: Keyspace,
}

impl<'a> Injector<'a> {
    pub fn new(plan: &'a Plan, network: &'a Network) -> Self {
        let steps = plan
            .steps
            .iter()
            .filter(|step| matches!(step.action, Action::Fault(..) | Action::Override(..)));
        let pending = steps
            .map(|step| Pending {
                step,
                node: 0,
                replica: Keyspace::default(),
            })
            .collect();
        Self {
            plan,
            network,
            pending,
        }
    }

    pub fn inject(&mut self, sim: &mut Sim<'_>, now: Millis) {
        for index in 0..self.pending.len() {
            let Step {
                at,
                process,
                ref action,
            } = *self.pending[index].step;
            match *action {
                Action::Override(function, ttl, length) if now == at => {
                    self.set_override(function, ttl, length)
                }
                Action::Fault(fault, length) => {
                    if fault.kind == FaultKind::Failover && now == at.saturating_sub(fault.lag) {
                        let servers = &self.network.change().servers;
                        self.pending[index].replica =
                            servers.nodes[servers.primary(fault.shard)].keyspace.clone();
                    }
                    if fault.kind == FaultKind::MovingSlots
                        && (at..at + length).contains(&now)
                        && now.is_multiple_of(MIGRATION_STEP)
                    {
                        self.network
                            .change()
                            .servers
                            .migrate_keys(|_| fastrand::u8(..8) == 0);
                    }
                    for begins in [
                        (now == at).then_some(true),
                        (now == at + length).then_some(false),
                    ]
                    .into_iter()
                    .flatten()
                    {
                        match fault.kind.hits_process() {
                            true => self.hit_process(sim, process, fault, begins),
                            false => self.pending[index].hit_redis(
                                &mut self.network.change(),
                                fault,
                                begins,
                            ),
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn hit_process(&self, sim: &mut Sim<'_>, index: usize, fault: Fault, begins: bool) {
        let host = &*process::host(index);
        match (fault.kind, begins) {
            (FaultKind::Delay, true) => sim.set_link_latency(host, HOST, ms(fault.lag)),
            (FaultKind::Delay, false) => {
                sim.set_link_latency(host, HOST, ms(0));
                sim.set_link_max_message_latency(host, HOST, ms(self.plan.latency));
            }
            (FaultKind::Loss, true) => sim.hold(host, HOST),
            (FaultKind::Loss, false) => sim.release(host, HOST),
            (FaultKind::CutToRedis, true) => sim.partition_oneway(host, HOST),
            (FaultKind::CutToRedis, false) => sim.repair_oneway(host, HOST),
            (FaultKind::CutFromRedis, true) => sim.partition_oneway(HOST, host),
            (FaultKind::CutFromRedis, false) => sim.repair_oneway(HOST, host),
            (FaultKind::Freeze, true) => environment::freeze(index),
            (FaultKind::Freeze, false) => environment::thaw(index),
            (FaultKind::Kill, true) => environment::killing(|| {
                process::forget(index);
                sim.crash(host);
            }),
            (FaultKind::Kill, false) if sim.is_host_running(host) => {}
            (FaultKind::Kill, false) => sim.bounce(host),
            (kind, _) => unreachable!("{kind:?} hits Redis"),
        }
    }

    fn set_override(&self, function: usize, ttl: Option<Millis>, length: Millis) {
        let (log, mut state) = (format!("{NAMESPACE}:{{log}}"), self.network.change());
        let (subject, rest) = match ttl {
            Some(ttl) => (format!("ttl f{function}"), format!(" {ttl}")),
            None => (format!("pause f{function}"), String::new()),
        };
        let words = [
            "EVAL",
            EDIT_CONTROL,
            "1",
            &log,
            &format!("{NAMESPACE}:events"),
            &subject,
            &rest,
            &length.to_string(),
        ];
        let node = state.servers.owner(log.as_bytes());
        state.execute(node, words.map(Into::into).into(), false);
    }
}

impl Pending<'_> {
    fn hit_redis(&mut self, state: &mut State, fault: Fault, begins: bool) {
        if begins {
            self.node = state.servers.primary(fault.shard);
        }
        let (port, node) = (
            &mut state.ports[self.node],
            &mut state.servers.nodes[self.node],
        );
        let count = |faults: &mut u32| *faults = if begins { *faults + 1 } else { *faults - 1 };
        match fault.kind {
            FaultKind::Stall => count(&mut port.stalled),
            FaultKind::LostMessages => count(&mut state.losing_messages),
            FaultKind::OutOfMemory => node.refusal = begins.then_some(Refusal::OutOfMemory),
            FaultKind::NoReplicas => node.refusal = begins.then_some(Refusal::NoReplicas),
            FaultKind::ReadOnly => node.refusal = begins.then_some(Refusal::ReadOnly),
            FaultKind::DeadPrimary | FaultKind::EmptyRestart | FaultKind::Failover => {
                count(&mut port.dead);
                port.generation += 1;
                match fault.kind {
                    _ if begins => {}
                    FaultKind::EmptyRestart => node.restart(Keyspace::default()),
                    FaultKind::Failover => state
                        .servers
                        .fail_over(fault.shard, std::mem::take(&mut self.replica)),
                    _ => {
                        let data = std::mem::take(&mut node.keyspace);
                        node.restart(data);
                    }
                }
            }
            FaultKind::MovingSlots if !begins => state.servers.finish_migration(),
            _ if !begins => {}
            FaultKind::MovingSlots => {
                // In half of all migrations the log moves too.
                let (log, quarter) = (fastrand::bool().then(|| slot(b"log")), fastrand::usize(..4));
                (state.servers).begin_migration(
                    |slot| slot % 4096 / 1024 == quarter || Some(slot) == log,
                    fault.shard,
                );
            }
            FaultKind::Reset => port.generation += 1,
            FaultKind::Flush => state
                .servers
                .nodes
                .iter_mut()
                .for_each(|it| it.keyspace = Keyspace::default()),
            FaultKind::Eviction => {
                let evicted = node
                    .keyspace
                    .keys()
                    .into_iter()
                    .filter(|_| fastrand::u8(..3) == 0);
                evicted.for_each(|key| node.keyspace.remove(&key));
            }
            kind => unreachable!("{kind:?} hits a process"),
        }
    }
}

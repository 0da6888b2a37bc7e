//! From a seed to a plan.
//!
//! Each run leaves most options and faults out, and uses the rest heavily. That, in a world of a few
//! keys, reaches a combination far more often than drawing everything at a low rate would.

use clap::ValueEnum;
use fastrand::Rng;
use stampede::Tier;

use super::{
    Action, Commit, Content, Fault, FaultKind, Function, Interruption, Key, LEASE, Millis, Mode,
    OFFLINE_TTL, Origin, PATIENCE, Plan, Request, Row, Sharing, Step, Strategy, Tags, Topology,
    Trouble, Write,
};

/// When calls, writes and faults begin. The processes have connected by its start.
const WORKLOAD: std::ops::Range<Millis> = 250..250 + PATIENCE + 500;

struct Draw {
    random: Rng,
    /// Options and troubles are about twice as likely.
    is_rich: bool,
    /// The percentage of writes that go through `cache.write()`.
    guarded: u8,
    plan: Plan,
}

impl Plan {
    /// The plan of a seed.
    pub fn draw(seed: u64) -> Self {
        // Neighbouring seeds would begin with similar draws.
        let mut random = Rng::with_seed(seed).fork();
        let topology = match random.u8(..10) {
            0..3 => Topology::NoRedis,
            3..7 => Topology::Server,
            _ => Topology::Cluster,
        };
        let plan = Self {
            seed,
            topology,
            processes: if topology == Topology::NoRedis {
                1
            } else {
                random.usize(2..=4)
            },
            latency: random.u64(1..=3),
            no_pub_sub: topology != Topology::NoRedis && random.u8(..12) == 0,
            small_memory: random.u8(..10) == 0,
            replica_lag: [0, 0, 0, 40, 150][random.usize(..5)],
            chooses_primary: random.bool(),
            refreshes_inputs: random.u8(..3) == 0,
            catches_up: random.u8(..8) == 0,
            audits: seed % 6 == 5,
            forgets: false,
            sweeps: topology != Topology::NoRedis && seed % 7 == 3,
            migrates: topology != Topology::NoRedis && seed % 11 == 4,
            reactions: [0, 0, 30, 100][random.usize(..4)],
            origins: Vec::new(),
            functions: Vec::new(),
            steps: Vec::new(),
        };
        let mut draw = Draw {
            is_rich: random.bool(),
            guarded: [0, 0, 50, 100][random.usize(..4)],
            random,
            plan,
        };
        draw.functions();
        draw.limits();
        draw.rows();
        draw.traffic();
        draw.troubles();
        if topology != Topology::NoRedis {
            draw.overrides();
            draw.faults();
        }
        draw.final_reads();
        draw.leave_out_wrong_sets();
        draw.plan.steps.sort_by_key(|step| step.at);
        draw.plan
    }
}

impl Draw {
    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn is_used(&mut self, percent: u8) -> bool {
        self.chance(percent + u8::from(self.is_rich) * percent.min((100 - percent) / 2))
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// In that share of runs, gives some or all functions an option, each with one of these values.
    fn option<T: Copy>(&mut self, percent: u8, choices: &[T], set: fn(&mut Function, T)) {
        let share = if self.is_used(percent) {
            self.one_of(&[60, 100])
        } else {
            0
        };
        for function in 0..self.plan.functions.len() {
            if self.chance(share) {
                let choice = self.one_of(choices);
                set(&mut self.plan.functions[function], choice);
            }
        }
    }

    fn functions(&mut self) {
        for _ in 0..self.one_of(&[1, 2, 2, 3, 3]) {
            let function = Function {
                work: (
                    self.one_of(&[0, 1, 3, 8, 20, 50]),
                    self.one_of(&[0, 0, 2, 10]),
                ),
                calls_together: self.chance(50),
                calls_singles: self.chance(60),
                ttl: self.one_of(&[40, 150, 150, 600, 60_000, 60_000]),
                ..Function::default()
            };
            self.plan.functions.push(function);
        }
        self.option(65, &[1, 2, 3, 1000, 1000], |it, size| {
            it.batch_size = Some(size)
        });
        self.option(5, &[0], |it, ttl| it.ttl = ttl);
        self.option(20, &[true], |it, on| it.jitter = on);
        self.option(20, &[true], |it, on| it.background = on);
        self.option(20, &[false, true], |it, background| {
            (it.strategy, it.background) = (Strategy::XFetch, background)
        });
        self.option(
            40,
            &[(200, true), (60_000, true), (60_000, true), (400, false)],
            |it, (window, background)| {
                (it.strategy, it.background) = (Strategy::Stale(window), background);
            },
        );
        self.option(25, &[Tier::Memory, Tier::Redis, Tier::Redis], |it, tier| {
            it.tier = tier
        });
        self.option(25, &[300, 60_000], |it, time| {
            it.stale_if_error = Some(time)
        });
        self.option(10, &[60, 300], |it, time| it.ttl_from = Some(time));
        self.option(10, &[true], |it, on| {
            it.previous = on && it.batch_size.is_none()
        });
        self.option(30, &[Tags::OfKey, Tags::OfValue], |it, tags| {
            it.tags = Some(tags)
        });
        self.option(5, &[true], |it, on| it.detached = on);
        self.option(20, &[15, 40, 300], |it, time| it.max_wait = Some(time));
        self.option(20, &[10, 40, 300], |it, time| it.timeout = Some(time));
        self.option(12, &[50, 300], |it, time| it.retry_after = Some(time));
        self.option(50, &[Sharing::Cloned, Sharing::Message], |it, sharing| {
            it.sharing = sharing
        });
    }

    fn limits(&mut self) {
        self.option(20, &[1, 1, 2], |it, limit| it.max_concurrency = Some(limit));
        self.option(30, &[0], |it, origin| it.origin = Some(origin));
        self.option(15, &[0, 1], |it, origin| it.origin = Some(origin));
        for _ in 0..2 {
            let origin = Origin {
                concurrency: self.one_of(&[None, Some(1), Some(1), Some(1), Some(2), Some(2)]),
                rate: self.one_of(&[None, None, None, Some((10, 200)), Some((80, 500))]),
            };
            self.plan.origins.push(origin);
        }
    }

    /// A key's inputs are on lower levels, so functions may call each other but no key needs itself.
    fn rows(&mut self) {
        let (odd_rows, nesting, recursion) = (self.chance(25), self.chance(60), self.chance(50));
        let mut levels = Vec::new();
        for function in 0..self.plan.functions.len() {
            let is_batch = self.plan.functions[function].batch_size.is_some();
            for id in 0..self.random.usize(if is_batch { 3..=8 } else { 1..=3 }) {
                let content =
                    match self.one_of(&[Content::Absent, Content::NotFound, Content::Malformed]) {
                        _ if !odd_rows || self.chance(70) => Content::Present,
                        Content::NotFound if is_batch => Content::Malformed,
                        content => content,
                    };
                let inputs = Vec::new();
                self.plan.functions[function]
                    .rows
                    .push(Row { content, inputs });
                levels.push((Key { function, id }, self.random.u8(..3)));
            }
        }
        for &(key, level) in levels.iter().filter(|_| nesting) {
            let may_ask = |(input, below): &&(Key, u8)| {
                *below < level && (recursion || input.function != key.function)
            };
            let count = self.one_of(&[0, 1, 1, 2]);
            let inputs = self
                .random
                .choose_multiple(levels.iter().filter(may_ask).map(|it| it.0), count);
            self.plan.functions[key.function].rows[key.id].inputs = inputs;
        }
    }

    /// Bursts of calls and writes that come within a few milliseconds of each other.
    fn traffic(&mut self) {
        let writes = self.one_of(&[0, 0, 5, 15, 30]);
        let (odd_modes, interruptions) = (self.one_of(&[0, 0, 0, 15]), self.one_of(&[0, 0, 0, 15]));
        let (singles, parks) = (self.one_of(&[0, 50, 90, 100]), self.chance(20));
        let (bursts, largest) = self.one_of(&[(25, 8), (12, 18), (6, 40)]);
        for _ in 0..self.random.usize(bursts / 2..=bursts) {
            let (start, spread) = (self.random.u64(WORKLOAD), self.one_of(&[0, 3, 12, 12, 40]));
            let home = self.chance(40).then(|| self.process());
            for _ in 0..self.random.usize(1..=largest) {
                let action = if self.chance(writes) {
                    Action::Write(self.write())
                } else {
                    let interruption = match parks && self.chance(20) {
                        true => Interruption::Park(self.one_of(&[100, PATIENCE + 300])),
                        false => Interruption::Cancel,
                    };
                    let after = self
                        .chance(interruptions)
                        .then(|| self.one_of(&[0, 1, 2, 4, 7, 12, 30]));
                    Action::Call(
                        self.request(singles, odd_modes),
                        after.zip(Some(interruption)),
                    )
                };
                let at = start + self.random.u64(..=spread);
                let process = home.unwrap_or_else(|| self.process());
                self.plan.steps.push(Step {
                    at,
                    process,
                    action,
                });
            }
        }
    }

    fn request(&mut self, singles: u8, odd_modes: u8) -> Request {
        let Key { function, id } = self.key();
        let Function {
            batch_size,
            ref rows,
            ..
        } = self.plan.functions[function];
        let rows = rows.len();
        let mode = if self.chance(odd_modes) {
            self.one_of(&[Mode::Refresh, Mode::Refresh, Mode::Bypass, Mode::Peek])
        } else if batch_size.is_some() && self.chance(singles) {
            Mode::Single
        } else {
            Mode::Read
        };
        let mut ids = vec![id];
        if batch_size.is_some() && !matches!(mode, Mode::Single | Mode::Peek) {
            let count = self.random.usize(1..=rows);
            ids = self.random.choose_multiple(0..rows, count);
            self.random.shuffle(&mut ids);
        }
        Request {
            function,
            ids,
            mode,
        }
    }

    fn write(&mut self) -> Write {
        let key = self.key();
        if self.chance(self.guarded) {
            let target = match self.random.u8(..5) {
                0..2 => Write::Invalidate(key),
                2..4 => Write::Set(key),
                _ => Write::InvalidateTag(key.id % 2),
            };
            let commit = Commit {
                length: self.one_of(&[0, 2, 10, 10, 60, LEASE + 200]),
                cancelled_after: self.chance(20).then(|| self.one_of(&[0, 1, 3, 6, 12, 40])),
            };
            return Write::Guarded(Box::new(target), commit);
        }
        match self.random.u8(..14) {
            0..5 => Write::Invalidate(key),
            5 => Write::InvalidateAll(vec![key, self.key(), self.key()]),
            6 => Write::InvalidateIf(key),
            7 => Write::Expire(key),
            8..10 => Write::Set(key),
            10..12 => Write::InvalidateTag(key.id % 2),
            12 => Write::ClearFunction(key.function),
            _ => Write::Clear,
        }
    }

    fn troubles(&mut self) {
        for (trouble, percent, lengths) in [
            (Trouble::Fails, 25, [30, 300, 1200]),
            (Trouble::AsksForPause, 50, [30, 100, 200]),
            (Trouble::Panics, 10, [30, 100, 500]),
            (Trouble::Hangs, 10, [20, 60, 200]),
            (Trouble::IsRejected, 30, [100, 2000, 2000]),
        ] {
            let function = self.key().function;
            let applies = trouble != Trouble::AsksForPause
                || self.plan.functions[function].retry_after.is_some();
            if applies && self.is_used(percent) {
                let length = self.one_of(&lengths);
                self.step(Action::Trouble(function, trouble, length));
            }
        }
    }

    fn overrides(&mut self) {
        if self.chance(10) {
            let (function, ttl) = (self.key().function, self.one_of(&[None, Some(30)]));
            self.step(Action::Override(function, ttl, 1000));
        }
    }

    fn faults(&mut self) {
        let is_cluster = self.plan.topology == Topology::Cluster;
        let kinds = FaultKind::value_variants().iter().copied();
        let mut kinds: Vec<_> = kinds
            .filter(|&kind| is_cluster || kind != FaultKind::MovingSlots)
            .collect();
        // These have the most ways to go wrong.
        kinds.extend([FaultKind::Failover, FaultKind::Failover, FaultKind::Kill]);
        kinds.extend([FaultKind::Kill].repeat(usize::from(self.guarded / 10)));
        let kinds = self.random.choose_multiple(kinds, 2);
        for _ in 0..self.one_of(&[0, 0, 0, 0, 1, 1, 1, 2, 3]) {
            let kind = self.one_of(&kinds);
            let lag = match kind {
                FaultKind::Delay => self.one_of(&[15, 40, 120]),
                FaultKind::Failover => self.one_of(&[20, 200, 1000]),
                _ => 0,
            };
            let length = match kind {
                FaultKind::Reset | FaultKind::Eviction | FaultKind::Flush => 0,
                _ => self.one_of(&[10, 150, 600, 1300]),
            };
            let shard = self.random.usize(..3);
            // It begins around a call or a write, when there is something to disturb.
            let Step { at, process, .. } =
                self.plan.steps[self.random.usize(..self.plan.steps.len())];
            let (at, action) = (
                at.max(WORKLOAD.start + 10) - 10 + self.random.u64(..40),
                Action::Fault(Fault { kind, shard, lag }, length),
            );
            // The end of a fault undoes all that is wrong with its link or its server.
            let is_in_its_way = |(step, fault, lasts): (&Step, Fault, Millis)| {
                let is_same_target = match kind.hits_process() {
                    true => fault.kind.hits_process() && step.process == process,
                    false => fault.kind == kind,
                };
                is_same_target && step.at <= at + length && at <= step.at + lasts
            };
            if !self.plan.faults().any(is_in_its_way) {
                self.plan.steps.push(Step {
                    at,
                    process,
                    action,
                });
            }
        }
    }

    /// Once all has settled, each process reads every key. That finds stuck keys and old values.
    fn final_reads(&mut self) {
        let loses_data = self
            .plan
            .faults()
            .any(|(_, fault, _)| fault.kind.loses_data());
        let mut at = (WORKLOAD.end + 300).max(self.plan.recovered_at())
            + u64::from(loses_data) * OFFLINE_TTL;
        let is_guarded = |step: &Step| matches!(step.action, Action::Write(Write::Guarded(..)));
        at += self.plan.replica_lag + u64::from(self.plan.steps.iter().any(is_guarded)) * 2 * LEASE;
        for process in 0..self.plan.processes {
            at += 60;
            for Key { function, id } in self.plan.keys().collect::<Vec<_>>() {
                let (ids, mode) = (vec![id], Mode::Read);
                let action = Action::Call(
                    Request {
                        function,
                        ids,
                        mode,
                    },
                    None,
                );
                self.plan.steps.push(Step {
                    at,
                    process,
                    action,
                });
            }
        }
    }

    /// An audit would rightly find fault with a value that is set for a row that the origin lacks, or for one that has
    /// inputs, since it does not depend on them.
    fn leave_out_wrong_sets(&mut self) {
        let Plan {
            audits,
            steps,
            functions,
            ..
        } = &mut self.plan;
        for step in steps.iter_mut().filter(|_| *audits) {
            let write = match &mut step.action {
                Action::Write(Write::Guarded(target, _)) => &mut **target,
                Action::Write(write) => write,
                _ => continue,
            };
            if let Write::Set(key) = *write
                && functions[key.function].rows[key.id] != Row::default()
            {
                *write = Write::Invalidate(key);
            }
        }
    }

    fn step(&mut self, action: Action) {
        let (at, process) = (self.random.u64(WORKLOAD), self.process());
        self.plan.steps.push(Step {
            at,
            process,
            action,
        });
    }

    fn process(&mut self) -> usize {
        self.random.usize(..self.plan.processes)
    }

    fn key(&mut self) -> Key {
        let keys: Vec<_> = self.plan.keys().collect();
        self.one_of(&keys)
    }
}

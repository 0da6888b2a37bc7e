//! Making a failing plan small, by leaving out one thing after another while it still fails.

use super::{Action, Function, Plan, Row, Topology};

/// How many runs a smaller plan gets to fail in.
const TRIES: u32 = 4;

/// The smallest plan that this finds for which `fails` holds.
pub fn shrink(mut plan: Plan, fails: impl Fn(&Plan) -> bool) -> Plan {
    let attempt = |plan: &mut Plan, change: &dyn Fn(&mut Plan)| {
        let mut smaller = plan.clone();
        change(&mut smaller);
        // Any change shifts the run's random delays, so a race may need another try.
        for _ in 0..if smaller == *plan { 0 } else { TRIES } {
            if fails(&smaller) {
                return *plan = smaller;
            }
            smaller.seed = smaller.seed.wrapping_add(1);
        }
    };
    loop {
        let before = plan.clone();
        let mut size = plan.steps.len();
        while size > 1 {
            size = size.div_ceil(2);
            for start in (0..plan.steps.len()).step_by(size).rev() {
                attempt(&mut plan, &|it| {
                    drop(it.steps.drain(start..it.steps.len().min(start + size)))
                });
            }
        }
        for change in SIMPLER_FLEETS {
            attempt(&mut plan, &change);
        }
        for function in 0..plan.functions.len() {
            for change in SIMPLER_FUNCTIONS {
                attempt(&mut plan, &|it| change(&mut it.functions[function]));
            }
        }
        for key in before.keys() {
            for change in SIMPLER_ROWS {
                attempt(&mut plan, &|it| {
                    change(&mut it.functions[key.function].rows[key.id])
                });
            }
        }
        for step in 0..plan.steps.len() {
            for change in SIMPLER_ACTIONS {
                attempt(&mut plan, &|it| change(&mut it.steps[step].action));
            }
        }
        if plan == before {
            return plan;
        }
    }
}

const SIMPLER_FLEETS: [fn(&mut Plan); 13] = [
    |it| {
        it.processes = it
            .steps
            .iter()
            .map(|step| step.process + 1)
            .max()
            .unwrap_or(1)
    },
    |it| {
        if it.topology == Topology::Cluster {
            it.topology = Topology::Server;
        }
    },
    |it| it.reactions = 0,
    |it| it.replica_lag = 0,
    |it| it.refreshes_inputs = false,
    |it| it.catches_up = false,
    |it| it.audits = false,
    |it| it.sweeps = false,
    |it| it.migrates = false,
    |it| it.no_pub_sub = false,
    |it| it.small_memory = false,
    |it| it.origins.iter_mut().for_each(|origin| origin.rate = None),
    |it| {
        it.origins
            .iter_mut()
            .for_each(|origin| origin.concurrency = None)
    },
];

const SIMPLER_FUNCTIONS: [fn(&mut Function); 16] = [
    |it| it.ttl = 60_000,
    |it| it.jitter = false,
    |it| it.strategy = Default::default(),
    |it| it.background = false,
    |it| it.tier = Default::default(),
    |it| it.stale_if_error = None,
    |it| it.ttl_from = None,
    |it| it.previous = false,
    |it| it.tags = None,
    |it| it.detached = false,
    |it| it.origin = None,
    |it| it.max_concurrency = None,
    |it| it.max_wait = None,
    |it| it.timeout = None,
    |it| it.retry_after = None,
    |it| it.sharing = Default::default(),
];

const SIMPLER_ROWS: [fn(&mut Row); 3] = [
    |it| it.content = Default::default(),
    |it| it.inputs.clear(),
    |it| it.inputs.truncate(1),
];

const SIMPLER_ACTIONS: [fn(&mut Action); 3] = [
    |it| {
        if let Action::Call(_, interruption) = it {
            *interruption = None;
        }
    },
    |it| {
        if let Action::Call(request, _) = it {
            request.ids.truncate((request.ids.len() - 1).max(1));
        }
    },
    |it| {
        if let Action::Call(request, _) = it {
            request.ids.drain(..request.ids.len().min(2) - 1);
        }
    },
];

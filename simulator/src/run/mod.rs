//! Carries out a plan under turmoil, a millisecond at a time, on one thread.

mod body;
mod builds;
mod environment;
mod faults;
mod origin;
mod process;
mod recorder;
mod server;

use std::sync::Arc;
use std::time::Duration;

use self::faults::Injector;
pub use self::server::Exchange;
use self::server::Network;
use crate::history::History;
use crate::plan::{LEASE, Millis, PATIENCE, Plan, Topology};

/// A run in which nothing has begun or ended for this long is stuck, and is stopped.
const STUCK: Millis = 2 * PATIENCE + LEASE;

/// How long the library has to tidy up after the last call.
const SETTLING: Millis = 100;

/// How long the library waits for an invalidation before it counts a value as outdated.
const AUDIT_GRACE: Millis = 2000;

/// How often the caches' memory is looked at.
const INSPECTION: Millis = 250;

/// What happens when the plan is carried out. One plan always gives the same history.
pub fn run(plan: &Plan) -> History {
    simulate(plan, false).0
}

/// As [`run`], with every command that Redis was sent.
pub fn run_recorded(plan: &Plan) -> (History, Vec<Exchange>) {
    simulate(plan, true)
}

fn simulate(plan: &Plan, records: bool) -> (History, Vec<Exchange>) {
    let plan = Arc::new(plan.clone());
    fastrand::seed(plan.seed);
    environment::reset();
    recorder::reset();
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .enable_random_order()
        .max_message_latency(Duration::from_millis(plan.latency))
        .tcp_capacity(4096)
        .build();
    // Delays then cover their whole range.
    sim.set_message_latency_curve(1.0);

    let network = Network::new(&plan, records);
    if plan.topology != Topology::NoRedis {
        let network = network.clone();
        sim.host(server::HOST, move || network.clone().serve());
    }
    for index in 0..plan.processes {
        let plan = plan.clone();
        sim.host(process::host(index), move || {
            process::main(plan.clone(), index)
        });
    }

    let mut injector = Injector::new(&plan, &network);
    let planned = plan
        .recovered_at()
        .max(plan.steps.last().map_or(0, |step| step.at));
    let settling = SETTLING
        + if plan.audits {
            AUDIT_GRACE + plan.replica_lag
        } else {
            0
        };
    for now in 0.. {
        environment::set_time(now);
        injector.inject(&mut sim, now);
        sim.step().expect("no host's main future ends");
        if now % INSPECTION == 0 {
            process::inspect(false);
        }
        let (open, last_event) = recorder::activity();
        if now > planned.max(last_event) + if open == 0 { settling } else { STUCK } {
            process::inspect(open == 0);
            recorder::edit(|history| history.end = now);
            break;
        }
    }
    environment::killing(|| {
        process::forget_all();
        drop(sim);
    });
    (recorder::finish(), network.take_exchanges())
}

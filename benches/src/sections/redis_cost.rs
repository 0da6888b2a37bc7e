//! What a call in the default tier costs Redis.

use std::thread;
use std::time::Duration;

use rig::Tier::{Both, Redis};
use rig::harness::{field, interleave, pick};
use rig::probe::Probe;
use rig::report::{at_least, at_most, heading, row, table};
use test_support::Server;

use crate::entrant::Kind::{Bare, Stampede};
use crate::worker::Fleet;

pub fn run() {
    heading(
        "The cost to Redis",
        "From 50 tasks, one process misses on new keys, and then another reads them. The time is \
         that of Redis's process, in the kernel too.",
    );
    let (entrants, calls) = ([Stampede.on(Both), Bare.on(Redis)], pick(20_000, 2000));
    let mut fleets = entrants.map(|entrant| Fleet::start(entrant, 2));
    let results = interleave(pick(5, 1), &mut fleets, |fleet, round| {
        let [[miss, _], [hit, rate]] = [0, 1].map(|worker| {
            let (before, first) = (processor_time(&fleet.server), round as u64 * calls);
            let rate = fleet.workers[worker].ask(&Probe::Sweep {
                keys: first..first + calls,
                tasks: 50,
                miss: worker == 0,
            });
            // What is sent after a call has returned counts too.
            thread::sleep(Duration::from_millis(50));
            [
                (processor_time(&fleet.server) - before) / calls as f64,
                rate,
            ]
        });
        [hit, miss, rate]
    });
    table(
        "",
        &[
            "Redis's time for a hit, µs",
            "For a miss",
            "Thousand hits/s",
        ],
    );
    for (entrant, figures) in entrants.iter().zip(&results) {
        row(entrant, figures);
    }
    let [hit, miss, rate] = [0, 1, 2].map(|index| results[0][index].over(&results[1][index]));
    table("Target", &["Result"]);
    row("A hit over `GET`: at most 2", [at_most(hit, 2.0)]);
    row(
        "A miss over `GET` and `SET`: at most 4",
        [at_most(miss, 4.0)],
    );
    row(
        "Hits/s over those of `GET`: at least 0.7",
        [at_least(rate, 0.7)],
    );
}

/// In microseconds.
fn processor_time(server: &Server) -> f64 {
    let info: String = server.query("INFO cpu");
    1e6 * (field(&info, "used_cpu_user") + field(&info, "used_cpu_sys"))
}

//! A hit in Redis, with no copy in process.

use std::thread;
use std::time::Duration;

use rig::Tier::Redis;
use rig::harness::{interleave, pick};
use rig::probe::{Keys, Probe};
use rig::report::{Samples, at_least, at_most, figure, heading, row, table};
use test_support::{Proxy, Server};

use crate::entrant::Entrant;
use crate::entrant::Kind::*;
use crate::worker::Worker;

/// A multiple of the tasks, so that no two of them share a key.
const KEYS: Keys = Keys {
    text: false,
    count: 1024,
};

pub fn run() {
    heading(
        "A hit in Redis",
        "`u64` keys and values, with no copy in process. No two tasks ask for the same key.",
    );
    let entrants = [Stampede, Bare, Cached, Amalgam, Cachekit].map(|kind| kind.on(Redis));
    let server = Server::start();
    let mut workers = entrants.map(|entrant| Worker::holding(KEYS, entrant, &server.url()));
    let results = interleave(pick(5, 1), &mut workers, |worker, _| {
        [
            worker.ask(&Probe::Latency {
                keys: 0..KEYS.count,
                miss: false,
            }),
            worker.ask(&Probe::Throughput {
                keys: KEYS.count,
                calls: pick(20_000, 2000),
            }),
        ]
    });
    let trips = entrants.map(|entrant| round_trips(entrant, false));

    table(
        "",
        &[
            "p50 with one task, µs",
            "Thousand calls/s with 64 tasks",
            "Round trips",
        ],
    );
    for ((entrant, [time, rate]), trips) in entrants.iter().zip(&results).zip(trips) {
        row(entrant, [time.to_string(), rate.to_string(), figure(trips)]);
    }
    let ([time, rate], [_, bare_rate], [cachekit_time, _]) =
        (&results[0], &results[1], &results[4]);
    table("Target", &["Result"]);
    row("Round trips: 1", [at_most(trips[0], 1.0)]);
    row(
        "p50 over cachekit's: at most 0.9",
        [at_most(time.over(cachekit_time), 0.9)],
    );
    row(
        "Throughput over that of `GET`: at least 0.9",
        [at_least(rate.over(bare_rate), 0.9)],
    );
}

/// The requests that a proxy sees for one call, with those sent after it has returned. The median
/// leaves out the heartbeats.
pub fn round_trips(entrant: Entrant, miss: bool) -> f64 {
    let server = Server::start();
    let proxy = Proxy::start(server.port(), 0);
    let mut worker = Worker::holding(KEYS, entrant, &proxy.url());
    let first = if miss { KEYS.count } else { 0 };
    let mut trips = Samples::default();
    for key in first..first + 31 {
        let before = proxy.requests();
        worker.ask::<f64>(&Probe::Latency {
            keys: key..key + 1,
            miss,
        });
        thread::sleep(Duration::from_millis(5));
        trips.push((proxy.requests() - before) as f64);
    }
    trips.median()
}

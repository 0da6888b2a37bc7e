//! A hit in memory, on one thread.

use rig::Tier::{Both, Memory};
use rig::harness::{interleave, pick};
use rig::probe::{Keys, Probe};
use rig::report::{at_least, at_most, heading, row, table};
use test_support::Server;

use crate::entrant::Entrant;
use crate::entrant::Kind::*;
use crate::worker::Worker;

const ENTRANTS: [Entrant; 11] = [
    Stampede.on(Memory),
    Stale.on(Memory),
    Xfetch.on(Memory),
    Stampede.on(Both),
    Tagged.on(Memory),
    Quick.on(Memory),
    QuickDeadline.on(Memory),
    Moka.on(Memory),
    Cached.on(Memory),
    Amalgam.on(Memory),
    Cachekit.on(Both),
];

/// How many of the entrants are stampede.
const OURS: usize = 5;

pub fn run() {
    heading(
        "A hit in memory",
        "Nanoseconds per call on one thread. A `u64` key has a `u64` value, and a `&str` key an \
         `Arc<String>`. Many keys are read in random order.",
    );
    let many = pick(100_000, 2000);
    let workloads = [(false, 1), (false, many), (true, 1), (true, many)];
    let workloads = workloads.map(|(text, count)| Keys { text, count });
    let results = workloads.map(|keys| {
        let server = Server::start();
        let mut workers = ENTRANTS.map(|entrant| Worker::holding(keys, entrant, &server.url()));
        interleave(pick(5, 1), &mut workers, |worker, _| {
            [worker.ask(&Probe::Hits { keys, threads: 1 })]
        })
    });

    let columns = workloads.map(name);
    let columns = columns.each_ref().map(String::as_str);
    table("", &columns);
    for (index, entrant) in ENTRANTS.iter().enumerate() {
        row(entrant, results.iter().map(|times| &times[index][0]));
    }
    for (peer, target) in [(QuickDeadline, 1.0), (Moka, 5.0), (Cached, 4.0)] {
        let peer = peer.on(Memory);
        table(
            &format!("Times faster than {peer}: at least {target}"),
            &columns,
        );
        let peer = ENTRANTS.iter().position(|&other| other == peer).unwrap();
        for (index, entrant) in ENTRANTS[..OURS].iter().enumerate() {
            let ratios = results
                .iter()
                .map(|times| times[peer][0].over(&times[index][0]));
            row(entrant, ratios.map(|ratio| at_least(ratio, target)));
        }
    }
}

pub fn during_invalidations() {
    heading(
        "A hit during a stream of invalidations",
        "Nanoseconds per call, while the same process invalidates 1,000 other keys of the \
         function each second.",
    );
    let entrants = [
        QuickDeadline.on(Memory),
        Invalidating.on(Memory),
        Invalidating.on(Both),
    ];
    for count in [1, pick(100_000, 2000)] {
        let (server, keys) = (Server::start(), Keys { text: false, count });
        let mut workers = entrants.map(|entrant| Worker::holding(keys, entrant, &server.url()));
        let times = interleave(pick(7, 1), &mut workers, |worker, _| {
            [worker.ask(&Probe::Hits { keys, threads: 1 })]
        });
        table(&name(keys), &["Time", "Over quick_cache's: at most 1"]);
        for (index, [time]) in times.iter().enumerate() {
            let ratio = (index > 0).then(|| at_most(time.over(&times[0][0]), 1.0));
            row(
                entrants[index],
                [time.to_string(), ratio.unwrap_or_default()],
            );
        }
    }
}

pub fn with_audits() {
    heading(
        "A hit with audits on",
        "Nanoseconds per call, under `audit(1.0)`.",
    );
    table("", &["Without", "With", "Ratio: at most 1.05"]);
    for count in [1, pick(100_000, 2000)] {
        let keys = Keys { text: false, count };
        let mut workers =
            [Stampede, Audited].map(|kind| Worker::holding(keys, kind.on(Memory), ""));
        let times = interleave(pick(21, 1), &mut workers, |worker, _| {
            [worker.ask(&Probe::Hits { keys, threads: 1 })]
        });
        let (without, with) = (&times[0][0], &times[1][0]);
        row(
            name(keys),
            [
                without.to_string(),
                with.to_string(),
                at_most(with.over(without), 1.05),
            ],
        );
    }
}

pub fn name(keys: Keys) -> String {
    let kind = if keys.text { "&str" } else { "u64" };
    match keys.count {
        1 => format!("`{kind}`, one key"),
        count => format!("`{kind}`, {}k keys", count / 1000),
    }
}

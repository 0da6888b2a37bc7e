//! A hit in memory, on one thread.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use test_support::Server;

use crate::contenders::Kind::*;
use crate::contenders::Tier::{Both, Memory};
use crate::contenders::{Contender, Entrant};
use crate::harness::{RUNTIME, each_key, interleave, pick};
use crate::origin;
use crate::report::{at_least, heading, row, table};
use crate::worker::{Request, Worker};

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

/// The calls between two looks at the clock.
const BATCH: usize = 1000;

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
        let mut workers = ENTRANTS.map(|entrant| keys.worker(entrant, &server.url()));
        interleave(pick(9, 1), &mut workers, |worker, _| [keys.time(worker, 1)])
    });

    let columns = workloads.map(Keys::name);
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

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Keys {
    pub text: bool,
    pub count: u64,
}

impl Keys {
    pub fn name(self) -> String {
        let kind = if self.text { "&str" } else { "u64" };
        match self.count {
            1 => format!("`{kind}`, one key"),
            count => format!("`{kind}`, {}k keys", count / 1000),
        }
    }

    /// A worker that holds these keys.
    pub fn worker(self, entrant: Entrant, url: &str) -> Worker {
        let mut worker = Worker::start(entrant, url);
        worker.ask::<u64>(&Request::Fill(self));
        worker
    }

    /// Nanoseconds per hit, on each of that many threads.
    pub fn time(self, worker: &mut Worker, threads: usize) -> f64 {
        worker.ask(&Request::Hits(Hits {
            keys: self,
            threads,
        }))
    }

    /// Returns the number of loads so far.
    pub async fn fill<C: Contender>(self) -> u64 {
        if self.text {
            each_key(
                0..self.count,
                |key| async move { C::text(&text(key)).await },
            )
            .await;
        } else {
            each_key(0..self.count, C::number).await;
        }
        origin::loads()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Hits {
    keys: Keys,
    threads: usize,
}

impl Hits {
    pub fn run<C: Contender>(self) -> f64 {
        let (loads, start) = (origin::loads(), Barrier::new(self.threads));
        let on_thread = || {
            let count = self.keys.count;
            let mut keys: Vec<_> = (0..count).cycle().take(BATCH.max(count as usize)).collect();
            fastrand::shuffle(&mut keys);
            if self.keys.text {
                let keys: Vec<_> = keys.into_iter().map(text).collect();
                RUNTIME.block_on(rate(&keys, &start, |key| C::text(key)))
            } else {
                RUNTIME.block_on(rate(&keys, &start, |&key| C::number(key)))
            }
        };
        let total: f64 = thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads).map(|_| scope.spawn(on_thread)).collect();
            threads.into_iter().map(|one| one.join().unwrap()).sum()
        });
        assert_eq!(origin::loads(), loads, "every call is a hit");
        self.threads as f64 / total
    }
}

fn text(key: u64) -> String {
    format!("user:{key:011}")
}

/// Calls per nanosecond, after a warm-up.
async fn rate<'k, K, F: Future>(keys: &'k [K], start: &Barrier, call: impl Fn(&'k K) -> F) -> f64 {
    let mut batches = keys.chunks_exact(BATCH).cycle();
    let mut rate = 0.0;
    for length in [30, 70].map(Duration::from_millis) {
        start.wait();
        let (began, mut calls) = (Instant::now(), 0);
        while began.elapsed() < length {
            for key in batches.next().unwrap() {
                black_box(call(black_box(key)).await);
            }
            calls += BATCH;
        }
        rate = calls as f64 / began.elapsed().as_nanos() as f64;
    }
    rate
}

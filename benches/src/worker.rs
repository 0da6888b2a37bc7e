//! A process with one contender in it, which measures what it is asked to.
//!
//! So each has its own statics, threads and heap, and stampede can be the installed default.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use test_support::Server;

use crate::contenders::{self, Contender, Entrant, Tier};
use crate::harness::{RUNTIME, in_task};
use crate::sections::{cold, hit, invalidation, miss, redis_hit, steady};

const REPLY: &str = "reply:";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Fill(hit::Keys),
    Hits(hit::Hits),
    Misses(miss::Misses),
    Latency(redis_hit::Latency),
    Throughput(redis_hit::Throughput),
    Cold(cold::Cold),
    Steady(steady::Steady),
    Hold,
    AwaitDrop(f64),
}

pub struct Worker(test_support::Worker);

impl Worker {
    /// Returns once the contender is set up and connected.
    pub fn start(entrant: Entrant, url: &str) -> Self {
        let url = (entrant.tier != Tier::Memory).then_some(url);
        let input = json!((entrant, url)).to_string();
        let mut worker = Self(test_support::Worker::start(&input));
        worker.reply::<()>();
        worker
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> T {
        self.send(request);
        self.reply()
    }

    pub fn send(&mut self, request: &Request) {
        self.0.tell(&json!(request).to_string());
    }

    pub fn reply<T: DeserializeOwned>(&mut self) -> T {
        serde_json::from_str(&self.0.hear(REPLY)).unwrap()
    }
}

/// Workers of one kind, with a server whose commands are theirs alone.
pub struct Fleet {
    pub workers: Vec<Worker>,
    pub server: Server,
}

impl Fleet {
    pub fn start(entrant: Entrant, size: usize) -> Self {
        let server = Server::start();
        let workers = (0..size).map(|_| Worker::start(entrant, &server.url()));
        Self {
            workers: workers.collect(),
            server,
        }
    }

    /// Asks all at once. Returns their replies, and how many commands Redis ran meanwhile.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> (Vec<T>, f64) {
        self.server.command("CONFIG RESETSTAT");
        self.workers.iter_mut().for_each(|one| one.send(request));
        let replies = self.workers.iter_mut().map(Worker::reply).collect();
        // Less the reset itself.
        (replies, (self.server.commands() - 1) as f64)
    }
}

/// The `main` of a worker.
pub fn run(input: &str) {
    let (entrant, url): (Entrant, Option<String>) = serde_json::from_str(input).unwrap();
    contenders::server_of(entrant)(entrant.tier, url.as_deref());
}

pub fn serve<C: Contender>(tier: Tier, url: Option<&str>) {
    RUNTIME.block_on(C::set_up(tier, url));
    println!("{REPLY} null");
    for line in std::io::stdin().lines() {
        let reply = match serde_json::from_str(&line.unwrap()).unwrap() {
            Request::Fill(keys) => json!(in_task(keys.fill::<C>())),
            Request::Hits(hits) => json!(hits.run::<C>()),
            Request::Misses(misses) => json!(in_task(misses.run::<C>())),
            Request::Latency(latency) => json!(in_task(latency.run::<C>())),
            Request::Throughput(throughput) => json!(in_task(throughput.run::<C>())),
            Request::Cold(cold) => json!(in_task(cold.run::<C>())),
            Request::Steady(steady) => json!(in_task(steady.run())),
            Request::Hold => json!(RUNTIME.block_on(invalidation::loaded_at())),
            Request::AwaitDrop(held) => json!(invalidation::await_drop(held)),
        };
        println!("{REPLY} {reply}");
    }
}

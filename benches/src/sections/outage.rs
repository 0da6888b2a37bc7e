//! What callers feel while Redis is dead or silent.

use std::thread;
use std::time::{Duration, Instant};

use rig::harness::{RUNTIME, now, paced, pick};
use rig::origin;
use rig::report::{at_most, figure, heading, row, table};
use stampede::{Cache, cached};
use test_support::Server;
use tokio::task::JoinSet;

use crate::ours::connect;

const TIERS: [&str; 2] = ["both", "redis"];

/// The default `redis_timeout`, in milliseconds.
const TIMEOUT: f64 = 250.0;

const BEFORE: Duration = Duration::from_secs(1);
const AFTER: Duration = Duration::from_millis(2500);

pub fn run() {
    let length = Duration::from_secs(pick(10, 2));
    heading(
        "An outage of Redis",
        &format!(
            "One outage of {length:?}, with default settings: 200 calls/s over 100 keys, a `ttl` \
             of 1 s and a 10 ms load. A slowed call takes over 50 ms; their share is of the calls \
             made in the outage. Sharing has resumed once a second cache gets the first one's value."
        ),
    );
    table(
        "",
        &[
            "Failures: 0",
            "Longest call, ms",
            "Less the longest load: at most 250",
            "Slowed, %: at most 3",
            "Sharing resumes, ms: at most 2000",
        ],
    );
    origin::set_delay(Duration::from_millis(10));
    outage("Killed", length, Server::kill, Server::restart);
    outage(
        "Frozen",
        length,
        |server| server.process().freeze(),
        |server| server.process().thaw(),
    );
    origin::set_delay(Duration::ZERO);
}

/// Both tiers go through it side by side, each with its own caches.
fn outage(name: &str, length: Duration, begin: fn(&mut Server), end: fn(&mut Server)) {
    let mut server = Server::start();
    let connected = || RUNTIME.block_on(connect(Some(&server.url())));
    let caches = TIERS.map(|tier| (tier, connected(), connected()));
    let traffic = caches.clone().map(|(tier, cache, _)| {
        RUNTIME.spawn(paced(BEFORE + length + AFTER, move || {
            timed_call(tier, cache.clone())
        }))
    });
    thread::sleep(BEFORE);
    begin(&mut server);
    thread::sleep(length);
    end(&mut server);
    let resumptions =
        caches.map(|(tier, one, other)| RUNTIME.spawn(until_shared(tier, one, other)));

    let traffic =
        traffic.map(|calls| RUNTIME.block_on(async { outcomes(calls.await.unwrap()).await }));
    let loads = origin::take_spans().into_iter();
    let longest_load = loads
        .map(|(began, ended)| ended - began)
        .fold(0.0, f64::max);
    for ((tier, (times, failures)), resumption) in TIERS.iter().zip(traffic).zip(resumptions) {
        let longest = times.iter().copied().fold(0.0, f64::max);
        let slowed = times.iter().filter(|&&time| time > 50.0).count();
        row(
            format!("{name}, `tier = \"{tier}\"`"),
            [
                at_most(failures, 0.0),
                figure(longest),
                at_most((longest - longest_load).max(0.0), TIMEOUT),
                at_most(100.0 * slowed as f64 / (200.0 * length.as_secs_f64()), 3.0),
                at_most(RUNTIME.block_on(resumption).unwrap(), 2000.0),
            ],
        );
    }
}

/// The times of the calls that returned, and the number that panicked or never did.
async fn outcomes(mut calls: JoinSet<f64>) -> (Vec<f64>, f64) {
    let (count, mut times) = (calls.len(), Vec::new());
    while let Ok(Some(call)) = tokio::time::timeout(10 * AFTER, calls.join_next()).await {
        times.extend(call);
    }
    let failures = count - times.len();
    (times, failures as f64)
}

async fn timed_call(tier: &str, cache: Cache) -> f64 {
    let (key, began) = (fastrand::u64(..100), now());
    assert_eq!(call(tier, &cache, key).await.0, key);
    now() - began
}

/// In milliseconds. It gives up after 30 s.
async fn until_shared(tier: &str, one: Cache, other: Cache) -> f64 {
    let began = Instant::now();
    for key in 100.. {
        let shared = call(tier, &one, key).await == call(tier, &other, key).await;
        if shared || began.elapsed().as_secs() >= 30 {
            break;
        }
    }
    began.elapsed().as_secs_f64() * 1e3
}

/// The key, and a number that tells one load from another.
async fn call(tier: &str, cache: &Cache, key: u64) -> (u64, u64) {
    match tier {
        "both" => in_both(cache, key).await,
        _ => in_redis(cache, key).await,
    }
}

#[cached(ttl = "1s", skip(cache), cache = cache)]
async fn in_both(cache: &Cache, key: u64) -> (u64, u64) {
    (origin::number(key).await, fastrand::u64(..))
}

#[cached(ttl = "1s", tier = "redis", skip(cache), cache = cache)]
async fn in_redis(cache: &Cache, key: u64) -> (u64, u64) {
    (origin::number(key).await, fastrand::u64(..))
}

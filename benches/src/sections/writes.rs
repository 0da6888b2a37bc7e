//! What `write` costs beside `invalidate`, and what `replica_lag` costs the origin.

use std::time::{Duration, Instant};

use rig::harness::{RUNTIME, in_task, micros, pick};
use rig::origin;
use rig::report::{Samples, at_most, figure, heading, row, table};
use stampede::{Cache, cached};
use test_support::{Proxy, Server};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::ours::{connect, round_trips_awaited};

const RATE: u64 = 5000;
const LAG: Duration = Duration::from_millis(300);

#[cached(ttl = "1h", skip(cache), cache = cache, entry = row_entry)]
async fn read(cache: Cache, key: u64) -> u64 {
    origin::number(key).await
}

async fn write(cache: Cache, key: u64) {
    cache
        .write()
        .entry(row_entry(cache.clone(), key))
        .run(async {})
        .await;
}

pub fn run() {
    heading("Writes", "One key, and a commit that takes no time.");
    let server = Server::start();
    let proxy = Proxy::start(server.port(), 0);
    let cache = RUNTIME.block_on(connect(Some(&proxy.url())));
    RUNTIME.block_on(write(cache.clone(), 0));
    let invalidate = round_trips_awaited(&proxy, row_entry(cache.clone(), 1).invalidate());
    let written = round_trips_awaited(&proxy, write(cache, 1));
    table("", &["`invalidate`", "`write`", "More: at most 1"]);
    row(
        "Round trips",
        [
            figure(invalidate),
            figure(written),
            at_most(written - invalidate, 1.0),
        ],
    );

    table(
        "",
        &[
            "p50, ms",
            "p99, ms",
            "From the last start to the last end, ms: at most 50",
            "Records left",
        ],
    );
    let (times, backlog) = in_task(at_a_rate(server.url()));
    let fields: Vec<String> = server.query("HKEYS bench:{log}:writes");
    let records = fields.iter().filter(|field| field.ends_with(':')).count();
    let cells = [
        figure(times.median()),
        figure(times.quantile(0.99)),
        at_most(backlog, 50.0),
        at_most(records as f64, 0.0),
    ];
    row(format_args!("{RATE} writes a second"), cells);

    table("", &["Loads for each write: at most 2"]);
    let name =
        format!("A key that 4 caches read every millisecond, with a `replica_lag` of {LAG:?}");
    row(name, [at_most(in_task(loads_per_write(server.url())), 2.0)]);
}

async fn at_a_rate(url: String) -> (Samples, f64) {
    let (cache, mut writes) = (connect(Some(&url)).await, JoinSet::new());
    let mut ticks = interval(Duration::from_secs(1) / RATE as u32);
    for key in 0..RATE * pick(10, 1) {
        ticks.tick().await;
        writes.spawn(micros(write(cache.clone(), key)));
    }
    let (last_start, mut times) = (Instant::now(), Samples::default());
    let all = writes.join_all().await;
    let backlog = last_start.elapsed().as_secs_f64() * 1e3;
    all.into_iter().for_each(|time| times.push(time / 1e3));
    cache.shutdown().await;
    (times, backlog)
}

async fn loads_per_write(url: String) -> f64 {
    let builder = || {
        Cache::builder()
            .redis(&url)
            .namespace("lag")
            .replica_lag(LAG)
    };
    let (caches, mut readers) = (
        [(); 4].map(|()| builder().build().unwrap()),
        JoinSet::<()>::new(),
    );
    for cache in caches.clone() {
        readers.spawn(async move {
            loop {
                read(cache.clone(), 0).await;
                sleep(Duration::from_millis(1)).await;
            }
        });
    }
    sleep(LAG * 2).await;
    let (before, writes) = (origin::loads(), pick(20, 3));
    for _ in 0..writes {
        write(caches[0].clone(), 0).await;
        sleep(LAG * 2).await;
    }
    (origin::loads() - before) as f64 / f64::from(writes)
}

//! What compression, encryption and `migrate_from` cost and save.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rig::harness::{each_key, in_task, interleave, micros, pick};
use rig::report::{Samples, at_most, figure, heading, row, table};
use stampede::{Cache, CacheBuilder, cached};
use test_support::{Proxy, Server};

use crate::ours::connect;
use crate::samples;

type Setting = fn(CacheBuilder) -> CacheBuilder;

const SETTINGS: [Setting; 3] = [
    |it| it.compression(false),
    |it| it,
    |it| it.encryption_keys([[1; 32]]),
];

#[cached(ttl = "1h", tier = "redis", skip(cache), cache = cache)]
async fn page(cache: Cache, bytes: usize) -> String {
    samples::html(bytes)
}

pub fn run() {
    heading(
        "Values in Redis",
        "HTML under `tier = \"redis\"`. A hit's p50 is in µs.",
    );
    table(
        "",
        &[
            "Without compression",
            "By default",
            "Encrypted too",
            "Default over without",
            "Encrypted over default: at most 1.1",
        ],
    );
    for (bytes, is_remote) in [(100, false), (200_000, false), (200_000, true)] {
        let servers = SETTINGS.map(|_| Server::start());
        let proxies = servers
            .each_ref()
            .map(|server| Proxy::start(server.port(), 0));
        let mut caches: [Cache; 3] = std::array::from_fn(|at| {
            proxies[at].bandwidth(Some(125_000_000));
            let url = if is_remote {
                proxies[at].url()
            } else {
                servers[at].url()
            };
            SETTINGS[at](Cache::builder().redis(url).namespace("bench"))
                .build()
                .unwrap()
        });
        let times = interleave(pick(21, 1), &mut caches, |cache, _| {
            [in_task(hit_time(cache.clone(), bytes))]
        });
        let [without, default, encrypted] = [0, 1, 2].map(|at| &times[at][0]);
        let ratios = [
            figure(default.over(without)),
            at_most(encrypted.over(default), 1.1),
        ];
        let link = if is_remote {
            "at 1 Gbit/s"
        } else {
            "on loopback"
        };
        row(
            format_args!("A hit on {bytes} bytes {link}"),
            [without, default, encrypted]
                .map(Samples::to_string)
                .into_iter()
                .chain(ratios),
        );
        if is_remote {
            let sizes = servers.each_ref().map(size_of_entry);
            let ratios = [at_most(sizes[1] / bytes as f64, 1.0 / 3.0), String::new()];
            row(
                "Its KB in Redis, and the share of the text: at most a third",
                sizes.map(|it| figure(it / 1e3)).into_iter().chain(ratios),
            );
        }
    }
}

async fn hit_time(cache: Cache, bytes: usize) -> f64 {
    let mut times = Samples::default();
    for _ in 0..if bytes < 1000 { 1000 } else { 50 } {
        times.push(micros(page(cache.clone(), bytes)).await);
    }
    times.median()
}

fn size_of_entry(server: &Server) -> f64 {
    let key = server
        .keys()
        .into_iter()
        .find(|key| key.contains("page"))
        .unwrap();
    server.query(&format!("MEMORY USAGE {key}"))
}

static LOADS: AtomicU64 = AtomicU64::new(0);

#[cached(ttl = "1h", name = "row", skip(cache), cache = cache)]
async fn before(cache: Cache, key: u64) -> u32 {
    LOADS.fetch_add(1, Relaxed);
    key as u32
}

#[cached(ttl = "1h", name = "row", skip(cache), cache = cache, migrate_from = u32)]
async fn migrating(cache: Cache, key: u64) -> u64 {
    LOADS.fetch_add(1, Relaxed);
    key
}

#[cached(ttl = "1h", name = "row", skip(cache), cache = cache)]
async fn changed(cache: Cache, key: u64) -> u64 {
    LOADS.fetch_add(1, Relaxed);
    key
}

pub fn migration() {
    heading(
        "A deploy that changes a type",
        "A new process reads 1,000 keys that an old one has stored.",
    );
    let server = Server::start();
    let url = server.url();
    let loads = in_task(async move {
        let mut loads = Vec::new();
        for build in ["first", "same", "migrating", "changed"] {
            let cache = connect(Some(&url)).await;
            each_key(0..1000, move |key| {
                let cache = cache.clone();
                async move {
                    match build {
                        "migrating" => migrating(cache, key).await,
                        "changed" => changed(cache, key).await,
                        _ => before(cache, key).await.into(),
                    }
                }
            })
            .await;
            loads.push(LOADS.swap(0, Relaxed) as f64);
        }
        loads
    });
    table(
        "",
        &[
            "The same type",
            "With `migrate_from`: no more",
            "Without it",
        ],
    );
    row(
        "Loads",
        [
            figure(loads[1]),
            at_most(loads[2], loads[1]),
            figure(loads[3]),
        ],
    );
}

//! `audit`, on caches in this process, with an origin whose rates of calls and of changes are known.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stampede::{Cache, Rules};
use tokio::runtime::Runtime;

use crate::support::{Deployment, assert_has, deploy};

const KEYS: usize = 200;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Row {
    secret: String,
    price: u64,
}

#[derive(Default)]
struct Counts {
    loads: AtomicU64,
    hits: AtomicU64,
    outdated: AtomicU64,
}

/// Each key is called about twice a second, and changes with this chance for each call. Nothing invalidates it.
/// With a chance above 1, it changes on every load.
fn drive(
    runtime: &Runtime,
    shop: &Deployment,
    name: &'static str,
    ttl_ms: u64,
    chance: f64,
) -> Arc<Counts> {
    let cache = Cache::builder()
        .config(serde_json::from_value(shop.0.clone()).unwrap())
        .build()
        .unwrap();
    let rows = cache
        .function::<usize, Row>(name, Rules::new(Duration::from_millis(ttl_ms)))
        .tier(stampede::Tier::Memory);
    let (rows, counts) = (rows.build().unwrap(), Arc::<Counts>::default());
    runtime.block_on(cache.ready()).unwrap();
    let result = counts.clone();
    runtime.spawn(async move {
        let (mut random, mut prices) = (fastrand::Rng::with_seed(ttl_ms), [0; KEYS]);
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / 400);
        loop {
            ticks.tick().await;
            prices[random.usize(..KEYS)] += u64::from(random.f64() < chance);
            let key = random.usize(..KEYS);
            let load = async || {
                let number = counts.loads.fetch_add(1, Relaxed);
                Ok::<_, ()>(Row {
                    secret: "hunter2".into(),
                    price: if chance > 1.0 { number } else { prices[key] },
                })
            };
            let (row, seen) =
                stampede::observe(rows.key(&key).label(format!("row {key}")).get(load)).await;
            if seen[0].source != stampede::Source::Load {
                counts.hits.fetch_add(1, Relaxed);
                counts
                    .outdated
                    .fetch_add(u64::from(row.unwrap().price != prices[key]), Relaxed);
            }
        }
    });
    result
}

fn function<'a>(audit: &'a Value, name: &str) -> &'a Value {
    audit["functions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == name)
        .unwrap()
}

#[test]
fn what_is_predicted_for_another_ttl_is_what_is_then_measured() {
    let ((_server, shop), runtime) = (deploy(), Runtime::new().unwrap());
    drive(&runtime, &shop, "row", 1000, 0.25);
    let others = [(500, "shorter"), (4000, "longer")]
        .map(|(ttl, name)| (ttl, drive(&runtime, &shop, name, ttl, 0.25)));
    std::thread::sleep(Duration::from_secs(8));
    let read = |counts: &Counts| {
        [&counts.loads, &counts.hits, &counts.outdated].map(|it| it.load(Relaxed) as f64)
    };
    let (before, began) = (
        others.each_ref().map(|(_, counts)| read(counts)),
        std::time::Instant::now(),
    );
    let audit = shop.json("audit row --for 20s");
    let (row, seconds) = (function(&audit, "row"), began.elapsed().as_secs_f64());

    for ((ttl, counts), before) in others.iter().zip(before) {
        let [loads, hits, outdated] = std::array::from_fn(|at| read(counts)[at] - before[at]);
        let predicted = row["predictions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["ttl_ms"] == *ttl)
            .unwrap();
        for (figure, measured) in [
            ("loads_per_second", loads / seconds),
            ("outdated_share", outdated / hits),
        ] {
            println!(
                "ttl {ttl} ms, {figure}: predicted {}, measured {measured}",
                predicted[figure]
            );
            assert!((0.75..1.25).contains(&(predicted[figure].as_f64().unwrap() / measured)));
        }
    }
}

#[test]
fn each_kind_of_function_gets_its_own_advice_and_no_value_is_shown() {
    let ((_server, shop), runtime) = (deploy(), Runtime::new().unwrap());
    for _ in 0..5 {
        for (name, ttl, chance) in [
            ("forgotten", 3000, 0.25),
            ("constant", 500, 0.0),
            ("clock", 500, 2.0),
        ] {
            drive(&runtime, &shop, name, ttl, chance);
        }
    }
    assert_has(&shop.ok("audit constant --for 1s"), "too few samples");
    assert_has(&shop.fails("audit constnat"), "did you mean `constant`?");
    let text = shop.ok("audit --for 12s");
    println!("{text}");
    let part = |name| text.split("\n\n").find(|it| it.starts_with(name)).unwrap();
    for expected in [
        "no write invalidates this",
        "fields    price\n",
        "keys      row ",
        "by age    up to ",
        "█",
    ] {
        assert_has(part("forgotten"), expected);
    }
    assert_has(part("constant"), "a `ttl` of 6s would save about ");
    assert_has(part("clock"), "`price` differs on every load");
    assert!(!text.contains("hunter2"));

    let audited = || {
        shop.top_of(15)["functions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["audited"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(audited(), audited(), "the audits end with the command");
}

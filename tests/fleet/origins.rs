//! An origin's limits, and its errors, across caches.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stampede::{ErrorKind, Errors, Origin, Rules, Tier};
use test_support::{Proxy, SOON, Worker, eventually, worker_input};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{Fleet, HOUR, Node, builder};

/// What the origin itself sees.
#[derive(Default)]
struct Meter {
    running: u32,
    peak: u32,
    /// No load ends meanwhile.
    held: bool,
    /// With the number of the cache.
    starts: Vec<(Instant, usize)>,
}

type Shared = Arc<Mutex<Meter>>;

const LOAD: Duration = Duration::from_millis(30);

async fn until_peak(meter: &Shared, peak: u32) {
    let (meter, what) = (meter.clone(), "enough loads run together");
    let is_reached = move || std::future::ready(meter.lock().unwrap().peak >= peak);
    eventually(what, is_reached).await;
}

/// Each cache asks for `keys` cold keys at once. No load ends before `peak` have run together.
fn demand(nodes: &[Node], origin: &Origin, keys: u32, peak: u32) -> (JoinSet<()>, Shared) {
    let (mut calls, meter) = (JoinSet::new(), Shared::default());
    for (number, node) in nodes.iter().enumerate() {
        for key in 0..keys {
            let (rows, meter) = (
                node.function(Tier::Both, Rules::new(HOUR).origin(origin)),
                meter.clone(),
            );
            let load = async move || {
                {
                    let meter = &mut *meter.lock().unwrap();
                    meter.running += 1;
                    meter.peak = meter.peak.max(meter.running);
                    meter.starts.push((Instant::now(), number));
                }
                until_peak(&meter, peak).await;
                sleep(LOAD).await;
                while meter.lock().unwrap().held {
                    sleep(LOAD).await;
                }
                meter.lock().unwrap().running -= 1;
                Ok::<_, ()>(0)
            };
            calls.spawn(async move { assert_eq!(rows.key(&(number, key)).get(load).await, Ok(0)) });
        }
    }
    (calls, meter)
}

async fn nodes(fleet: &Fleet, count: usize) -> Vec<Node> {
    let mut nodes = Vec::new();
    for _ in 0..count {
        nodes.push(fleet.node().await);
    }
    nodes
}

#[tokio::test]
async fn concurrency_holds_across_caches_and_none_starves() {
    let fleet = Fleet::start();
    let (calls, meter) = demand(
        &nodes(&fleet, 5).await,
        &Origin::new("bank").concurrency(3),
        20,
        3,
    );
    calls.join_all().await;
    let meter = meter.lock().unwrap();
    assert_eq!((meter.peak, meter.starts.len()), (3, 100));
    for number in 0..5 {
        let early = meter.starts[..50]
            .iter()
            .filter(|(_, cache)| *cache == number)
            .count();
        assert!(early >= 5, "cache {number} had {early} of the first 50");
    }
    fleet.assert_every_key_expires();
}

#[tokio::test]
async fn one_busy_cache_can_use_the_whole_limit() {
    let fleet = Fleet::start();
    let nodes = nodes(&fleet, 4).await;
    let (calls, meter) = demand(&nodes[..1], &Origin::new("bank").concurrency(8), 80, 8);
    calls.join_all().await;
    assert_eq!(meter.lock().unwrap().peak, 8);
}

#[tokio::test]
async fn a_rate_holds_across_caches() {
    let fleet = Fleet::start();
    let (calls, meter) = demand(
        &nodes(&fleet, 4).await,
        &Origin::new("bank").rate(40, Duration::from_secs(1)),
        20,
        1,
    );
    let began = Instant::now();
    calls.join_all().await;
    // A busy machine can only delay a start, so the nth cannot come before its time.
    for (index, (start, _)) in meter.lock().unwrap().starts.iter().enumerate() {
        assert!(
            *start - began >= Duration::from_millis(25) * index as u32 * 98 / 100,
            "start {index}"
        );
    }
}

/// A cache that asks for permits a second time has had the answer to the first.
async fn until_each_has_news_of_the_permits(fleet: &Fleet, caches: usize) {
    let keys: Vec<String> = fleet.server.query("KEYS *:origin:*");
    let requests = || {
        let mut fields: HashMap<String, String> =
            fleet.server.query(&format!("HGETALL {}", keys[0]));
        fields.retain(|name, _| name != "next" && name != "paused");
        fields
    };
    for _ in 0..2 {
        let before = requests();
        eventually("each cache has asked again", async || {
            let is_new = |(cache, request): &(_, _)| before.get(cache) != Some(request);
            requests().into_iter().filter(is_new).count() == caches
        })
        .await;
    }
}

#[tokio::test]
async fn each_cache_keeps_to_its_share_while_redis_is_away_and_as_it_returns() {
    let mut fleet = Fleet::start();
    let nodes = nodes(&fleet, 4).await;
    fleet.until_counted(&nodes).await;
    let (calls, meter) = demand(&nodes, &Origin::new("bank").concurrency(8), 200, 8);
    let started = async |count| {
        eventually("loads go on", async || {
            meter.lock().unwrap().starts.len() >= count
        })
        .await
    };
    started(100).await;
    // A cache that has not heard of another's last permit may pass the limit until that load ends.
    meter.lock().unwrap().held = true;
    eventually("every permit is in use", async || {
        meter.lock().unwrap().running == 8
    })
    .await;
    until_each_has_news_of_the_permits(&fleet, nodes.len()).await;
    fleet.server.kill();
    meter.lock().unwrap().held = false;
    started(300).await;
    fleet.server.restart();
    calls.join_all().await;
    assert_eq!(meter.lock().unwrap().peak, 8);
}

#[tokio::test]
async fn the_permits_of_a_killed_process_come_back_when_its_lease_ends() {
    const LEASE: Duration = Duration::from_secs(2);
    let rules = || Rules::<u32>::new(HOUR).origin(&Origin::new("bank").concurrency(1));
    if let Some(url) = worker_input() {
        let rows = builder(&url)
            .lease(LEASE)
            .build()
            .unwrap()
            .function("row", rules())
            .build()
            .unwrap();
        let load = async || {
            println!("loading:");
            std::future::pending::<Result<_, ()>>().await
        };
        return assert_eq!(rows.key(&0).get(load).await, Ok(0));
    }
    let fleet = Fleet::start();
    let node = fleet.node().await;
    let mut holder = Worker::start(&fleet.server.url());
    holder.hear("loading:");
    let rows = node.function(Tier::Both, rules());
    let waiter = tokio::spawn(async move { rows.key(&1).get(|| node.origin.read()).await });
    sleep(LEASE * 3 / 2).await;
    assert_eq!(fleet.origin.loads(), 0);

    drop(holder);
    let took = eventually("the waiter loads", async || waiter.is_finished()).await;
    assert!(took < SOON, "{took:?}");
}

#[tokio::test]
async fn a_pause_reaches_a_cache_that_has_never_met_the_origin() {
    let fleet = Fleet::start();
    let get = async |key: u32| {
        let node = fleet.node().await;
        let errors = Errors::new().retry_after(|_| Some(HOUR));
        let load = async || {
            node.origin
                .read()
                .await
                .and(Err(crate::support::Down))
                .map_err(|_| io::Error::other("429"))
        };
        let error = node
            .function(Tier::Both, Rules::new(HOUR))
            .key(&key)
            .get_with(errors, load)
            .await
            .unwrap_err();
        error
            .get_ref()
            .unwrap()
            .downcast_ref()
            .map(stampede::Error::kind)
    };
    assert_eq!(
        [get(1).await, get(1).await, get(2).await],
        [
            None,
            Some(ErrorKind::Overloaded),
            Some(ErrorKind::Overloaded)
        ]
    );
    assert_eq!(fleet.origin.loads(), 1);
}

#[tokio::test]
async fn max_wait_bounds_the_wait_for_another_caches_lock() {
    let fleet = Fleet::start();
    let (holder, waiter) = (fleet.node().await, fleet.node().await);
    let mut load = fleet.origin.hold_next_load();
    let _held = tokio::spawn(async move {
        holder
            .function(Tier::Both, Rules::new(HOUR))
            .key(&1)
            .get(|| holder.origin.read())
            .await
    });
    load.reached().await;
    let errors = Errors::<io::Error>::new().max_wait(Duration::from_millis(100));
    let error = waiter
        .function(Tier::Both, Rules::new(HOUR))
        .key(&1)
        .get_with(errors, async || Ok(0))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("max_wait"), "{error}");
}

#[tokio::test]
async fn a_negative_error_and_a_previous_value_reach_other_caches() {
    let fleet = Fleet::start();
    let get = async |key: u32, result: Result<u32, String>| {
        let rules = Rules::new(HOUR).keep_previous();
        let errors = Errors::new().negative_if(|error| error == "404");
        let load = async || result.map(|value| value + stampede::previous::<u32>().unwrap_or(0));
        fleet
            .node()
            .await
            .function(Tier::Both, rules)
            .key(&key)
            .get_with(errors, load)
            .await
    };
    let missing = Err("404".to_owned());
    assert_eq!(
        [get(1, missing.clone()).await, get(1, Ok(1)).await],
        [missing.clone(), missing]
    );
    assert_eq!(get(2, Ok(1)).await, Ok(1));
    fleet.shift_lives(-5000);
    assert_eq!([get(1, Ok(1)).await, get(2, Ok(10)).await], [Ok(1), Ok(11)]);
}

#[tokio::test]
async fn callers_in_many_caches_who_hold_one_rejected_token_cause_one_login() {
    let fleet = Fleet::start();
    let nodes = nodes(&fleet, 5).await;
    let token = async |node: &Node| {
        node.function(Tier::Both, Rules::new(HOUR))
            .key(&())
            .get(|| node.origin.read())
            .await
            .unwrap()
    };
    for node in &nodes {
        token(node).await;
    }
    fleet.origin.write();
    let retry = |node: &Node| {
        let node = node.clone();
        async move {
            let entry = node.function(Tier::Both, Rules::new(HOUR)).key(&()).entry();
            entry.invalidate_if(|token| *token == 1).await.unwrap();
            token(&node).await
        }
    };
    let tokens = nodes
        .iter()
        .cycle()
        .take(50)
        .map(retry)
        .collect::<JoinSet<_>>()
        .join_all()
        .await;
    assert_eq!((tokens, fleet.origin.loads()), (vec![2; 50], 2));
}

#[tokio::test]
async fn a_function_with_its_own_offline_ttl_outlasts_the_caches() {
    const SHORT: Duration = Duration::from_millis(500);
    let mut fleet = Fleet::start();
    let node = fleet
        .node_with(builder(&fleet.server.url()).offline_ttl(SHORT))
        .await;
    let functions = [
        ("ours", Rules::new(HOUR).offline_ttl(HOUR)),
        ("default", Rules::new(HOUR)),
    ];
    let [ours, default] =
        functions.map(|(name, rules)| node.cache.function::<(), u32>(name, rules).build().unwrap());
    let read = async || {
        [
            ours.key(&()).get(|| node.origin.read()).await,
            default.key(&()).get(|| node.origin.read()).await,
        ]
    };
    assert_eq!(read().await, [Ok(1), Ok(1)]);
    fleet.server.kill();
    fleet.origin.write();
    sleep(2 * SHORT).await;
    assert_eq!(read().await, [Ok(1), Ok(2)]);
}

#[tokio::test]
async fn a_pause_ends_on_time_while_several_caches_wait_it_out() {
    let fleet = Fleet::start();
    let rules = || Rules::new(HOUR).origin(&stampede::Origin::new("bank"));
    let mut nodes = Vec::new();
    for _ in 0..3 {
        let (node, proxy) = fleet.proxied_node().await;
        proxy.latency(Duration::from_millis(10));
        nodes.push((node.function(Tier::Both, rules()), proxy));
    }
    let errors = Errors::new().retry_after(|_| Some(Duration::from_millis(500)));
    let refused = async || Err(io::Error::other("429"));
    let first = nodes[0].0.key(&0).get_with(errors, refused).await;
    first.unwrap_err();
    sleep(Duration::from_millis(100)).await;

    // These cannot be given an error, so they wait.
    let get = async |node: usize| nodes[node].0.key(&node).get(|| fleet.origin.read()).await;
    let before = nodes[0].1.requests();
    let all = async { tokio::try_join!(get(0), get(1), get(2)) };
    let all = tokio::time::timeout(SOON, all).await;
    assert!(matches!(all, Ok(Ok(_))));
    let requests = nodes[0].1.requests() - before;
    assert!(requests < 20, "{requests} requests");
}

#[tokio::test]
async fn invalidate_if_is_an_error_when_it_can_see_no_value_because_redis_is_away() {
    let mut fleet = Fleet::start();
    let node = fleet.node().await;
    let rows = node.function(Tier::Redis, Rules::new(HOUR));
    rows.key(&1).get(|| node.origin.read()).await.unwrap();
    fleet.server.kill();
    let error = rows.key(&1).entry().invalidate_if(|_| true).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Redis);
}

#[tokio::test]
async fn a_cache_with_no_copy_that_stops_waiting_falls_back_on_the_value_in_redis() {
    const LIMIT: Duration = Duration::from_millis(100);
    for errors in [
        Errors::<io::Error>::new().max_wait(LIMIT),
        Errors::new().timeout(LIMIT),
    ] {
        let fleet = Fleet::start();
        let (holder, waiter) = (fleet.node().await, fleet.node().await);
        let rules = || Rules::new(HOUR).stale_if_error(HOUR);
        let rows = holder.function(Tier::Both, rules());
        rows.key(&1).get(|| holder.origin.read()).await.unwrap();
        rows.key(&1).entry().expire().await.unwrap();
        let mut load = fleet.origin.hold_next_load();
        let _held = tokio::spawn(async move { rows.key(&1).get(|| holder.origin.read()).await });
        load.reached().await;

        let rows = waiter.function(Tier::Both, rules());
        let value = rows.key(&1).get_with(errors, async || Ok(0)).await;
        assert_eq!((value.unwrap(), fleet.origin.loads()), (1, 2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_builds_limits_the_higher_is_never_passed() {
    let fleet = Fleet::start();
    let meter = Shared::default();
    let load = async |node: Node, limit: u32| {
        let origin = Origin::new("bank").concurrency(limit);
        let rows = node.function(Tier::Both, Rules::new(HOUR).origin(&origin));
        let call = |key: u32| {
            let (rows, meter) = (rows.clone(), meter.clone());
            let load = async move || {
                let running = {
                    let meter = &mut *meter.lock().unwrap();
                    meter.running += 1;
                    meter.peak = meter.peak.max(meter.running);
                    meter.running
                };
                until_peak(&meter, 3).await;
                sleep(LOAD).await;
                meter.lock().unwrap().running -= 1;
                Ok::<_, ()>(running)
            };
            async move { rows.key(&(limit, key)).get(load).await.unwrap() }
        };
        let calls: JoinSet<_> = (0..40).map(call).collect();
        calls.join_all().await.into_iter().max().unwrap()
    };
    let (low, high) = tokio::join!(load(fleet.node().await, 2), load(fleet.node().await, 6));
    assert!(low <= 6 && (3..=6).contains(&high), "{low} and {high}");
}

#[tokio::test]
async fn the_first_cache_back_from_a_long_outage_still_keeps_to_its_share() {
    const HEARTBEAT: Duration = Duration::from_millis(100);
    let mut fleet = Fleet::start();
    let proxy = Proxy::start(fleet.server.port(), 0);
    let node = |url: String| fleet.node_with(builder(&url).heartbeat(HEARTBEAT).lease(HOUR));
    let nodes = [node(fleet.server.url()).await, node(proxy.url()).await];
    fleet.until_counted(&nodes).await;
    let first = &nodes[0];
    proxy.refuse(true);
    fleet.server.kill();
    // A lower count is believed after twenty heartbeats.
    sleep(22 * HEARTBEAT).await;
    let origin = Origin::new("bank").concurrency(8);
    let (calls, meter) = demand(std::slice::from_ref(first), &origin, 1000, 4);
    until_peak(&meter, 4).await;
    fleet.server.restart();
    eventually("it is back", async || first.cache.ready().await.is_ok()).await;
    sleep(2 * HEARTBEAT).await;
    drop(calls);
    assert_eq!(meter.lock().unwrap().peak, 4);
}

#[tokio::test]
async fn a_nested_call_gets_its_turn_under_a_rate_that_a_nearer_cache_would_use_up() {
    let fleet = Fleet::start();
    let (near, (far, proxy)) = (fleet.node().await, fleet.proxied_node().await);
    proxy.latency(Duration::from_millis(40));
    let origin = Origin::new("bank").rate(10, Duration::from_secs(1));
    let (_calls, meter) = demand(&[near], &origin, 100, 1);
    let rows = far.function(Tier::Both, Rules::new(HOUR).origin(&origin));
    let inner = async || rows.key("inner").get(|| far.origin.read()).await;
    assert_eq!(rows.key("outer").get(inner).await, Ok(1));
    let before = meter.lock().unwrap().starts.len();
    assert!(before < 50, "{before} loads of the other came first");
}

#[tokio::test]
async fn a_pause_that_begins_while_redis_is_away_reaches_other_caches_afterwards() {
    let fleet = Fleet::start();
    let proxy = Proxy::start(fleet.server.port(), 0);
    let get = async |node: &Node, key: u32, result: io::Result<u32>| {
        let errors = Errors::new().retry_after(|_| Some(HOUR));
        let rows = node.function(Tier::Both, Rules::new(HOUR));
        rows.key(&key).get_with(errors, async || result).await
    };
    let (cut_off, other) = (
        fleet.node_with(builder(&proxy.url())).await,
        fleet.node().await,
    );
    proxy.refuse(true);
    proxy.cut();
    eventually("Redis is away", async || {
        cut_off.cache.ready().await.is_err()
    })
    .await;
    get(&cut_off, 0, Err(io::Error::other("429")))
        .await
        .unwrap_err();
    sleep(Duration::from_millis(100)).await;
    proxy.refuse(false);
    let mut keys = 1..;
    eventually("the other is refused", async || {
        get(&other, keys.next().unwrap(), Ok(0)).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn an_origins_key_is_not_among_the_first_to_expire() {
    let fleet = Fleet::start();
    let (calls, _) = demand(
        &[fleet.node().await],
        &Origin::new("bank").concurrency(1),
        1,
        1,
    );
    calls.join_all().await;
    let key = fleet
        .server
        .keys()
        .into_iter()
        .find(|key| key.contains(":origin:"));
    let life: u64 = fleet.server.query(&format!("TTL {}", key.unwrap()));
    assert!(life > 12 * HOUR.as_secs(), "{life}");
}

#[tokio::test]
async fn a_pause_of_years_in_redis_is_cut_to_an_hour() {
    let fleet = Fleet::start();
    let rules = || Rules::new(HOUR).origin(&Origin::new("bank"));
    let get = async |node: &Node, result: io::Result<u32>| {
        let errors = Errors::new().retry_after(|_| Some(Duration::from_secs(9_999_999_999)));
        let rows = node.function(Tier::Both, rules());
        rows.key(&1).get_with(errors, async || result).await
    };
    let first = fleet.node().await;
    get(&first, Err(io::Error::other("429"))).await.unwrap_err();
    let has_pause = |key: &String| {
        fleet
            .server
            .try_query::<u64>(&format!("HGET {key} paused"))
            .is_ok()
    };
    eventually("Redis has the pause", async || {
        fleet.server.keys().iter().any(has_pause)
    })
    .await;
    drop(first);

    // As an earlier release may have left it.
    let key = fleet.server.keys().into_iter().find(has_pause).unwrap();
    fleet
        .server
        .command(&format!("HINCRBY {key} paused 300000000000000"));
    let second = fleet.node().await;
    get(&second, Ok(1)).await.unwrap_err();
    let paused_for = second.cache.stats().origins[0].paused_for;
    assert!(
        HOUR / 2 < paused_for && paused_for <= HOUR,
        "{paused_for:?}"
    );
}

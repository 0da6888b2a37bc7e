//! `ttl_from`, `cache_if`, `bypass_if` and `refresh_if`, across caches.

use std::time::Duration;

use stampede::cached;
use test_support::{SOON, eventually};

use crate::support::{Down, Fleet, Node, spawn};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Read,
    Bypass,
    Refresh,
}

#[cached(
    ttl = "1h",
    bypass_if = mode == Mode::Bypass,
    refresh_if = mode == Mode::Refresh,
    skip(node, mode),
    cache = node.cache
)]
async fn row(node: &Node, mode: Mode) -> Result<u32, Down> {
    node.origin.read().await
}

#[cached(ttl = "1h", cache_if = |row| *row > 1, skip(node), cache = node.cache)]
async fn unless_first(node: &Node) -> Result<u32, Down> {
    node.origin.read().await
}

#[tokio::test]
async fn no_jitter_or_window_serves_a_value_past_ttl_from_in_any_cache() {
    const VALID: Duration = Duration::from_secs(2);
    #[cached(
        ttl = "5m",
        jitter = 0.5,
        strategy = "stale",
        stale_if_error = "1h",
        ttl_from = |_| VALID,
        skip(node),
        cache = node.cache
    )]
    async fn token(node: &Node) -> Result<u32, Down> {
        node.origin.read().await
    }
    let fleet = Fleet::start();
    let (writer, reader) = (fleet.node().await, fleet.node().await);
    assert_eq!(token(&writer).await, Ok(1));
    fleet.origin.go_down();
    assert_eq!(token(&reader).await, Ok(1));
    assert_eq!(fleet.record().kept_for(), VALID);

    tokio::time::sleep(VALID).await;
    for node in [writer, reader, fleet.node().await] {
        assert_eq!(token(&node).await, Err(Down));
    }
}

#[tokio::test]
async fn a_value_that_fails_cache_if_is_returned_and_reaches_no_tier() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    for node in [&a, &a, &b] {
        assert_eq!(unless_first(node).await, Ok(1));
    }
    assert_eq!(fleet.origin.loads(), 3);

    fleet.origin.write();
    for node in [&a, &a, &b] {
        assert_eq!(unless_first(node).await, Ok(2));
    }
    assert_eq!(fleet.origin.loads(), 4);
}

#[tokio::test]
async fn caches_that_waited_for_a_value_that_fails_cache_if_load_side_by_side() {
    let fleet = Fleet::start();
    let nodes = [fleet.node().await, fleet.node().await, fleet.node().await];
    let [first, second, third] = [(); 3].map(|()| fleet.origin.hold_next_load());
    let calls = nodes.each_ref().map(|node| spawn!(unless_first(&node)));
    fleet.until_a_cache_waits_for_the_lock().await;

    first.release();
    let took = eventually("both load", async || fleet.origin.loads() == 3).await;
    assert!(took < SOON, "one waited out its patience");
    drop((second, third));
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(1));
    }
}

#[tokio::test]
async fn bypass_if_neither_reads_nor_writes_redis() {
    let fleet = Fleet::start();
    let node = fleet.quiet_node().await;
    row(&node, Mode::Read).await.unwrap();
    fleet.origin.write();

    let before = fleet.work();
    assert_eq!(row(&node, Mode::Bypass).await, Ok(2));
    assert_eq!(fleet.work(), before);
    assert_eq!(row(&node, Mode::Read).await, Ok(1));
}

#[tokio::test]
async fn refresh_if_replaces_the_value_everywhere_with_no_gap() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    row(&b, Mode::Read).await.unwrap();
    fleet.origin.write();

    let mut load = fleet.origin.hold_next_load();
    let refresh = spawn!(row(&a, Mode::Refresh));
    load.reached().await;
    assert_eq!(row(&b, Mode::Read).await, Ok(1));
    assert_eq!(row(&fleet.node().await, Mode::Read).await, Ok(1));

    load.release();
    assert_eq!(refresh.await.unwrap(), Ok(2));
    assert_eq!(row(&a, Mode::Read).await, Ok(2));
    b.catch_up_with(&a).await;
    assert_eq!(row(&b, Mode::Read).await, Ok(2));
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn readers_beside_a_refresh_if_in_its_own_cache_get_the_value_that_redis_has() {
    let fleet = Fleet::start();
    row(&fleet.node().await, Mode::Read).await.unwrap();
    fleet.origin.write();
    let (node, mut load) = (fleet.node().await, fleet.origin.hold_next_load());
    let _refresh = spawn!(row(&node, Mode::Refresh));
    load.reached().await;

    let read = tokio::time::timeout(SOON, row(&node, Mode::Read));
    assert_eq!(read.await, Ok(Ok(1)));
}

#[tokio::test]
async fn a_refresh_if_that_fails_leaves_the_value() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    row(&node, Mode::Read).await.unwrap();
    fleet.origin.go_down();

    assert_eq!(row(&node, Mode::Refresh).await, Err(Down));
    assert_eq!(row(&node, Mode::Read).await, Ok(1));
    assert_eq!(row(&fleet.node().await, Mode::Read).await, Ok(1));
}

#[tokio::test]
async fn refresh_if_wins_over_an_older_load_in_another_cache() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    let mut load = fleet.origin.hold_next_load();
    let older = spawn!(row(&a, Mode::Read));
    load.reached().await;
    fleet.origin.write();
    assert_eq!(row(&b, Mode::Refresh).await, Ok(2));

    load.release();
    older.await.unwrap().unwrap();
    for node in [a, b, fleet.node().await] {
        assert_eq!(row(&node, Mode::Read).await, Ok(2));
    }
}

#[tokio::test]
async fn a_call_takes_no_value_from_another_that_is_older_than_its_own_ttl() {
    #[cached(ttl = ttl, skip(node, ttl), cache = node.cache)]
    async fn aged(node: &Node, ttl: Duration) -> Result<u32, Down> {
        node.origin.read().await
    }
    let fleet = Fleet::start();
    let (long, short) = (Duration::from_secs(3600), Duration::from_millis(50));
    assert_eq!(aged(&fleet.node().await, long).await, Ok(1));
    fleet.origin.write();
    tokio::time::sleep(2 * short).await;
    let (node, proxy) = fleet.proxied_node().await;
    proxy.latency(short);
    assert_eq!(
        tokio::join!(biased; aged(&node, long), aged(&node, short)),
        (Ok(1), Ok(2))
    );
}

#[tokio::test]
async fn a_call_with_a_short_ttl_is_not_kept_waiting_by_calls_with_a_long_one() {
    #[cached(ttl = ttl, tier = "redis", skip(node, ttl), cache = node.cache)]
    async fn uncopied(node: &Node, ttl: Duration) -> Result<u32, Down> {
        node.origin.read().await
    }
    let fleet = Fleet::start();
    let (node, proxy) = fleet.proxied_node().await;
    let (long, short) = (Duration::from_secs(3600), Duration::from_millis(50));
    uncopied(&node, long).await.unwrap();
    fleet.origin.write();
    tokio::time::sleep(2 * short).await;
    proxy.latency(Duration::from_millis(10));
    let busy = async {
        for _ in 0..100 {
            uncopied(&node, long).await.unwrap();
        }
    };
    tokio::select! {
        biased;
        () = busy => panic!("the other call is still waiting"),
        value = uncopied(&node, short) => assert_eq!(value, Ok(2)),
    }
}

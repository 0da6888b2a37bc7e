//! Expiry, refreshes, jitter and negative values, when the value is in Redis.

use std::time::Duration;

use stampede::cached;
use test_support::eventually;
use tokio::time::sleep;

use crate::support::{Down, Fleet, Node, spawn};

#[cached(ttl = "1m", skip(node), cache = node.cache)]
async fn lock(node: &Node) -> Result<u32, Down> {
    node.origin.read().await
}

#[cached(ttl = "1m", strategy = "stale", stale = "10m", skip(node), cache = node.cache)]
async fn stale(node: &Node) -> Result<u32, Down> {
    node.origin.read().await
}

/// Has a node that then leaves load the value, ages that in Redis, and changes the row.
async fn aged(seconds: i64, call: impl AsyncFn(&Node) -> Result<u32, Down>) -> Fleet {
    let fleet = Fleet::start();
    assert_eq!(call(&fleet.node().await).await, Ok(1));
    fleet.shift_lives(-seconds);
    fleet.origin.write();
    fleet
}

#[tokio::test]
async fn a_fresh_value_is_read_from_redis_once_and_then_from_memory() {
    let fleet = aged(0, lock).await;
    let node = fleet.node().await;
    for _ in 0..3 {
        assert_eq!(lock(&node).await, Ok(1));
    }
    let stats = &node.cache.stats().functions[0];
    assert_eq!(
        (stats.redis_hits, stats.memory_hits, stats.loads),
        (1, 2, 0)
    );
}

#[tokio::test]
async fn under_lock_one_cache_loads_an_expired_value_and_the_other_waits() {
    let fleet = aged(61, lock).await;
    let (a, b) = (fleet.node().await, fleet.node().await);
    let load = fleet.origin.hold_next_load();
    let calls = [spawn!(lock(&a)), spawn!(lock(&b))];
    fleet.until_a_cache_waits_for_the_lock().await;

    load.release();
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(2));
    }
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn under_stale_every_cache_serves_the_old_value_while_one_refreshes() {
    let fleet = aged(61, stale).await;
    let (a, b) = (fleet.node().await, fleet.node().await);
    let mut refresh = fleet.origin.hold_next_load();
    assert_eq!(stale(&a).await, Ok(1));
    refresh.reached().await;
    for node in [&a, &b, &a, &b] {
        assert_eq!(stale(node).await, Ok(1));
        b.settle().await;
    }

    refresh.release();
    for node in [&a, &b] {
        eventually("the new value is served", async || {
            stale(node).await == Ok(2)
        })
        .await;
    }
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn past_its_stale_window_a_value_is_not_served() {
    let fleet = aged(11 * 60 + 1, stale).await;
    assert_eq!(stale(&fleet.node().await).await, Ok(2));
}

#[tokio::test]
async fn a_failed_refresh_leaves_the_old_value_to_every_cache() {
    let fleet = aged(61, stale).await;
    fleet.origin.go_down();
    let node = fleet.node().await;
    assert_eq!(stale(&node).await, Ok(1));
    node.settle().await;

    assert_eq!(fleet.origin.loads(), 2);
    assert_eq!(stale(&fleet.node().await).await, Ok(1));
}

#[tokio::test]
async fn under_xfetch_a_cache_refreshes_early_by_another_caches_load_time() {
    // With this `beta` a load of 50 ms makes a refresh all but certain in the last 30 s.
    #[cached(ttl = "1m", strategy = "xfetch", beta = 1e9, skip(node), cache = node.cache)]
    async fn xfetch(node: &Node) -> Result<u32, Down> {
        sleep(Duration::from_millis(50)).await;
        node.origin.read().await
    }
    let fleet = aged(0, xfetch).await;
    assert_eq!(xfetch(&fleet.node().await).await, Ok(1));

    fleet.shift_lives(-35);
    let (a, b) = (fleet.node().await, fleet.node().await);
    let mut refresh = fleet.origin.hold_next_load();
    let refresher = spawn!(xfetch(&a));
    refresh.reached().await;
    assert_eq!(xfetch(&b).await, Ok(1));

    refresh.release();
    assert_eq!(refresher.await.unwrap(), Ok(2));
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn stale_if_error_serves_a_value_that_only_redis_has() {
    #[cached(ttl = "1m", stale_if_error = "10m", skip(node), cache = node.cache)]
    async fn resilient(node: &Node) -> Result<u32, Down> {
        node.origin.read().await
    }
    let fleet = aged(61, resilient).await;
    fleet.origin.go_down();
    let node = fleet.node().await;
    assert_eq!((resilient(&node).await, fleet.origin.loads()), (Ok(1), 2));
    node.cache.shutdown().await;

    fleet.shift_lives(-600);
    assert_eq!(resilient(&fleet.node().await).await, Err(Down));
}

#[tokio::test]
async fn an_error_is_not_stored() {
    let fleet = Fleet::start();
    fleet.origin.go_down();
    for loads in [1, 2] {
        assert_eq!(lock(&fleet.node().await).await, Err(Down));
        assert_eq!(fleet.origin.loads(), loads);
    }
}

#[tokio::test]
async fn jitter_spreads_the_lives_in_redis_above_the_ttl() {
    #[cached(ttl = "100s", jitter = 0.5, skip(node), cache = node.cache)]
    async fn jittered(node: &Node, _id: u32) -> Result<u32, Down> {
        node.origin.read().await
    }
    let fleet = Fleet::start();
    let node = fleet.node().await;
    for id in 0..150 {
        jittered(&node, id).await.unwrap();
    }
    let records = fleet.records();
    let lives = || records.iter().map(|record| record.fresh_for().as_secs());
    assert_eq!(records.len(), 150);
    assert!((100..110).contains(&lives().min().unwrap()));
    assert!((140..=150).contains(&lives().max().unwrap()));
}

#[tokio::test]
async fn none_is_shared_for_a_tenth_of_the_ttl_with_no_stale_window() {
    #[cached(ttl = "10m", strategy = "stale", skip(node), cache = node.cache)]
    async fn find(node: &Node) -> Result<Option<u32>, Down> {
        Ok(Some(node.origin.read().await?).filter(|&row| row > 1))
    }
    let fleet = Fleet::start();
    assert_eq!(find(&fleet.node().await).await, Ok(None));
    fleet.origin.write();
    assert_eq!(find(&fleet.node().await).await, Ok(None));
    assert_eq!(fleet.record().kept_for(), Duration::from_secs(60));

    fleet.shift_lives(-61);
    assert_eq!(find(&fleet.node().await).await, Ok(Some(2)));
    assert_eq!(fleet.record().fresh_for(), Duration::from_secs(600));
}

#[tokio::test]
async fn negative_if_gives_a_value_the_negative_ttl_in_redis() {
    #[cached(ttl = "1h", negative_ttl = "45s", negative_if = |row| *row == 1, skip(node), cache = node.cache)]
    async fn first(node: &Node) -> Result<u32, Down> {
        node.origin.read().await
    }
    let fleet = aged(0, first).await;
    assert_eq!(fleet.record().kept_for(), Duration::from_secs(45));
}

#[tokio::test]
async fn a_negative_ttl_of_zero_shares_nothing() {
    #[cached(ttl = "1h", negative_ttl = "0s", negative_if = |row| *row == 1, skip(node), cache = node.cache)]
    async fn first(node: &Node) -> Result<u32, Down> {
        node.origin.read().await
    }
    let fleet = Fleet::start();
    for loads in [1, 2] {
        assert_eq!(first(&fleet.node().await).await, Ok(1));
        assert_eq!(fleet.origin.loads(), loads);
    }
}

#[tokio::test]
async fn a_caller_whose_value_ended_while_redis_was_silent_shares_its_load_with_later_callers() {
    let fleet = Fleet::start();
    let proxy = test_support::Proxy::start(fleet.server.port(), 0);
    let builder = crate::support::builder(&proxy.url()).redis_timeout(Duration::from_secs(1));
    let node = fleet.node_with(builder).await;
    let rows = node.function(
        stampede::Tier::Both,
        stampede::Rules::new(Duration::from_millis(20)),
    );
    let get = || rows.key(&0).get(|| node.origin.read());

    let mut first_load = fleet.origin.hold_next_load();
    let others = async {
        first_load.reached().await;
        proxy.silence(true);
        first_load.release();
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut second_load = fleet.origin.hold_next_load();
        let third = async {
            second_load.reached().await;
            tokio::join!(biased; get(), async { second_load.release() }).0
        };
        tokio::try_join!(get(), third)
    };
    tokio::try_join!(get(), others).unwrap();
    assert_eq!(fleet.origin.loads(), 2);
}

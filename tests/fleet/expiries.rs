//! Every key in Redis has an expiry, at every stage.

use std::time::Duration;

use stampede::cached;
use test_support::eventually;

use crate::support::{Down, Fleet, Node, spawn};

#[cached(ttl = ttl, strategy = "stale", background = false, tags("row:{id}"), entry = row_entry, skip(node), cache = node.cache)]
async fn row(node: &Node, ttl: Duration, id: u32) -> Result<u32, Down> {
    node.origin.read().await
}

const DAY: Duration = Duration::from_secs(86_400);

#[tokio::test]
async fn every_key_has_an_expiry_whatever_was_done_to_it() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    fleet.assert_every_key_expires();

    let mut load = fleet.origin.hold_next_load();
    let holder = spawn!(row(&a, DAY, 1));
    load.reached().await;
    let waiter = spawn!(row(&b, DAY, 1));
    fleet.until_a_cache_waits_for_the_lock().await;
    fleet.assert_every_key_expires();

    holder.abort();
    waiter.await.unwrap().unwrap();
    row_entry(&a, DAY, 1).expire().await.unwrap();
    row_entry(&a, DAY, 2).set(40).await.unwrap();
    row_entry(&a, DAY, 3).expire().await.unwrap();
    row_entry(&a, DAY, 4).invalidate().await.unwrap();
    row_entry(&a, DAY, 5).peek().await;
    a.cache.invalidate_tag("unused").await.unwrap();
    fleet.assert_every_key_expires();

    let mut load = fleet.origin.hold_next_load();
    let fenced = spawn!(row(&a, DAY, 6));
    load.reached().await;
    row_entry(&b, DAY, 6).invalidate().await.unwrap();
    load.release();
    fenced.await.unwrap().unwrap();
    fleet.origin.go_down();
    row(&a, DAY, 7).await.unwrap_err();
    a.cache.clear().await.unwrap();
    a.cache.shutdown().await;
    fleet.assert_every_key_expires();
}

#[tokio::test]
async fn an_entry_leaves_redis_when_its_stale_window_ends() {
    let fleet = Fleet::start();
    row(&fleet.node().await, Duration::from_millis(100), 1)
        .await
        .unwrap();
    eventually("the entry is gone", async || fleet.entry_keys().is_empty()).await;
}

#[tokio::test]
async fn a_version_outlives_the_longest_of_its_entries() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    row(&node, 30 * DAY, 1).await.unwrap();
    let (entry, versions) = (fleet.record().key, fleet.version_keys());
    row(&node, Duration::from_secs(1), 2).await.unwrap();

    let end = |key| fleet.server.query::<u64>(&format!("PTTL {key}"));
    assert!(end(&entry) > (59 * DAY).as_millis() as u64);
    assert_eq!(versions.len(), 3);
    for version in &versions {
        assert!(end(version) >= end(&entry));
    }
}

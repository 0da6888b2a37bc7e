//! Copies in memory, when messages are lost and when Redis loses its keys.

use std::time::Duration;

use stampede::cached;
use stampede::stats::RedisState;
use test_support::{Proxy, eventually};
use tokio::time::sleep;

use crate::support::{Down, Fleet, Node, builder, spawn};

#[cached(ttl = "1h", entry = row_entry, skip(node), cache = node.cache)]
async fn row(node: &Node) -> Result<u32, Down> {
    node.origin.read().await
}

#[cached(ttl = "1h", tier = "memory", entry = local_row_entry, skip(node), cache = node.cache)]
async fn local_row(node: &Node) -> Result<u32, Down> {
    node.origin.read().await
}

#[tokio::test]
async fn every_cache_drops_its_copies_after_a_flush() {
    let fleet = Fleet::start();
    let nodes = [fleet.node().await, fleet.node().await, fleet.node().await];
    let all_have = async |expected| {
        let mut all = true;
        for node in &nodes {
            all &= [row(node).await, local_row(node).await] == [Ok(expected), Ok(expected)];
        }
        all
    };
    assert!(all_have(1).await);
    fleet.origin.write();
    assert!(all_have(1).await);

    fleet.server.command("FLUSHALL");
    eventually("every copy is dropped", async || all_have(2).await).await;
}

#[tokio::test]
async fn copies_outlast_offline_ttl_while_redis_is_heard() {
    let (fleet, offline_ttl) = (Fleet::start(), Duration::from_secs(1));
    let node = fleet
        .node_with(builder(&fleet.server.url()).offline_ttl(offline_ttl))
        .await;
    local_row(&node).await.unwrap();
    sleep(offline_ttl * 3 / 2).await;
    eventually("a heartbeat vouches for the copy", async || {
        local_row_entry(&node).peek().await == Some(1)
    })
    .await;
}

#[tokio::test]
async fn a_cache_that_was_cut_off_during_an_invalidation_drops_its_copy_when_it_is_back() {
    let fleet = Fleet::start();
    let (writer, (reader, proxy)) = (fleet.node().await, fleet.proxied_node().await);
    row(&reader).await.unwrap();
    proxy.refuse(true);
    proxy.cut();
    eventually("the cut is noticed", async || {
        matches!(reader.cache.stats().redis, RedisState::Down(_))
    })
    .await;
    fleet.origin.write();
    row_entry(&writer).invalidate().await.unwrap();
    assert_eq!(row(&reader).await, Ok(1));

    proxy.refuse(false);
    reader.cache.ready().await.unwrap();
    assert_eq!(row(&reader).await, Ok(2));
}

#[tokio::test]
async fn a_cache_whose_subscription_alone_is_cut_keeps_its_copy_and_hears_again() {
    let fleet = Fleet::start();
    let node = fleet.quiet_node().await;
    local_row(&node).await.unwrap();
    assert_eq!(fleet.server.query::<u32>("CLIENT KILL TYPE pubsub"), 1);
    eventually("it has subscribed again", async || {
        let (_, subscribers): (String, u32) = fleet.server.query("PUBSUB NUMSUB shop:events");
        subscribers == 1 && node.cache.ready().await.is_ok()
    })
    .await;
    fleet.origin.write();
    assert_eq!(local_row(&node).await, Ok(1));

    let writer = fleet.node().await;
    local_row_entry(&writer).invalidate().await.unwrap();
    node.catch_up_with(&writer).await;
    assert_eq!(local_row(&node).await, Ok(2));
}

#[tokio::test]
async fn after_a_gap_a_value_that_redis_still_has_is_not_loaded_again() {
    let fleet = Fleet::start();
    let (node, proxy) = soon_distrustful(&fleet).await;
    row(&node).await.unwrap();
    proxy.refuse(true);
    proxy.cut();
    eventually("the cut is noticed", async || {
        matches!(node.cache.stats().redis, RedisState::Down(_))
    })
    .await;
    fleet.server.command("DEL shop:{log}");
    proxy.refuse(false);
    eventually("the cache has found the log gone", async || {
        fleet.server.query("EXISTS shop:{log}") && node.cache.ready().await.is_ok()
    })
    .await;

    sleep(OFFLINE_TTL).await;
    assert_eq!(row(&node).await, Ok(1));
    let redis_hits = node.cache.stats().functions[0].redis_hits;
    assert_eq!((redis_hits, fleet.origin.loads()), (1, 1));
}

#[tokio::test]
async fn an_expiry_is_announced_only_once_it_is_done_although_redis_has_lost_its_script() {
    let fleet = Fleet::start();
    let ((writer, proxy), reader) = (fleet.proxied_node().await, fleet.node().await);
    row_entry(&writer).expire().await.unwrap();
    fleet.server.command("SCRIPT FLUSH");
    reader.catch_up_with(&writer).await;
    row(&reader).await.unwrap();

    fleet.origin.write();
    proxy.latency(Duration::from_millis(400));
    let entry = row_entry(&writer);
    let reads = eventually("the new value is served", async || {
        row(&reader).await == Ok(2)
    });
    tokio::join!(entry.expire(), reads).0.unwrap();
}

const OFFLINE_TTL: Duration = Duration::from_millis(500);

async fn soon_distrustful(fleet: &Fleet) -> (Node, Proxy) {
    let proxy = Proxy::start(fleet.server.port(), 0);
    let settings = builder(&proxy.url()).offline_ttl(OFFLINE_TTL);
    (fleet.node_with(settings).await, proxy)
}

#[tokio::test]
async fn a_cache_that_stays_cut_off_follows_within_offline_ttl() {
    let fleet = Fleet::start();
    let (writer, (reader, proxy)) = (fleet.node().await, soon_distrustful(&fleet).await);
    row(&reader).await.unwrap();
    proxy.silence(true);
    proxy.refuse(true);
    proxy.cut();
    fleet.origin.write();
    row_entry(&writer).invalidate().await.unwrap();

    sleep(OFFLINE_TTL).await;
    assert_eq!(row(&reader).await, Ok(2));
}

#[tokio::test]
async fn a_cache_that_stays_cut_off_does_not_join_an_older_load_past_offline_ttl() {
    let fleet = Fleet::start();
    let (writer, (reader, proxy)) = (fleet.node().await, soon_distrustful(&fleet).await);
    let mut load = fleet.origin.hold_next_load();
    let _earlier = spawn!(row(&reader));
    load.reached().await;
    proxy.refuse(true);
    proxy.cut();
    fleet.origin.write();
    row_entry(&writer).invalidate().await.unwrap();

    sleep(OFFLINE_TTL).await;
    let later = spawn!(row(&reader));
    tokio::task::yield_now().await;
    load.release();
    assert_eq!(later.await.unwrap(), Ok(2));
}

//! A cache's life, from before any runtime to after the last.

use std::time::Duration;

use stampede::stats::RedisState;
use test_support::{Server, block_until, eventually};
use tokio::runtime::{Builder, Runtime};

use crate::support::{Node, on, until_sharing};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Not counting the one that asks.
fn clients(server: &Server) -> usize {
    server.query::<String>("CLIENT LIST").lines().count() - 1
}

#[test]
fn building_a_cache_needs_no_runtime_and_connects_to_nothing() {
    let server = Server::start();
    let node = Node::new(on(server.url()));
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(
        (clients(&server), node.state()),
        (0, RedisState::Connecting)
    );
}

#[test]
fn connections_and_subscriptions_outlive_one_runtime_after_another() {
    let server = Server::start();
    let (first, second) = (Node::new(on(server.url())), Node::new(on(server.url())));
    for key in 0..3 {
        runtime().block_on(first.get(key));
        runtime().block_on(first.uncopied(key));
        assert!(!runtime().block_on(second.loads_for(key)));
        runtime().block_on(second.uncopied(key));
        runtime().block_on(until_sharing(&first, &second));
    }
    assert_eq!(
        second.loads(),
        3,
        "only the invalidated keys were loaded again"
    );
}

#[test]
fn a_lock_is_renewed_while_its_holders_runtime_stands_still() {
    const LEASE: Duration = Duration::from_secs(1);
    let server = Server::start();
    let [holder, waiter] = [(); 2].map(|()| Node::new(on(server.url()).lease(LEASE)));
    let idle = runtime();
    let holding = idle.spawn({
        let holder = holder.clone();
        async move { holder.slow(1, 100).await }
    });
    idle.block_on(eventually("the holder loads", async || holder.loads() == 1));

    std::thread::scope(|threads| {
        threads.spawn(|| runtime().block_on(waiter.get(1)));
        std::thread::sleep(3 * LEASE);
        idle.block_on(holding).unwrap();
    });
    assert_eq!(waiter.loads(), 0);
}

#[test]
fn a_runtime_that_ends_during_a_load_frees_its_lock() {
    let server = Server::start();
    let [holder, waiter] =
        [(); 2].map(|()| Node::new(on(server.url()).lease(Duration::from_secs(3600))));
    let doomed = runtime();
    doomed.spawn({
        let holder = holder.clone();
        async move { holder.slow(1, 3_600_000).await }
    });
    doomed.block_on(eventually("the holder loads", async || holder.loads() == 1));
    drop(doomed);
    runtime()
        .block_on(async { tokio::time::timeout(Duration::from_secs(15), waiter.get(1)).await })
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_last_clone_closes_every_connection() {
    let server = Server::start();
    let node = Node::ready(on(server.url())).await;
    let clone = node.clone();
    drop(node);
    clone.get(1).await;
    for _ in 0..5 {
        clone.uncopied(1).await;
    }
    assert!(clients(&server) >= 2);
    drop(clone);
    block_until("the connections are closed", || clients(&server) == 0);
}

#[tokio::test]
async fn shutdown_releases_locks_and_disconnects_and_calls_still_work() {
    let server = Server::start();
    let builder = || on(server.url()).lease(Duration::from_secs(3600));
    let holder = Node::ready(builder()).await;
    let holding = tokio::spawn({
        let holder = holder.clone();
        async move { holder.slow(1, 3_600_000).await }
    });
    eventually("the holder loads", async || holder.loads() == 1).await;

    holder.cache.shutdown().await;
    assert_eq!(holder.state(), RedisState::ShutDown);
    eventually("the connections are closed", async || clients(&server) == 0).await;
    assert!(holder.loads_for(2).await && !holder.loads_for(2).await);
    holder.cache.ready().await.unwrap_err();
    holder.cache.shutdown().await;

    let next = Node::new(builder());
    tokio::time::timeout(Duration::from_secs(15), next.get(1))
        .await
        .unwrap();
    holding.abort();
}

#[tokio::test]
async fn shutdown_finishes_an_invalidation_whose_caller_has_left() {
    let server = Server::start();
    let node = Node::ready(on(server.url())).await;
    node.get(1).await;
    server.command("CLIENT PAUSE 300");
    let entry = node.entry(1);
    tokio::time::timeout(Duration::from_millis(1), entry.invalidate())
        .await
        .unwrap_err();

    node.cache.shutdown().await;
    assert!(!server.keys().iter().any(|key| key.contains("slow")));
}

#[tokio::test]
async fn shutdown_of_a_cache_that_cannot_reach_redis_returns() {
    let mut server = Server::start();
    server.kill();
    let node = Node::new(on(server.url()));
    node.entry(1).invalidate().await.unwrap_err();
    tokio::time::timeout(Duration::from_secs(15), node.cache.shutdown())
        .await
        .unwrap();
}

//! The lock in Redis: its renewal, its takeover, and those who wait for it.

use std::time::{Duration, Instant};

use stampede::{Cache, cached};
use test_support::{SOON, Worker, eventually, worker_input};
use tokio::time::sleep;

use crate::support::workers::await_order;
use crate::support::{Down, Fleet, Node, builder, spawn};

/// It lapses if a renewal is more than a second late.
const LEASE: Duration = Duration::from_secs(2);

/// The value that a worker loads.
const WORKERS: u32 = 100;

#[cached(ttl = "1h", skip(node), cache = node.cache, entry = row_entry)]
async fn row(node: &Node, _id: u32) -> Result<u32, Down> {
    if worker_input().is_none() {
        return node.origin.read().await;
    }
    println!("loading:");
    (await_order() == "succeed").then_some(WORKERS).ok_or(Down)
}

/// In a worker: loads until it is told how to end, and then shows what its cache has kept.
async fn act_as_holder(url: String) {
    let cache: Cache = builder(&url).lease(LEASE).build().unwrap();
    let node = Node {
        cache,
        origin: Default::default(),
    };
    let _ = row(&node, 7).await;
    let kept = row_entry(&node, 7).peek().await;
    node.cache.shutdown().await;
    println!("kept: {kept:?}");
}

fn start_holder(fleet: &Fleet) -> Worker {
    let mut holder = Worker::start(&fleet.server.url());
    holder.hear("loading:");
    holder
}

#[tokio::test]
async fn a_load_of_several_leases_runs_once() {
    let fleet = Fleet::start();
    let short_lease = || fleet.node_with(builder(&fleet.server.url()).lease(LEASE));
    let (a, b) = (short_lease().await, short_lease().await);
    let mut load = fleet.origin.hold_next_load();
    let first = spawn!(row(&a, 7));
    load.reached().await;
    let second = spawn!(row(&b, 7));

    sleep(LEASE * 5 / 2).await;
    load.release();
    assert_eq!(
        (first.await.unwrap(), second.await.unwrap()),
        (Ok(1), Ok(1))
    );
    assert_eq!(fleet.origin.loads(), 1);
}

#[tokio::test]
async fn one_waiter_takes_over_from_a_killed_holder_when_its_lease_ends() {
    if let Some(url) = worker_input() {
        return act_as_holder(url).await;
    }
    let fleet = Fleet::start();
    let nodes = [fleet.node().await, fleet.node().await, fleet.node().await];
    let holder = start_holder(&fleet);
    let calls = nodes.each_ref().map(|node| spawn!(row(&node, 7)));
    fleet.until_a_cache_waits_for_the_lock().await;
    assert_eq!(fleet.origin.loads(), 0);

    drop(holder);
    let took = eventually("a waiter loads", async || fleet.origin.loads() > 0).await;
    println!("takeover after {took:?}");
    assert!(took < SOON, "{took:?}");
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(1));
    }
    assert_eq!(fleet.origin.loads(), 1);
}

#[tokio::test]
async fn a_frozen_holder_is_replaced_when_its_lease_ends_and_its_late_write_is_refused() {
    if let Some(url) = worker_input() {
        return act_as_holder(url).await;
    }
    let fleet = Fleet::start();
    let node = fleet.node().await;
    let mut holder = start_holder(&fleet);
    holder.process.freeze();

    let began = Instant::now();
    assert_eq!(row(&node, 7).await, Ok(1));
    assert!(began.elapsed() < SOON, "{:?}", began.elapsed());

    holder.process.thaw();
    holder.tell("succeed");
    assert_eq!(holder.hear("kept:"), "Some(1)");
    assert_eq!(row(&fleet.node().await, 7).await, Ok(1));
    assert_eq!(fleet.origin.loads(), 1);
}

#[tokio::test]
async fn the_late_release_of_a_frozen_holder_leaves_its_successor_the_lock() {
    if let Some(url) = worker_input() {
        return act_as_holder(url).await;
    }
    let fleet = Fleet::start();
    let (successor, third) = (fleet.node().await, fleet.node().await);
    let mut holder = start_holder(&fleet);
    holder.process.freeze();
    let mut load = fleet.origin.hold_next_load();
    let second_call = spawn!(row(&successor, 7));
    load.reached().await;
    let lock = fleet.record();

    holder.process.thaw();
    holder.tell("fail");
    assert_eq!(holder.hear("kept:"), "None");
    assert_eq!(fleet.record().holder(), lock.holder());

    let third_call = spawn!(row(&third, 7));
    fleet.until_a_cache_waits_for_the_lock().await;
    load.release();
    assert_eq!(second_call.await.unwrap(), Ok(1));
    assert_eq!(third_call.await.unwrap(), Ok(1));
    assert_eq!(fleet.origin.loads(), 1);
}

#[tokio::test]
async fn a_cancelled_holder_hands_over_without_waiting_for_its_lease() {
    let fleet = Fleet::start();
    let long = Duration::from_secs(600);
    let long_lease = || fleet.node_with(builder(&fleet.server.url()).lease(long).patience(long));
    let (a, b) = (long_lease().await, long_lease().await);
    let mut load = fleet.origin.hold_next_load();
    let first = spawn!(row(&a, 7));
    load.reached().await;
    let second = spawn!(row(&b, 7));
    fleet.until_a_cache_waits_for_the_lock().await;

    first.abort();
    eventually("the waiter has loaded", async || second.is_finished()).await;
    assert_eq!(second.await.unwrap(), Ok(1));
}

#[tokio::test]
async fn a_load_that_never_ends_holds_up_other_caches_only_for_their_patience() {
    let fleet = Fleet::start();
    let patience = Duration::from_millis(500);
    let impatient = fleet.node_with(builder(&fleet.server.url()).patience(patience));
    let (a, b) = (fleet.node().await, impatient.await);
    let mut load = fleet.origin.hold_next_load();
    let _stuck = spawn!(row(&a, 7));
    load.reached().await;

    let began = Instant::now();
    assert_eq!(row(&b, 7).await, Ok(1));
    assert!((patience..SOON).contains(&began.elapsed()));
}

#[tokio::test]
async fn a_load_slower_than_its_patience_is_still_stored() {
    let fleet = Fleet::start();
    let patience = Duration::from_millis(100);
    let node = fleet.node_with(builder(&fleet.server.url()).patience(patience));
    let (node, mut load) = (node.await, fleet.origin.hold_next_load());
    let call = spawn!(row(&node, 7));
    load.reached().await;
    sleep(3 * patience).await;
    load.release();
    call.await.unwrap().unwrap();

    assert_eq!(row_entry(&fleet.node().await, 7).peek().await, Some(1));
}

#[tokio::test]
async fn a_locked_key_does_not_hold_up_another() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    let mut load = fleet.origin.hold_next_load();
    let _held = spawn!(row(&a, 7));
    load.reached().await;

    let others = [spawn!(row(&a, 8)), spawn!(row(&b, 9))];
    let all_done = async || others.iter().all(|call| call.is_finished());
    assert!(eventually("the other keys load", all_done).await < SOON);
}

#[tokio::test]
async fn a_waiter_is_woken_by_a_message_before_its_first_poll() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    let mut waits = Vec::new();
    for id in 0..5 {
        let mut load = fleet.origin.hold_next_load();
        let _first = spawn!(row(&a, id));
        load.reached().await;
        let (asked, second) = (Instant::now(), spawn!(row(&b, id)));
        fleet.until_a_cache_waits_for_the_lock().await;

        load.release();
        assert_eq!(second.await.unwrap(), Ok(1));
        waits.push(asked.elapsed());
    }
    waits.sort();
    // The first poll comes a second after the first request.
    assert!(waits[2] < Duration::from_secs(1), "{waits:?}");
    assert_eq!(fleet.origin.loads(), 5);
}

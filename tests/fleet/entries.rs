//! `invalidate`, `expire`, `peek` and `set`, across caches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use stampede::{Rules, Tier, cached};
use test_support::eventually;

use crate::support::{Down, Fleet, HOUR, Node, builder, hold_reply, spawn};

#[cached(
    ttl = "1h",
    strategy = "stale",
    stale_if_error = "1d",
    tags("row:{id}"),
    entry = row_entry,
    skip(node),
    cache = node.cache
)]
async fn row(node: &Node, id: u32) -> Result<u32, Down> {
    node.origin.read().await
}

/// Two nodes with copies of keys 7 and 8, whose row has since changed.
async fn warm() -> (Fleet, Node, Node) {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    for (node, id) in [(&a, 7), (&b, 7), (&a, 8), (&b, 8)] {
        assert_eq!(row(node, id).await, Ok(1));
    }
    fleet.origin.write();
    (fleet, a, b)
}

#[tokio::test]
async fn invalidate_drops_one_key_in_every_cache() {
    let (fleet, a, b) = warm().await;
    row_entry(&a, 7).invalidate().await.unwrap();
    assert_eq!(row(&a, 7).await, Ok(2));
    b.catch_up_with(&a).await;
    assert_eq!((row(&b, 7).await, row(&b, 8).await), (Ok(2), Ok(1)));
    assert_eq!(fleet.origin.loads(), 3);
}

#[tokio::test]
async fn a_cache_that_has_never_called_the_function_or_connected_can_invalidate_it() {
    let (fleet, a, _) = warm().await;
    let writer = Node {
        cache: builder(&fleet.server.url()).build().unwrap(),
        origin: fleet.origin.clone(),
    };
    row_entry(&writer, 7).invalidate().await.unwrap();
    a.catch_up_with(&writer).await;
    assert_eq!(row(&a, 7).await, Ok(2));
}

#[tokio::test]
async fn when_the_load_after_an_invalidation_fails_no_cache_falls_back_on_the_old_value() {
    let (fleet, a, b) = warm().await;
    fleet.origin.go_down();
    row_entry(&a, 7).invalidate().await.unwrap();
    a.cache.invalidate_tag("row:8").await.unwrap();
    b.catch_up_with(&a).await;
    for node in [a, b, fleet.node().await] {
        assert_eq!(
            (row(&node, 7).await, row(&node, 8).await),
            (Err(Down), Err(Down))
        );
    }
}

#[tokio::test]
async fn after_expire_every_cache_serves_the_old_value_while_one_refreshes() {
    let (fleet, a, b) = warm().await;
    row_entry(&a, 7).expire().await.unwrap();
    b.catch_up_with(&a).await;
    let mut refresh = fleet.origin.hold_next_load();
    assert_eq!(row(&b, 7).await, Ok(1));
    refresh.reached().await;
    assert_eq!(row(&a, 7).await, Ok(1));
    assert_eq!(row(&fleet.node().await, 7).await, Ok(1));

    refresh.release();
    for node in [&a, &b] {
        eventually("the new value is served", async || {
            row(node, 7).await == Ok(2)
        })
        .await;
    }
    assert_eq!(fleet.origin.loads(), 3);
}

#[tokio::test]
async fn peek_reads_redis_and_neither_loads_nor_waits() {
    let (fleet, a, _) = warm().await;
    let node = fleet.node().await;
    assert_eq!(row_entry(&node, 7).peek().await, Some(1));
    assert_eq!(row_entry(&node, 9).peek().await, None);
    assert_eq!((fleet.origin.loads(), fleet.entry_keys().len()), (2, 2));

    let mut load = fleet.origin.hold_next_load();
    let _call = spawn!(row(&a, 9));
    load.reached().await;
    assert_eq!(row_entry(&node, 9).peek().await, None);
}

#[tokio::test]
async fn set_replaces_the_value_in_every_cache_without_a_load() {
    let (fleet, a, b) = warm().await;
    row_entry(&a, 7).set(40).await.unwrap();
    assert_eq!(row(&a, 7).await, Ok(40));
    b.catch_up_with(&a).await;
    assert_eq!(row(&b, 7).await, Ok(40));
    assert_eq!(row(&fleet.node().await, 7).await, Ok(40));
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn a_value_that_was_set_has_the_tags_of_its_key() {
    let (_fleet, a, b) = warm().await;
    row_entry(&a, 7).set(40).await.unwrap();
    b.cache.invalidate_tag("row:7").await.unwrap();
    assert_eq!(row(&b, 7).await, Ok(2));
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

#[tokio::test]
async fn a_set_that_is_cancelled_at_either_step_leaves_the_old_value_in_no_cache() {
    for written in [false, true] {
        let fleet = Fleet::start();
        let (other, (node, proxy)) = (fleet.quiet_node().await, fleet.proxied_node().await);
        assert_eq!((row(&node, 7).await, row(&other, 7).await), (Ok(1), Ok(1)));
        let new = fleet.origin.write();
        let mut set = Box::pin(async { row_entry(&node, 7).set(new).await });

        // A `set` claims the entry and then writes it, and goes no further than it is polled.
        let woken = Arc::<Woken>::default();
        let waker = Waker::from(woken.clone());
        let context = &mut Context::from_waker(&waker);
        proxy.hold_replies(true);
        assert!(set.as_mut().poll(context).is_pending());
        proxy.hold_replies(false);
        eventually("the claim is answered", async || woken.0.load(SeqCst)).await;
        if written {
            let _ = hold_reply(&fleet, &proxy, || set.as_mut().poll(context)).await;
        }
        drop(set);
        proxy.silence(false);

        for node in [&node, &other] {
            eventually("the old value is gone", async || {
                row(node, 7).await == Ok(new)
            })
            .await;
        }
    }
}

#[tokio::test]
async fn invalidate_if_tests_and_deletes_the_value_of_a_paused_function() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    let rows = node.function(Tier::Both, Rules::new(HOUR));
    rows.key(&1).get(|| node.origin.read()).await.unwrap();
    let pause = "99999999999999 pause row";
    let mut control = redis::cmd("HSET");
    control.arg(("shop:{log}", "control", pause));
    control.exec(&mut fleet.server.connect()).unwrap();
    eventually("the pause is heard", async || {
        !node.cache.stats().overrides.is_empty()
    })
    .await;

    assert!(
        rows.key(&1)
            .entry()
            .invalidate_if(|row| *row == 1)
            .await
            .unwrap()
    );
    assert!(fleet.server.keys().iter().all(|key| !key.contains(":row:")));
}

//! Nested calls whose loads, locks and permits are in different caches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use stampede::{Cache, Origin, Rules, Tier, cached};
use test_support::{SOON, eventually};
use tokio::sync::Barrier;
use tokio::time::timeout;

use crate::support::{Fleet, HOUR, Node, builder};

/// A cache that takes no load over within a test, and whose lease is short enough to wait out.
async fn node(fleet: &Fleet) -> Node {
    let builder = builder(&fleet.server.url()).patience(HOUR);
    fleet.node_with(builder.lease(Duration::from_secs(6))).await
}

#[tokio::test]
async fn origins_that_are_nested_in_opposite_orders_in_two_caches_do_not_deadlock() {
    let fleet = Fleet::start();
    let (nodes, both_hold) = ([node(&fleet).await, node(&fleet).await], Barrier::new(2));
    let call = async |index: usize| {
        let [outer, inner] = [index, 1 - index].map(|name| {
            let origin = Origin::named(format!("origin{name}")).concurrency(1);
            nodes[index].function(Tier::Both, Rules::new(HOUR).origin(&origin))
        });
        let body = async || {
            both_hold.wait().await;
            inner
                .key(&(index, "inner"))
                .get(|| fleet.origin.read())
                .await
        };
        outer.key(&(index, "outer")).get(body).await
    };
    let answers = timeout(SOON, join_all([0, 1].map(call))).await.unwrap();
    assert!(answers.iter().all(Result::is_ok));
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn a_body_with_the_only_permit_gets_a_key_whose_load_elsewhere_needs_that_permit() {
    let fleet = Fleet::start();
    let (a, b, origin) = (
        node(&fleet).await,
        node(&fleet).await,
        Origin::new("db").concurrency(1),
    );
    let limited = |node: &Node, key: &'static str| {
        (
            node.function(Tier::Both, Rules::new(HOUR).origin(&origin)),
            key,
        )
    };
    let shared = async |node: &Node| {
        let (rows, key) = limited(node, "row");
        let body = async || rows.key(key).get(|| fleet.origin.read()).await;
        node.function(Tier::Both, Rules::new(HOUR))
            .key("shared")
            .get(body)
            .await
    };
    let has_permit = Barrier::new(2);
    let page = async {
        let body = async || {
            has_permit.wait().await;
            let is_queued = async || b.cache.stats().origins.iter().any(|it| it.waiting > 0);
            eventually("the other cache has the lock and is queued", is_queued).await;
            shared(&a).await
        };
        let (pages, key) = limited(&a, "page");
        pages.key(key).get(body).await
    };
    let other = async {
        has_permit.wait().await;
        shared(&b).await
    };
    let (page, other) = timeout(SOON, async { tokio::join!(page, other) })
        .await
        .unwrap();
    assert_eq!((page.is_ok(), other, fleet.origin.loads()), (true, page, 1));
}

#[tokio::test]
async fn a_body_that_has_its_permits_gets_another_turn_of_the_rate_at_a_full_origin() {
    let fleet = Fleet::start();
    let node = node(&fleet).await;
    let origin = Origin::new("db").concurrency(2);
    let rules = || Rules::new(HOUR).origin(&origin.clone().rate(2, Duration::from_secs(1)));
    let outer = node.function(Tier::Both, rules());
    let inner = node.cache.function("inner", rules().max_concurrency(1));
    let inner = inner.build().unwrap();
    let queued = async |count| {
        let has_count = async || node.cache.stats().origins[0].waiting == count;
        eventually("so many loads are queued", has_count).await
    };
    let (both_work, borrowed, ended) = (Barrier::new(3), Barrier::new(2), Barrier::new(2));
    let after = async |barrier: &Barrier| {
        barrier.wait().await;
        fleet.origin.read().await
    };

    // Its nested call borrows the function's permit, until the late call has been given the origin's.
    let page = outer.key("page").get(async || {
        both_work.wait().await;
        queued(1).await;
        let nested = inner.key("nested").get(async || {
            borrowed.wait().await;
            queued(0).await;
            tokio::task::yield_now().await;
            fleet.origin.read().await
        });
        nested.await?;
        after(&ended).await
    });
    let other = outer.key("other").get(async || {
        both_work.wait().await;
        after(&borrowed).await
    });
    let late = async {
        both_work.wait().await;
        inner.key("late").get(|| after(&ended)).await
    };
    let answers = timeout(SOON, async { tokio::join!(page, other, late) }).await;
    assert!(matches!(answers, Ok((Ok(_), Ok(_), Ok(_)))));
    assert_eq!(fleet.origin.loads(), 4);
}

#[tokio::test]
async fn a_body_with_the_only_permit_ends_though_its_single_call_is_gathered_with_others() {
    static DB: Origin = Origin::new("db").concurrency(1);
    #[cached(ttl = "1h", batch(id in ids), single = user, origin = DB, skip(cache), cache = cache)]
    async fn users(cache: &Cache, ids: &[u32]) -> HashMap<u32, u32> {
        ids.iter().map(|&id| (id, id)).collect()
    }
    #[cached(ttl = "1h", origin = DB, skip(cache, start), cache = cache)]
    async fn page(cache: &Cache, id: u32, start: &Barrier) -> Option<u32> {
        start.wait().await;
        tokio::time::sleep(Duration::from_millis((id % 20).into())).await;
        user(cache, id).await
    }

    let fleet = Fleet::start();
    let (a, (b, proxy)) = (node(&fleet).await, fleet.proxied_node().await);
    // It lengthens the time for which the other cache has the lock and asks for a permit.
    proxy.latency(Duration::from_millis(10));
    for id in 0..20 {
        let start = Barrier::new(3);
        let after = async |millis: u32, cache, id| {
            start.wait().await;
            tokio::time::sleep(Duration::from_millis(millis.into())).await;
            user(cache, id).await
        };
        let calls = async {
            tokio::join!(
                page(&a.cache, id, &start),
                after(id, &a.cache, id + 100),
                after(0, &b.cache, id)
            )
        };
        assert_eq!(
            timeout(SOON, calls).await,
            Ok((Some(id), Some(id + 100), Some(id)))
        );
    }
}

#[tokio::test]
async fn batches_that_call_each_other_in_two_caches_end() {
    /// Ids 0 and 1 are made from ids 11 and 10, which are in each other's runs.
    #[cached(ttl = "1h", batch(id in ids), skip(cache, both_run), cache = cache)]
    async fn items(cache: &Cache, both_run: &Barrier, ids: &[u32]) -> HashMap<u32, u32> {
        let mut values: HashMap<_, _> = ids.iter().map(|&id| (id, id)).collect();
        if let Some(&id) = ids.iter().find(|&&id| id < 2) {
            both_run.wait().await;
            values.insert(id, item(cache, both_run, 11 - id).await);
        }
        values
    }
    fn item<'a>(cache: &'a Cache, both_run: &'a Barrier, id: u32) -> BoxFuture<'a, u32> {
        Box::pin(async move { items(cache, both_run, &[id]).await[&id] })
    }

    let fleet = Fleet::start();
    let (a, b, both_run) = (
        node(&fleet).await,
        node(&fleet).await,
        Arc::new(Barrier::new(2)),
    );
    let calls = async {
        tokio::join!(
            items(&a.cache, &both_run, &[0, 10]),
            items(&b.cache, &both_run, &[1, 11])
        )
    };
    let expected = ([(0, 11), (10, 10)].into(), [(1, 10), (11, 11)].into());
    assert_eq!(timeout(SOON, calls).await, Ok(expected));
}

#[tokio::test]
async fn the_cap_of_ttl_from_reaches_a_value_that_another_cache_makes_from_redis() {
    #[cached(ttl = "10h", ttl_from = |_| HOUR, skip(node), cache = node.cache)]
    async fn link(node: &Node) -> u32 {
        node.origin.read().await.unwrap()
    }
    #[cached(ttl = "10h", skip(node), cache = node.cache)]
    async fn card(node: &Node) -> u32 {
        link(node).await
    }
    #[cached(ttl = "10h", skip(node), cache = node.cache)]
    async fn page(node: &Node) -> u32 {
        card(node).await
    }

    let fleet = Fleet::start();
    card(&fleet.node().await).await;
    page(&fleet.node().await).await;
    let records = fleet.records();
    assert_eq!((records.len(), fleet.origin.loads()), (3, 1));
    assert!(records.iter().all(|record| record.fresh_for() <= HOUR));
}

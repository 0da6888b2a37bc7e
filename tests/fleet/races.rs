//! Work that began before an invalidation leaves nothing behind, and later callers do not join it.

use stampede::{Rules, Tier, cached};
use test_support::SOON;

use crate::support::{Down, Fleet, HOUR, Node, TIERS, hold_reply, spawn};

#[derive(Clone, Copy, Debug)]
enum Way {
    Invalidate,
    Expire,
    Set,
    Tag,
    ClearFunction,
    Clear,
}

/// One key in one tier, and who invalidates it how while it is being loaded.
#[derive(Clone, Copy, Debug)]
struct Case {
    key: usize,
    tier: Tier,
    way: Way,
    elsewhere: bool,
}

fn cases() -> Vec<Case> {
    use Way::*;
    let mut cases = Vec::new();
    for tier in TIERS {
        for way in [Invalidate, Expire, Set, Tag, ClearFunction, Clear] {
            for elsewhere in [false, true] {
                let key = cases.len();
                cases.push(Case {
                    key,
                    tier,
                    way,
                    elsewhere,
                });
            }
        }
    }
    cases
}

/// The node that loads, and the one that invalidates.
async fn nodes(fleet: &Fleet, case: Case) -> (Node, Node) {
    let loader = fleet.node().await;
    let writer = if case.elsewhere {
        fleet.node().await
    } else {
        loader.clone()
    };
    (loader, writer)
}

async fn get(node: &Node, case: Case) -> u32 {
    let function = node.function(case.tier, Rules::new(HOUR));
    let request = function.key(&case.key).tag("rows");
    request.get(|| node.origin.read()).await.unwrap()
}

async fn peek(node: &Node, case: Case) -> Option<u32> {
    let function = node.function(case.tier, Rules::new(HOUR));
    function.key(&case.key).tag("rows").entry().peek().await
}

/// Changes the row and tells the cache. Returns the new row.
async fn write(node: &Node, case: Case) -> u32 {
    let function = node.function(case.tier, Rules::new(HOUR));
    let (row, entry) = (
        node.origin.write(),
        function.key(&case.key).tag("rows").entry(),
    );
    match case.way {
        Way::Invalidate => entry.invalidate().await,
        Way::Expire => entry.expire().await,
        Way::Set => entry.set(row).await,
        Way::Tag => node.cache.invalidate_tag("rows").await,
        Way::ClearFunction => function.clear().await,
        Way::Clear => node.cache.clear().await,
    }
    .unwrap();
    row
}

#[tokio::test]
async fn a_load_from_before_an_invalidation_reaches_no_tier() {
    let fleet = Fleet::start();
    for case in cases() {
        let (loader, writer) = nodes(&fleet, case).await;
        let mut load = fleet.origin.hold_next_load();
        let earlier = spawn!(get(&loader, case));
        load.reached().await;
        let new = write(&writer, case).await;

        load.release();
        assert_eq!(earlier.await.unwrap(), new - 1, "{case:?}");
        loader.catch_up_with(&writer).await;
        for node in [&writer, &loader, &fleet.node().await] {
            assert_ne!(peek(node, case).await, Some(new - 1), "{case:?}");
        }
    }
}

#[tokio::test]
async fn a_caller_after_an_invalidation_neither_joins_nor_waits_for_a_load_from_before() {
    let fleet = Fleet::start();
    for case in cases() {
        let (loader, writer) = nodes(&fleet, case).await;
        let mut load = fleet.origin.hold_next_load();
        let earlier = spawn!(get(&loader, case));
        load.reached().await;
        let new = write(&writer, case).await;

        let later = tokio::time::timeout(SOON, async {
            let at_writer = get(&writer, case).await;
            loader.catch_up_with(&writer).await;
            (at_writer, get(&loader, case).await)
        });
        assert_eq!(later.await, Ok((new, new)), "{case:?}");

        load.release();
        earlier.await.unwrap();
        for node in [&writer, &loader, &fleet.node().await] {
            assert_eq!(get(node, case).await, new, "{case:?}");
        }
    }
}

#[cached(ttl = "1h", strategy = "stale", tags("rows"), entry = row_entry, skip(node), cache = node.cache)]
async fn row(node: &Node) -> Result<u32, Down> {
    node.origin.read().await
}

#[tokio::test]
async fn a_background_refresh_from_before_a_tag_was_invalidated_reaches_no_cache_old_or_new() {
    for elsewhere in [false, true] {
        let fleet = Fleet::start();
        let (refresher, other) = (fleet.node().await, fleet.node().await);
        row(&refresher).await.unwrap();
        row_entry(&refresher).expire().await.unwrap();
        let mut refresh = fleet.origin.hold_next_load();
        assert_eq!(row(&refresher).await, Ok(1));
        refresh.reached().await;

        fleet.origin.write();
        let writer = if elsewhere { &other } else { &refresher };
        writer.cache.invalidate_tag("rows").await.unwrap();
        refresh.release();
        refresher.settle().await;

        assert_eq!(row(&fleet.node().await).await, Ok(2));
        refresher.catch_up_with(writer).await;
        assert_eq!((row(&refresher).await, row(&other).await), (Ok(2), Ok(2)));
    }
}

#[tokio::test]
async fn a_redis_read_from_before_an_invalidation_leaves_no_copy() {
    for elsewhere in [false, true] {
        let fleet = Fleet::start();
        let (other, (reader, proxy)) = (fleet.quiet_node().await, fleet.proxied_node().await);
        row(&other).await.unwrap();
        let earlier = hold_reply(&fleet, &proxy, || spawn!(row(&reader))).await;

        fleet.origin.write();
        let writer = if elsewhere { &other } else { &reader };
        let entry = row_entry(writer);
        let (invalidated, ()) = tokio::join!(biased; entry.invalidate(), async {
            proxy.silence(false);
        });
        invalidated.unwrap();
        assert_eq!(earlier.await.unwrap(), Ok(1));

        if elsewhere {
            reader.catch_up_with(writer).await;
        }
        assert_eq!(row(&reader).await, Ok(2));
    }
}

#[tokio::test]
async fn a_load_whose_entry_redis_has_lost_is_not_stored() {
    let fleet = Fleet::start();
    let (node, mut load) = (fleet.node().await, fleet.origin.hold_next_load());
    let call = spawn!(row(&node));
    load.reached().await;
    fleet.server.command(&format!("DEL {}", fleet.record().key));

    load.release();
    assert_eq!(call.await.unwrap(), Ok(1));
    assert_eq!(row_entry(&node).peek().await, None);
}

#[tokio::test]
async fn a_second_try_at_a_lock_does_not_bring_back_the_fence_of_a_deleted_entry() {
    let fleet = Fleet::start();
    let (retrier, proxy) = fleet.proxied_node().await;
    let (loader, writer) = (fleet.node().await, fleet.node().await);
    let rows = |node: &Node| node.function::<u32>(Tier::Redis, Rules::new(HOUR));
    let get = |node: &Node, key: u32| {
        let (rows, origin) = (rows(node), node.origin.clone());
        tokio::spawn(async move { rows.key(&key).get(|| origin.read()).await })
    };
    get(&retrier, 0).await.unwrap().unwrap();
    // The versions that it remembers are evicted, so its first try makes the entry and does not count.
    for key in fleet.version_keys() {
        fleet.server.command(&format!("DEL {key}"));
    }
    let retried = hold_reply(&fleet, &proxy, || get(&retrier, 1)).await;

    let mut old_load = fleet.origin.hold_next_load();
    let old = get(&loader, 1);
    old_load.reached().await;
    fleet.origin.write();
    rows(&writer).key(&1).entry().invalidate().await.unwrap();

    let mut new_load = fleet.origin.hold_next_load();
    proxy.silence(false);
    new_load.reached().await;
    old_load.release();
    assert_eq!(old.await.unwrap(), Ok(1));
    assert_eq!(rows(&writer).key(&1).entry().peek().await, None);
    new_load.release();
    assert_eq!(retried.await.unwrap(), Ok(2));
}

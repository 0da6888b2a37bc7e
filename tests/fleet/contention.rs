//! Writers and waiters that meet on one key.

use std::time::Duration;

use stampede::{Rules, Tier};
use test_support::eventually;
use tokio::task::JoinSet;

use crate::support::{Down, Fleet, HOUR, hold_reply};

#[tokio::test]
async fn of_sets_that_run_at_once_none_stays() {
    let fleet = Fleet::start();
    let nodes = [fleet.node().await, fleet.node().await];
    let rows = nodes.map(|node| node.function(Tier::Redis, Rules::new(HOUR)));
    for key in 0..20 {
        let set = |value: u32| {
            let entry = rows[value as usize % 2].key(&key).entry();
            async move { entry.set(value).await.unwrap() }
        };
        (0..10).map(set).collect::<JoinSet<_>>().join_all().await;
        assert!(rows[0].key(&key).entry().peek().await.is_none());
    }
}

#[tokio::test]
async fn a_set_that_an_invalidation_overtakes_leaves_its_value_nowhere() {
    let fleet = Fleet::start();
    let ((slow, proxy), other) = (fleet.proxied_node().await, fleet.quiet_node().await);
    let [here, there] = [&slow, &other].map(|node| node.function(Tier::Both, Rules::new(HOUR)));
    here.key(&0).entry().set(0).await.unwrap();

    let entry = here.key(&7).entry();
    let set = hold_reply(&fleet, &proxy, || {
        tokio::spawn(async move { entry.set(1).await })
    })
    .await;
    there.key(&7).entry().invalidate().await.unwrap();
    proxy.silence(false);
    set.await.unwrap().unwrap();
    for row in [here, there] {
        assert_eq!(row.key(&7).entry().peek().await, None);
    }
}

#[tokio::test]
async fn an_invalidation_makes_one_of_the_waiting_caches_load_not_all() {
    let fleet = Fleet::start();
    let mut rows = Vec::new();
    for _ in 0..4 {
        rows.push(
            fleet
                .quiet_node()
                .await
                .function(Tier::Redis, Rules::new(HOUR)),
        );
    }
    // The entry has a past, which the invalidation erases.
    for _ in 0..3 {
        rows[0].key(&7).get(async || Err(Down)).await.unwrap_err();
    }
    let (began, holding) = tokio::sync::oneshot::channel();
    let holder = rows.remove(0);
    let entry = holder.key(&7).entry();
    let holder = tokio::spawn(async move {
        let load = async || {
            began.send(()).unwrap();
            std::future::pending::<Result<_, Down>>().await
        };
        holder.key(&7).get(load).await
    });
    holding.await.unwrap();

    let scripts = fleet.server.calls("evalsha");
    let wait = |(row, value): (stampede::Function<_, u32>, u32)| async move {
        let load = async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok::<_, Down>(value)
        };
        row.key(&7).get(load).await.unwrap()
    };
    let waiters: JoinSet<_> = rows.into_iter().zip(0..).map(wait).collect();
    eventually("all three wait", async || {
        fleet.server.calls("evalsha") >= scripts + 3
    })
    .await;
    entry.invalidate().await.unwrap();
    let values = waiters.join_all().await;
    assert_eq!(values, [values[0]; 3]);
    holder.abort();
}

#[tokio::test]
async fn a_value_that_is_too_old_for_its_reader_still_serves_if_the_load_fails() {
    let fleet = Fleet::start();
    let rules = |ttl| Rules::new(ttl).stale_if_error(HOUR);
    let writer = fleet.node().await.function(Tier::Redis, rules(HOUR));
    let reader = fleet
        .node()
        .await
        .function(Tier::Redis, rules(Duration::from_millis(1)));
    writer.key(&7).entry().set(1).await.unwrap();
    tokio::time::sleep(Duration::from_millis(10)).await;
    assert_eq!(reader.key(&7).get(async || Err(Down)).await, Ok(1));
}

//! Audits and the counts of reloads, with Redis.

use std::time::Duration;

use stampede::{Rules, Tier};
use test_support::eventually;

use crate::support::{Fleet, HOUR, Node, TIERS, builder};

async fn get(node: &Node, tier: Tier, ttl: Duration) -> u32 {
    node.function(tier, Rules::new(ttl))
        .key(&1)
        .get(|| node.origin.read())
        .await
        .unwrap()
}

#[tokio::test]
async fn an_audit_finds_an_outdated_value_in_each_tier_and_changes_nothing() {
    let check = async |tier| {
        let fleet = Fleet::start();
        let node = fleet
            .node_with(builder(&fleet.server.url()).audit(1.0))
            .await;
        get(&node, tier, HOUR).await;
        fleet.origin.write();
        assert_eq!((get(&node, tier, HOUR).await, fleet.origin.loads()), (1, 2));
        eventually("it counts", async || {
            node.cache.stats().functions[0].outdated == 1
        })
        .await;
        assert_eq!(get(&node, tier, HOUR).await, 1);
    };
    futures_util::future::join_all(TIERS.map(check)).await;
}

#[tokio::test]
async fn a_reload_is_compared_with_a_value_that_another_process_stored_and_redis_has_dropped() {
    const TTL: Duration = Duration::from_secs(2);
    let fleet = Fleet::start();
    let (first, second) = (fleet.node().await, fleet.node().await);
    get(&first, Tier::Redis, TTL).await;
    for changes in [false, true] {
        get(&second, Tier::Redis, TTL).await;
        if changes {
            fleet.origin.write();
        }
        tokio::time::sleep(TTL + Duration::from_millis(50)).await;
    }
    get(&second, Tier::Redis, TTL).await;
    let counts = &second.cache.stats().functions[0];
    assert_eq!((counts.unchanged, counts.changed), (1, 1));
}

//! Deleting invalidated values.

use stampede::{Cache, Rules, Tier};
use test_support::{Cluster, PATIENT};

use crate::support::{Down, Fleet, HOUR, Node, builder};

async fn address(node: &Node, name: &str, user: u32) -> String {
    let addresses = node
        .cache
        .function::<u32, String>(name, Rules::new(HOUR))
        .tier(Tier::Redis);
    let load = async || {
        Ok::<_, Down>(format!(
            "{user} Rose Lane, row {}",
            node.origin.read().await?
        ))
    };
    addresses
        .build()
        .unwrap()
        .key(&user)
        .tag(format!("user {user}"))
        .get(load)
        .await
        .unwrap()
}

async fn page(node: &Node, user: u32) -> String {
    let pages = node
        .cache
        .function::<u32, String>("page {of} user", Rules::new(HOUR))
        .tier(Tier::Redis);
    pages
        .build()
        .unwrap()
        .key(&user)
        .get(async || Ok::<_, Down>(address(node, "shop::address", user).await))
        .await
        .unwrap()
}

fn copies_in_redis(fleet: &Fleet, text: &str) -> usize {
    let values = |key| {
        fleet
            .server
            .try_query::<Vec<Vec<u8>>>(&format!("HVALS {key}"))
            .unwrap_or_default()
    };
    fleet
        .server
        .keys()
        .iter()
        .flat_map(values)
        .filter(|it| String::from_utf8_lossy(it).contains(text))
        .count()
}

/// Returns how many values are left.
async fn assert_sweeps(node: &Node) -> u64 {
    for user in 100..400 {
        page(node, user).await;
    }
    assert_eq!(node.cache.sweep().await, Ok(0));
    node.cache.invalidate_tag("user 101").await.unwrap();
    assert_eq!(node.cache.sweep().await, Ok(2));
    let addresses = node
        .cache
        .function::<u32, String>("shop::address", Rules::new(HOUR))
        .tier(Tier::Redis);
    addresses
        .build()
        .unwrap()
        .key(&102)
        .entry()
        .invalidate()
        .await
        .unwrap();
    assert_eq!(node.cache.sweep().await, Ok(1));
    for user in 103..400 {
        page(node, user).await;
    }
    assert_eq!(node.origin.loads(), 300);
    596
}

#[tokio::test]
async fn what_a_tag_an_input_or_a_clear_has_invalidated_is_gone_and_nothing_else() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    let mut neighbours = Vec::new();
    for namespace in ["shop:eu", "shops"] {
        let builder = builder(&fleet.server.url()).namespace(namespace);
        neighbours.push(Node {
            origin: Default::default(),
            ..fleet.node_with(builder).await
        });
        page(neighbours.last().unwrap(), 7).await;
    }
    let left = assert_sweeps(&node).await;
    // Its own keys begin as those of the function `shop::address` do.
    let inner = fleet
        .node_with(builder(&fleet.server.url()).namespace("shop:shop"))
        .await;
    assert_eq!(inner.cache.sweep().await, Ok(0));
    assert_eq!(
        ["100 Rose", "101 Rose", "102 Rose"].map(|it| copies_in_redis(&fleet, it)),
        [2, 0, 0]
    );
    node.cache.clear().await.unwrap();
    assert_eq!(
        (node.cache.sweep().await, copies_in_redis(&fleet, "Rose")),
        (Ok(left), 4)
    );
    fleet.assert_every_key_expires();
}

#[tokio::test]
async fn every_primary_of_a_cluster_is_swept() {
    let cluster = Cluster::start(false);
    let cache = Cache::builder()
        .redis_cluster(cluster.urls())
        .namespace("shop[1]")
        .redis_timeout(PATIENT)
        .build()
        .unwrap();
    cache.ready().await.unwrap();
    let node = Node {
        cache,
        origin: Default::default(),
    };
    let left = assert_sweeps(&node).await;
    node.cache.clear().await.unwrap();
    assert_eq!(node.cache.sweep().await, Ok(left));
}

#[tokio::test]
async fn a_load_that_is_running_keeps_its_lock_and_is_stored() {
    let fleet = Fleet::start();
    let (node, other) = (fleet.node().await, fleet.node().await);
    address(&node, "address", 1).await;
    node.cache.invalidate_tag("user 1").await.unwrap();
    fleet.origin.write();
    let mut load = fleet.origin.hold_next_load();
    let meanwhile = async {
        load.reached().await;
        assert_eq!(
            (node.cache.sweep().await, copies_in_redis(&fleet, "Rose")),
            (Ok(1), 0)
        );
        let release = async {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            load.release();
        };
        tokio::join!(address(&other, "address", 1), release).0
    };
    let (own, shared) = tokio::join!(address(&node, "address", 1), meanwhile);
    assert_eq!(
        (own, fleet.origin.loads(), copies_in_redis(&fleet, "row 2")),
        (shared, 2, 1)
    );
}

#[tokio::test]
async fn a_value_that_cannot_be_judged_is_deleted_and_a_missing_permission_is_named() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    for user in [1, 2] {
        address(&node, "address", user).await;
    }
    for (index, key) in fleet.entry_keys().iter().enumerate() {
        let fields: Vec<(String, Vec<u8>)> = fleet.server.query(&format!("HGETALL {key}"));
        let (field, record) = fields
            .into_iter()
            .find(|it| it.0.starts_with("r:"))
            .unwrap();
        // The first is as release 0.2 wrote it, without its tags.
        let record = String::from_utf8(record).unwrap();
        let record = [record.split(" scopes").next().unwrap(), "damaged"][index];
        redis::cmd("HSET")
            .arg((key, field, record))
            .exec(&mut fleet.server.connect())
            .unwrap();
    }
    assert_eq!(
        (node.cache.sweep().await, fleet.entry_keys().len()),
        (Ok(2), 0)
    );

    address(&node, "address", 3).await;
    fleet.server.command("ACL SETUSER default -hkeys");
    assert!(node.cache.sweep().await.is_err());
    fleet.server.command("ACL SETUSER default -scan");
    assert!(
        node.cache
            .sweep()
            .await
            .unwrap_err()
            .to_string()
            .contains("the ACL lacks +scan")
    );
    assert_eq!(Cache::default().sweep().await, Ok(0));
}

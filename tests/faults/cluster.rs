//! Redis Cluster, through a failover and a migration.

use std::time::Duration;

use stampede::stats::RedisState;
use stampede::{Cache, CacheBuilder, Rules, Tier};
use test_support::{Cluster, Server, block_until, eventually};

use crate::support::{
    Node, PATIENT, Traffic, as_documented_user, blocking, documented_acl, documented_acl_after,
    until_sharing,
};

fn across(cluster: &Cluster) -> CacheBuilder {
    Cache::builder()
        .redis_cluster(cluster.urls())
        .namespace("test")
        .redis_timeout(PATIENT)
}

#[tokio::test(flavor = "multi_thread")]
async fn names_and_arguments_with_braces_or_nothing_hit_and_spread_over_the_nodes() {
    let cluster = blocking(|| Cluster::start(false));
    let (first, second) = (
        Node::ready(across(&cluster)).await,
        Node::ready(across(&cluster)).await,
    );

    for (name, tier) in [
        ("{user}", Tier::Both),
        ("a{}b", Tier::Redis),
        ("}{", Tier::Redis),
    ] {
        cluster
            .nodes
            .iter()
            .for_each(|node| node.command("CONFIG RESETSTAT"));
        let [writer, reader] = [&first, &second].map(|node| {
            node.cache
                .function::<_, u32>(name, Rules::new(Duration::from_secs(60)))
                .tier(tier)
                .build()
                .unwrap()
        });
        for number in 0..40 {
            let key = (["", "{", "}", "{tag}"][number as usize % 4], number);
            writer
                .key(&key)
                .tag(key.0)
                .get(|| async { Ok::<_, ()>(number) })
                .await
                .unwrap();
            assert_eq!(
                reader.key(&key).tag(key.0).get(|| async { Err(()) }).await,
                Ok(number)
            );
        }
        assert!(
            cluster.nodes.iter().all(|node| node.calls("hset") > 0),
            "{name}"
        );

        first.cache.invalidate_tag("{tag}").await.unwrap();
        let peek = async |key: (&str, u32)| reader.key(&key).tag(key.0).entry().peek().await;
        eventually("the tag's keys are gone", async || {
            peek(("{tag}", 3)).await.is_none()
        })
        .await;
        assert_eq!(peek(("{", 1)).await, Some(1));
    }
    for node in &cluster.nodes {
        assert!(
            !node
                .query::<String>("INFO errorstats")
                .contains("CROSSSLOT")
        );
        assert!(
            node.keys()
                .iter()
                .all(|key| node.query::<i64>(&format!("PTTL {key}")) != -1)
        );
    }

    tokio::join!(first.stampede(1, 50, 300), second.stampede(1, 50, 300));
    assert_eq!(first.loads() + second.loads(), 1);
    assert_eq!(
        (first.state(), second.state()),
        (RedisState::Connected, RedisState::Connected)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn when_a_primary_dies_no_call_fails_and_sharing_resumes() {
    let mut cluster = blocking(|| Cluster::start(true));
    let [first, second] =
        [(); 2].map(|()| Node::new(across(&cluster).redis_timeout(Duration::from_secs(1))));
    until_sharing(&first, &second).await;

    let traffic = Traffic::start(&[&first, &second]);
    cluster.nodes[0].kill();
    let promoted = &cluster.nodes[3];
    promoted.command("CONFIG RESETSTAT");
    eventually("the replica takes our writes", async || {
        promoted.calls("evalsha") > 20
    })
    .await;
    traffic.finish(&[&first, &second]).await;
    until_sharing(&first, &second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_slots_migrate_no_call_fails_and_no_value_is_lost() {
    let cluster = blocking(|| Cluster::start(false));
    let (first, second) = (
        Node::ready(across(&cluster)).await,
        Node::ready(across(&cluster)).await,
    );
    let quiet = 1000..1020;
    for key in quiet.clone() {
        first.uncopied(key).await;
    }

    let traffic = Traffic::start(&[&first, &second]);
    blocking(|| {
        block_until("there are keys to move", || {
            cluster.nodes[0].keys().len() > 20
        });
        for key in cluster.nodes[0].keys() {
            migrate(&cluster, &cluster.nodes[0], &cluster.nodes[1], &key);
        }
    });
    traffic.finish(&[&first, &second]).await;

    let loads = second.loads();
    for key in quiet {
        second.uncopied(key).await;
    }
    assert_eq!(second.loads(), loads);
    until_sharing(&first, &second).await;
}

/// Moves the key's slot, with pauses in which clients meet it half moved.
fn migrate(cluster: &Cluster, from: &Server, to: &Server, key: &str) {
    let slot: u16 = from.query(&format!("CLUSTER KEYSLOT {key}"));
    let [from_id, to_id] = [from, to].map(|node| node.query::<String>("CLUSTER MYID"));
    if to
        .try_query::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"))
        .is_err()
    {
        // It went along with an earlier key of the same slot.
        return;
    }
    from.command(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    std::thread::sleep(Duration::from_millis(20));
    for key in from.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 100")) {
        from.command(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port()));
    }
    std::thread::sleep(Duration::from_millis(20));
    for node in [to, from, &cluster.nodes[2]] {
        node.command(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_is_enough_on_a_cluster() {
    let cluster = blocking(|| Cluster::start(false));
    let more = documented_acl_after("On a cluster add");
    for server in &cluster.nodes {
        server.command(&format!("{} {more}", documented_acl()));
    }
    let urls = as_documented_user(cluster.urls());
    let builder = || across(&cluster).redis_cluster(&urls).namespace("shop");
    let (first, second) = (Node::ready(builder()).await, Node::ready(builder()).await);

    until_sharing(&first, &second).await;
    for server in &cluster.nodes {
        assert_eq!(server.query::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

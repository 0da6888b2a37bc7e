//! Redis Cluster, through a failover and a migration.

use std::time::Duration;

use stampede::stats::RedisState;
use stampede::{Rules, Tier};
use test_support::{Cluster, Server, block_until, eventually};

use crate::support::{
    Node, Traffic, across, as_documented_user, blocking, documented_acl, documented_acl_after,
    until_sharing,
};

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
    let builder = across(&cluster)
        .redis_timeout(Duration::from_secs(1))
        .lease(Traffic::LEASE);
    let [first, second] = [(); 2].map(|()| Node::new(builder.clone()));
    until_sharing(&first, &second).await;

    let traffic = Traffic::start(&[&first, &second]);
    cluster.detect_failures();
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
            cluster.migrate(&key, 0, 1);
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

fn id(node: &Server) -> String {
    node.query("CLUSTER MYID")
}

/// Has the primary's replica take over with no loss, and waits until the others know.
fn promote_replica_of(cluster: &Cluster, primary: usize) {
    let replica = &cluster.nodes[3 + primary];
    replica.command("CLUSTER FAILOVER");
    let id = id(replica);
    for node in &cluster.nodes {
        block_until("every node knows of the promotion", || {
            let nodes: String = node.query("CLUSTER NODES");
            nodes
                .lines()
                .any(|line| line.starts_with(&id) && line.contains("master"))
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_seed_does_not_delay_connecting_through_the_others() {
    let cluster = blocking(|| Cluster::start(true));
    for replica in &cluster.nodes[3..] {
        replica.process().freeze();
    }
    // Waiting for a frozen seed would outlast the test.
    let builder = || across(&cluster).redis_timeout(Duration::from_secs(600));
    let frozen_first = || cluster.urls().into_iter().rev().take(4);
    let [first, second] = [(); 2].map(|()| Node::new(builder().redis_cluster(frozen_first())));
    tokio::time::timeout(Duration::from_secs(60), until_sharing(&first, &second))
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn when_the_only_seed_freezes_sharing_resumes_through_nodes_that_it_named() {
    let cluster = blocking(|| Cluster::start(true));
    let builder = across(&cluster)
        .redis_cluster([cluster.nodes[0].url()])
        .redis_timeout(Duration::from_millis(500))
        .lease(Traffic::LEASE);
    let [first, second] = [(); 2].map(|()| Node::new(builder.clone()));
    until_sharing(&first, &second).await;

    cluster.detect_failures();
    cluster.nodes[0].process().freeze();
    first.until_down().await;
    for node in [&first, &second] {
        node.until_connected().await;
    }
    until_sharing(&first, &second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn invalidations_arrive_after_the_node_with_the_subscription_has_left_the_cluster() {
    let cluster = blocking(|| Cluster::start(true));
    let builder = across(&cluster);
    let reader = Node::ready(builder.clone()).await;
    let subscribers = |node: &Server| node.query::<(String, u32)>("PUBSUB NUMSUB test:events").1;
    let leaving = cluster.nodes.iter().position(|node| subscribers(node) == 1);
    let leaving = leaving.unwrap();
    for key in 0..20 {
        reader.get(key).await;
    }

    // What `redis-cli --cluster del-node` does. The node still answers, and hears nothing.
    blocking(|| {
        promote_replica_of(&cluster, leaving);
        let (gone, gone_id) = (&cluster.nodes[leaving], id(&cluster.nodes[leaving]));
        for node in cluster.nodes.iter().filter(|it| it.port() != gone.port()) {
            node.command(&format!("CLUSTER FORGET {gone_id}"));
        }
        gone.command("CLUSTER RESET SOFT");
    });

    let writer = Node::ready(builder).await;
    for key in 0..10 {
        writer.entry(key).invalidate().await.unwrap();
        eventually("the reader drops its copy", async || {
            reader.loads_for(key).await
        })
        .await;
    }
    for key in 10..20 {
        assert!(!reader.loads_for(key).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wrong_kind_of_server_for_the_setting_is_named() {
    let (cluster, server) = blocking(|| (Cluster::start(false), Server::start()));
    let node = Node::new(across(&cluster).redis_cluster([server.url()]));
    let cause = node.cache.ready().await.unwrap_err().to_string();
    assert!(cause.contains("use `redis`"), "{cause}");

    let node = Node::new(across(&cluster).redis(cluster.nodes[0].url()));
    let mut key = 0;
    eventually("the state names `redis_cluster`", async || {
        key += 1;
        node.get(key).await;
        matches!(node.state(), RedisState::Down(cause) if cause.contains("`redis_cluster`"))
    })
    .await;
}

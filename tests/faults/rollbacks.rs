//! Redis loses writes that it had confirmed, in a failover or a restart from a snapshot.

use std::ops::Range;
use std::time::Duration;

use stampede::{CacheBuilder, Tier};
use test_support::{Cluster, Proxy, Sentinels, Server, block_until, eventually};
use tokio::time::sleep;

use crate::rows::{COLD, HOUR, Origin, Rows};
use crate::support::{across, blocking, on, patient, primary_that};

const SHARED: [Tier; 2] = [Tier::Both, Tier::Redis];
const KEYS: Range<u64> = 0..100;
const CHANGED: Range<u64> = 0..50;
const UNCHANGED: Range<u64> = CHANGED.end..KEYS.end;

/// Changes the rows, with another kind of invalidation for each ten.
async fn change(origin: &Origin, writer: &Rows) {
    for key in CHANGED {
        let version = origin.write(key);
        for tier in SHARED {
            let request = writer.request(tier, key);
            match key / 10 {
                0 => writer.cache.invalidate_tag(Rows::tag(key)).await.unwrap(),
                1 => request.entry().invalidate().await.unwrap(),
                2 => request.entry().expire().await.unwrap(),
                3 => request.entry().set(version).await.unwrap(),
                _ => {
                    let load = || async { Ok::<_, ()>(version) };
                    request.refresh_if(true).get(load).await.unwrap();
                }
            }
        }
    }
}

/// `witness` sent or heard the lost invalidations. It must never serve an old value, and must
/// repair Redis for a process that comes later, at no cost to the other entries.
async fn assert_repaired(origin: &Origin, witness: &Rows, newcomer: CacheBuilder) {
    // Unlike a call, `peek` stores nothing that could hide an old entry.
    let old_entries = async |rows: &Rows| {
        let mut old = Vec::new();
        for (key, tier) in CHANGED.flat_map(|key| SHARED.map(|tier| (key, tier))) {
            let value = rows.request(tier, key).entry().peek().await;
            if value.is_some_and(|value| value < origin.version(key)) {
                old.push((key, tier));
            }
        }
        old
    };
    eventually("the witness reads from Redis again", async || {
        assert_eq!(old_entries(witness).await, []);
        let mut found = 0;
        for key in UNCHANGED {
            let entry = witness.request(Tier::Redis, key).entry();
            found += usize::from(entry.peek().await.is_some());
        }
        found == UNCHANGED.count()
    })
    .await;
    assert_eq!(old_entries(witness).await, []);

    let newcomer = Rows::ready(newcomer, origin).await;
    assert_eq!(old_entries(&newcomer).await, []);
    origin.forget_loads();
    for rows in [witness, &newcomer] {
        assert_eq!(rows.old_values(&SHARED, KEYS).await, 0);
    }
    assert_eq!(origin.loads(UNCHANGED), 0);
    assert!(origin.loads(CHANGED) <= SHARED.len() * CHANGED.count());
}

/// Returns once `listener` has heard all that `writer` has sent.
async fn until_heard(origin: &Origin, listener: &Rows, writer: &Rows) {
    listener.get(Tier::Memory, COLD).await;
    origin.write(COLD);
    writer.invalidate(Tier::Memory, COLD).await.unwrap();
    let marker = COLD..COLD + 1;
    listener.until_up_to_date(&[Tier::Memory], marker).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sender_repeats_the_invalidations_that_a_snapshot_undid() {
    let (mut server, origin) = (Server::start(), Origin::default());
    let writer = Rows::ready(on(server.url()), &origin).await;
    writer.warm(&SHARED, KEYS).await;
    server.command("SAVE");
    change(&origin, &writer).await;

    // The same snapshot undoes the repair too.
    for _ in 0..2 {
        blocking(|| server.restart());
        assert_repaired(&origin, &writer, on(server.url())).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_only_heard_the_invalidations_repeats_them() {
    let (mut server, origin) = (Server::start(), Origin::default());
    let writer = Rows::ready(on(server.url()), &origin).await;
    let listener = Rows::ready(on(server.url()), &origin).await;
    listener.warm(&SHARED, KEYS).await;
    server.command("SAVE");
    change(&origin, &writer).await;
    until_heard(&origin, &listener, &writer).await;
    writer.cache.shutdown().await;

    blocking(|| server.restart());
    assert_repaired(&origin, &listener, on(server.url())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollback_is_noticed_although_the_log_has_grown_past_it_and_copies_made_meanwhile_go() {
    let (mut server, origin) = (Server::start(), Origin::default());
    let proxy = Proxy::start(server.port(), 0);
    let writer = Rows::ready(on(proxy.url()), &origin).await;
    writer.warm(&SHARED, KEYS).await;
    server.command("SAVE");
    change(&origin, &writer).await;

    proxy.refuse(true);
    blocking(|| server.restart());
    let unaware = Rows::ready(on(server.url()), &origin).await;
    assert_eq!(unaware.invalidate_keys(COLD..COLD + 500).await, 0);
    let undone = unaware.old_values(&[Tier::Both], CHANGED).await;
    assert_eq!(undone, CHANGED.count());

    proxy.refuse(false);
    assert_repaired(&origin, &writer, on(server.url())).await;
    unaware.until_up_to_date(&SHARED, KEYS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn invalidations_that_never_reached_the_promoted_replica_are_repeated() {
    let (mut primary, origin) = (
        Server::with("repl-diskless-sync-delay 0"),
        Origin::default(),
    );
    let [address, replication] = [(); 2].map(|()| Proxy::start(primary.port(), 0));
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", replication.port()));
    let writer = Rows::ready(on(address.url()), &origin).await;
    writer.warm(&SHARED, KEYS).await;
    blocking(|| until_replicated(&primary, &replica));
    replication.silence(true);
    change(&origin, &writer).await;

    replica.command("REPLICAOF NO ONE");
    address.redirect(replica.port());
    primary.kill();
    assert_repaired(&origin, &writer, on(address.url())).await;
}

fn until_replicated(primary: &Server, replica: &Server) {
    let offset = |server: &Server| {
        let info: redis::InfoDict = server.query("INFO replication");
        info.get::<u64>("master_repl_offset").unwrap()
    };
    block_until("the replica follows", || {
        let info = replica.try_query::<String>("INFO replication");
        info.is_ok_and(|info| info.contains("master_link_status:up"))
    });
    let written = offset(primary);
    block_until("the replica has every write", || offset(replica) >= written);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planned_failover_under_sentinels_undoes_no_invalidation() {
    const ROWS: Range<u64> = 0..1500;
    let (sentinels, origin) = (blocking(Sentinels::start), Origin::default());
    let builder = || patient().redis_sentinel(sentinels.urls(), Sentinels::MASTER);
    let writer = Rows::ready(builder(), &origin).await;
    writer.warm(&[Tier::Both], ROWS).await;
    blocking(|| {
        until_replicated(&sentinels.primary, &sentinels.replica);
        let failover = format!("SENTINEL FAILOVER {}", Sentinels::MASTER);
        block_until("the failover starts", || {
            sentinels.sentinels[0].try_query::<()>(&failover).is_ok()
        });
    });

    let has_moved = || {
        let subscribers = sentinels.replica.try_query("PUBSUB NUMSUB test:events");
        subscribers.is_ok_and(|(_, count): (String, u32)| count > 0)
    };
    let mut written = 0..0;
    while !has_moved() && written.end < ROWS.end {
        origin.write(written.end);
        // An invalidation that fails is queued, and must arrive all the same.
        let _ = writer.invalidate(Tier::Both, written.end).await;
        written.end += 1;
        sleep(Duration::from_millis(10)).await;
    }
    eventually("the cache is on the new primary", async || has_moved()).await;
    writer.until_connected().await;

    let newcomer = Rows::ready(on(sentinels.replica.url()), &origin).await;
    assert_eq!(newcomer.old_values(&[Tier::Both], ROWS).await, 0);
    assert_eq!(writer.old_values(&[Tier::Both], ROWS).await, 0);
    assert_eq!(origin.loads(ROWS), written.count());
}

/// Restarts from a snapshot either the primary that holds the log, or one that does not.
async fn a_cluster_primary_is_repaired(holds_log: bool) {
    let (mut cluster, origin) = (blocking(|| Cluster::start(false)), Origin::default());
    let writer = Rows::ready(across(&cluster), &origin).await;
    writer.warm(&SHARED, KEYS).await;
    let node = primary_that(holds_log, &cluster);
    cluster.nodes[node].command("SAVE");
    change(&origin, &writer).await;

    blocking(|| cluster.nodes[node].restart());
    assert_repaired(&origin, &writer, across(&cluster)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_of_the_cluster_primary_that_holds_the_log_undoes_no_invalidation() {
    a_cluster_primary_is_repaired(true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_of_another_cluster_primary_undoes_no_invalidation() {
    a_cluster_primary_is_repaired(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_failover_that_breaks_no_connection_undoes_no_invalidation() {
    let (cluster, origin) = (blocking(|| Cluster::start(true)), Origin::default());
    // With no heartbeat, only a redirection can show the failover.
    let writer = Rows::ready(across(&cluster).heartbeat(HOUR), &origin).await;
    writer.warm(&SHARED, KEYS).await;
    let node = primary_that(false, &cluster);
    let (primary, replica) = (&cluster.nodes[node], &cluster.nodes[node + 3]);
    blocking(|| until_replicated(primary, replica));
    primary.command("ACL SETUSER default -psync -sync");
    primary.command("CLIENT KILL TYPE replica");
    change(&origin, &writer).await;

    take_over(&cluster, replica).await;
    assert_repaired(&origin, &writer, across(&cluster)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_write_on_the_old_primary_is_repeated_although_another_process_repeated_the_first()
{
    let (primary, origin) = (
        Server::with("repl-diskless-sync-delay 0"),
        Origin::default(),
    );
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port()));
    let [late, early] = [(); 2].map(|()| Proxy::start(primary.port(), 0));
    let writer = Rows::ready(on(late.url()), &origin).await;
    let reader = Rows::ready(on(early.url()), &origin).await;
    reader.warm(&[Tier::Both], KEYS).await;
    blocking(|| until_replicated(&primary, &replica));
    replica.command("REPLICAOF NO ONE");
    let write = async || {
        origin.write(0);
        writer.invalidate(Tier::Both, 0).await.unwrap();
    };
    let fail_over = async |proxy: &Proxy, subscribers: u32| {
        proxy.redirect(replica.port());
        proxy.cut();
        let count = || {
            replica
                .query::<(String, u32)>("PUBSUB NUMSUB test:events")
                .1
        };
        eventually("it has moved", async || count() == subscribers).await;
    };

    write().await;
    until_heard(&origin, &reader, &writer).await;
    fail_over(&early, 1).await;
    eventually("the first write is stored", async || {
        reader.invalidate(Tier::Redis, COLD).await.is_ok() && reader.is_connected()
    })
    .await;
    assert_eq!(reader.get(Tier::Both, 0).await, 1);

    write().await;
    fail_over(&late, 2).await;
    reader.until_up_to_date(&[Tier::Both], KEYS).await;
    assert_eq!(writer.get(Tier::Both, 0).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_primary_that_restarts_empty_is_sent_no_old_invalidation() {
    for holds_log in [true, false] {
        let (mut cluster, origin) = (blocking(|| Cluster::start(false)), Origin::default());
        let rows = Rows::ready(across(&cluster), &origin).await;
        change(&origin, &rows).await;
        assert_eq!(rows.invalidate_keys(KEYS).await, 0);
        // What came after the last heartbeat is sent again to every node.
        let beats = |node: &Server| node.calls("set");
        let before = Vec::from_iter(cluster.nodes.iter().map(beats));
        eventually("each node has had heartbeats", async || {
            (cluster.nodes.iter().zip(&before)).all(|(node, before)| beats(node) >= before + 4)
        })
        .await;
        rows.warm(&[Tier::Both], KEYS).await;

        let node = primary_that(holds_log, &cluster);
        blocking(|| cluster.nodes[node].restart());
        eventually("the cache writes to that node again", async || {
            rows.is_connected() && !cluster.nodes[node].keys().is_empty()
        })
        .await;
        rows.invalidate(Tier::Both, COLD).await.unwrap();
        assert_eq!(rows.old_values(&[Tier::Both], KEYS).await, 0);
        assert_eq!(origin.loads(KEYS), 0, "{holds_log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_primarys_snapshot_from_before_the_sender_started_undoes_no_invalidation() {
    let (mut cluster, origin) = (blocking(|| Cluster::start(false)), Origin::default());
    let earlier = Rows::ready(across(&cluster), &origin).await;
    earlier.warm(&SHARED, KEYS).await;
    earlier.cache.shutdown().await;
    let node = primary_that(false, &cluster);
    cluster.nodes[node].command("SAVE");
    let writer = Rows::ready(across(&cluster), &origin).await;
    change(&origin, &writer).await;

    blocking(|| cluster.nodes[node].restart());
    assert_repaired(&origin, &writer, across(&cluster)).await;
}

/// The first primary that lacks the log gives away the slots of its checkpoint and of half of its entries.
#[tokio::test(flavor = "multi_thread")]
async fn a_reshard_and_then_a_failover_undo_no_invalidation() {
    let (cluster, origin) = (blocking(|| Cluster::start(true)), Origin::default());
    let writer = Rows::ready(across(&cluster), &origin).await;
    writer.warm(&SHARED, KEYS).await;
    let node = primary_that(false, &cluster);
    let (primary, replica) = (&cluster.nodes[node], &cluster.nodes[node + 3]);
    let checkpoints = || primary.query::<Vec<String>>("KEYS test:checkpoint:*");
    eventually("it has a checkpoint", async || checkpoints().len() == 2).await;

    let entries = primary
        .query::<Vec<String>>("KEYS test:Both:*")
        .into_iter()
        .step_by(2);
    for key in checkpoints().into_iter().take(1).chain(entries) {
        cluster.migrate(&key, node, (node + 1) % 3);
        writer.invalidate(Tier::Both, COLD).await.unwrap();
    }
    blocking(|| until_replicated(primary, replica));
    primary.command("ACL SETUSER default -psync -sync");
    primary.command("CLIENT KILL TYPE replica");
    change(&origin, &writer).await;
    // Wherever the checkpoint is now, it is to be later than the invalidations.
    let writes = || {
        cluster.nodes[..3]
            .iter()
            .map(|it| it.calls("set"))
            .collect::<Vec<_>>()
    };
    let before = writes();
    eventually("each node has had checks", async || {
        writes()
            .iter()
            .zip(&before)
            .all(|(now, before)| *now >= before + 4)
    })
    .await;

    take_over(&cluster, replica).await;
    eventually("the failover is noticed", async || {
        replica.calls("eval") > 0
    })
    .await;
    assert_repaired(&origin, &writer, across(&cluster)).await;
}

async fn take_over(cluster: &Cluster, replica: &Server) {
    replica.command("CLUSTER FAILOVER TAKEOVER");
    let id: String = replica.query("CLUSTER MYID");
    let knows = |node: &Server| {
        let nodes: String = node.query("CLUSTER NODES");
        (nodes.lines()).any(|line| line.starts_with(&id) && line.contains("master"))
    };
    eventually("every node knows", async || cluster.nodes.iter().all(knows)).await;
}

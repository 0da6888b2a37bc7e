//! Writes, lagging replicas and `catch_up` between processes.

use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use stampede::{Rules, Tier, after_write};
use test_support::{Proxy, SOON, Worker, eventually, worker_input};

use crate::support::{Down, Fleet, HOUR, Node, TIERS, builder};

const LEASE: Duration = Duration::from_secs(2);
const RECORDS: &str = "HKEYS shop:{log}:writes";

async fn get(node: &Node, tier: Tier, key: u32) -> u32 {
    let rows = node.function(tier, Rules::new(HOUR));
    rows.key(&key).get(|| node.origin.read()).await.unwrap()
}

fn entry(node: &Node, tier: Tier, key: u32) -> stampede::ValueEntry<u32> {
    node.function(tier, Rules::new(HOUR)).key(&key).entry()
}

fn records(fleet: &Fleet) -> usize {
    let fields: Vec<String> = fleet.server.query(RECORDS);
    fields.iter().filter(|field| field.ends_with(':')).count()
}

#[tokio::test]
async fn a_writer_that_is_killed_in_its_commit_is_finished_by_a_running_process_or_by_the_next_to_start()
 {
    if let Some(input) = worker_input() {
        let (url, keys) = input.split_once(' ').unwrap();
        let cache = builder(url).lease(LEASE).build().unwrap();
        let node = Node {
            cache,
            origin: Default::default(),
        };
        let entries = (0..keys.parse().unwrap()).map(|key| entry(&node, Tier::Both, key));
        let commit = async {
            println!("committing");
            pending::<()>().await;
        };
        return node.cache.write().entries(entries).run(commit).await;
    }
    // A long list is recorded as its function.
    for (keys, has_witness) in [(1, true), (1, false), (5000, true)] {
        let fleet = Fleet::start();
        let reader = fleet.node().await;
        assert_eq!(get(&reader, Tier::Both, keys - 1).await, 1);
        // What the record does not name stays.
        let name = if keys == 1 { "row" } else { "other" };
        let others = reader
            .cache
            .function::<u32, u32>(name, Rules::new(HOUR))
            .build()
            .unwrap();
        others
            .key(&keys)
            .get(async || Ok::<_, Down>(7))
            .await
            .unwrap();
        let mut writer = Worker::start(&format!("{} {keys}", fleet.server.url()));
        writer.hear("committing");
        fleet.origin.write();
        if !has_witness {
            reader.cache.shutdown().await;
        }
        drop(writer);

        if has_witness {
            eventually("the write is finished", async || {
                get(&reader, Tier::Both, keys - 1).await == 2
            })
            .await;
        } else {
            tokio::time::sleep(LEASE + Duration::from_millis(100)).await;
            assert_eq!(get(&fleet.node().await, Tier::Both, 0).await, 2);
            continue;
        }
        eventually("its record is gone", async || records(&fleet) == 0).await;
        assert_eq!(
            (others.key(&keys).entry().peek().await, fleet.origin.loads()),
            (Some(7), 2)
        );
    }
}

#[tokio::test]
async fn a_write_that_goes_on_holds_only_its_record_and_one_that_ends_leaves_none() {
    let fleet = Fleet::start();
    let (node, other) = (
        fleet
            .node_with(builder(&fleet.server.url()).lease(LEASE))
            .await,
        fleet.node().await,
    );
    get(&other, Tier::Both, 0).await;
    let commit = async {
        assert_eq!(get(&other, Tier::Both, 1).await, 1);
        tokio::time::sleep(LEASE * 2).await;
        get(&other, Tier::Both, 0).await;
        assert_eq!((records(&fleet), fleet.origin.loads()), (1, 2));
        fleet.assert_every_key_expires();
        fleet.origin.write();
    };
    node.cache
        .write()
        .entries([0, 1].map(|key| entry(&node, Tier::Both, key)))
        .run(commit)
        .await;
    other.cache.catch_up().await.unwrap();
    assert_eq!(get(&other, Tier::Both, 0).await, 2);
    eventually("its record is gone", async || records(&fleet) == 0).await;
    tokio::time::sleep(LEASE / 2).await;
    assert_eq!(records(&fleet), 0);
}

#[tokio::test]
async fn a_write_with_no_rival_stores_its_value_for_every_process() {
    for lag in [Duration::ZERO, LEASE] {
        let fleet = Fleet::start();
        let start = || fleet.node_with(builder(&fleet.server.url()).replica_lag(lag));
        let (writer, reader) = (start().await, start().await);
        let write = writer.cache.write().set(entry(&writer, Tier::Both, 0), 9);
        write.run(async { Ok::<_, Down>(()) }).await.unwrap();
        assert_eq!(
            (get(&reader, Tier::Both, 0).await, fleet.origin.loads()),
            (9, 0)
        );
        eventually("its record is gone", async || records(&fleet) == 0).await;
    }
}

#[tokio::test]
async fn a_write_takes_its_value_back_for_a_rival_whose_message_has_not_come() {
    let fleet = Fleet::start();
    let ((late, proxy), rival) = (fleet.proxied_node().await, fleet.node().await);
    proxy.delay_messages(Duration::from_secs(1));
    let commit = async {
        let write = rival.cache.write().set(entry(&rival, Tier::Redis, 0), 2);
        write.run(async { Ok::<_, Down>(()) }).await
    };
    late.cache
        .write()
        .set(entry(&late, Tier::Redis, 0), 1)
        .run(commit)
        .await
        .unwrap();
    assert_eq!(entry(&rival, Tier::Redis, 0).peek().await, None);
}

#[tokio::test]
async fn a_process_that_cannot_reach_redis_takes_every_load_for_one_after_a_write() {
    let mut fleet = Fleet::start();
    let node = fleet
        .node_with(builder(&fleet.server.url()).replica_lag(Duration::from_millis(1)))
        .await;
    let rows = node.function(Tier::Both, Rules::new(HOUR));
    let is_after_write = async || {
        let key = fastrand::u64(..);
        rows.key(&key)
            .get(async || Ok::<_, Down>(after_write().into()))
            .await
            == Ok(1)
    };
    eventually("it knows of no write", async || !is_after_write().await).await;
    fleet.server.kill();
    assert!(is_after_write().await);
}

#[tokio::test]
async fn invalidate_if_on_a_copy_spares_the_load_that_another_process_has_begun() {
    let fleet = Fleet::start();
    let (holder, loader) = (fleet.node().await, fleet.node().await);
    get(&holder, Tier::Both, 0).await;
    fleet
        .server
        .command(&format!("DEL {}", fleet.entry_keys()[0]));
    let mut hold = fleet.origin.hold_next_load();
    let invalidate = async {
        hold.reached().await;
        let entry = entry(&holder, Tier::Both, 0);
        let taken = join_all([(); 2].map(|()| entry.invalidate_if(|_| true))).await;
        assert_eq!(taken.iter().filter(|it| **it == Ok(true)).count(), 1);
        assert_eq!(fleet.entry_keys().len(), 1);
        hold.release();
    };
    tokio::join!(get(&loader, Tier::Both, 0), invalidate);
    get(&holder, Tier::Both, 0).await;
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn past_ten_thousand_open_writes_the_rest_share_records() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    let opened = tokio::sync::watch::Sender::new(0);
    let mut writes = tokio::task::JoinSet::new();
    for key in 0..10_500 {
        let opened = opened.clone();
        let commit = async move {
            opened.send_modify(|count| *count += 1);
            pending::<()>().await;
        };
        writes.spawn(
            node.cache
                .write()
                .entry(entry(&node, Tier::Both, key))
                .run(commit),
        );
    }
    opened
        .subscribe()
        .wait_for(|opened| *opened == 10_500)
        .await
        .unwrap();
    assert!(
        (10_001..10_010).contains(&records(&fleet)),
        "{}",
        records(&fleet)
    );
}

#[tokio::test]
async fn a_write_is_recorded_before_its_commit_and_redis_never_fails_it() {
    let mut fleet = Fleet::start();
    let (node, proxy) = fleet.proxied_node().await;
    get(&node, Tier::Both, 0).await;
    // Redis gets to know the script.
    node.cache.invalidate_tag("unused").await.unwrap();
    // With replies held back, it cannot get as far as its commit.
    proxy.hold_replies(true);
    let commit = async { proxy.hold_replies(true) };
    let mut write = Box::pin(
        node.cache
            .write()
            .entry(entry(&node, Tier::Both, 0))
            .run(commit),
    );
    tokio::select! {
        () = &mut write => unreachable!("it has had no reply"),
        _ = eventually("it is recorded", async || records(&fleet) == 1) => {}
    }
    proxy.hold_replies(false);
    tokio::select! {
        () = &mut write => unreachable!("it has had one reply"),
        _ = eventually("the entry is deleted", async || fleet.entry_keys().is_empty()) => {}
    }

    fleet.origin.write();
    fleet.server.kill();
    proxy.cut();
    write.await;
    let began = Instant::now();
    let result = node
        .cache
        .write()
        .set(entry(&node, Tier::Both, 0), 9)
        .run(async { Ok::<_, Down>(7) })
        .await;
    assert!(result == Ok(7) && began.elapsed() < SOON);
    assert_eq!(get(&node, Tier::Both, 0).await, 2);
    node.cache.catch_up().await.unwrap_err();
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_processes_that_commit_and_set_one_row_the_earlier_never_wins() {
    for (tier, is_plain) in TIERS
        .into_iter()
        .flat_map(|tier| [(tier, true), (tier, false)])
    {
        let fleet = Fleet::start();
        let proxy = Proxy::start(fleet.server.port(), 1);
        proxy.delay(Duration::from_millis(3));
        let nodes = [
            fleet.node().await,
            fleet.node_with(builder(&proxy.url())).await,
        ];
        let race = async |key| {
            let row = std::sync::Mutex::new(0);
            let write = async |(node, value): (&Node, u32)| {
                let commit = async {
                    *row.lock().unwrap() = value;
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
                    Ok::<_, stampede::Error>(())
                };
                match is_plain {
                    true => commit.await.and(entry(node, tier, key).set(value).await),
                    false => {
                        node.cache
                            .write()
                            .set(entry(node, tier, key), value)
                            .run(commit)
                            .await
                    }
                }
            };
            join_all(nodes.iter().zip([1, 2]).map(write))
                .await
                .into_iter()
                .for_each(Result::unwrap);
            row.into_inner().unwrap()
        };
        let rows = join_all((0..60).map(race)).await;
        for node in &nodes {
            node.cache.catch_up().await.unwrap();
            for (key, &row) in (0..).zip(&rows) {
                assert!(
                    entry(node, tier, key)
                        .peek()
                        .await
                        .is_none_or(|it| it == row),
                    "{tier:?}, {is_plain}"
                );
            }
        }
    }
}

#[tokio::test]
async fn what_is_loaded_within_the_lag_ends_with_it_though_the_writer_has_left_and_its_message_is_late()
 {
    const LAG: Duration = Duration::from_secs(2);
    let fleet = Fleet::start();
    let proxy = Proxy::start(fleet.server.port(), 0);
    let lagging = |url: String| builder(&url).replica_lag(LAG);
    let reader = fleet.node_with(lagging(proxy.url()).heartbeat(HOUR)).await;
    let get = async |key: u32, replica: u32| {
        let rows = reader.function(Tier::Redis, Rules::new(HOUR));
        let load = async || Ok::<_, Down>((replica << 1) + u32::from(after_write()));
        let found = rows.key(&key).get(load).await.unwrap();
        (found >> 1, found & 1 == 1)
    };
    // It cannot know what was invalidated just before it started.
    let mut key = 0;
    eventually("the reader knows that there was no write", async || {
        key += 1;
        get(key, 1).await == (1, false)
    })
    .await;

    proxy.delay_messages(Duration::from_millis(300));
    let writer = fleet.node().await;
    entry(&writer, Tier::Redis, key).invalidate().await.unwrap();
    let first = get(key, 1).await;
    writer.cache.shutdown().await;
    assert_eq!(first, (1, true));
    tokio::time::sleep(LAG + Duration::from_millis(50)).await;
    assert_eq!(
        (get(key, 2).await, get(key, 3).await),
        ((2, false), (2, false))
    );
}

#[tokio::test]
async fn catch_up_brings_what_no_message_has_and_calls_that_come_together_share_it() {
    let fleet = Fleet::start();
    fleet
        .server
        .command("ACL SETUSER deaf on >password ~* &* +@all -subscribe");
    let url = fleet.server.url().replace("//", "//deaf:password@");
    let cache = builder(&url).heartbeat(HOUR).build().unwrap();
    let (reader, writer) = (
        Node {
            cache,
            origin: fleet.origin.clone(),
        },
        fleet.quiet_node().await,
    );
    assert_eq!(get(&reader, Tier::Both, 0).await, 1);
    fleet.origin.write();
    entry(&writer, Tier::Both, 0).invalidate().await.unwrap();
    assert_eq!(get(&reader, Tier::Both, 0).await, 1);

    fleet.server.command("CONFIG RESETSTAT");
    join_all((0..500).map(|_| reader.cache.catch_up()))
        .await
        .into_iter()
        .for_each(Result::unwrap);
    assert!(
        fleet.server.calls("eval") < 100,
        "{}",
        fleet.server.calls("eval")
    );
    assert_eq!(get(&reader, Tier::Both, 0).await, 2);

    fleet.server.command("DEL shop:{log}");
    let error = reader.cache.catch_up().await.unwrap_err().to_string();
    assert!(error.contains("Redis has lost some"), "{error}");
}

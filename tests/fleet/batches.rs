//! Lists of keys, across caches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stampede::{Function, Rules, Tier};
use test_support::{Cluster, eventually};
use tokio::task::JoinSet;

use crate::support::{Down, Fleet, HOUR, Node, builder};

#[derive(Clone)]
struct Table {
    node: Node,
    rows: Function<u32, Option<u32>>,
    runs: Runs,
}

type Runs = Arc<Mutex<Vec<Vec<u32>>>>;

impl Table {
    fn new(node: Node, tier: Tier, runs: &Runs) -> Self {
        let rows = node
            .cache
            .function("row", Rules::new(HOUR))
            .tier(tier)
            .build()
            .unwrap();
        Self {
            node,
            rows,
            runs: runs.clone(),
        }
    }

    async fn get(self, ids: Vec<u32>) -> HashMap<u32, u32> {
        let query = |ids: Vec<u32>| async {
            self.runs.lock().unwrap().push(ids.clone());
            let row = self.node.origin.read().await?;
            tokio::time::sleep(Duration::from_millis(5)).await;
            Ok::<_, Down>(ids.into_iter().map(move |id| (id, row)))
        };
        self.rows
            .keys(ids)
            .tags(|id| [format!("row:{id}")])
            .gather()
            .get(query)
            .await
            .unwrap()
    }
}

async fn assert_each_id_is_loaded_once(nodes: Vec<Node>) {
    let (runs, mut random) = (Runs::default(), fastrand::Rng::with_seed(1));
    let tables = Vec::from_iter(
        nodes
            .into_iter()
            .map(|node| Table::new(node, Tier::Both, &runs)),
    );
    let call = |table: &Table| {
        let length = if random.bool() { 100 } else { 1 };
        let (table, ids) = (
            table.clone(),
            Vec::from_iter((0..length).map(|_| random.u32(..500))),
        );
        async move {
            let found = table.get(ids.clone()).await;
            assert!(ids.iter().all(|id| found.get(id) == Some(&1)));
        }
    };
    tables
        .iter()
        .cycle()
        .take(60)
        .map(call)
        .collect::<JoinSet<_>>()
        .join_all()
        .await;
    let mut loaded = runs.lock().unwrap().concat();
    loaded.sort_unstable();
    assert!(loaded.len() > 400 && loaded.windows(2).all(|pair| pair[0] != pair[1]));
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_and_single_calls_that_overlap_load_each_id_once_across_caches() {
    let fleet = Fleet::start();
    let (a, b, c, d) = tokio::join!(fleet.node(), fleet.node(), fleet.node(), fleet.node());
    assert_each_id_is_loaded_once(vec![a, b, c, d]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_holds_on_a_cluster_with_keys_on_every_node() {
    let (fleet, cluster) = (Fleet::start(), Cluster::start(false));
    let node = || fleet.node_with(builder(&fleet.server.url()).redis_cluster(cluster.urls()));
    assert_each_id_is_loaded_once(vec![node().await, node().await, node().await]).await;
    for node in &cluster.nodes {
        assert!(
            node.keys()
                .iter()
                .filter(|key| key.contains(":row:"))
                .count()
                > 100
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_holds_in_one_process_with_redis_down() {
    let mut fleet = Fleet::start();
    let node = fleet.node().await;
    fleet.server.kill();
    assert_each_id_is_loaded_once(vec![node]).await;
}

#[tokio::test]
async fn a_cold_list_takes_three_round_trips_and_one_that_is_in_redis_one() {
    let (fleet, runs) = (Fleet::start(), Runs::default());
    for round_trips in [3, 1] {
        let (node, proxy) = fleet.proxied_node().await;
        let table = Table::new(node, Tier::Both, &runs);
        // A function's first load also sends its scripts and its line of the catalogue.
        table.clone().get(vec![100 + round_trips as u32]).await;
        table.node.settle().await;
        // Short enough for each pipeline to come in one piece.
        let before = proxy.requests();
        // A clone, since a cache that is dropped sends one more request.
        assert_eq!(table.clone().get(Vec::from_iter(0..20)).await.len(), 20);
        assert_eq!(proxy.requests() - before, round_trips);
    }
    assert_eq!(fleet.origin.loads(), 3);
}

#[tokio::test]
async fn a_write_in_another_cache_during_a_batch_voids_only_its_own_item() {
    for tier in [Tier::Both, Tier::Redis] {
        let (fleet, runs) = (Fleet::start(), Runs::default());
        let (loader, writer) = (
            Table::new(fleet.node().await, tier, &runs),
            Table::new(fleet.node().await, tier, &runs),
        );
        let mut load = fleet.origin.hold_next_load();
        let earlier = tokio::spawn(loader.clone().get(vec![1, 2, 3, 4]));
        load.reached().await;
        fleet.origin.write();
        stampede::invalidate_all([writer.rows.key(&2).entry()])
            .await
            .unwrap();
        writer.node.cache.invalidate_tags(["row:3"]).await.unwrap();
        load.release();
        earlier.await.unwrap();

        loader.node.catch_up_with(&writer.node).await;
        for table in [writer, loader] {
            assert_eq!(
                table.get(vec![1, 2, 3, 4]).await,
                [(1, 1), (2, 2), (3, 2), (4, 1)].into()
            );
        }
    }
}

#[tokio::test]
async fn a_batch_keeps_all_its_locks_past_their_lease_and_frees_them_when_it_is_cancelled() {
    const LEASE: Duration = Duration::from_secs(2);
    let (fleet, runs) = (Fleet::start(), Runs::default());
    let table = async || {
        Table::new(
            fleet
                .node_with(builder(&fleet.server.url()).lease(LEASE))
                .await,
            Tier::Both,
            &runs,
        )
    };
    let mut load = fleet.origin.hold_next_load();
    let holder = tokio::spawn(table().await.get(Vec::from_iter(0..50)));
    load.reached().await;
    let waiter = tokio::spawn(table().await.get(Vec::from_iter(0..50)));
    tokio::time::sleep(LEASE * 3 / 2).await;
    assert_eq!(fleet.origin.loads(), 1);

    holder.abort();
    eventually("the waiter has loaded", async || waiter.is_finished()).await;
    assert_eq!(runs.lock().unwrap().concat().len(), 100);
}

#[tokio::test]
async fn batches_in_two_caches_that_each_need_an_item_of_the_other_do_not_wait_out_patience() {
    /// A node's parent is half its number.
    #[stampede::cached(ttl = "1h", batch(id in ids), skip(node), cache = node.cache)]
    async fn depths(node: &Node, ids: Vec<u32>) -> HashMap<u32, u32> {
        node.origin.read().await.unwrap();
        let parents = ids.iter().filter(|id| **id > 1).map(|id| id / 2);
        let parents = Box::pin(depths(node, parents.collect())).await;
        let depth = |id: u32| parents.get(&(id / 2)).map_or(0, |depth| depth + 1);
        ids.into_iter().map(|id| (id, depth(id))).collect()
    }

    let fleet = Fleet::start();
    let node = || fleet.node_with(builder(&fleet.server.url()).patience(HOUR));
    let (a, b) = (node().await, node().await);
    let mut loads = [(); 2].map(|()| fleet.origin.hold_next_load());
    let both_locked = async move {
        loads[0].reached().await;
        loads[1].reached().await;
    };
    let lists = async {
        tokio::join!(
            depths(&a, vec![8, 18]),
            depths(&b, vec![9, 16]),
            both_locked
        )
    };
    let (first, second, ()) = tokio::time::timeout(Duration::from_secs(20), lists)
        .await
        .unwrap();
    assert_eq!((first[&18], second[&16]), (4, 4));
}

#[tokio::test]
async fn a_long_list_locks_only_the_ids_of_the_run_at_hand() {
    let fleet = Fleet::start();
    let list = async |ids: std::ops::Range<u32>| {
        let node = fleet
            .node_with(builder(&fleet.server.url()).patience(HOUR))
            .await;
        let rows = node.cache.function("row", Rules::new(HOUR).batch_size(10));
        let query = async |ids: Vec<u32>| {
            let row = node.origin.read().await?;
            Ok::<_, Down>(ids.into_iter().map(move |id| (id, row)))
        };
        rows.build().unwrap().keys(ids).get(query).await.unwrap()
    };
    let mut first_run = fleet.origin.hold_next_load();
    let other = async {
        first_run.reached().await;
        let last_ids = tokio::time::timeout(Duration::from_secs(20), list(90..100));
        assert_eq!(last_ids.await.unwrap().len(), 10);
        first_run.release();
    };
    let (found, ()) = tokio::join!(list(0..100), other);
    assert_eq!((found.len(), fleet.origin.loads()), (100, 10));
}

#[tokio::test]
async fn invalidate_all_reaches_every_copy_and_dependent_value_in_few_commands() {
    const IDS: u32 = 2500;
    let (fleet, runs) = (Fleet::start(), Runs::default());
    let writer = Table::new(fleet.quiet_node().await, Tier::Both, &runs);
    let reader = Table::new(fleet.quiet_node().await, Tier::Both, &runs);
    let pages = reader
        .node
        .cache
        .function::<u32, u32>("page", Rules::new(HOUR));
    let pages = pages.tier(Tier::Redis).build().unwrap();
    let page = async |id: u32| {
        let render = async || Ok::<_, Down>(reader.clone().get(vec![id]).await[&id]);
        pages.key(&id).get(render).await.unwrap()
    };
    reader.clone().get(Vec::from_iter(0..=IDS)).await;
    for id in (0..20).chain([IDS]) {
        page(id).await;
    }

    fleet.origin.write();
    let work = fleet.work();
    let entries = (0..IDS).map(|id| writer.rows.key(&id).entry());
    stampede::invalidate_all(entries).await.unwrap();
    let commands = fleet.work() - work;
    assert!(commands < u64::from(IDS) / 5, "{commands}");

    reader.node.catch_up_with(&writer.node).await;
    for id in 0..20 {
        assert_eq!(page(id).await, 2);
    }
    let rows = reader.clone().get(Vec::from_iter(0..=IDS)).await;
    assert!((0..IDS).all(|id| rows[&id] == 2));
    assert_eq!((rows[&IDS], page(IDS).await), (1, 1));
}

#[tokio::test]
async fn a_list_whose_body_fails_just_as_its_timeout_ends_gets_that_error() {
    const TIMEOUT: Duration = Duration::from_millis(20);
    let fleet = Fleet::start();
    let (node, proxy) = fleet.proxied_node().await;
    proxy.latency(TIMEOUT / 4);
    let rules = Rules::new(HOUR).batch_size(1).stale_if_error(HOUR);
    let rows = node
        .cache
        .function::<u32, Option<u32>>("row", rules)
        .build()
        .unwrap();
    let query = async |_| {
        std::thread::sleep(2 * TIMEOUT);
        Err::<Vec<_>, _>(std::io::Error::other("its own"))
    };
    let result = rows
        .keys([1, 2])
        .get_with(stampede::Errors::new().timeout(TIMEOUT), query);
    assert_eq!(result.await.unwrap_err().to_string(), "its own");
}

#[tokio::test]
async fn a_list_that_is_due_and_gets_no_permit_tries_for_one_only_once() {
    let fleet = Fleet::start();
    let node = fleet.quiet_node().await;
    let rules = Rules::new(HOUR).strategy(stampede::Strategy::Stale { window: None });
    let rows = node
        .cache
        .function("row", rules.batch_size(1).max_concurrency(1));
    let rows: Function<u32, Option<u32>> = rows.build().unwrap();
    let query = async |ids: Vec<u32>| Ok::<_, Down>([(ids[0], node.origin.read().await?)]);
    rows.keys(0..50).get(query).await.unwrap();
    for id in 0..50 {
        rows.key(&id).entry().expire().await.unwrap();
    }
    let mut load = fleet.origin.hold_next_load();
    let due = async {
        load.reached().await;
        let before = fleet.server.calls("eval");
        assert_eq!(rows.keys(0..50).get(query).await.unwrap().len(), 50);
        let scripts = fleet.server.calls("eval") - before;
        assert!(scripts < 10, "{scripts}");
        load.release();
    };
    tokio::join!(rows.keys([50]).get(query), due).0.unwrap();
}

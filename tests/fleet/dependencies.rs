//! Values made from other values, across caches and tiers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use stampede::{Cache, Function, Rules, Strategy, Tier};
use test_support::{Cluster, Proxy, eventually};

use crate::support::{Down, Fleet, HOUR, NAMESPACE, Node, TIERS, builder};

/// One node's pages and prices. A page is its price, and `rendered` counts the pages made.
#[derive(Clone)]
struct Shop {
    prices: Function<u32, u32>,
    pages: Function<u32, u32>,
    rendered: Arc<AtomicU32>,
}

impl Shop {
    fn new(node: &Node, [inner, outer]: [Tier; 2], strategy: Strategy) -> Self {
        let function = |name, tier| {
            node.cache
                .function(name, Rules::new(HOUR).strategy(strategy))
                .tier(tier)
                .build()
                .unwrap()
        };
        Self {
            prices: function("price", inner),
            pages: function("page", outer),
            rendered: Arc::default(),
        }
    }

    fn plain(node: &Node) -> Self {
        Self::new(node, [Tier::Both; 2], Strategy::Lock)
    }

    async fn page(&self, id: u32, row: impl Future<Output = Result<u32, Down>>) -> u32 {
        let render = async || {
            self.rendered.fetch_add(1, SeqCst);
            self.prices
                .key(&id)
                .tag(format!("price:{id}"))
                .get(|| row)
                .await
        };
        self.pages.key(&id).get(render).await.unwrap()
    }

    fn price_entry(&self, id: u32) -> stampede::ValueEntry<u32> {
        self.prices.key(&id).tag(format!("price:{id}")).entry()
    }
}

async fn assert_every_change_reaches_the_outer_value(nodes: [Node; 2]) {
    let ([writer, reader], mut id) = (&nodes, 0);
    for tiers in TIERS
        .into_iter()
        .flat_map(|inner| TIERS.map(|outer| [inner, outer]))
    {
        let [here, there] = [writer, reader].map(|node| Shop::new(node, tiers, Strategy::Lock));
        for way in 0..6 {
            id += 1;
            let old = here.page(id, writer.origin.read()).await;
            assert_eq!(there.page(id, reader.origin.read()).await, old);
            let (new, entry) = (writer.origin.write(), here.price_entry(id));
            match way {
                0 => entry.invalidate().await,
                1 => entry
                    .invalidate_if(|_| true)
                    .await
                    .map(|done| assert!(done)),
                2 => entry.set(new).await,
                3 => writer.cache.invalidate_tag(format!("price:{id}")).await,
                4 => entry.clear_function().await,
                _ => entry.expire().await,
            }
            .unwrap();
            reader.catch_up_with(writer).await;
            let pages = [
                there.page(id, reader.origin.read()).await,
                here.page(id, writer.origin.read()).await,
            ];
            assert_eq!(pages, [new; 2], "way {way} in {tiers:?}");
        }
    }
}

#[tokio::test]
async fn every_change_of_an_inner_value_reaches_the_outer_in_every_tier_and_cache() {
    let fleet = Fleet::start();
    assert_every_change_reaches_the_outer_value([fleet.node().await, fleet.node().await]).await;
    fleet.assert_every_key_expires();
}

#[tokio::test]
async fn the_same_holds_on_a_cluster() {
    let (fleet, cluster) = (Fleet::start(), Cluster::start(false));
    let node = || fleet.node_with(builder(&fleet.server.url()).redis_cluster(cluster.urls()));
    assert_every_change_reaches_the_outer_value([node().await, node().await]).await;
}

#[tokio::test]
async fn an_outer_value_outlives_the_eviction_and_reloading_of_an_inner_one_and_unrelated_writes() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    let shop = Shop::plain(&node);
    shop.page(7, node.origin.read()).await;
    fleet.origin.write();
    let price_key = fleet
        .entry_keys()
        .into_iter()
        .find(|key| key.contains(":price:"));
    fleet.server.command(&format!("DEL {}", price_key.unwrap()));
    let forced = shop.prices.key(&7).tag("price:7").refresh_if(true);
    assert_eq!(forced.get(|| node.origin.read()).await, Ok(2));
    shop.price_entry(8).invalidate().await.unwrap();
    node.cache.invalidate_tag("price:8").await.unwrap();

    for shop in [shop, Shop::plain(&fleet.node().await)] {
        assert_eq!(shop.page(7, node.origin.read()).await, 1);
    }
}

#[tokio::test]
async fn after_expire_the_outer_value_in_redis_is_stale_and_not_gone() {
    let fleet = Fleet::start();
    let stale = |node: &Node| Shop::new(node, [Tier::Both; 2], Strategy::Stale { window: None });
    let writer = stale(&fleet.node().await);
    writer.page(7, fleet.origin.read()).await;
    fleet.origin.write();
    writer.price_entry(7).expire().await.unwrap();

    let reader = stale(&fleet.node().await);
    assert_eq!(reader.pages.key(&7).entry().peek().await, Some(1));
    assert_eq!(reader.page(7, fleet.origin.read()).await, 2);
}

#[tokio::test]
async fn a_value_with_a_thousand_dependencies_is_shared_and_checked_in_one_more_round_trip() {
    let fleet = Fleet::start();
    let page = async |cache: &Cache, loads: &AtomicU32| {
        let rows = cache
            .function::<u32, Option<u32>>("row", Rules::new(HOUR))
            .build()
            .unwrap();
        let pages = cache
            .function::<(), usize>("page", Rules::new(HOUR))
            .build()
            .unwrap();
        let render = async || {
            loads.fetch_add(1, SeqCst);
            let all = rows.keys(0..1000).tags(|id| [format!("row:{id}")]);
            Ok::<_, Down>(
                all.get(async |ids| Ok(ids.into_iter().map(|id| (id, id))))
                    .await?
                    .len(),
            )
        };
        assert_eq!(pages.key(&()).get(render).await, Ok(1000));
    };
    let (writer, (reader, proxy), loads) = (
        fleet.node().await,
        fleet.proxied_node().await,
        AtomicU32::new(0),
    );
    page(&writer.cache, &loads).await;
    fleet.server.command("CONFIG RESETSTAT");
    let before = proxy.round_trips();
    page(&reader.cache, &loads).await;
    assert_eq!(proxy.round_trips() - before, 2);
    assert_eq!((loads.load(SeqCst), fleet.server.calls("mget")), (1, 1));

    writer.cache.invalidate_tag("row:999").await.unwrap();
    page(&fleet.node().await.cache, &loads).await;
    assert_eq!(loads.load(SeqCst), 2);
}

/// The renderer has a copy of each price, and hears of each write up to 10 ms late.
#[tokio::test(flavor = "multi_thread")]
async fn no_write_that_is_aimed_at_the_outer_load_leaves_an_old_value() {
    const LANES: u32 = 100;
    let writes: u32 = std::env::var("AIMED_WRITES").map_or(1000, |text| text.parse().unwrap());
    let fleet = Fleet::start();
    let proxy = Proxy::start(fleet.server.port(), 0);
    let (renderer, writer) = (
        fleet.node_with(builder(&proxy.url())).await,
        fleet.node().await,
    );
    proxy.delay_messages(Duration::from_millis(10));

    let lane = |lane: u32| {
        let (renderer, writer, cache) = (
            Shop::plain(&renderer),
            Shop::plain(&writer),
            writer.cache.clone(),
        );
        async move {
            let mut random = fastrand::Rng::with_seed(lane.into());
            for id in (lane..writes).step_by(LANES as usize) {
                let (row, tag) = (AtomicU32::new(0), format!("price:{id}"));
                let read = async || Ok(row.load(SeqCst));
                renderer.prices.key(&id).tag(&tag).get(read).await.unwrap();
                let [write_after, render_after] =
                    [(); 2].map(|()| tokio::time::sleep(Duration::from_millis(random.u64(..15))));
                let write = async {
                    write_after.await;
                    row.store(1, SeqCst);
                    if id % 2 == 0 {
                        writer.price_entry(id).invalidate().await
                    } else {
                        cache.invalidate_tag(&tag).await
                    }
                };
                let render = async {
                    render_after.await;
                    renderer.page(id, read()).await
                };
                tokio::join!(write, render).0.unwrap();
            }
        }
    };
    (0..LANES)
        .map(lane)
        .collect::<tokio::task::JoinSet<_>>()
        .join_all()
        .await;

    renderer.catch_up_with(&writer).await;
    for shop in [Shop::plain(&fleet.node().await), Shop::plain(&renderer)] {
        for id in 0..writes {
            assert_eq!(
                shop.pages.key(&id).entry().peek().await.unwrap_or(1),
                1,
                "page {id}"
            );
        }
    }
}

#[tokio::test]
async fn a_tag_from_the_value_reaches_it_in_redis_and_in_other_caches() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    let get = async |node: &Node| {
        let rows = node.function(
            Tier::Both,
            Rules::new(HOUR).tags_from(|row| [format!("owner:{row}")]),
        );
        rows.key(&7).get(|| node.origin.read()).await.unwrap()
    };
    assert_eq!((get(&a).await, get(&b).await), (1, 1));
    fleet.origin.write();
    a.cache.invalidate_tag("owner:2").await.unwrap();
    assert_eq!(get(&fleet.node().await).await, 1);
    a.cache.invalidate_tag("owner:1").await.unwrap();
    eventually("the copy is dropped", async || get(&b).await == 2).await;
    assert!(
        fleet
            .server
            .keys()
            .iter()
            .all(|key| key.starts_with(NAMESPACE) && !key.contains("owner"))
    );
}

#[tokio::test]
async fn a_value_made_from_one_that_was_expired_when_already_stale_is_not_fresh() {
    let fleet = Fleet::start();
    let (writer, reader) = (fleet.node().await, fleet.node().await);
    let shop = |node| Shop::new(node, [Tier::Redis; 2], Strategy::Stale { window: None });
    let (written, read) = (shop(&writer), shop(&reader));
    let price = || written.prices.key(&1).tag("price:1");
    price().get(|| fleet.origin.read()).await.unwrap();
    fleet.shift_lives(-3700);
    fleet.origin.write();
    written.price_entry(1).expire().await.unwrap();

    // Another caller is refreshing the price, so the page is made from the old one.
    let mut load = fleet.origin.hold_next_load();
    let refresh = price().get(|| fleet.origin.read());
    let page = async {
        load.reached().await;
        assert_eq!(read.page(1, fleet.origin.read()).await, 1);
        load.release();
    };
    tokio::join!(refresh, page).0.unwrap();
    assert_eq!(read.page(1, fleet.origin.read()).await, 2);
}

#[tokio::test]
async fn a_cache_waits_out_only_two_loads_of_another_whose_dependency_keeps_changing() {
    let fleet = Fleet::start();
    let (near, (far, proxy)) = (fleet.node().await, fleet.proxied_node().await);
    // The near cache is always first to ask for the lock again.
    proxy.latency(Duration::from_millis(100));
    let (here, there) = (Shop::plain(&near), Shop::plain(&far));
    let render = async || {
        here.rendered.fetch_add(1, SeqCst);
        let price = here.prices.key(&1).get(|| near.origin.read()).await;
        here.price_entry(1).invalidate().await.unwrap();
        tokio::time::sleep(Duration::from_millis(300)).await;
        price
    };
    let busy = async {
        while here.rendered.load(SeqCst) < 12 {
            here.pages.key(&1).get(render).await.unwrap();
        }
    };
    let waiter = async {
        eventually("a load runs", async || here.rendered.load(SeqCst) > 0).await;
        there.page(1, far.origin.read()).await
    };
    tokio::select! {
        () = busy => panic!("the far cache is still waiting"),
        price = waiter => assert_eq!(price, 1),
    }
}

#[tokio::test]
async fn a_forced_load_leaves_a_value_that_depends_on_any_invalidation() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    let many_tags = |_: &u32| (0..6000).map(|tag| tag.to_string()).collect::<Vec<_>>();
    let wide = node.function(Tier::Redis, Rules::new(HOUR).tags_from(many_tags));
    let get = async || wide.key(&1).get(|| node.origin.read()).await.unwrap();
    get().await;
    let shop = Shop::plain(&node);
    let forced = shop.prices.key(&1).refresh_if(true);
    forced.get(async || Ok::<_, Down>(7)).await.unwrap();
    fleet.origin.write();
    assert_eq!(get().await, 1);
    shop.price_entry(1).invalidate().await.unwrap();
    assert_eq!(get().await, 2);
}

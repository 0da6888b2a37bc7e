//! A value depends on the cached calls that its body made.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use stampede::{Errors, Function, Rules, Strategy, attached, cached, detached, testing};

use crate::support::{Origin, ms, pass, secs, start};

/// A price, and how often a page was made from it.
#[derive(Clone, Default)]
struct Shop(Arc<(AtomicU32, AtomicU32)>);

impl Shop {
    fn raise(&self) {
        self.0.0.fetch_add(1, SeqCst);
    }

    fn render(&self) {
        self.0.1.fetch_add(1, SeqCst);
    }

    fn pages(&self) -> u32 {
        self.0.1.load(SeqCst)
    }
}

#[cached(ttl = "1m", skip(shop, force), refresh_if = force, tags("price:{id}"), entry = price_entry)]
async fn price(shop: &Shop, id: u32, force: bool) -> u32 {
    let price = shop.0.0.load(SeqCst);
    tokio::time::sleep(ms(10)).await;
    price
}

#[cached(ttl = "1h", skip(shop))]
async fn product(shop: &Shop, id: u32) -> u32 {
    let price = price(shop, id, false).await;
    tokio::time::sleep(ms(10)).await;
    price
}

#[cached(ttl = "1h", skip(shop))]
async fn page(shop: Shop, id: u32) -> u32 {
    shop.render();
    let product = product(&shop, id).await;
    tokio::time::sleep(ms(10)).await;
    product
}

async fn change(way: u32, shop: &Shop) {
    let entry = price_entry(7);
    shop.raise();
    match way {
        0 => entry.invalidate().await,
        1 => entry.invalidate_if(|_| true).await.map(drop),
        2 => entry.set(1).await,
        3 => stampede::cache().invalidate_tag("price:7").await,
        4 => entry.clear_function().await,
        5 => entry.expire().await,
        _ => stampede::invalidate_all([entry, price_entry(8)]).await,
    }
    .unwrap();
}

#[tokio::test(start_paused = true)]
async fn every_change_of_an_inner_value_reaches_the_outer_whether_it_was_a_hit_a_miss_or_shared() {
    for way in 0..7 {
        for inner_began in [0, 5, 50] {
            let (_cache, shop) = (testing::fresh(), Shop::default());
            if inner_began > 0 {
                let shop = shop.clone();
                start(async move { product(&shop, 7).await }).await;
                pass(ms(inner_began)).await;
            }
            assert_eq!(page(shop.clone(), 7).await, 0);
            change(way, &shop).await;
            assert_eq!(page(shop.clone(), 7).await, 1, "way {way}, {inner_began}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_at_any_moment_of_the_outer_load_is_seen_by_every_later_caller() {
    for way in [0, 2, 3, 4, 5] {
        for moment in (0..35).step_by(3) {
            let (_cache, shop) = (testing::fresh(), Shop::default());
            let earlier = start(page(shop.clone(), 7)).await;
            pass(ms(moment)).await;
            change(way, &shop).await;
            assert_eq!(page(shop.clone(), 7).await, 1, "way {way} at {moment}");
            assert_eq!(
                (earlier.await.unwrap(), page(shop.clone(), 7).await),
                (0, 1)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_value_outlives_the_ageing_and_reloading_of_an_inner_one_and_unrelated_writes() {
    let (cache, shop) = (testing::fresh(), Shop::default());
    page(shop.clone(), 7).await;
    shop.raise();
    pass(secs(120)).await;
    assert_eq!(
        (price(&shop, 7, false).await, price(&shop, 7, true).await),
        (1, 1)
    );
    stampede::invalidate_all((8..5000).map(price_entry))
        .await
        .unwrap();
    cache.invalidate_tags(["price:8", "other"]).await.unwrap();
    assert_eq!((page(shop.clone(), 7).await, shop.pages()), (0, 1));
}

fn outer(name: &str, rules: Rules<u32>) -> Function<(), u32> {
    stampede::cache().function(name, rules).build().unwrap()
}

fn stale() -> Rules<u32> {
    Rules::new(secs(60)).strategy(Strategy::Stale { window: None })
}

#[tokio::test(start_paused = true)]
async fn after_expire_the_outer_value_is_stale_until_it_is_made_from_a_new_inner_one() {
    let (_cache, shop) = (testing::fresh(), Shop::default());
    let (prices, pages) = (outer("price", stale()), outer("page", stale()));
    let get = async || {
        let (prices, shop) = (prices.clone(), shop.clone());
        let read = async move || {
            tokio::time::sleep(ms(100)).await;
            Ok::<_, ()>(shop.0.0.load(SeqCst))
        };
        let render = async move || prices.key(&()).get_in_background(Errors::new(), read).await;
        pages
            .key(&())
            .get_in_background(Errors::new(), render)
            .await
            .unwrap()
    };
    get().await;
    shop.raise();
    prices.key(&()).entry().expire().await.unwrap();
    let mut seen = Vec::new();
    for _ in 0..5 {
        let (value, took) = crate::support::timed(get()).await;
        seen.push((value, took.is_zero()));
        pass(ms(40)).await;
    }
    assert_eq!(
        seen,
        [(0, true), (0, true), (0, true), (0, true), (1, true)]
    );
}

#[tokio::test(start_paused = true)]
async fn only_calls_that_are_attached_and_propagate_are_dependencies() {
    for (way, depends) in [
        ("spawned", false),
        ("attached", true),
        ("detached", false),
        ("token", false),
        ("peek", true),
        ("failed", true),
    ] {
        let (_cache, shop) = (testing::fresh(), Shop::default());
        let inner = outer("inner", Rules::new(secs(60)).propagate(way != "token"));
        let pages = outer("page", Rules::new(secs(60)));
        let call = || {
            let inner = inner.clone();
            async move {
                inner
                    .key(&())
                    .get(async || (way != "failed").then_some(0).ok_or(()))
                    .await
            }
        };
        let render = async || {
            shop.render();
            match way {
                "spawned" => drop(tokio::spawn(call()).await),
                "attached" => drop(tokio::spawn(attached(call())).await),
                "detached" => assert_eq!(detached(call()).await, Ok(0)),
                "peek" => assert_eq!(inner.key(&()).entry().peek().await, None),
                _ => assert_eq!(call().await.is_ok(), way == "token"),
            }
            Ok::<_, ()>(0)
        };
        for _ in 0..2 {
            pages.key(&()).get(render).await.unwrap();
            inner.key(&()).entry().invalidate().await.unwrap();
        }
        assert_eq!(shop.pages(), 1 + u32::from(depends), "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_from_the_value_reaches_it_even_if_it_is_invalidated_during_the_load() {
    for during in [false, true] {
        let (cache, shop) = (testing::fresh(), Shop::default());
        let pages = outer(
            "page",
            Rules::new(secs(60)).tags_from(|owner| [format!("user:{owner}")]),
        );
        let render = async || {
            shop.render();
            if during && shop.pages() == 1 {
                cache.invalidate_tag("user:7").await.unwrap();
            }
            Ok::<_, ()>(7)
        };
        pages.key(&()).get(render).await.unwrap();
        cache
            .invalidate_tag(if during { "user:8" } else { "user:7" })
            .await
            .unwrap();
        for _ in 0..2 {
            pages.key(&()).get(render).await.unwrap();
        }
        assert_eq!(shop.pages(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn past_five_thousand_dependencies_any_invalidation_reaches_the_value() {
    for (items, pages_made) in [(4999, 2), (5000, 3)] {
        let (cache, shop) = (testing::fresh(), Shop::default());
        let rows = cache
            .function::<u32, Option<u32>>("row", Rules::new(secs(60)))
            .build()
            .unwrap();
        let pages = outer("page", Rules::new(secs(60)));
        let render = async || {
            shop.render();
            let all = rows
                .keys(0..items)
                .get(async |ids| Ok::<_, ()>(ids.into_iter().map(|id| (id, 0))));
            Ok::<_, ()>(all.await?.len() as u32)
        };
        for invalidated in [items - 1, 9999, 9999] {
            assert_eq!(pages.key(&()).get(render).await, Ok(items));
            rows.key(&invalidated).entry().invalidate().await.unwrap();
        }
        assert_eq!(shop.pages(), pages_made);
    }
}

#[tokio::test(start_paused = true)]
async fn a_previous_value_that_is_returned_keeps_its_dependencies() {
    #[cached(ttl = "10s", previous = old, skip(shop))]
    async fn report(shop: &Shop) -> u32 {
        match old {
            Some(unchanged) => unchanged,
            None => price(shop, 1, false).await,
        }
    }

    let (cache, shop) = (testing::fresh(), Shop::default());
    report(&shop).await;
    pass(secs(15)).await;
    assert_eq!(report(&shop).await, 0);
    shop.raise();
    cache.invalidate_tag("price:1").await.unwrap();
    assert_eq!(report(&shop).await, 1);
}

#[tokio::test(start_paused = true)]
async fn an_inner_call_that_is_refused_for_its_tags_still_passes_them_on() {
    #[cached(ttl = "1m", tags("{long}", "short"), skip(shop))]
    async fn refused(shop: &Shop, long: &str) -> u32 {
        shop.0.0.load(SeqCst)
    }

    #[cached(ttl = "1m", skip(shop))]
    async fn outer(shop: &Shop) -> u32 {
        refused(shop, &"x".repeat(100_000)).await
    }

    let (cache, shop) = (testing::fresh(), Shop::default());
    outer(&shop).await;
    shop.raise();
    cache.invalidate_tag("short").await.unwrap();
    assert_eq!(outer(&shop).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_peek_is_a_dependency_wherever_its_entry_was_made() {
    let (cache, shop) = (testing::fresh(), Shop::default());
    let peeked = cache.function::<(), Option<u32>>("peeked", Rules::new(secs(60)));
    let (peeked, entry) = (peeked.build().unwrap(), price_entry(1));
    let peek = async || Ok::<_, ()>(entry.peek().await);
    price(&shop, 1, false).await;
    assert_eq!(peeked.key(&()).get(peek).await, Ok(Some(0)));
    entry.invalidate().await.unwrap();
    assert_eq!(peeked.key(&()).get(peek).await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn the_cap_of_ttl_from_passes_to_every_value_made_from_it() {
    #[cached(ttl = "1h", ttl_from = |_| secs(10), cache_if = move |_| is_kept, skip(origin))]
    async fn link(origin: &Origin, is_kept: bool) -> u32 {
        origin.read().await
    }
    #[cached(ttl = "1h", ttl_from = |_| secs(10), propagate = false, skip(origin))]
    async fn detached_link(origin: &Origin) -> u32 {
        origin.read().await
    }
    #[cached(ttl = "1h", strategy = "stale", skip(origin))]
    async fn card(origin: &Origin, is_kept: bool) -> u32 {
        link(origin, is_kept).await
    }
    #[cached(ttl = "1h", skip(origin))]
    async fn page(origin: &Origin, is_kept: bool) -> u32 {
        card(origin, is_kept).await
    }
    #[cached(ttl = "1h", skip(origin))]
    async fn detached_page(origin: &Origin) -> u32 {
        detached_link(origin).await
    }

    let _cache = testing::fresh();
    let origins = [(); 3].map(|()| Origin::instant());
    for (wait, expected) in [(0, (1, 1, 1)), (9, (1, 1, 1)), (1, (2, 2, 1))] {
        pass(secs(wait)).await;
        let [a, b, c] = &origins;
        assert_eq!(
            tokio::join!(page(a, true), page(b, false), detached_page(c)),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_comes_after_an_inner_value_has_ended_does_not_share_the_load_that_read_it() {
    #[cached(ttl = "1h", ttl_from = |_| ms(100), skip(origin))]
    async fn link(origin: &Origin) -> u32 {
        origin.read().await
    }
    #[cached(ttl = "1h", skip(origin))]
    async fn page(origin: &Origin) -> u32 {
        let link = link(origin).await;
        tokio::time::sleep(ms(500)).await;
        link
    }

    let (_cache, origin) = (testing::fresh(), Origin::instant());
    let after = async |wait| {
        tokio::time::sleep(ms(wait)).await;
        page(&origin).await
    };
    assert_eq!(tokio::join!(after(0), after(50), after(400)), (1, 1, 2));
}

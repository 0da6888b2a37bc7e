//! Audits of hits, and the counts of changes.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use serde::{Deserialize, Serialize};
use stampede::{Cache, Source, cached, observe, testing};

use crate::support::*;

#[derive(Default)]
struct Database {
    price: AtomicU32,
    loads: AtomicU32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Product {
    name: String,
    price: u32,
}

#[cached(ttl = "1m", entry = product_entry, tags("products"), label = "product {id}", skip(db))]
async fn product(db: &Database, id: u32) -> Product {
    db.loads.fetch_add(1, SeqCst);
    Product {
        name: format!("cup {id}"),
        price: db.price.load(SeqCst),
    }
}

#[cached(ttl = "1m", skip(db))]
async fn page(db: &Database) -> u32 {
    product(db, 1).await.price
}

fn auditing() -> testing::Guard {
    testing::fresh_from(Cache::builder().audit(1.0)).unwrap()
}

fn audits(function: &str) -> (u64, u64) {
    (counts(function).audited, counts(function).outdated)
}

fn failure(guard: testing::Guard) -> String {
    *catch_unwind(AssertUnwindSafe(|| drop(guard)))
        .unwrap_err()
        .downcast()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_difference_counts_unless_an_invalidation_follows_within_two_seconds() {
    for (delay, by_tag, outdated) in [
        (ms(1900), false, 0),
        (ms(1900), true, 0),
        (ms(2100), false, 1),
    ] {
        let (cache, db) = (auditing(), Database::default());
        product(&db, 1).await;
        db.price.store(5, SeqCst);
        assert_eq!(product(&db, 1).await.price, 0);
        pass(delay).await;
        match by_tag {
            true => cache.invalidate_tag("products").await.unwrap(),
            false => product_entry(1).invalidate().await.unwrap(),
        }
        pass(secs(1)).await;
        assert_eq!(audits("product"), (1, outdated), "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_is_audited_once_a_second_at_most_and_by_default_never() {
    for (guard, expected) in [(auditing as fn() -> _, 5), (testing::fresh, 0)] {
        let (_cache, db) = (guard(), Database::default());
        for _ in 0..50 {
            product(&db, 1).await;
            pass(ms(100)).await;
        }
        assert_eq!(
            (audits("product"), db.loads.load(SeqCst)),
            ((expected, 0), 1 + expected as u32)
        );
        assert_eq!(
            (counts("product").calls, counts("product").memory_hits),
            (50, 49)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_audit_that_fails_panics_or_hangs_leaves_the_caller_its_value() {
    for (&policy, mood) in Policy::ALL
        .iter()
        .flat_map(|it| [Mood::Down, Mood::Panicking, Mood::Hung].map(|mood| (it, mood)))
    {
        let (_cache, origin) = (auditing(), Origin::new());
        let value = policy.read(&origin).await;
        origin.turn(mood);
        let ((again, seen), took) = timed(observe(policy.read(&origin))).await;
        pass(secs(2)).await;
        assert_eq!(
            (again, seen.len(), seen[0].source, origin.loads()),
            (value, 1, Source::Memory, 2)
        );
        assert!(took < secs(2) && origin.running() == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_audit_takes_only_a_free_permit() {
    #[cached(ttl = "1m", max_concurrency = 1, skip(origin))]
    async fn limited(origin: Origin, id: u32) -> u32 {
        origin.read().await + id
    }

    let (_cache, origin) = (auditing(), Origin::new());
    limited(origin.clone(), 1).await;
    let other = start(limited(origin.clone(), 2)).await;
    assert_eq!(timed(limited(origin.clone(), 1)).await.1, ms(0));
    other.await.unwrap();
    assert_eq!(
        (origin.loads(), origin.peak(), audits("limited")),
        (2, 1, (0, 0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_test_fails_on_a_forgotten_invalidation_even_of_an_inner_value() {
    let (cache, db) = (testing::audited(), Database::default());
    page(&db).await;
    db.price.store(5, SeqCst);
    product_entry(1).invalidate().await.unwrap();
    assert_eq!((page(&db).await, page(&db).await), (5, 5));
    drop(cache);

    let cache = testing::audited();
    page(&db).await;
    db.price.store(6, SeqCst);
    assert_eq!(page(&db).await, 5);
    // A later write that is right does not make up for it.
    cache.write().entry(product_entry(1)).run(async {}).await;
    let message = failure(cache);
    assert!(
        message.contains(
            r#"product` served an outdated value for the key "product 1", which differs in `price`"#
        ),
        "{message}"
    );
    assert!(
        !message.contains("page") && !message.contains("name"),
        "{message}"
    );
}

#[tokio::test(start_paused = true)]
async fn each_item_of_a_batch_is_audited_and_a_value_needs_only_one_way_to_compare() {
    #[derive(Clone, PartialEq)]
    struct Plain(u32);

    #[cached(ttl = "1m", batch(id in ids), tier = "memory", label = "id {id}", skip(db))]
    async fn rows(db: &Database, ids: &[u32]) -> HashMap<u32, Plain> {
        ids.iter()
            .map(|&id| (id, Plain(id % 2 * db.price.load(SeqCst))))
            .collect()
    }

    let (cache, db) = (testing::audited(), Database::default());
    rows(&db, &[1, 2]).await;
    db.price.store(5, SeqCst);
    assert_eq!(rows(&db, &[1, 2, 3]).await.len(), 3);
    assert_eq!(audits("rows").0, 2);
    let message = failure(cache);
    assert!(
        message.contains("id 1") && !message.contains("id 2"),
        "{message}"
    );
}

#[tokio::test(start_paused = true)]
async fn audits_of_a_recursive_function_do_not_multiply() {
    #[cached(ttl = "1m")]
    async fn fibonacci(n: u64) -> u64 {
        if n < 2 {
            n
        } else {
            fibonacci(n - 1).await + fibonacci(n - 2).await
        }
    }

    let _cache = testing::audited();
    assert_eq!(fibonacci(25).await, 75_025);
    assert!((25..25 * 25).contains(&counts("fibonacci").loads));
}

#[tokio::test(start_paused = true)]
async fn reloads_invalidations_and_sets_are_counted() {
    let (cache, db) = (testing::fresh(), Database::default());
    for price in [0, 0, 0, 1] {
        db.price.store(price, SeqCst);
        product(&db, 1).await;
        pass(secs(61)).await;
    }
    product_entry(1).invalidate().await.unwrap();
    let value = product(&db, 1).await;
    product_entry(1).set(value.clone()).await.unwrap();
    let write = cache
        .write()
        .entry(product_entry(2))
        .set(product_entry(3), value)
        .tag("shelves");
    write.run(async { Ok::<_, ()>(()) }).await.unwrap();
    stampede::invalidate_all([4, 5].map(product_entry))
        .await
        .unwrap();
    cache.invalidate_tags(["a", "b"]).await.unwrap();

    let it = counts("product");
    assert_eq!(
        (it.unchanged, it.changed, it.invalidations, it.sets),
        (2, 1, 4, 2)
    );
    assert_eq!(cache.stats().tag_invalidations, 3);
}

#[tokio::test(start_paused = true)]
async fn of_very_many_keys_a_sample_of_the_reloads_is_counted() {
    let (_cache, db) = (testing::fresh(), Database::default());
    for _ in 0..2 {
        for id in 0..20_000 {
            product(&db, id).await;
        }
        pass(secs(61)).await;
    }
    assert!(
        (2000..7000).contains(&counts("product").unchanged),
        "{}",
        counts("product").unchanged
    );
}

#[tokio::test(start_paused = true)]
async fn neither_a_token_nor_a_hit_inside_a_load_with_a_timeout_is_audited() {
    #[cached(ttl = "1m", propagate = false, skip(origin))]
    async fn token(origin: &Origin) -> u32 {
        origin.read().await
    }
    #[cached(ttl = "1m", skip(origin))]
    async fn slow(origin: &Origin) -> u32 {
        origin.read().await
    }
    #[cached(ttl = "1m", timeout = "10ms", skip(origin))]
    async fn hurried(origin: &Origin) -> std::io::Result<u32> {
        Ok(slow(origin).await)
    }

    let (_cache, origin) = (auditing(), &Origin::new());
    assert_eq!(token(origin).await, token(origin).await);
    assert_eq!(slow(origin).await, hurried(origin).await.unwrap());
    assert_eq!(origin.loads(), 2);
}

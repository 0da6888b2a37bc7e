//! Values are dropped without being asked for again. The cache's own thread does that in real
//! time, whatever the test's clock, so these tests block until it has.

use std::sync::{Arc, Weak};

use stampede::{Cache, cached, testing};
use test_support::block_until;

use crate::support::*;

#[cached(ttl = secs(ttl), tier = "memory", tags("ttl:{ttl}"), entry = value_entry)]
async fn value(ttl: u64) -> Arc<u64> {
    Arc::new(ttl)
}

async fn watch(ttl: u64) -> Weak<u64> {
    Arc::downgrade(&value(ttl).await)
}

#[track_caller]
fn assert_released(value: &Weak<u64>) {
    block_until("the value is dropped", || value.strong_count() == 0);
}

#[tokio::test(start_paused = true)]
async fn an_expired_value_is_released_and_a_fresh_one_is_not() {
    let cache = testing::fresh();
    let (brief, lasting) = (watch(5).await, watch(3600).await);
    pass(secs(5)).await;
    assert_released(&brief);
    assert_eq!(
        (lasting.strong_count(), cache.stats().memory.entries),
        (1, 1)
    );

    pass(secs(3600)).await;
    assert_released(&lasting);
    let memory = cache.stats().memory;
    assert_eq!((memory.entries, memory.bytes), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_released_within_thirty_seconds() {
    let cache = testing::fresh();
    let (by_key, by_tag, spared) = (watch(3600).await, watch(3601).await, watch(3602).await);
    value_entry(3600).invalidate().await.unwrap();
    cache.invalidate_tag("ttl:3601").await.unwrap();
    pass(secs(30)).await;
    assert_released(&by_key);
    assert_released(&by_tag);
    assert_eq!(spared.strong_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn clear_releases_values_without_that_delay() {
    let cache = testing::fresh();
    let cleared = watch(3600).await;
    cache.clear().await.unwrap();
    assert_released(&cleared);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_value_is_released() {
    let _cache = testing::fresh();
    let replaced = watch(3600).await;
    value_entry(3600).set(Arc::new(0)).await.unwrap();
    assert_released(&replaced);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_values_that_expire_together_are_all_released() {
    let cache = testing::fresh();
    let mut values = Vec::new();
    for ttl in 1..5000 {
        values.push(watch(ttl).await);
    }
    pass(secs(5000)).await;
    values.iter().for_each(assert_released);
    assert_eq!(cache.stats().memory.bytes, 0);
}

#[tokio::test]
async fn dropping_the_last_clone_of_a_cache_releases_its_values() {
    #[cached(ttl = "1h", strategy = "stale", tier = "memory", cache = cache, skip(cache))]
    async fn value(cache: &Cache) -> Arc<u64> {
        Arc::new(0)
    }

    let cache = Cache::default();
    let held = Arc::downgrade(&value(&cache.clone()).await);
    assert_eq!(held.strong_count(), 1);
    drop(cache);
    assert_released(&held);
}

#[test]
fn releasing_many_values_does_not_hold_up_the_librarys_timers() {
    use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
    static CHECKED: AtomicBool = AtomicBool::new(false);
    static DROPPED: AtomicU32 = AtomicU32::new(0);
    const VALUES: u32 = 10_000;

    #[derive(Clone)]
    struct Slow;

    impl Drop for Slow {
        fn drop(&mut self) {
            if std::thread::current().name() == Some("stampede") && !CHECKED.load(SeqCst) {
                DROPPED.fetch_add(1, SeqCst);
                // In all, far longer than a busy machine holds up the test.
                std::thread::sleep(ms(1) / 2);
            }
        }
    }

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let cache = stampede::Cache::builder().build().unwrap();
        let rules = stampede::Rules::new(secs(60)).weight(|_| 1);
        let rows = cache
            .function::<u32, Slow>("slow", rules)
            .build_in_memory()
            .unwrap();
        for key in 0..VALUES {
            rows.key(&key)
                .get(async || Ok::<_, ()>(Slow))
                .await
                .unwrap();
        }
        cache.clear().await.unwrap();
        test_support::eventually("the release begins", async || DROPPED.load(SeqCst) > 0).await;

        let errors = stampede::Errors::<std::io::Error>::new().timeout(ms(1));
        assert!(
            rows.key(&0)
                .get_with(errors, std::future::pending)
                .await
                .is_err()
        );
        CHECKED.store(true, SeqCst);
        assert!(DROPPED.load(SeqCst) < VALUES * 9 / 10);
    });
}

//! What stays when memory is full.

use stampede::testing::{self, Guard};
use stampede::{Cache, cached};
use tokio::time::timeout;

use crate::support::*;

const LIMIT: usize = 1 << 20;

fn small_cache() -> Guard {
    testing::fresh_from(Cache::builder().memory_limit(LIMIT)).unwrap()
}

#[cached(ttl = "1h", skip(origin))]
async fn page(origin: &Origin, _key: u32) -> String {
    origin.read().await;
    "x".repeat(1024)
}

/// How many of the keys had to be loaded.
async fn misses(keys: std::ops::Range<u32>) -> u32 {
    let origin = Origin::instant();
    for key in keys {
        page(&origin, key).await;
    }
    origin.loads()
}

#[tokio::test]
async fn all_functions_together_stay_under_the_limit_and_fill_it() {
    #[cached(ttl = "1h")]
    async fn list(key: u32) -> Vec<u32> {
        vec![key; key as usize % 3000]
    }

    let cache = small_cache();
    for hundreds in 0..30 {
        misses(hundreds * 100..hundreds * 100 + 100).await;
        list(hundreds * 97).await;
        assert!(cache.stats().memory.bytes <= LIMIT);
    }
    let memory = cache.stats().memory;
    assert!(
        memory.bytes > LIMIT * 95 / 100 && memory.entries < 1024,
        "{memory:?}"
    );
}

#[tokio::test]
async fn a_scan_of_cold_keys_does_not_push_out_hot_ones() {
    let _cache = small_cache();
    assert_eq!([misses(0..300).await, misses(0..300).await], [300, 0]);
    assert_eq!(misses(1000..21_000).await, 20_000);
    assert_eq!(misses(0..300).await, 0);
}

#[tokio::test]
async fn keys_that_become_hot_displace_those_that_were() {
    let _cache = small_cache();
    for _ in 0..5 {
        misses(0..500).await;
    }
    for _ in 0..10 {
        misses(1000..1500).await;
    }
    assert_eq!(misses(1000..1500).await, 0);
}

#[tokio::test]
async fn weight_decides_how_many_values_fit() {
    #[cached(ttl = "1h", tier = "memory", weight = |bytes| *bytes)]
    async fn claiming(bytes: usize, _key: u32) -> usize {
        bytes
    }

    for (bytes, entries) in [(LIMIT / 11, 10), (LIMIT / 3, 2), (usize::MAX, 0)] {
        let cache = small_cache();
        for key in 0..50 {
            claiming(bytes, key).await;
        }
        assert_eq!(cache.stats().memory.entries, entries);
    }
}

#[tokio::test]
async fn replacing_a_value_frees_its_weight() {
    #[cached(ttl = "1h", entry = text_entry)]
    async fn text() -> String {
        String::new()
    }

    let cache = small_cache();
    text().await;
    let before = cache.stats().memory;
    for length in [10_000, 500_000, 0] {
        text_entry().set("x".repeat(length)).await.unwrap();
        assert_eq!(cache.stats().memory.bytes, before.bytes + length);
    }
}

#[tokio::test(start_paused = true)]
async fn churn_with_errors_and_cancellations_leaves_nothing_in_flight() {
    under(Policy::ALL, async |policy, origin| {
        let cache = small_cache();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            origin.turn(if random.u8(..4) == 0 {
                Mood::Down
            } else {
                Mood::Up
            });
            let crowd = Crowd::of(200, |_| {
                let range = if random.bool() { 20 } else { 1_000_000 };
                timeout(
                    ms(random.u64(..400)),
                    policy.read_key(origin, random.u32(..range)),
                )
            });
            crowd.answers().await;
            assert!(cache.stats().memory.bytes <= LIMIT);
        }
        pass(LOAD).await;
        assert_eq!((in_flight(), origin.running()), (0, 0));
    })
    .await;
}

#[tokio::test]
async fn a_scan_of_heavy_values_does_not_push_out_light_hot_ones() {
    #[cached(ttl = "1h")]
    async fn export(_key: u32) -> String {
        "x".repeat(LIMIT / 20)
    }

    let _cache = small_cache();
    assert_eq!([misses(0..400).await, misses(0..400).await], [400, 0]);
    for key in 0..200 {
        export(key).await;
    }
    assert_eq!(misses(0..400).await, 0);
}

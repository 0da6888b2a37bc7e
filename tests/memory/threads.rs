//! Several threads on the real clock, where a hit may trust a coarse time and an earlier check.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use stampede::{Cache, cached};
use tokio::task::yield_now;

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn each_cold_key_is_loaded_once_however_the_threads_interleave() {
    #[cached(ttl = "1h", cache = cache, skip(cache, origin))]
    async fn row(cache: &Cache, origin: &Origin, _key: u32) -> u32 {
        yield_now().await;
        origin.read().await
    }

    let (cache, origin) = (Cache::default(), Origin::instant());
    let crowd = Crowd::of(16, |_| {
        let (cache, origin) = (cache.clone(), origin.clone());
        async move {
            for key in 0..3000 {
                assert_eq!(row(&cache, &origin, key).await, key + 1);
            }
        }
    });
    crowd.answers().await;

    let counts = &cache.stats().functions[0];
    assert_eq!(
        (counts.calls, counts.loads, counts.in_flight),
        (48_000, 3000, 0)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_value_read_without_pause_lasts_for_its_ttl_and_no_longer() {
    #[cached(ttl = ms(ttl), cache = cache, skip(cache, origin))]
    async fn row(cache: &Cache, origin: &Origin, ttl: u64) -> u32 {
        origin.read().await
    }

    // Under, near and over the span within which the coarse clock is not trusted.
    for ttl in [1, 43, 150] {
        let (cache, origin) = (Cache::default(), Origin::instant());
        let readers = Crowd::of(2, |_| {
            let (cache, origin) = (cache.clone(), origin.clone());
            async move {
                // A load has ended by the time that its value is first seen.
                let (mut last, mut first_seen) = (0, Instant::now());
                while last < 8 {
                    let age = first_seen.elapsed();
                    match row(&cache, &origin, ttl).await {
                        same if same == last => assert!(age < ms(ttl), "served at {age:?}"),
                        new => (last, first_seen) = (new, Instant::now()),
                    }
                }
            }
        });
        readers.answers().await;
        assert!(
            origin
                .starts()
                .windows(2)
                .all(|pair| pair[1] - pair[0] >= ms(ttl))
        );
    }
}

#[tokio::test]
async fn a_value_that_was_checked_once_still_ends_on_time() {
    #[cached(ttl = "1h", ttl_from = |_| ms(100), cache = cache, skip(cache, origin))]
    async fn row(cache: &Cache, origin: &Origin) -> u32 {
        origin.read().await
    }

    let (cache, origin) = (&Cache::default(), &Origin::instant());
    for _ in 0..5 {
        row(cache, origin).await;
        let last = row(cache, origin).await;
        std::thread::sleep(ms(100));
        assert_eq!(row(cache, origin).await, last + 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_read_that_begins_after_an_invalidation_gets_an_older_row() {
    #[derive(Default)]
    struct Table {
        cache: Cache,
        written: AtomicU32,
        invalidated: AtomicU32,
        done: AtomicBool,
    }

    #[cached(
        ttl = "1h",
        strategy = "stale",
        background = false,
        cache = table.cache,
        skip(table),
        tags("rows"),
        entry = row_entry
    )]
    async fn row(table: &Table) -> u32 {
        let row = table.written.load(SeqCst);
        yield_now().await;
        row
    }

    let table = Arc::new(Table::default());
    let readers = Crowd::of(3, |_| {
        let table = table.clone();
        async move {
            while !table.done.load(SeqCst) {
                let least = table.invalidated.load(SeqCst);
                let row = row(&table).await;
                assert!(row >= least, "read {row} after {least}");
                yield_now().await;
            }
        }
    });
    for version in 1..=10_000 {
        table.written.store(version, SeqCst);
        let result = match version % 4 {
            0 => row_entry(&table).invalidate().await,
            1 => row_entry(&table).set(version).await,
            2 => table.cache.invalidate_tag("rows").await,
            _ => table.cache.clear().await,
        };
        result.unwrap();
        table.invalidated.store(version, SeqCst);
        assert_eq!(row(&table).await, version);
    }
    table.done.store(true, SeqCst);
    readers.answers().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn max_concurrency_holds_through_cancellations() {
    #[cached(ttl = "1ms", max_concurrency = 3, cache = cache, skip(cache, origin))]
    async fn row(cache: Cache, origin: Origin, key: u32) -> u32 {
        origin.read().await;
        key
    }

    let (cache, origin) = (Cache::default(), Origin::taking(ms(1)));
    let crowd = Crowd::of(2000, |n| {
        let limit = if n % 2 == 0 {
            ms(u64::from(n) % 20)
        } else {
            secs(60)
        };
        tokio::time::timeout(limit, row(cache.clone(), origin.clone(), n / 8))
    });
    for (answer, n) in crowd.answers().await.into_iter().zip(0..) {
        assert!(
            answer == Ok(n / 8) || (n % 2 == 0 && answer.is_err()),
            "{answer:?} for {n}"
        );
    }
    assert!(origin.peak() <= 3, "{}", origin.peak());
    assert_eq!(cache.stats().functions[0].in_flight, 0);
}

//! `stampede::testing`.

use std::sync::Barrier;

use stampede::{Cache, ErrorKind, cached, testing};
use tokio::runtime::{Builder, Handle};

use crate::support::*;

#[cached(ttl = "1h", strategy = "stale", skip(origin), entry = row_entry)]
async fn row(origin: Origin) -> u32 {
    origin.read().await
}

#[test]
fn tests_that_run_at_once_on_one_function_each_have_their_own_cache_or_none() {
    #[cached(ttl = "1h", skip(value))]
    async fn first(value: u32) -> u32 {
        value
    }

    let barrier = Barrier::new(8);
    let test = async |number: u32| {
        let cached = number.is_multiple_of(2);
        let _cache = if cached {
            testing::fresh()
        } else {
            testing::disabled()
        };
        barrier.wait();
        let before = first(number).await;
        barrier.wait();
        let after = first(99).await;
        barrier.wait();
        assert_eq!((before, after), (number, if cached { number } else { 99 }));
    };
    std::thread::scope(|scope| {
        for number in 0..8 {
            let test = &test;
            scope.spawn(move || {
                Builder::new_current_thread()
                    .build()
                    .unwrap()
                    .block_on(test(number))
            });
        }
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_cache_covers_spawned_tasks_and_blocking_threads() {
    let (cache, origin) = (testing::fresh(), Origin::instant());
    assert_eq!(
        Crowd::of(100, |_| row(origin.clone())).answers().await,
        [1; 100]
    );
    let blocking = tokio::task::spawn_blocking(|| Handle::current().block_on(row(origin)));
    assert_eq!(blocking.await.unwrap(), 1);
    assert_eq!(cache.stats().functions[0].calls, 101);
}

#[tokio::test(start_paused = true)]
async fn the_cache_covers_calls_from_a_background_load() {
    #[cached(ttl = "1h", background = true, skip(origin))]
    async fn outer(origin: Origin) -> u32 {
        row(origin).await
    }

    let _cache = testing::fresh();
    outer(Origin::new()).await;
    assert_eq!(row_entry().peek().await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn advance_expires_entries() {
    let _cache = testing::fresh();
    row(Origin::instant()).await;
    tokio::time::advance(secs(7199)).await;
    assert_eq!(row_entry().peek().await, Some(1));
    tokio::time::advance(secs(1)).await;
    assert_eq!(row_entry().peek().await, None);
}

#[tokio::test]
async fn a_clock_that_is_paused_later_is_followed_too() {
    let _cache = testing::fresh();
    row(Origin::instant()).await;
    assert_eq!(row(Origin::instant()).await, 1);
    tokio::time::pause();
    tokio::time::advance(secs(7200)).await;
    assert_eq!(row_entry().peek().await, None);
}

#[tokio::test(start_paused = true)]
async fn the_newest_guard_counts_until_it_is_dropped() {
    let (_outer, origin) = (testing::fresh(), Origin::new());
    assert_eq!(row(origin.clone()).await, 1);
    let inner = testing::fresh();
    assert_eq!(row(origin.clone()).await, 2);
    drop(inner);
    assert_eq!(row(origin).await, 1);
}

#[tokio::test(start_paused = true)]
async fn under_disabled_every_call_runs_its_body_and_entries_hold_nothing() {
    let (cache, origin) = (testing::disabled(), Origin::new());
    assert_eq!(
        Crowd::of(3, |_| row(origin.clone())).answers().await,
        [1, 2, 3]
    );
    row_entry().set(42).await.unwrap();
    assert_eq!(row_entry().peek().await, None);
    assert_eq!(row(origin).await, 4);
    row_entry().invalidate().await.unwrap();
    assert_eq!(cache.stats().memory.entries, 0);
}

#[tokio::test]
async fn fresh_from_takes_the_builders_settings_and_its_errors() {
    let _cache = testing::fresh_from(Cache::builder().memory_limit(4096)).unwrap();
    let error = testing::fresh_from(Cache::builder().memory_limit(0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_eq!(stampede::cache().stats().memory.limit, 4096);
}

#[test]
#[should_panic(expected = "Tokio")]
fn fresh_outside_a_runtime_panics() {
    let _cache = testing::fresh();
}

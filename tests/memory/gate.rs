//! `max_concurrency`.

use stampede::{cached, testing};
use tokio::time::timeout;

use crate::support::*;

#[cached(ttl = "1h", max_concurrency = 1, bypass_if = key == 99, skip(origin))]
async fn single(origin: Origin, key: u32) -> Result<u32, Down> {
    origin.try_read().await
}

/// Each level loads, then asks for the one below.
#[cached(ttl = "1h", max_concurrency = 1, skip(origin))]
async fn nested(origin: Origin, level: u32) -> u32 {
    origin.read().await;
    if level == 0 {
        0
    } else {
        nested(origin, level - 1).await + 1
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_that_many_bodies_run_over_all_keys_and_waiters_take_no_permit() {
    #[cached(ttl = "1h", max_concurrency = 10, skip(origin))]
    async fn here(origin: Origin, _key: u32) -> u32 {
        origin.read().await
    }

    #[cached(ttl = "1h", max_concurrency = 5, background = true, skip(origin))]
    async fn in_task(origin: Origin, _key: u32) -> u32 {
        origin.read().await
    }

    let (_cache, first, second) = (testing::fresh(), Origin::new(), Origin::new());
    let (here, in_task) = tokio::join!(
        timed(Crowd::of(500, |n| here(first.clone(), n / 5)).answers()),
        timed(Crowd::of(500, |n| in_task(second.clone(), n / 5)).answers()),
    );
    assert_eq!((first.peak(), first.loads(), here.1), (10, 100, 10 * LOAD));
    assert_eq!(
        (second.peak(), second.loads(), in_task.1),
        (5, 100, 20 * LOAD)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hit_does_not_queue_and_a_bypass_does() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    single(origin.clone(), 0).await.unwrap();
    start(single(origin.clone(), 1)).await;
    assert_eq!(timed(single(origin.clone(), 0)).await, (Ok(1), ms(0)));
    assert_eq!(timed(single(origin, 99)).await, (Ok(3), 2 * LOAD));
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_freed_however_its_load_ends() {
    for mood in [Mood::Down, Mood::Panicking, Mood::Hung] {
        let (_cache, origin) = (testing::fresh(), Origin::new());
        origin.turn(mood);
        start(timeout(LOAD, single(origin.clone(), 0))).await;
        origin.turn(Mood::Up);
        let next = timeout(secs(1), timed(single(origin, 1))).await;
        assert_eq!(next, Ok((Ok(2), 2 * LOAD)), "{mood:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_over_from_a_leader_that_is_cancelled_in_the_queue() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    start(single(origin.clone(), 0)).await;
    let queued = start(single(origin.clone(), 1)).await;
    let waiter = start(timed(single(origin, 1))).await;
    queued.abort();
    assert_eq!(waiter.await.unwrap(), (Ok(2), 2 * LOAD));
}

#[tokio::test(start_paused = true)]
async fn a_queue_longer_than_patience_starts_no_second_load() {
    let (_cache, origin) = (testing::fresh(), Origin::taking(PATIENCE * 2 / 3));
    Crowd::of(30, |n| single(origin.clone(), n / 3))
        .answers()
        .await;
    assert_eq!((origin.loads(), origin.peak()), (10, 1));
}

#[tokio::test(start_paused = true)]
async fn a_recursive_call_runs_on_its_callers_permit() {
    #[cached(ttl = "1h", max_concurrency = 1, background = true, skip(origin))]
    async fn nested_in_task(origin: Origin, level: u32) -> u32 {
        origin.read().await;
        if level == 0 {
            0
        } else {
            nested_in_task(origin, level - 1).await + 1
        }
    }

    let (_cache, origin) = (testing::fresh(), Origin::new());
    assert_eq!(timeout(secs(3), nested(origin.clone(), 20)).await, Ok(20));
    assert_eq!(timeout(secs(3), nested_in_task(origin, 20)).await, Ok(20));
}

#[tokio::test(start_paused = true)]
async fn recursion_through_another_function_runs_on_the_same_permit() {
    #[cached(ttl = "1h", max_concurrency = 1)]
    async fn even(n: u32) -> bool {
        n == 0 || odd(n - 1).await
    }

    #[cached(ttl = "1h", max_concurrency = 1)]
    async fn odd(n: u32) -> bool {
        n != 0 && Box::pin(even(n - 1)).await
    }

    let _cache = testing::fresh();
    assert_eq!(timeout(ms(1), even(10)).await, Ok(true));
}

#[tokio::test(start_paused = true)]
async fn a_recursive_call_lends_its_permit_to_the_queued_leader_of_its_key() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let outer = start(timed(nested(origin.clone(), 2))).await;
    let queued = start(timed(nested(origin.clone(), 1))).await;
    let both = timeout(secs(1), async {
        (outer.await.unwrap(), queued.await.unwrap())
    });
    assert_eq!(both.await, Ok(((2, 3 * LOAD), (1, 3 * LOAD))));
    assert_eq!((origin.loads(), origin.peak()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_yields_to_callers_who_have_no_value() {
    #[cached(ttl = "10s", strategy = "stale", max_concurrency = 1, skip(origin))]
    async fn row(origin: Origin, _key: u32) -> u32 {
        origin.read().await
    }

    let (_cache, origin) = (testing::fresh(), Origin::new());
    row(origin.clone(), 0).await;
    pass(secs(10)).await;

    let cold = Crowd::of(3, |key| timed(row(origin.clone(), key + 1)));
    settle().await;
    for _ in 0..30 {
        assert_eq!(timed(row(origin.clone(), 0)).await, (1, ms(0)));
        pass(ms(10)).await;
    }
    assert_eq!(
        cold.answers().await,
        [(2, LOAD), (3, 2 * LOAD), (4, 3 * LOAD)]
    );

    row(origin.clone(), 0).await;
    pass(LOAD).await;
    assert_eq!((row(origin.clone(), 0).await, origin.peak()), (5, 1));
}

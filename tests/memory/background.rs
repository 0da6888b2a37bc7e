//! What loads in their own tasks see, and the bounds on their number.

use std::time::Duration;

use stampede::{Cache, cached, testing};
use tokio::time::timeout;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn only_a_foreground_load_sees_its_callers_task_local() {
    tokio::task_local!(static REQUEST: u32);

    #[cached(ttl = "1m")]
    async fn here() -> Option<u32> {
        REQUEST.try_get().ok()
    }

    #[cached(ttl = "1m", background = true)]
    async fn in_task() -> Option<u32> {
        REQUEST.try_get().ok()
    }

    let _cache = testing::fresh();
    assert_eq!(REQUEST.scope(7, here()).await, Some(7));
    assert_eq!(REQUEST.scope(7, in_task()).await, None);
}

#[tokio::test(start_paused = true)]
async fn at_most_256_refreshes_run_at_once_and_cold_keys_do_not_wait_for_them() {
    under(Policy::REFRESHED_IN_TASK, async |policy, origin| {
        let read_all = || Crowd::of(300, |key| timed(policy.read_key(origin, key))).answers();
        read_all().await;
        pass(policy.due()).await;

        origin.set_latency(secs(1));
        assert!(read_all().await.iter().all(|(_, wait)| wait.is_zero()));
        settle().await;
        assert_eq!(origin.running(), 256);
        assert_eq!(timed(policy.read_key(origin, 300)).await.1, secs(1));

        settle().await;
        read_all().await;
        settle().await;
        assert_eq!(origin.running(), 300 - 256);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn at_most_two_abandoned_loads_of_a_key_are_left_running() {
    under(Policy::BACKGROUND, async |policy, origin| {
        origin.turn(Mood::Hung);
        for round in 1..=8 {
            assert!(timeout(ms(10), policy.read(origin)).await.is_err());
            assert_eq!((origin.loads(), origin.running()), (round, round.min(2)));
            pass(PATIENCE).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn abandoned_loads_do_not_pile_up_behind_invalidations() {
    under(Policy::BACKGROUND, async |policy, origin| {
        origin.turn(Mood::Hung);
        for _ in 0..8 {
            assert!(timeout(ms(10), policy.read(origin)).await.is_err());
            policy.entry().invalidate().await.unwrap();
            pass(PATIENCE).await;
            assert!(origin.running() <= 2, "{} are running", origin.running());
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn refreshes_that_hang_do_not_pile_up_under_a_steady_reader() {
    #[cached(ttl = "1s", strategy = "stale", stale = "1h", skip(origin))]
    async fn row(origin: &Origin) -> u32 {
        origin.read().await
    }

    let (_cache, origin) = (testing::fresh(), &Origin::new());
    row(origin).await;
    origin.turn(Mood::Hung);
    for _ in 0..200 {
        assert_eq!(timed(row(origin)).await, (1, Duration::ZERO));
        pass(secs(1)).await;
        assert!(origin.running() <= 2, "{} are running", origin.running());
    }
    assert_eq!(origin.loads(), 1 + 7);
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_load_is_dropped_after_ten_times_patience() {
    under(Policy::BACKGROUND, async |policy, origin| {
        origin.turn(Mood::Hung);
        assert!(timeout(secs(1), policy.read(origin)).await.is_err());
        pass(10 * PATIENCE - secs(2)).await;
        assert_eq!(origin.running(), 1);
        pass(secs(1)).await;
        assert_eq!((origin.running(), in_flight()), (0, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_load_is_not_dropped_while_its_caller_waits_for_it() {
    under(Policy::BACKGROUND, async |policy, origin| {
        let _cache = testing::fresh_from(Cache::builder().patience(secs(1))).unwrap();
        origin.set_latency(secs(3600));
        assert_eq!(timed(policy.read(origin)).await, (Ok(1), secs(3600)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_whose_background_load_hangs_gets_the_value_of_a_later_one() {
    under(Policy::BACKGROUND, async |policy, origin| {
        origin.turn(Mood::Hung);
        let first = start(policy.read(origin)).await;
        origin.turn(Mood::Up);
        assert_eq!(policy.read(origin).await, Ok(2));
        assert_eq!(timeout(ms(1), first).await.unwrap().unwrap(), Ok(2));
        settle().await;
        assert_eq!(origin.running(), 0);
    })
    .await;
}

//! What each strategy does as a value ages.

use std::time::Duration;

use stampede::{cached, testing};
use tokio::time::{advance, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_value_is_fresh_for_its_ttl_from_the_end_of_its_load() {
    let policies = [
        Policy::Lock,
        Policy::LockInTask,
        Policy::Stale,
        Policy::StaleInTask,
    ];
    under(&policies, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(TTL - ms(1)).await;
        assert_eq!(timed(policy.read(origin)).await, (Ok(1), ms(0)));
        pass(ms(1)).await;
        assert_eq!(origin.loads(), 1);
        start(policy.read(origin)).await;
        assert_eq!(origin.loads(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn once_a_value_has_ended_all_callers_wait_for_one_load() {
    under(Policy::ALL, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.end() - ms(1)).await;
        assert_eq!(policy.entry().peek().await, Some(1));
        pass(ms(1)).await;
        let crowd = Crowd::of(100, |_| timed(policy.read(origin)));
        assert_eq!(crowd.answers().await, vec![(Ok(2), LOAD); 100]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn without_background_only_the_caller_who_refreshes_waits() {
    under(Policy::REFRESHED_BY_CALLER, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        let refresher = start(timed(policy.read(origin))).await;
        for _ in 0..100 {
            assert_eq!(timed(policy.read(origin)).await, (Ok(1), ms(0)));
            pass(ms(1)).await;
        }
        assert_eq!(refresher.await.unwrap(), (Ok(2), LOAD));
        assert_eq!((policy.read(origin).await, origin.loads()), (Ok(2), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_background_nobody_waits_for_a_refresh() {
    under(Policy::REFRESHED_IN_TASK, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        for _ in 0..100 {
            assert_eq!(timed(policy.read(origin)).await, (Ok(1), ms(0)));
            pass(ms(1)).await;
        }
        assert_eq!((policy.read(origin).await, origin.loads()), (Ok(2), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_comes_after_the_value_has_ended_joins_its_refresh() {
    under(Policy::REFRESHED, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.end() - ms(40)).await;
        start(policy.read(origin)).await;
        pass(ms(40)).await;
        assert_eq!(timed(policy.read(origin)).await, (Ok(2), ms(60)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_refreshed_unless_it_is_read() {
    under(Policy::ALL, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(10 * TTL).await;
        assert_eq!(origin.loads(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn stale_sets_the_length_of_the_window() {
    #[cached(ttl = "10s", strategy = "stale", stale = "1s", skip(origin))]
    async fn row(origin: &Origin, _key: u32) -> u32 {
        origin.read().await
    }

    let (_cache, origin) = (testing::fresh(), &Origin::new());
    assert_eq!(tokio::join!(row(origin, 1), row(origin, 2)), (1, 2));
    pass(secs(11) - ms(1)).await;
    assert_eq!(timed(row(origin, 1)).await, (1, ms(0)));
    pass(ms(1)).await;
    assert_eq!(timed(row(origin, 2)).await, (4, LOAD));
}

#[tokio::test(start_paused = true)]
async fn xfetch_leaves_a_value_alone_for_half_its_ttl_however_eager_it_is() {
    under(&[Policy::XFetch], async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(TTL / 2 - ms(1)).await;
        assert_eq!(policy.read(origin).await, Ok(1));
        pass(ms(1)).await;
        assert_eq!(policy.read(origin).await, Ok(2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_chance_of_an_early_refresh_follows_the_load_time_and_beta() {
    #[cached(ttl = "10s", strategy = "xfetch", beta = beta, skip(origin, delta, beta))]
    async fn row(origin: &Origin, delta: Duration, beta: f64, _key: u32) -> u32 {
        // Unlike a sleep, this is not rounded up to a millisecond.
        advance(delta).await;
        origin.read().await
    }

    const KEYS: u32 = 2000;
    for delta in [Duration::from_micros(500), ms(50)] {
        for (beta, left) in [(1.0, delta / 2), (1.0, delta * 2), (4.0, delta * 4)] {
            let (_cache, origin) = (testing::fresh(), &Origin::instant());
            for key in 0..KEYS {
                row(origin, delta, beta, key).await;
                advance(secs(10) - left).await;
                row(origin, delta, beta, key).await;
            }
            let seen = f64::from(origin.loads() - KEYS) / f64::from(KEYS);
            let expected = f64::exp(-left.div_duration_f64(delta) / beta);
            // Over five standard deviations.
            assert!(
                (seen - expected).abs() < 0.06,
                "{seen}, not {expected}, for {delta:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn under_steady_load_refreshes_are_few_and_never_overlap() {
    #[cached(ttl = "1s", strategy = "stale", skip(origin))]
    async fn stale(origin: Origin) -> u32 {
        origin.read().await
    }

    #[cached(ttl = "1s", strategy = "xfetch", background = true, skip(origin))]
    async fn xfetch(origin: Origin) -> u32 {
        origin.read().await
    }

    async fn ten_seconds(read: impl AsyncFn(Origin) -> u32) -> u32 {
        let (_cache, origin) = (testing::fresh(), Origin::taking(ms(200)));
        read(origin.clone()).await;
        for _ in 0..9800 {
            assert_eq!(timed(read(origin.clone())).await.1, ms(0));
            sleep(ms(1)).await;
        }
        assert_eq!(origin.peak(), 1);
        origin.loads()
    }

    assert_eq!(ten_seconds(stale).await, 9);
    let loads = ten_seconds(xfetch).await;
    assert!((10..=16).contains(&loads), "{loads}");
}

#[tokio::test(start_paused = true)]
async fn a_stale_window_alone_chooses_its_strategy() {
    #[cached(ttl = "1s", stale = "1m", skip(origin))]
    async fn row(origin: Origin) -> u32 {
        origin.read().await
    }

    let (_cache, origin) = (testing::fresh(), Origin::new());
    let first = row(origin.clone()).await;
    pass(secs(30)).await;
    assert_eq!(timed(row(origin.clone())).await, (first, ms(0)));
    pass(LOAD * 2).await;
    assert_ne!(row(origin.clone()).await, first);
}

//! Serving the last value while the origin is down, and how often it is asked meanwhile.

use std::io;

use stampede::{cached, testing};
use tokio::time::sleep;

use crate::support::*;

#[cached(ttl = "10s", stale_if_error = "1m", timeout = "1s", skip(origin), entry = row_entry)]
async fn row(origin: Origin) -> io::Result<u32> {
    origin.read_io().await
}

/// An origin that has given one value, whose `ttl` has just ended.
async fn expired(then: Mood) -> Origin {
    let origin = Origin::new();
    row(origin.clone()).await.unwrap();
    pass(secs(10)).await;
    origin.turn(then);
    origin
}

#[tokio::test(start_paused = true)]
async fn a_stale_key_is_served_with_ever_rarer_retries_until_its_window_ends() {
    under(&[Policy::StaleInTask], async |policy, origin| {
        origin.set_latency(ms(5));
        policy.read(origin).await.unwrap();
        pass(TTL).await;
        origin.turn(Mood::Down);
        for _ in 0..TTL.as_millis() {
            assert_eq!(timed(policy.read(origin)).await, (Ok(1), ms(0)));
            sleep(ms(1)).await;
        }

        let retries = &origin.starts()[1..];
        assert!(matches!(retries.len(), 7 | 8), "{}", retries.len());
        for (pair, doublings) in retries.windows(2).zip(0..) {
            let (pause, full) = (pair[1] - pair[0] - ms(5), ms(100 << doublings));
            assert!(
                full * 3 / 4 <= pause && pause <= full + ms(2),
                "{pause:?} for {full:?}"
            );
        }
        assert!(policy.read(origin).await.is_err());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn recovery_is_noticed_within_ten_seconds_and_resets_the_backoff() {
    #[cached(ttl = "1m", strategy = "stale", stale = "1d", skip(origin))]
    async fn row(origin: &Origin) -> Result<u32, Down> {
        origin.try_read().await
    }

    let (_cache, origin) = (testing::fresh(), &Origin::instant());
    let read_for = async |seconds: u32| {
        for _ in 0..seconds * 10 {
            row(origin).await.unwrap();
            sleep(ms(100)).await;
        }
    };
    read_for(1).await;
    origin.turn(Mood::Down);
    read_for(600).await;
    origin.turn(Mood::Up);
    read_for(11).await;
    let recovered = origin.loads();
    assert_eq!(row(origin).await, Ok(recovered));

    pass(secs(60)).await;
    origin.turn(Mood::Down);
    read_for(1).await;
    assert!(origin.loads() >= recovered + 3);
}

#[tokio::test(start_paused = true)]
async fn a_caller_whose_refresh_fails_gets_the_old_value() {
    under(Policy::REFRESHED_BY_CALLER, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        origin.turn(Mood::Down);
        assert_eq!(timed(policy.read(origin)).await, (Ok(1), LOAD));
        assert_eq!(timed(policy.read(origin)).await, (Ok(1), ms(0)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_whose_refresh_fails_after_the_value_has_ended_gets_the_error() {
    under(Policy::REFRESHED_BY_CALLER, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.end() - LOAD).await;
        origin.turn(Mood::Down);
        assert_eq!(policy.read(origin).await, Err(Down(2)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_serves_nothing_old_while_the_origin_is_up() {
    let _cache = testing::fresh();
    let origin = expired(Mood::Up).await;
    assert_eq!(row_entry().peek().await, None);
    let (first, second) = tokio::join!(row(origin.clone()), row(origin));
    assert_eq!((first.unwrap(), second.unwrap()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_gives_all_waiters_the_old_value_after_one_failure_or_timeout() {
    for (mood, time) in [(Mood::Down, LOAD), (Mood::Hung, secs(1))] {
        let _cache = testing::fresh();
        let origin = expired(mood).await;
        for (result, wait) in Crowd::of(100, |_| timed(row(origin.clone())))
            .answers()
            .await
        {
            assert_eq!((result.unwrap(), wait), (1, time));
        }
        assert_eq!(origin.loads(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn once_a_load_has_failed_only_the_caller_who_retries_waits() {
    let _cache = testing::fresh();
    let origin = expired(Mood::Down).await;
    row(origin.clone()).await.unwrap();
    pass(secs(1)).await;

    origin.turn(Mood::Up);
    let retry = start(row(origin.clone())).await;
    pass(ms(50)).await;
    let (result, wait) = timed(row(origin.clone())).await;
    assert_eq!((result.unwrap(), wait), (1, ms(0)));
    assert_eq!(retry.await.unwrap().unwrap(), 3);
    assert_eq!(row(origin).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn errors_begin_when_stale_if_error_ends() {
    let _cache = testing::fresh();
    let origin = expired(Mood::Down).await;
    origin.set_latency(ms(0));
    pass(secs(60) - ms(1)).await;
    assert_eq!(row(origin.clone()).await.unwrap(), 1);
    pass(ms(1)).await;
    assert_eq!(row(origin).await.unwrap_err().to_string(), "load 3 failed");
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_does_not_stand_in_for_an_error() {
    let _cache = testing::fresh();
    let origin = expired(Mood::Down).await;
    let during = start(row(origin.clone())).await;
    row_entry().invalidate().await.unwrap();
    assert!(during.await.unwrap().is_err());
    assert!(row(origin).await.is_err());
}

//! The limit on a body's time.

use std::io;

use stampede::{Error, ErrorKind, cached, testing};

use crate::support::*;

#[cached(ttl = "1m", timeout = "2s", skip(origin))]
async fn row(origin: Origin) -> Result<u32, Error> {
    Ok(origin.read().await)
}

#[tokio::test(start_paused = true)]
async fn a_body_is_dropped_at_its_timeout_and_its_waiters_share_the_error() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    origin.turn(Mood::Hung);
    for (result, wait) in Crowd::of(10, |_| timed(row(origin.clone())))
        .answers()
        .await
    {
        let error = result.unwrap_err();
        assert_eq!((error.kind(), wait), (ErrorKind::Timeout, secs(2)));
        assert_eq!(
            error.to_string(),
            "`memory::timeout::row` timed out after 2s"
        );
    }
    assert_eq!((origin.loads(), origin.running()), (1, 0));

    origin.turn(Mood::Up);
    assert_eq!(row(origin).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_ends_just_in_time_succeeds() {
    let _cache = testing::fresh();
    assert_eq!(row(Origin::taking(secs(2) - ms(1))).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn an_io_error_from_a_timeout_is_of_the_kind_timed_out() {
    #[cached(ttl = "1m", timeout = "2s", background = true, skip(origin))]
    async fn row(origin: Origin) -> io::Result<u32> {
        origin.read_io().await
    }

    let _cache = testing::fresh();
    let error = row(Origin::taking(secs(3))).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn a_background_refresh_is_dropped_at_its_timeout() {
    #[cached(ttl = "1m", strategy = "stale", timeout = "2s", skip(origin))]
    async fn row(origin: &Origin) -> Result<u32, Error> {
        Ok(origin.read().await)
    }

    let (_cache, origin) = (testing::fresh(), &Origin::new());
    row(origin).await.unwrap();
    pass(secs(60)).await;
    origin.turn(Mood::Hung);
    assert_eq!(row(origin).await, Ok(1));
    pass(secs(2) - ms(1)).await;
    assert_eq!(origin.running(), 1);
    pass(ms(1)).await;
    assert_eq!((origin.running(), counts("row").errors), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_of_max_concurrency_does_not_count() {
    #[cached(ttl = "1m", timeout = "150ms", max_concurrency = 1, skip(origin))]
    async fn row(origin: Origin, _key: u32) -> Result<u32, Error> {
        Ok(origin.read().await)
    }

    let (_cache, origin) = (testing::fresh(), Origin::new());
    let crowd = Crowd::of(3, |key| row(origin.clone(), key));
    assert_eq!(crowd.answers().await, [Ok(1), Ok(2), Ok(3)]);
}

//! Durations of zero and of `Duration::MAX`, which can come from configuration.

use std::time::Duration;

use stampede::{Cache, Error, ErrorKind, cached, testing};

use crate::support::*;

const YEAR: Duration = secs(365 * 24 * 60 * 60);

#[derive(Clone, Copy)]
struct Config {
    ttl: Duration,
    stale: Duration,
    stale_if_error: Duration,
    cap: Duration,
    timeout: Duration,
}

const LONGEST: Config = Config {
    ttl: Duration::MAX,
    stale: Duration::MAX,
    stale_if_error: Duration::MAX,
    cap: Duration::MAX,
    timeout: Duration::MAX,
};

#[cached(
    ttl = config.ttl,
    jitter = 1.0,
    strategy = "stale",
    stale = config.stale,
    stale_if_error = config.stale_if_error,
    ttl_from = |_| config.cap,
    timeout = config.timeout,
    skip(origin, config)
)]
async fn row(origin: &Origin, config: Config) -> std::io::Result<u32> {
    origin.read_io().await
}

#[tokio::test(start_paused = true)]
async fn a_life_of_zero_stores_nothing_but_overlapping_callers_share_a_load() {
    let zero = Duration::ZERO;
    for config in [
        Config {
            ttl: zero,
            ..LONGEST
        },
        Config {
            cap: zero,
            ..LONGEST
        },
    ] {
        let (cache, origin) = (testing::fresh(), &Origin::new());
        for round in 1..=3 {
            let both = tokio::try_join!(row(origin, config), row(origin, config));
            assert_eq!(both.unwrap(), (round, round));
        }
        assert_eq!(cache.stats().memory.entries, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn windows_of_zero_serve_nothing_old() {
    let (_cache, origin) = (testing::fresh(), &Origin::new());
    let config = Config {
        ttl: secs(1),
        stale: ms(0),
        stale_if_error: ms(0),
        ..LONGEST
    };
    row(origin, config).await.unwrap();
    pass(secs(2)).await;
    origin.turn(Mood::Down);
    assert!(row(origin, config).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_of_zero_fails_only_a_body_that_has_to_wait() {
    let _cache = testing::fresh();
    let config = Config {
        timeout: ms(0),
        ..LONGEST
    };
    let error = row(&Origin::new(), config).await.unwrap_err();
    assert_eq!(
        error.downcast::<Error>().unwrap().kind(),
        ErrorKind::Timeout
    );
    assert_eq!(row(&Origin::instant(), config).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_keep_a_value_for_years() {
    for (ttl, loads) in [(Duration::MAX, 1), (secs(1), 2)] {
        let (_cache, origin) = (testing::fresh(), &Origin::new());
        let config = Config { ttl, ..LONGEST };
        row(origin, config).await.unwrap();
        tokio::time::advance(5 * YEAR).await;
        assert_eq!(row(origin, config).await.unwrap(), 1);
        settle().await;
        assert_eq!(origin.loads(), loads);
    }
}

#[tokio::test]
async fn the_longest_durations_overflow_nothing_on_the_real_clock() {
    #[cached(
        ttl = Duration::MAX,
        negative_ttl = Duration::MAX,
        strategy = "xfetch",
        beta = 1e300,
        background = true,
        cache = cache,
        skip(cache, origin)
    )]
    async fn missing(cache: &Cache, origin: &Origin) -> Option<u32> {
        origin.read().await;
        None
    }

    let builder = Cache::builder()
        .memory_limit(usize::MAX)
        .patience(Duration::MAX)
        .lease(Duration::MAX)
        .redis_timeout(Duration::MAX)
        .offline_ttl(Duration::MAX);
    let (cache, origin) = (&builder.build().unwrap(), &Origin::taking(ms(1)));
    for _ in 0..3 {
        tokio::join!(missing(cache, origin), missing(cache, origin));
    }
    assert_eq!(origin.loads(), 1);
}

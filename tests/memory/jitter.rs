//! The range of `jitter`.

use stampede::{cached, testing};

use crate::support::*;

const KEYS: u32 = 2000;

#[cached(ttl = "100s", jitter = 0.2, negative_ttl = "10s", entry = row_entry)]
async fn row(exists: bool, key: u32) -> Option<u32> {
    exists.then_some(key)
}

async fn alive(exists: bool) -> u32 {
    let mut alive = 0;
    for key in 0..KEYS {
        alive += u32::from(row_entry(exists, key).peek().await.is_some());
    }
    alive
}

#[tokio::test(start_paused = true)]
async fn expiries_spread_evenly_from_the_ttl_to_the_end_of_the_jitter() {
    for (exists, ttl) in [(true, secs(100)), (false, secs(10))] {
        let _cache = testing::fresh();
        for key in 0..KEYS {
            row(exists, key).await;
        }
        pass(ttl - ms(1)).await;
        assert_eq!(alive(exists).await, KEYS);
        pass(ms(1)).await;
        for quarters_left in [3, 2, 1] {
            pass(ttl / 20).await;
            let alive = alive(exists).await;
            // Over five standard deviations.
            assert!(alive.abs_diff(KEYS * quarters_left / 4) < 120, "{alive}");
        }
        pass(ttl / 20).await;
        assert_eq!(alive(exists).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_computed_jitter_out_of_range_is_held_between_none_and_the_ttl() {
    #[cached(ttl = "10s", jitter = jitter, skip(origin, jitter))]
    async fn row(origin: &Origin, jitter: f64) -> u32 {
        origin.read().await
    }

    for (jitter, longest) in [(f64::NAN, 10), (-1.0, 10), (1e9, 20), (f64::INFINITY, 20)] {
        let (_cache, origin) = (testing::fresh(), &Origin::instant());
        row(origin, jitter).await;
        pass(secs(10) - ms(1)).await;
        assert_eq!(row(origin, jitter).await, 1, "{jitter}");
        pass(secs(longest - 10) + ms(1)).await;
        assert_eq!(row(origin, jitter).await, 2, "{jitter}");
    }
}

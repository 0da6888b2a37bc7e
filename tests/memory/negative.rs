//! Values that mean "no such thing".

use stampede::{cached, testing};

use crate::support::*;

/// Asserts that what `read` loads is served for exactly `life`.
async fn assert_life<T>(life: std::time::Duration, read: impl AsyncFn(&Origin) -> T) {
    let (_cache, origin) = (testing::fresh(), &Origin::new());
    read(origin).await;
    pass(life - ms(1)).await;
    assert_eq!(timed(read(origin)).await.1, ms(0));
    pass(ms(1)).await;
    assert_eq!(timed(read(origin)).await.1, LOAD);
}

#[tokio::test(start_paused = true)]
async fn none_lives_for_a_tenth_of_the_ttl() {
    #[cached(ttl = "100s", skip(origin))]
    async fn bare(origin: &Origin, exists: bool) -> Option<u32> {
        exists.then_some(origin.read().await)
    }

    #[cached(ttl = "100s", skip(origin))]
    async fn fallible(origin: &Origin, exists: bool) -> Result<Option<u32>, Down> {
        Ok(exists.then_some(origin.try_read().await?))
    }

    for (exists, life) in [(false, secs(10)), (true, secs(100))] {
        assert_life(life, async |origin| bare(origin, exists).await).await;
        assert_life(life, async |origin| fallible(origin, exists).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn negative_if_adds_to_none_and_negative_ttl_sets_the_life_of_both() {
    #[cached(ttl = "100s", negative_ttl = "3s", negative_if = |v| *v == Some(0), skip(origin))]
    async fn echo(origin: &Origin, value: Option<u32>) -> Option<u32> {
        origin.read().await;
        value
    }

    for (value, life) in [(None, secs(3)), (Some(0), secs(3)), (Some(1), secs(100))] {
        assert_life(life, async |origin| echo(origin, value).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_negative_value_gets_no_stale_window() {
    #[cached(ttl = "100s", strategy = "stale", negative_if = Vec::is_empty, skip(origin))]
    async fn list(origin: &Origin, length: usize) -> Vec<u32> {
        vec![origin.read().await; length]
    }

    assert_life(secs(10), async |origin| list(origin, 0).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_negative_value_does_not_stand_in_for_an_error() {
    #[cached(ttl = "100s", stale_if_error = "1h", skip(origin))]
    async fn missing(origin: &Origin) -> Result<Option<u32>, Down> {
        origin.try_read().await.map(|_| None)
    }

    let (_cache, origin) = (testing::fresh(), &Origin::new());
    assert_eq!(missing(origin).await, Ok(None));
    pass(secs(10)).await;
    origin.turn(Mood::Down);
    assert_eq!(missing(origin).await, Err(Down(2)));
}

#[cached(
    ttl = "10s",
    strategy = "stale",
    stale = "1h",
    negative_ttl = "0s",
    skip(origin, exists)
)]
async fn unremembered(origin: &Origin, exists: bool) -> Option<u32> {
    exists.then_some(origin.read().await)
}

#[tokio::test(start_paused = true)]
async fn a_negative_ttl_of_zero_stores_no_none_but_overlapping_callers_share_it() {
    let (cache, origin) = (testing::fresh(), &Origin::new());
    for round in 1..=3 {
        let both = tokio::join!(unremembered(origin, false), unremembered(origin, false));
        assert_eq!((both, origin.loads()), ((None, None), round));
    }
    assert_eq!(cache.stats().memory.entries, 0);
}

#[tokio::test(start_paused = true)]
async fn a_none_that_is_not_stored_still_ends_the_stale_value_before_it() {
    let (_cache, origin) = (testing::fresh(), &Origin::new());
    unremembered(origin, true).await;
    pass(secs(10)).await;
    assert_eq!(unremembered(origin, false).await, Some(1));
    pass(LOAD).await;
    assert_eq!(unremembered(origin, false).await, None);
}

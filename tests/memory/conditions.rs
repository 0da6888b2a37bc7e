//! Control by value and by call: `ttl_from`, `cache_if`, `bypass_if` and `refresh_if`.

use stampede::{cached, testing};

use crate::support::*;

#[cached(
    ttl = "5m",
    jitter = 0.5,
    strategy = "stale",
    stale_if_error = "1h",
    ttl_from = |(_, seconds)| secs(*seconds),
    skip(origin)
)]
async fn token(origin: &Origin, seconds: u64) -> Result<(u32, u64), Down> {
    Ok((origin.try_read().await?, seconds))
}

#[derive(Clone, Copy, PartialEq)]
enum Ask {
    Read,
    Bypass,
    Refresh,
    Both,
}

#[cached(
    ttl = "10s",
    bypass_if = matches!(ask, Ask::Bypass | Ask::Both),
    refresh_if = matches!(ask, Ask::Refresh | Ask::Both),
    skip(origin, ask),
    entry = row_entry
)]
async fn row(origin: Origin, ask: Ask) -> Result<u32, Down> {
    origin.try_read().await
}

#[tokio::test(start_paused = true)]
async fn neither_jitter_nor_any_window_passes_ttl_from() {
    let (_cache, origin) = (testing::fresh(), &Origin::new());
    token(origin, 2).await.unwrap();
    pass(secs(2) - ms(1)).await;
    assert_eq!(token(origin, 2).await, Ok((1, 2)));
    pass(ms(1)).await;
    origin.turn(Mood::Down);
    assert_eq!(token(origin, 2).await, Err(Down(2)));
}

#[tokio::test(start_paused = true)]
async fn ttl_from_does_not_lengthen_the_ttl_and_cuts_a_stale_window_short() {
    let (_cache, origin) = (testing::fresh(), &Origin::instant());
    token(origin, 500).await.unwrap();
    origin.turn(Mood::Down);
    pass(secs(499)).await;
    assert_eq!(token(origin, 500).await, Ok((1, 500)));
    pass(secs(1)).await;
    assert_eq!(token(origin, 500).await, Err(Down(3)));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_fails_cache_if_goes_to_its_callers_and_is_not_stored() {
    #[cached(ttl = "1m", cache_if = |v| *v >= 3, skip(origin))]
    async fn row(origin: &Origin) -> u32 {
        origin.read().await
    }

    let (_cache, origin) = (testing::fresh(), &Origin::new());
    for load in [1, 2, 3, 3] {
        assert_eq!(tokio::join!(row(origin), row(origin)), (load, load));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_fails_cache_if_leaves_the_stale_value_and_backs_off() {
    #[cached(ttl = "1m", strategy = "stale", cache_if = |v| *v == 1, skip(origin))]
    async fn row(origin: &Origin) -> u32 {
        origin.read().await
    }

    let (_cache, origin) = (testing::fresh(), &Origin::instant());
    row(origin).await;
    pass(secs(60)).await;
    for _ in 0..100 {
        assert_eq!(row(origin).await, 1);
        pass(ms(10)).await;
    }
    assert_eq!(origin.loads(), 1 + 4);
}

#[tokio::test(start_paused = true)]
async fn a_bypass_neither_reads_nor_writes_and_wins_over_a_refresh() {
    for bypass in [Ask::Bypass, Ask::Both] {
        let (_cache, origin) = (testing::fresh(), Origin::new());
        let mut answers = Vec::new();
        for ask in [bypass, Ask::Read, bypass, Ask::Read] {
            answers.push(row(origin.clone(), ask).await.unwrap());
        }
        assert_eq!(answers, [1, 2, 3, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bypass_neither_joins_a_load_nor_is_joined() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let asks = [Ask::Bypass, Ask::Read, Ask::Bypass, Ask::Read];
    let crowd = Crowd::of(4, |n| row(origin.clone(), asks[n as usize]));
    assert_eq!(crowd.answers().await, [Ok(1), Ok(2), Ok(3), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_forced_refresh_replaces_the_value_with_no_gap_and_a_new_ttl() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    row(origin.clone(), Ask::Read).await.unwrap();
    pass(secs(5)).await;
    let forced = start(row(origin.clone(), Ask::Refresh)).await;
    assert_eq!(timed(row(origin.clone(), Ask::Read)).await, (Ok(1), ms(0)));
    assert_eq!(forced.await.unwrap(), Ok(2));
    pass(secs(10) - ms(1)).await;
    assert_eq!(row(origin, Ask::Read).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_forced_refresh_neither_joins_an_older_load_nor_is_undone_by_it() {
    let (_cache, origin) = (testing::fresh(), Origin::taking(secs(1)));
    let older = start(row(origin.clone(), Ask::Read)).await;
    origin.set_latency(LOAD);
    assert_eq!(row(origin.clone(), Ask::Refresh).await, Ok(2));
    assert_eq!(older.await.unwrap(), Ok(1));
    assert_eq!(row(origin, Ask::Read).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_forced_refresh_that_fails_gives_its_error_and_leaves_the_value() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    row(origin.clone(), Ask::Read).await.unwrap();
    origin.turn(Mood::Down);
    assert_eq!(row(origin.clone(), Ask::Refresh).await, Err(Down(2)));
    assert_eq!(row(origin, Ask::Read).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_wins_over_a_forced_refresh() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let forced = start(row(origin.clone(), Ask::Refresh)).await;
    row_entry().invalidate().await.unwrap();
    assert_eq!(forced.await.unwrap(), Ok(1));
    assert_eq!(row(origin, Ask::Read).await, Ok(2));
}

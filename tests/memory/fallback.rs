//! What does and does not count as a failure under `stale_if_error`.

use stampede::{cached, testing};

use crate::support::*;

#[cached(ttl = "1m", stale_if_error = "1h", skip(origin, preview), bypass_if = preview, cache_if = |load| *load != 2, entry = row_entry)]
async fn row(origin: &Origin, preview: bool) -> Result<u32, Down> {
    origin.try_read().await
}

#[tokio::test(start_paused = true)]
async fn a_call_that_bypasses_the_cache_and_fails_is_no_reason_to_serve_an_old_value() {
    let (_cache, origin) = (testing::fresh(), Origin::instant());
    assert_eq!(row(&origin, false).await, Ok(1));
    pass(secs(61)).await;
    origin.turn(Mood::Down);
    assert_eq!(row(&origin, true).await, Err(Down(2)));
    origin.turn(Mood::Up);
    assert_eq!(row(&origin, false).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn neither_is_a_value_that_cache_if_turns_down() {
    let (_cache, origin) = (testing::fresh(), Origin::instant());
    assert_eq!(row(&origin, false).await, Ok(1));
    pass(secs(61)).await;
    assert_eq!(
        [row(&origin, false).await, row(&origin, false).await],
        [Ok(2), Ok(3)]
    );
}

#[tokio::test(start_paused = true)]
async fn an_expire_during_a_load_that_fails_leaves_the_old_value_to_fall_back_on() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    assert_eq!(row(&origin, false).await, Ok(1));
    pass(secs(61)).await;
    origin.turn(Mood::Down);
    let call = start(async move { row(&origin, false).await }).await;
    row_entry().expire().await.unwrap();
    assert_eq!(call.await.unwrap(), Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_fails_after_a_later_one_has_succeeded_does_not_make_that_value_a_fallback() {
    #[cached(ttl = "1m", stale_if_error = "1h", background = true, entry = late_entry, skip(seconds, result))]
    async fn late(seconds: u64, result: Result<u32, ()>) -> Result<u32, ()> {
        tokio::time::sleep(secs(seconds)).await;
        result
    }

    let _cache = testing::fresh();
    let later = async {
        tokio::time::sleep(secs(1)).await;
        late_entry().invalidate().await.unwrap();
        late(1, Ok(1)).await
    };
    assert_eq!(tokio::join!(late(5, Err(())), later).1, Ok(1));
    tokio::time::sleep(secs(120)).await;
    assert_eq!(late(1, Ok(2)).await, Ok(2));
}

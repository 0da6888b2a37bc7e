//! Waiting for a condition, with a limit far past what a busy machine needs.

use std::time::{Duration, Instant};

const LIMIT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(5);

/// Polls until `test` holds, and returns how long that took. Panics with `what` if it never does.
pub async fn eventually(what: &str, mut test: impl AsyncFnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !test().await {
        assert!(began.elapsed() < LIMIT, "gave up waiting until {what}");
        tokio::time::sleep(PAUSE).await;
    }
    began.elapsed()
}

/// As [`eventually`], but blocks the thread.
#[track_caller]
pub fn block_until(what: &str, mut test: impl FnMut() -> bool) {
    let began = Instant::now();
    while !test() {
        assert!(began.elapsed() < LIMIT, "gave up waiting until {what}");
        std::thread::sleep(PAUSE);
    }
}

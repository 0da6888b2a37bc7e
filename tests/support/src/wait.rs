//! Waiting for a condition, with a limit far past what a busy machine needs.

use std::time::{Duration, Instant};

/// A `redis_timeout` under which a busy machine is not taken for an outage.
pub const PATIENT: Duration = Duration::from_secs(20);

/// A `lease` that does not lapse because a busy machine renews it late.
pub const LONG_LEASE: Duration = Duration::from_secs(60);

/// A bound that a busy machine meets, and that a wait for [`PATIENT`], for [`LONG_LEASE`] or for the
/// default `patience` does not.
pub const SOON: Duration = Duration::from_secs(15);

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

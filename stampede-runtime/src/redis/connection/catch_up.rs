//! Waiting until this process has applied what the log has.

use std::sync::atomic::Ordering::SeqCst;

use super::Connection;
use crate::base::sync::locked;
use crate::redis::format::Position;

impl Connection {
    /// Whether a heartbeat that begins after this call ends well within `redis_timeout`. Callers share it.
    pub async fn catch_up(&self) -> bool {
        let Some(node) = self
            .log_node()
            .filter(|node| node.is_up() && self.is_usable())
        else {
            return false;
        };
        let begun = self.beats_begun.load(SeqCst);
        let is_done = || self.last_good_beat.load(SeqCst) > begun;
        node.hurry.notify_one();
        let wait = self.until(|| is_done() || node.is(|health| health.cause().is_some()));
        let wait = async {
            tokio::select! {
                biased;
                () = wait => {}
                // So that later calls do not wait too.
                cause = node.silence() => node.slow_down(&cause),
            }
        };
        self.settings
            .clock
            .until(self.now() + self.settings.redis_timeout, wait)
            .await;
        is_done()
    }

    /// Replies may be handled in another order than their entries were logged in.
    pub(super) fn note_appended(&self, position: Position) {
        let mut last = locked(self.appended.lock());
        if last.epoch != position.epoch || last.number < position.number {
            *last = position;
        }
    }

    pub async fn catch_up_with_own(&self) -> bool {
        let position = *locked(self.appended.lock());
        self.catch_up_to(position).await
    }

    /// Whether every invalidation up to `position` has been applied here, or is within `redis_timeout`.
    pub async fn catch_up_to(&self, position: Position) -> bool {
        let reached = |applied: &Position| {
            applied.epoch == position.epoch && applied.number >= position.number
        };
        let mut applied = self.applied.subscribe();
        if reached(&applied.borrow()) {
            return true;
        }
        self.hurry_heartbeat();
        let wait = async { applied.wait_for(reached).await.is_ok() };
        let deadline = self.now() + self.settings.redis_timeout;
        self.settings.clock.until(deadline, wait).await.is_some()
    }
}

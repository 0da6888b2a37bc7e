//! Waking those who wait for another process's lock or permit.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::Connection;
use crate::base::digest::Digest;
use crate::base::sync::locked;

/// A message can be lost, so even a subscribed waiter looks again this often.
const SUBSCRIBED_POLL: Duration = Duration::from_secs(1);

/// Without pub/sub, polls begin at the first and slow down to the second.
const FIRST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(200);

const STRIPES: usize = 256;

pub(crate) struct Listeners {
    waiting: Mutex<BTreeMap<Digest, Vec<Arc<Notify>>>>,
    count: AtomicU64,
    /// The count at the last wakeup of any scope that hashes here. With it a listener need not be
    /// registered before the request that may make it wait.
    stripes: [AtomicU64; STRIPES],
}

pub(crate) struct Listener {
    connection: Arc<Connection>,
    scopes: Vec<Digest>,
    woken: Arc<Notify>,
}

impl Listeners {
    pub(super) fn new() -> Self {
        Self {
            waiting: Mutex::default(),
            count: AtomicU64::new(0),
            stripes: [const { AtomicU64::new(0) }; STRIPES],
        }
    }

    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub(super) fn wake(&self, scope: Digest) {
        let waiting = locked(self.waiting.lock());
        self.stripe(scope)
            .store(self.count.fetch_add(1, SeqCst) + 1, SeqCst);
        waiting
            .get(&scope)
            .into_iter()
            .flatten()
            .for_each(|it| it.notify_one());
    }

    pub(super) fn wake_all(&self) {
        let waiting = locked(self.waiting.lock());
        let count = self.count.fetch_add(1, SeqCst) + 1;
        self.stripes.iter().for_each(|it| it.store(count, SeqCst));
        waiting.values().flatten().for_each(|it| it.notify_one());
    }

    fn stripe(&self, scope: Digest) -> &AtomicU64 {
        &self.stripes[scope.short() as usize % STRIPES]
    }
}

impl Listener {
    pub(in crate::redis) fn new(
        connection: Arc<Connection>,
        scopes: Vec<Digest>,
        since: u64,
    ) -> Self {
        let (listeners, woken) = (&connection.listeners, Arc::new(Notify::new()));
        let mut waiting = locked(listeners.waiting.lock());
        for &scope in &scopes {
            waiting.entry(scope).or_default().push(woken.clone());
            if listeners.stripe(scope).load(SeqCst) > since {
                woken.notify_one();
            }
        }
        drop(waiting);
        Self {
            connection,
            scopes,
            woken,
        }
    }

    /// Waits until there may be news, and at most `limit`. `polls` is how often the caller has waited.
    pub async fn wait(&self, limit: Duration, polls: u32) {
        let poll = match self.connection.has_pub_sub() {
            true => SUBSCRIBED_POLL,
            false => FIRST_POLL
                .mul_f64(1.5f64.powi(polls.min(10) as i32))
                .min(SLOWEST_POLL),
        };
        let deadline = self.connection.now() + poll.min(limit);
        self.connection
            .settings
            .clock
            .until(deadline, self.woken.notified())
            .await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut waiting = locked(self.connection.listeners.waiting.lock());
        for scope in &self.scopes {
            if let Some(listeners) = waiting.get_mut(scope) {
                listeners.retain(|other| !Arc::ptr_eq(other, &self.woken));
                if listeners.is_empty() {
                    waiting.remove(scope);
                }
            }
        }
    }
}

//! Whether one address stands for several servers, which have different clocks and keep no order between them.
//!
//! It is taken to, until scripts that are routed by other keys have found the log. Those probes are spread
//! over the first heartbeats, since a whole fleet may connect at once. An invalidation sends the rest at once.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::Connection;
use crate::base::digest::Token;
use crate::redis::transport::{Class, Request, Script};

static PROBE: Script = Script::new("return redis.call('HGET', KEYS[2], 'epoch')");

const PROBES_AT_ONCE: i32 = 3;

/// With two shards, the chance that this many random keys are all on the log's is one in a million.
const ENOUGH_PROBES: i32 = 20;

/// How many probes have passed, or -1 if one has failed.
#[derive(Default)]
pub(crate) struct Sharding(AtomicI32);

impl Sharding {
    /// A wrong guess misjudges ages by the difference between two servers' clocks, until the next probes.
    pub fn has_one_clock(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    /// A wrong guess could leave an old value in a copy, so this takes every probe.
    pub fn keeps_order(&self) -> bool {
        self.0.load(Relaxed) >= ENOUGH_PROBES
    }

    pub(super) fn forget(&self) {
        self.0.store(0, Relaxed);
    }
}

impl Connection {
    pub(super) async fn probe_sharding(&self) {
        let passed = self.sharding.0.load(Relaxed);
        if (0..ENOUGH_PROBES).contains(&passed) {
            self.probe(passed, PROBES_AT_ONCE).await;
        }
    }

    pub(super) async fn finish_probes(&self) {
        let passed = self.sharding.0.load(Relaxed);
        if (1..ENOUGH_PROBES).contains(&passed) {
            self.probe(passed, ENOUGH_PROBES - passed).await;
        }
    }

    async fn probe(&self, passed: i32, count: i32) {
        let key = || format!("{}{}", self.keys.prefix("probe"), Token::random());
        let probe = |_| Request::script(&PROBE, &[&key(), &self.keys.log]);
        let replies = self
            .client
            .send(Class::Background, (0..count).map(probe).collect())
            .await;
        let has_passed =
            (replies.iter()).all(|reply| matches!(reply, Ok(redis::Value::BulkString(_))));
        let now_passed = if has_passed { passed + count } else { -1 };
        // The connection may have been replaced meanwhile.
        let _ = self
            .sharding
            .0
            .compare_exchange(passed, now_passed, Relaxed, Relaxed);
    }
}

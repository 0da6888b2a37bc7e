//! Invalidations that wait for Redis cost the fleet no more than they must.

use std::ops::Range;
use std::time::Duration;

use stampede::{CacheBuilder, Tier};
use test_support::{Proxy, Server, logs};
use tokio::time::sleep;

use crate::rows::{COLD, Origin, Rows, impatient};
use crate::support::on;

const EVERY_TIER: [Tier; 3] = [Tier::Both, Tier::Memory, Tier::Redis];
const KEYS: Range<u64> = 0..100;
const MANY: u64 = 12_000;

/// A writer behind a proxy, and a reader with warm keys beside the server.
struct Fleet {
    server: Server,
    proxy: Proxy,
    origin: Origin,
    writer: Rows,
    reader: Rows,
}

impl Fleet {
    async fn warm(namespace: &str, writer: fn(String) -> CacheBuilder) -> Self {
        let (server, origin) = (Server::start(), Origin::default());
        let proxy = Proxy::start(server.port(), 0);
        let writer = Rows::ready(writer(proxy.url()).namespace(namespace), &origin).await;
        let reader = Rows::ready(on(server.url()).namespace(namespace), &origin).await;
        reader.warm(&EVERY_TIER, KEYS).await;
        Self {
            server,
            proxy,
            origin,
            writer,
            reader,
        }
    }

    /// Invalidates `count` keys of one function, of which the first and the last are warm.
    /// Returns how many calls failed.
    async fn invalidate(&self, count: u64) -> usize {
        let mut failed = 0;
        self.origin.write(0);
        self.origin.write(1);
        for keys in [0..1, COLD..COLD + count - 2, 1..2] {
            failed += self.writer.invalidate_keys(keys).await;
        }
        failed
    }

    async fn invalidate_while_cut_off(&self, count: u64) {
        self.proxy.refuse(true);
        self.proxy.cut();
        assert_eq!(self.invalidate(count).await as u64, count);
        self.proxy.refuse(false);
    }

    /// Waits for the invalidations, and returns how many other keys then load in these tiers.
    async fn other_loads(&self, tiers: &[Tier]) -> usize {
        self.writer.until_connected().await;
        self.reader.until_up_to_date(&[Tier::Both], 0..2).await;
        self.origin.forget_loads();
        self.reader.old_values(tiers, 2..KEYS.end).await;
        self.origin.loads(KEYS)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_invalidations_of_a_process_that_is_cut_off_reach_only_their_keys() {
    let fleet = Fleet::warm("test", on).await;
    fleet.invalidate_while_cut_off(MANY).await;
    assert_eq!(fleet.other_loads(&EVERY_TIER).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stall_in_a_burst_of_invalidations_reaches_only_their_keys() {
    let fleet = Fleet::warm("test", impatient).await;
    fleet.server.process().freeze();
    let (failed, ()) = tokio::join!(fleet.invalidate(MANY), sleep(Duration::from_millis(400)));
    fleet.server.process().thaw();
    assert_eq!(failed as u64, MANY);
    assert_eq!(fleet.other_loads(&EVERY_TIER).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_that_overflows_clears_only_the_functions_concerned_and_says_so() {
    logs("");
    let fleet = Fleet::warm("overflow", on).await;
    fleet.invalidate_while_cut_off(1_000_001).await;
    assert_eq!(fleet.other_loads(&[Tier::Memory, Tier::Redis]).await, 0);
    assert_eq!(fleet.other_loads(&[Tier::Both]).await, KEYS.count() - 2);

    let is_warning = |line: &&String| line.contains("WARN") && line.contains("functions");
    let lines = logs("\"overflow\"");
    assert_eq!(lines.iter().filter(is_warning).count(), 1, "{lines:#?}");
}

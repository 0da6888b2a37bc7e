//! A real primary and replica under real sentinels.

use std::collections::HashMap;

use crate::{Server, block_until};

/// A primary, its replica and three sentinels.
pub struct Sentinels {
    /// The primary at the start.
    pub primary: Server,
    /// The replica at the start.
    pub replica: Server,
    /// The sentinels, of which two make a quorum.
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    /// The name under which the primary is watched.
    pub const MASTER: &str = "main";

    /// Starts them, and waits until they could fail over. They take no slow primary for a dead one
    /// unless told to [`detect_failures`](Self::detect_failures).
    pub fn start() -> Self {
        let primary = Server::with("repl-diskless-sync-delay 0");
        let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port()));
        block_until("the replica is in step", || {
            replica
                .query::<String>("INFO replication")
                .contains("master_link_status:up")
        });

        let (name, port) = (Self::MASTER, primary.port());
        let settings = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 2\nsentinel down-after-milliseconds {name} 120000\n\
             sentinel failover-timeout {name} 120000"
        );
        let sentinels: Vec<_> = (0..3).map(|_| Server::launch(&settings, true)).collect();
        for sentinel in &sentinels {
            block_until("the sentinels know everyone", || {
                let master: HashMap<String, String> =
                    sentinel.query(&format!("SENTINEL MASTER {name}"));
                master["num-slaves"] == "1" && master["num-other-sentinels"] == "2"
            });
        }
        Self {
            primary,
            replica,
            sentinels,
        }
    }

    /// Has them replace a primary that is silent for a second, and soon vote again after a tie.
    pub fn detect_failures(&self) {
        for sentinel in &self.sentinels {
            sentinel.command(&format!(
                "SENTINEL SET {} down-after-milliseconds 1000 failover-timeout 3000",
                Self::MASTER
            ));
        }
    }

    /// The sentinels' URLs.
    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(Server::url).collect()
    }
}

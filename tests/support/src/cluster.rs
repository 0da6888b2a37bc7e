//! A real Redis Cluster.

use std::ops::Range;
use std::time::Duration;

use crate::{Server, block_until};

const SLOTS: usize = 16384;
const PRIMARIES: usize = 3;

/// Nodes ping each other twice in this time, so with a short one a cluster forms quickly.
const NODE_TIMEOUT_MS: u32 = 1500;

/// Three primaries, which come first in `nodes`, and a replica of each if asked for.
pub struct Cluster {
    /// Replica `3 + n` follows primary `n`.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Starts one, and waits until every node sees it whole. It takes no slow node for a dead one
    /// unless told to [`detect_failures`](Self::detect_failures).
    pub fn start(with_replicas: bool) -> Self {
        let count = if with_replicas {
            2 * PRIMARIES
        } else {
            PRIMARIES
        };
        let cluster = Self {
            nodes: (0..count).map(|_| node("")).collect(),
        };

        for (index, node) in cluster.nodes.iter().enumerate() {
            node.command(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < PRIMARIES {
                add_slots(
                    node,
                    index * SLOTS / PRIMARIES..(index + 1) * SLOTS / PRIMARIES,
                );
            }
            for other in &cluster.nodes[..index] {
                node.command(&format!("CLUSTER MEET 127.0.0.1 {}", other.port()));
            }
        }
        for (primary, replica) in cluster.nodes.iter().zip(&cluster.nodes[PRIMARIES..]) {
            let replicate = format!(
                "CLUSTER REPLICATE {}",
                primary.query::<String>("CLUSTER MYID")
            );
            block_until("the replica knows its primary", || {
                replica.try_query::<()>(&replicate).is_ok()
            });
            block_until("the replica is in step", || {
                replica
                    .query::<String>("INFO replication")
                    .contains("master_link_status:up")
            });
        }
        for node in &cluster.nodes {
            block_until("the cluster is whole", || {
                let replicas = node
                    .query::<String>("CLUSTER NODES")
                    .matches("slave")
                    .count();
                replicas == count - PRIMARIES
                    && node
                        .query::<String>("CLUSTER INFO")
                        .contains("cluster_state:ok")
            });
        }
        cluster.set_node_timeout(120_000);
        cluster
    }

    /// Has the nodes give up on one that is silent for 1.5 s. They also exchange news more often.
    pub fn detect_failures(&self) {
        self.set_node_timeout(NODE_TIMEOUT_MS);
    }

    fn set_node_timeout(&self, millis: u32) {
        for node in &self.nodes {
            node.command(&format!("CONFIG SET cluster-node-timeout {millis}"));
        }
    }

    /// One node with these settings that holds every slot. Like a service that shards behind one
    /// address, it never redirects, and refuses a command on keys of several slots.
    pub fn of_one_node(settings: &str) -> Server {
        let node = node(settings);
        add_slots(&node, 0..SLOTS);
        block_until("the node serves", || {
            node.query::<String>("CLUSTER INFO")
                .contains("cluster_state:ok")
        });
        node
    }

    /// Moves the key's slot between two primaries, with pauses in which clients meet it half moved.
    pub fn migrate(&self, key: &str, from: usize, to: usize) {
        // It may have gone along with an earlier key of the same slot.
        let Some(slot) = self.begin_migration(key, from, to) else {
            return;
        };
        std::thread::sleep(Duration::from_millis(20));
        self.move_keys(slot, from, to, usize::MAX);
        std::thread::sleep(Duration::from_millis(20));
        let id: String = self.nodes[to].query("CLUSTER MYID");
        for node in [to, from, PRIMARIES - to - from] {
            self.nodes[node].command(&format!("CLUSTER SETSLOT {slot} NODE {id}"));
        }
    }

    /// Marks the key's slot as migrating and returns it, unless it is at its target already.
    pub fn begin_migration(&self, key: &str, from: usize, to: usize) -> Option<u16> {
        let [from, to] = [&self.nodes[from], &self.nodes[to]];
        let slot: u16 = from.query(&format!("CLUSTER KEYSLOT {key}"));
        let [from_id, to_id] = [from, to].map(|node| node.query::<String>("CLUSTER MYID"));
        let import = format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}");
        to.try_query::<()>(&import).ok()?;
        from.command(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
        Some(slot)
    }

    /// Moves up to `most` keys of a migrating slot.
    pub fn move_keys(&self, slot: u16, from: usize, to: usize, most: usize) {
        let (from, port) = (&self.nodes[from], self.nodes[to].port());
        let keys: Vec<String> = from.query(&format!("CLUSTER GETKEYSINSLOT {slot} 10000"));
        for key in keys.iter().take(most) {
            from.command(&format!("MIGRATE 127.0.0.1 {port} {key} 0 5000"));
        }
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Server::url).collect()
    }
}

/// Its bus is on its port plus 10,000: Redis 6 has no setting for that.
fn node(settings: &str) -> Server {
    Server::with(&format!(
        "cluster-enabled yes\ncluster-node-timeout {NODE_TIMEOUT_MS}\nrepl-diskless-sync-delay 0\n\
         cluster-replica-validity-factor 0\nrepl-ping-replica-period 1\n{settings}"
    ))
}

/// Redis 6 has no `ADDSLOTSRANGE`.
fn add_slots(node: &Server, slots: Range<usize>) {
    let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
    node.command(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
}

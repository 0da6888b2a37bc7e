//! A real Redis Cluster.

use crate::{Server, block_until, free_port};

const SLOTS: usize = 16384;
const PRIMARIES: usize = 3;

/// Three primaries, which come first in `nodes`, and a replica of each if asked for.
pub struct Cluster {
    /// Replica `3 + n` follows primary `n`.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Starts one, and waits until every node sees it whole.
    pub fn start(with_replicas: bool) -> Self {
        let count = if with_replicas {
            2 * PRIMARIES
        } else {
            PRIMARIES
        };
        let bus_ports: Vec<_> = (0..count).map(|_| free_port()).collect();
        let start = |bus_port| {
            Server::with(&format!(
                "cluster-enabled yes\ncluster-port {bus_port}\ncluster-node-timeout 1500\nrepl-diskless-sync-delay 0\n\
                 cluster-replica-validity-factor 0\nrepl-ping-replica-period 1"
            ))
        };
        let cluster = Self {
            nodes: bus_ports.iter().map(start).collect(),
        };

        for (index, node) in cluster.nodes.iter().enumerate() {
            node.command(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < PRIMARIES {
                let (first, last) = (
                    index * SLOTS / PRIMARIES,
                    (index + 1) * SLOTS / PRIMARIES - 1,
                );
                node.command(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            }
            for (other, bus_port) in cluster.nodes.iter().zip(&bus_ports).take(index) {
                node.command(&format!(
                    "CLUSTER MEET 127.0.0.1 {} {bus_port}",
                    other.port()
                ));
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
        cluster
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Server::url).collect()
    }
}

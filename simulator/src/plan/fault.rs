//! The faults of the network, of processes and of Redis, and how long recovering from each may take.

use super::{HEARTBEAT, LEASE, Millis, REDIS_TIMEOUT};

/// The longest pause between two attempts to connect, and the time for one.
const RECONNECTION: Millis = 500 + REDIS_TIMEOUT;

/// How long the library keeps a connection that is silent.
const SILENCE: Millis = 2000;

/// One fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// On a cluster, the shard that it hits, or that slots move to.
    pub shard: usize,
    /// The link's delay, or how far the replica is behind.
    pub lag: Millis,
}

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum FaultKind {
    /// A process's link is slow.
    Delay,
    /// A process's packets are lost, and sent again when the fault ends.
    Loss,
    /// Nothing that a process sends arrives.
    CutToRedis,
    /// Nothing that Redis sends to a process arrives.
    CutFromRedis,
    /// A server closes its connections.
    Reset,
    /// Published messages are dropped.
    LostMessages,
    /// A process is killed, and another starts when the fault ends.
    Kill,
    /// A process does not run, while its clock does.
    Freeze,
    /// A server answers nothing until the fault ends.
    Stall,
    /// A server evicts a random third of its keys.
    Eviction,
    /// Every server is flushed.
    Flush,
    /// A server is out of memory.
    OutOfMemory,
    /// A server refuses writes for want of replicas.
    NoReplicas,
    /// A server refuses writes as a replica does.
    ReadOnly,
    /// A server is dead, and comes back with its data.
    DeadPrimary,
    /// A server is dead, and comes back empty.
    EmptyRestart,
    /// A server is dead, and a replica that is behind takes its place.
    Failover,
    /// On a cluster, a quarter of the slots move, key by key.
    MovingSlots,
}

impl Fault {
    /// How long after the fault's end the guarantees for a healthy fleet hold again.
    pub fn recovery(self) -> Millis {
        match self.kind {
            FaultKind::LostMessages => HEARTBEAT + RECONNECTION + LEASE,
            // A process that waits for a permit asks again three times in a lease.
            FaultKind::Kill => LEASE + LEASE / 3,
            FaultKind::Eviction | FaultKind::Flush => HEARTBEAT + LEASE,
            // A connection that has lost bytes stays silent until it is given up.
            FaultKind::CutToRedis | FaultKind::CutFromRedis => {
                SILENCE + HEARTBEAT + RECONNECTION + LEASE
            }
            _ => 2 * self.lag.min(REDIS_TIMEOUT) + RECONNECTION + LEASE,
        }
    }
}

impl FaultKind {
    /// Whether Redis loses keys.
    pub fn loses_data(self) -> bool {
        matches!(
            self,
            Self::Eviction | Self::Flush | Self::EmptyRestart | Self::Failover
        )
    }

    /// Whether it hits one process or its link, and not Redis.
    pub fn hits_process(self) -> bool {
        matches!(
            self,
            Self::Delay
                | Self::Loss
                | Self::CutToRedis
                | Self::CutFromRedis
                | Self::Kill
                | Self::Freeze
        )
    }
}

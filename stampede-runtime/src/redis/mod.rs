//! The tier in Redis: shared entries, locks, permits, and invalidations between processes.
//!
//! A fault reaches a caller only as "unavailable".
//!
//! | Folder | Job |
//! |---|---|
//! | `store` | Reads, locks, commits and permits. |
//! | `connection` | The nodes' checks, the heartbeat and the log of invalidations. |
//! | `direct` | The `stampede` program's own connection. |
//! | `format` | Keys, records and messages. |
//! | `transport` | URLs, sockets, TLS, clusters and sentinels. |

mod connection;
pub(crate) mod direct;
mod format;
mod protocol;
mod store;
pub(crate) mod transport;

use std::sync::Arc;

use self::connection::Connection;
pub(crate) use self::connection::{Listener, WriteRecord};
pub(crate) use self::protocol::*;
pub(crate) use self::store::Lock;
use self::store::Locks;
pub use self::store::SweepProgress;
pub(crate) use self::transport::{Target, Topology};
use crate::base::clock::Time;
use crate::base::digest::Digest;
use crate::model::error::Error;
use crate::model::invalidation::Invalidation;
use crate::model::observation::RedisState;
use crate::model::settings::Settings;

/// One cache's use of Redis. Dropping it disconnects, once pending writes are done.
pub(crate) struct Redis {
    connection: Arc<Connection>,
    locks: Arc<Locks>,
}

impl Redis {
    pub fn new(topology: Topology, settings: Settings, events: Arc<dyn Events>) -> Self {
        let connection = Connection::new(topology, settings, events);
        Self {
            locks: Locks::new(connection.clone()),
            connection,
        }
    }

    pub fn state(&self) -> RedisState {
        self.connection.state()
    }

    /// How many processes the namespace had lately, this one included.
    pub fn processes(&self) -> u32 {
        self.connection.processes()
    }

    /// Holds the first calls until Redis is reached or its time is up, so that a process that has
    /// just started does not load what the fleet already has.
    pub async fn first_attempt(&self) {
        self.connection.first_attempt().await;
    }

    pub async fn ready(&self) -> Result<(), Error> {
        self.connection.ready().await
    }

    pub async fn shutdown(&self) {
        self.locks.release_all();
        self.connection.shutdown().await;
    }

    /// Carries out invalidations in Redis and in every process, this one too once Redis has them.
    /// Those that cannot be sent now are sent before Redis is read again. It goes ahead whether or
    /// not its result is awaited.
    ///
    /// `delete` is `false` if the caller has already changed the entries.
    pub fn invalidate(
        &self,
        invalidations: Vec<Invalidation>,
        delete: bool,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.connection.invalidate(invalidations, delete)
    }

    /// Whether every invalidation that the log has now has been applied here, within `redis_timeout`.
    pub async fn catch_up(&self) -> bool {
        self.connection.catch_up().await
    }

    /// The same for those up to this process's own last one, which mostly takes no round trip.
    pub async fn catch_up_with_own(&self) -> bool {
        self.connection.catch_up_with_own().await
    }

    pub fn reaches_log(&self) -> bool {
        self.connection.log_node().is_some_and(|node| node.is_up())
    }

    /// When this process last found that it had missed invalidations which it cannot read.
    pub fn last_gap(&self) -> Option<Time> {
        Some(self.connection.last_gap.get()).filter(|&at| at > Time::MIN)
    }

    pub fn write_record(&self, targets: &[Invalidation]) -> WriteRecord {
        WriteRecord::of(self.connection.clone(), targets)
    }

    /// A count to take before asking for what [`listen`](Self::listen) may then wait for.
    pub fn wakeups(&self) -> u64 {
        self.connection.listeners.count()
    }

    /// Waits for news of these addresses or origins, from when `wakeups` was taken.
    pub fn listen(&self, scopes: Vec<Digest>, wakeups: u64) -> Listener {
        Listener::new(self.connection.clone(), scopes, wakeups)
    }

    fn now(&self) -> Time {
        self.connection.now()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.connection.close();
    }
}

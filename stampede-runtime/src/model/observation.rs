//! What users can see of a cache: how a call was answered, and the state of Redis.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde::Serialize;

/// Where a call's answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A copy in this process.
    Memory,
    /// A value that was in Redis.
    Redis,
    /// Another caller's load, in this process or another.
    Shared,
    /// This caller's own load.
    Load,
}

/// One cached call, or one item of a batch, as [`observe`](crate::observe) saw it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Observation {
    /// The function's `name`, or else its full path.
    pub function: String,
    /// Where the answer came from.
    pub source: Source,
    /// The time since the value's load ended.
    pub age: Duration,
    /// How much longer the value is fresh. Zero if it is stale or was not stored, or for an error.
    pub fresh_for: Duration,
    /// Whether the value is past its freshness.
    pub stale: bool,
}

/// The state of a cache's Redis. Calls work in all of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "cause", rename_all = "snake_case")]
#[non_exhaustive]
pub enum RedisState {
    /// The cache has no Redis.
    NotConfigured,
    /// The cache has not been used yet, or its first attempt to connect is under way.
    Connecting,
    /// Redis answers, and invalidations are heard.
    Connected,
    /// Redis answers but denies pub/sub. Waiters poll, and invalidations come with the heartbeat.
    NoPubSub(String),
    /// Redis answers but has lately refused commands, as it does when it is out of memory.
    Refusing(String),
    /// Some primaries of a cluster are out of reach or slow. The keys of the others are shared as usual.
    Degraded(String),
    /// Redis is out of reach or slower than `redis_timeout`, and calls do not wait for it.
    Down(String),
    /// [`shutdown`](crate::Cache::shutdown) was called.
    ShutDown,
}

impl Display for RedisState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotConfigured => f.write_str("not configured"),
            Self::Connecting => f.write_str("connecting"),
            Self::Connected => f.write_str("connected"),
            Self::NoPubSub(cause) => write!(f, "connected, without pub/sub ({cause})"),
            Self::Refusing(cause) => write!(f, "refusing commands ({cause})"),
            Self::Degraded(cause) => write!(f, "partly out of reach ({cause})"),
            Self::Down(cause) => write!(f, "out of reach ({cause})"),
            Self::ShutDown => f.write_str("disconnected, since the cache has closed"),
        }
    }
}

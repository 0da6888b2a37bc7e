//! What a cache has done: the snapshot that [`Cache::stats`](crate::Cache::stats) returns.
//!
//! It prints as a table and serializes, with times in milliseconds. It never holds an argument or
//! a tag, only the `label` that you wrote.

mod counters;
mod findings;
#[cfg(feature = "metrics")]
mod metrics;
mod sketch;
mod table;

use std::time::Duration;

use serde::{Serialize, Serializer};

pub(crate) use self::counters::{Count, Counters};
pub(crate) use self::findings::Findings;
#[cfg(feature = "metrics")]
pub(crate) use self::metrics::publish;
pub(crate) use self::sketch::{Sample, Sketches};
pub use crate::model::control::Override;
use crate::model::names::find_named;
pub use crate::model::observation::RedisState;
use crate::model::origin::Limits;

/// A snapshot of one cache in one process. Counts run from when the cache was built.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Each function that has been used, in the order of their names.
    pub functions: Vec<FunctionStats>,
    /// Each origin that has been used, in the order of their names.
    pub origins: Vec<OriginStats>,
    /// The pauses and lower `ttl`s that operators have set, in the order of their functions' names.
    pub overrides: Vec<Override>,
    /// Up to 20 keys that were called most in the last minute or so, hottest first.
    pub hottest: Vec<HotKey>,
    /// Tags that this process has invalidated.
    pub tag_invalidations: u64,
    /// The copies in process.
    pub memory: MemoryStats,
    /// The state of Redis.
    pub redis: RedisState,
}

/// One function's counts. Each call is a hit in memory, a hit in Redis, shared or refused, or ran a load.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FunctionStats {
    /// Its `name`, or else its full path.
    pub name: String,
    /// Calls that were answered or began a load.
    pub calls: u64,
    /// Calls answered from memory.
    pub memory_hits: u64,
    /// Calls answered by a value that was in Redis.
    pub redis_hits: u64,
    /// Calls that waited for another caller's load, in this process or another.
    pub shared: u64,
    /// Calls that got an `Overloaded` error, after `max_wait` or during a pause.
    pub refused: u64,
    /// Calls that got a value past its freshness.
    pub stale_hits: u64,
    /// Hits on a value that means "no such thing".
    pub negative_hits: u64,
    /// Bodies that began to run, for refreshes and audits too.
    pub loads: u64,
    /// Loads that began while the last value could still be served.
    pub refreshes: u64,
    /// Loads that failed, timed out or panicked.
    pub errors: u64,
    /// Loaded values that stayed out of Redis, because they do not read back equal once encoded.
    pub unshared: u64,
    /// Values in Redis that were taken for misses, since they were damaged or not encrypted as this cache's keys require.
    pub unreadable: u64,
    /// Values in Redis that `migrate_from` converted. Once this stops rising, the option can go.
    pub migrations: u64,
    /// Hits that an [audit](crate::CacheBuilder::audit) compared with the origin.
    pub audited: u64,
    /// Those that differed, though no invalidation followed within two seconds plus `replica_lag`.
    pub outdated: u64,
    /// Loads that replaced a value which had aged with an equal one. Of very many keys, a sample is counted.
    pub unchanged: u64,
    /// The same, where the new value was another.
    pub changed: u64,
    /// Invalidations and expiries of its keys, or of all of it, that this process has made.
    pub invalidations: u64,
    /// Values that this process has been given to `set`.
    pub sets: u64,
    /// Keys that are being looked up in Redis or loaded right now.
    pub in_flight: usize,
    /// How long bodies ran.
    pub load_time: Percentiles,
    /// How long callers waited for another's load or read.
    pub wait_time: Percentiles,
}

/// A spread of times, each within 1%. All zero if there is none yet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The median.
    #[serde(rename = "p50_ms", serialize_with = "millis")]
    pub p50: Duration,
    /// The 90th percentile.
    #[serde(rename = "p90_ms", serialize_with = "millis")]
    pub p90: Duration,
    /// The 99th percentile.
    #[serde(rename = "p99_ms", serialize_with = "millis")]
    pub p99: Duration,
    /// The longest.
    #[serde(rename = "max_ms", serialize_with = "millis")]
    pub max: Duration,
}

/// One of the most called keys. Its figures are estimates from a sample.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// The name of its function.
    pub function: String,
    /// Its `label`, or else its digest, which ends its key in Redis.
    pub label: String,
    /// Its recent rate of calls.
    pub calls_per_second: f64,
    /// The share of those calls that were hits, from 0 to 1.
    pub hit_rate: f64,
    /// How long its last known load took.
    #[serde(rename = "load_time_ms", serialize_with = "millis")]
    pub load_time: Duration,
}

/// The copies in process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Their weights and their bookkeeping, in bytes.
    pub bytes: usize,
    /// The `memory_limit`.
    pub limit: usize,
    /// Their number, with those that have ended and are not yet released.
    pub entries: usize,
}

/// One origin's loads in this process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OriginStats {
    /// Its name. A function that has `retry_after` and no origin stands here under its own.
    pub name: String,
    /// Loads that hold a permit.
    pub running: u32,
    /// Loads that are queued for one.
    pub waiting: u32,
    /// Loads that were given up, after `max_wait` or during a pause.
    pub refusals: u64,
    /// Pauses that `retry_after` has begun, in any process, as far as this one has met them.
    pub pauses: u64,
    /// What is left of the current pause.
    #[serde(rename = "paused_for_ms", serialize_with = "millis")]
    pub paused_for: Duration,
    #[serde(skip)]
    pub(crate) limits: Limits,
}

impl Stats {
    /// The counts of the function with this name, or with this last part of its path.
    pub fn function(&self, name: &str) -> Option<&FunctionStats> {
        find_named(&self.functions, name, |function| &function.name)
    }
}

fn millis<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1e3)
}

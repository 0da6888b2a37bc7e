//! The statistics, for the `metrics` crate. Labels are the function, the source, the origin and
//! the namespace,
//! so their number does not grow with keys.
//!
//! A hit never calls the recorder: counts are passed on twice a second, by the cache's upkeep.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use super::counters::{COUNTS, Count};
use super::{MemoryStats, OriginStats, RedisState};
use crate::base::sync::locked;

const LOAD_TIME: &str = "stampede_load_duration_seconds";
const WAIT_TIME: &str = "stampede_wait_duration_seconds";

const CALLS: &str = "Calls, by where their answer came from.";
const RELOADS: &str =
    "Loads that replaced a value which had aged, by whether the new one was another.";

/// A label's name and value.
type Label = Option<(&'static str, &'static str)>;

/// Each count with its name, its further label if it has one, and its description.
#[rustfmt::skip]
const COUNTERS: [(Count, &str, Label, &str); COUNTS] = [
    (Count::MemoryHit, "stampede_calls_total", Some(("source", "memory")), CALLS),
    (Count::RedisHit, "stampede_calls_total", Some(("source", "redis")), CALLS),
    (Count::Shared, "stampede_calls_total", Some(("source", "shared")), CALLS),
    (Count::Loaded, "stampede_calls_total", Some(("source", "load")), CALLS),
    (Count::Refused, "stampede_calls_total", Some(("source", "refused")), CALLS),
    (Count::Stale, "stampede_stale_hits_total", None, "Calls that got a value past its freshness."),
    (Count::Negative, "stampede_negative_hits_total", None, "Hits on a value that means no such thing."),
    (Count::Load, "stampede_loads_total", None, "Bodies run, for refreshes and audits too."),
    (Count::Refresh, "stampede_refreshes_total", None, "Loads begun while a value could be served."),
    (Count::Error, "stampede_load_errors_total", None, "Loads that failed, timed out or panicked."),
    (Count::Unshared, "stampede_unshared_values_total", None, "Values that could not be put in Redis."),
    (Count::Unreadable, "stampede_unreadable_values_total", None, "Values in Redis that were damaged or not authentic."),
    (Count::Migration, "stampede_migrations_total", None, "Values in Redis that were converted from an older type."),
    (Count::Audited, "stampede_audited_total", None, "Hits that were compared with the origin."),
    (Count::Outdated, "stampede_outdated_total", None, "Audited hits that differed, with no invalidation."),
    (Count::Unchanged, "stampede_reloads_total", Some(("value", "unchanged")), RELOADS),
    (Count::Changed, "stampede_reloads_total", Some(("value", "changed")), RELOADS),
    (Count::Invalidation, "stampede_invalidations_total", None, "Invalidations that this process made."),
    (Count::Set, "stampede_sets_total", None, "Values that this process set."),
];

/// One function's part.
pub(crate) struct Exported {
    function: Arc<str>,
    /// The totals that the recorder has been given.
    published: Mutex<[u64; COUNTS]>,
}

impl Exported {
    pub fn new(function: &str) -> Self {
        for (_, name, _, description) in COUNTERS {
            describe_counter!(name, description);
        }
        describe_histogram!(LOAD_TIME, Unit::Seconds, "How long bodies ran.");
        describe_histogram!(
            WAIT_TIME,
            Unit::Seconds,
            "How long callers waited for another's load."
        );
        describe_gauge!(
            "stampede_memory_bytes",
            Unit::Bytes,
            "Memory that copies take."
        );
        describe_counter!(
            "stampede_tag_invalidations_total",
            "Tags that this process invalidated."
        );
        describe_gauge!("stampede_memory_entries", "Copies in memory.");
        describe_gauge!(
            "stampede_redis_up",
            "1 while Redis answers and invalidations are heard."
        );
        describe_gauge!(
            "stampede_origin_running",
            "Loads that hold a permit of the origin."
        );
        describe_gauge!(
            "stampede_origin_waiting",
            "Loads that are queued for a permit."
        );
        describe_counter!(
            "stampede_origin_refusals_total",
            "Loads given up after `max_wait` or during a pause."
        );
        describe_counter!(
            "stampede_origin_pauses_total",
            "Pauses begun by `retry_after`."
        );
        Self {
            function: function.into(),
            published: Mutex::default(),
        }
    }

    pub fn note_load(&self, time: Duration) {
        histogram!(LOAD_TIME, "function" => self.function.clone()).record(time);
    }

    pub fn note_wait(&self, time: Duration) {
        histogram!(WAIT_TIME, "function" => self.function.clone()).record(time);
    }

    pub fn publish(&self, totals: [u64; COUNTS]) {
        let mut published = locked(self.published.lock());
        // Another thread may have published later totals meanwhile.
        let totals: [u64; COUNTS] = std::array::from_fn(|at| totals[at].max(published[at]));
        let before = std::mem::replace(&mut *published, totals);
        if before == totals {
            return;
        }
        for (count, name, label, _) in COUNTERS {
            let counter = match label {
                Some((label, value)) => {
                    counter!(name, "function" => self.function.clone(), label => value)
                }
                None => counter!(name, "function" => self.function.clone()),
            };
            // An increment, since several caches may count for one function.
            counter.increment(totals[count as usize] - before[count as usize]);
        }
    }
}

/// The parts that belong to no function.
pub(crate) fn publish(
    namespace: &str,
    memory: MemoryStats,
    redis: &RedisState,
    origins: &[OriginStats],
    tag_invalidations: u64,
) {
    let namespace = ("namespace", namespace.to_owned());
    let labels = [namespace.clone()];
    counter!("stampede_tag_invalidations_total", &labels).absolute(tag_invalidations);
    gauge!("stampede_memory_bytes", &labels).set(memory.bytes as f64);
    gauge!("stampede_memory_entries", &labels).set(memory.entries as f64);
    if *redis != RedisState::NotConfigured {
        gauge!("stampede_redis_up", &labels).set(u8::from(*redis == RedisState::Connected));
    }
    for origin in origins {
        let labels = [namespace.clone(), ("origin", origin.name.clone())];
        gauge!("stampede_origin_running", &labels).set(origin.running);
        gauge!("stampede_origin_waiting", &labels).set(origin.waiting);
        counter!("stampede_origin_refusals_total", &labels).absolute(origin.refusals);
        counter!("stampede_origin_pauses_total", &labels).absolute(origin.pauses);
    }
}

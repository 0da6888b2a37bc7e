//! One function's counters. Each thread counts in a cache line of its own.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hdrhistogram::Histogram;
use thread_local::ThreadLocal;

use super::{FunctionStats, Percentiles};
use crate::base::sync::locked;
use crate::model::observation::Source;

/// The first five count calls, and each call is in one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Count {
    MemoryHit,
    RedisHit,
    Shared,
    Loaded,
    Refused,
    Stale,
    Negative,
    Load,
    Refresh,
    Error,
    Unshared,
    Unreadable,
    Migration,
    Audited,
    Outdated,
    Unchanged,
    Changed,
    Invalidation,
    Set,
}

pub(super) const COUNTS: usize = Count::Set as usize + 1;

pub(crate) struct Counters {
    threads: ThreadLocal<ThreadCounters>,
    load_times: Mutex<Histogram<u64>>,
    wait_times: Mutex<Histogram<u64>>,
    #[cfg(feature = "metrics")]
    metrics: super::metrics::Exported,
}

/// Written by one thread only, so an increment needs no locked instruction.
#[derive(Default)]
#[repr(align(128))]
struct ThreadCounters {
    /// Hits to go before the next is sampled, and how many it will stand for, less one.
    countdown: AtomicU32,
    skipped: AtomicU32,
    counts: [AtomicU64; COUNTS],
}

impl From<Source> for Count {
    fn from(source: Source) -> Self {
        match source {
            Source::Memory => Self::MemoryHit,
            Source::Redis => Self::RedisHit,
            Source::Shared => Self::Shared,
            Source::Load => Self::Loaded,
        }
    }
}

impl ThreadCounters {
    #[inline]
    fn add(&self, count: Count) {
        let counter = &self.counts[count as usize];
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

    #[cold]
    fn sample(&self, sample: impl FnOnce(u32) -> u32) {
        let gap = sample(self.skipped.load(Relaxed) + 1);
        // Random, so that sampling cannot fall in step with a pattern of keys.
        let skip = fastrand::u32(..2 * gap - 1);
        self.skipped.store(skip, Relaxed);
        self.countdown.store(skip, Relaxed);
    }
}

impl Counters {
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn new(function: &str) -> Self {
        let histogram = || Mutex::new(Histogram::new(2).expect("two digits are a valid precision"));
        Self {
            threads: ThreadLocal::new(),
            load_times: histogram(),
            wait_times: histogram(),
            #[cfg(feature = "metrics")]
            metrics: super::metrics::Exported::new(function),
        }
    }

    pub fn add(&self, count: Count) {
        self.threads.get_or_default().add(count);
    }

    /// Counts a hit in memory. Now and then `sample` is called with the number of hits that this
    /// one stands for, and returns the mean gap to the next sample.
    #[inline]
    pub fn add_hit(&self, negative: bool, sample: impl FnOnce(u32) -> u32) {
        // Unlike `get_or_default`, `get` is inlined.
        let counters = self
            .threads
            .get()
            .unwrap_or_else(|| self.threads.get_or_default());
        counters.add(Count::MemoryHit);
        if negative {
            counters.add(Count::Negative);
        }
        match counters.countdown.load(Relaxed).checked_sub(1) {
            Some(left) => counters.countdown.store(left, Relaxed),
            None => counters.sample(sample),
        }
    }

    #[cfg(feature = "metrics")]
    pub fn publish(&self) {
        self.metrics.publish(self.totals());
    }

    pub fn note_load(&self, time: Duration) {
        record(&self.load_times, time);
        #[cfg(feature = "metrics")]
        self.metrics.note_load(time);
    }

    pub fn note_wait(&self, time: Duration) {
        record(&self.wait_times, time);
        #[cfg(feature = "metrics")]
        self.metrics.note_wait(time);
    }

    /// How many loads took about so many microseconds, within 4%. Unlike percentiles, these can be
    /// added up over processes.
    pub fn load_times(&self) -> BTreeMap<u64, u64> {
        let mut buckets = BTreeMap::new();
        for times in locked(self.load_times.lock()).iter_recorded() {
            *buckets
                .entry(bucket(times.value_iterated_to()))
                .or_default() += times.count_at_value();
        }
        buckets
    }

    pub fn memory_hits(&self) -> u64 {
        self.totals()[Count::MemoryHit as usize]
    }

    fn totals(&self) -> [u64; COUNTS] {
        std::array::from_fn(|index| {
            self.threads
                .iter()
                .map(|thread| thread.counts[index].load(Relaxed))
                .sum()
        })
    }

    pub fn snapshot(&self, name: &str, in_flight: usize) -> FunctionStats {
        let totals = self.totals();
        let total = |count: Count| totals[count as usize];
        FunctionStats {
            name: name.to_owned(),
            calls: totals[..=Count::Refused as usize].iter().sum(),
            memory_hits: total(Count::MemoryHit),
            redis_hits: total(Count::RedisHit),
            shared: total(Count::Shared),
            refused: total(Count::Refused),
            stale_hits: total(Count::Stale),
            negative_hits: total(Count::Negative),
            loads: total(Count::Load),
            refreshes: total(Count::Refresh),
            errors: total(Count::Error),
            unshared: total(Count::Unshared),
            unreadable: total(Count::Unreadable),
            migrations: total(Count::Migration),
            audited: total(Count::Audited),
            outdated: total(Count::Outdated),
            unchanged: total(Count::Unchanged),
            changed: total(Count::Changed),
            invalidations: total(Count::Invalidation),
            sets: total(Count::Set),
            in_flight,
            load_time: percentiles(&self.load_times),
            wait_time: percentiles(&self.wait_times),
        }
    }
}

/// The middle of a range that has the number, and is a sixteenth of it wide at most.
pub(super) fn bucket(number: u64) -> u64 {
    let width = 1 << number.max(1).ilog2().saturating_sub(4);
    number / width * width + width / 2
}

fn record(histogram: &Mutex<Histogram<u64>>, time: Duration) {
    // The histogram grows to fit, and refuses only a time of thousands of years.
    let _ = locked(histogram.lock()).record(time.as_micros() as u64);
}

fn percentiles(histogram: &Mutex<Histogram<u64>>) -> Percentiles {
    let histogram = locked(histogram.lock());
    let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0]
        .map(|quantile| Duration::from_micros(histogram.value_at_quantile(quantile)));
    Percentiles { p50, p90, p99, max }
}

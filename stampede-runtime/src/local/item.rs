//! A copy in memory.
//!
//! The fixed part is 80 bytes. What only some values need, such as stale windows, tags and
//! dependencies, is in a second allocation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use super::{Invalidations, Scopes};
use crate::base::clock::{AtomicTime, Time};
use crate::base::digest::{Digest, Token};
use crate::model::expiry::{self, Expiry};
use crate::model::invalidation::{Dependencies, Snapshot};
use crate::model::value::{AnyValue, CachedValue};

/// How many rounds of eviction a frequently read item survives.
const MAX_FREQUENCY: u8 = 3;

/// The least time between two attempts to start a refresh. In between, a reader of a stale value
/// takes no lock, and an attempt that is cancelled needs no undoing.
const ATTEMPT_GAP: Duration = Duration::from_millis(2);

/// Keeps values that `cache_if` turns down from being loaded continuously.
const PAUSE_AFTER_SKIP: Duration = Duration::from_millis(250);

/// Orders loads by when they began. It wraps, so only the one that is compared with must be recent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rank(u32);

static NEXT_RANK: AtomicU32 = AtomicU32::new(0);

impl Rank {
    /// Later than that of every load so far.
    pub fn next() -> Self {
        Self(NEXT_RANK.fetch_add(1, Relaxed))
    }

    /// Whether it is among those that were given out since `recent`.
    pub fn is_after(self, recent: Self) -> bool {
        let given = NEXT_RANK.load(Relaxed).wrapping_sub(recent.0);
        (1..given).contains(&self.0.wrapping_sub(recent.0))
    }
}

/// A value to keep.
pub(crate) struct NewItem<'a> {
    pub cached: &'a CachedValue,
    pub scopes: Scopes<'a>,
    pub rank: Rank,
    pub weight: usize,
    pub label: Option<&'a Arc<str>>,
    /// Its share of `offline_ttl`.
    pub trust: Duration,
}

// `repr(C)` keeps what a hit reads next to the key.
#[repr(C)]
pub(crate) struct CachedItem {
    pub value: AnyValue,
    /// The snapshot up to which invalidations have been applied to this item.
    checked: AtomicU64,
    /// Before this it is fresh and needs no refresh.
    fresh_until: AtomicTime,
    frequency: AtomicU8,
    pub negative: bool,
    invalidated: AtomicBool,
    unverified: AtomicBool,
    /// In microseconds.
    load_time: u32,
    pub loaded: Time,
    pub address: Digest,
    pub(super) rank: Rank,
    pub(super) weight: u32,
    extra: Option<Box<Extra>>,
}

struct Extra {
    /// As it was stored. The next two are what has happened to it since.
    expiry: Expiry,
    expired_at: AtomicTime,
    limit: AtomicTime,
    id: Option<Token>,
    confirmed: Time,
    failures: AtomicU32,
    next_attempt: AtomicTime,
    tags: Box<[Digest]>,
    dependencies: Dependencies,
    label: Option<Arc<str>>,
}

impl CachedItem {
    /// `overhead` is what the map and the queues spend on it.
    pub(super) fn new(new: &NewItem<'_>, overhead: usize) -> Self {
        let (cached, expiry) = (new.cached, new.cached.expiry);
        let needs_extra = expiry.earliest_refresh() < expiry.kept
            || expiry.cap < Time::MAX
            || new.label.is_some()
            || !(new.scopes.tags.is_empty() && cached.dependencies.is_empty());
        let extra = needs_extra.then(|| {
            Box::new(Extra {
                expiry,
                expired_at: AtomicTime::new(Time::MAX),
                limit: AtomicTime::new(Time::MAX),
                id: cached.id,
                confirmed: cached.confirmed,
                failures: AtomicU32::new(0),
                next_attempt: AtomicTime::new(Time::MIN),
                tags: new.scopes.tags.into(),
                dependencies: cached.dependencies.clone(),
                label: new.label.cloned(),
            })
        });
        let scopes = new.scopes.tags.len() + cached.dependencies.scopes().len();
        let extra_size = usize::from(needs_extra) * (size_of::<Extra>() + 32)
            + scopes * size_of::<Digest>()
            + new.label.map_or(0, |label| label.len());
        let weight = new.weight.saturating_add(overhead + extra_size);
        Self {
            value: cached.value.clone(),
            checked: AtomicU64::new(cached.checked.0),
            fresh_until: AtomicTime::new(expiry.earliest_refresh()),
            frequency: AtomicU8::new(0),
            negative: expiry.negative,
            invalidated: AtomicBool::new(false),
            unverified: AtomicBool::new(expiry.unverified),
            load_time: expiry.load_time.as_micros().try_into().unwrap_or(u32::MAX),
            loaded: expiry.loaded,
            address: new.scopes.address,
            rank: new.rank,
            weight: weight.try_into().unwrap_or(u32::MAX),
            extra,
        }
    }

    /// Stands in for a removed item until the sweep reaches its place in the queues.
    pub(super) fn tombstone(&self) -> Self {
        Self {
            value: AnyValue::Integer(0),
            checked: AtomicU64::new(0),
            fresh_until: AtomicTime::new(Time::MIN),
            frequency: AtomicU8::new(0),
            invalidated: AtomicBool::new(true),
            unverified: AtomicBool::new(false),
            weight: 0,
            extra: None,
            ..*self
        }
    }

    /// Whether it is fresh at `time`, and nothing has been invalidated since its last check.
    #[inline]
    pub fn is_fresh_and_checked(&self, snapshot: Snapshot, time: Time) -> bool {
        self.checked.load(Acquire) >= snapshot.0 && time < self.fresh_until.get()
    }

    /// Applies the invalidations since its last check, and returns what is left of its expiry.
    pub fn revalidate(
        &self,
        invalidations: &Invalidations,
        function: Digest,
        trust: impl FnOnce() -> Duration,
    ) -> Option<Expiry> {
        self.catch_up(invalidations, function, trust);
        if self.invalidated.load(Relaxed) {
            return None;
        }
        let expiry = match &self.extra {
            None => Expiry::simple(self.loaded, self.fresh_until.get(), self.load_time()),
            Some(extra) => match extra.expired_at.get() {
                Time::MAX => extra.expiry,
                time => extra.expiry.expired_at(time),
            }
            .capped_at(extra.limit.get()),
        };
        Some(Expiry {
            negative: self.negative,
            unverified: self.unverified.load(Relaxed),
            ..expiry
        })
    }

    /// The first half of [`revalidate`](Self::revalidate).
    pub fn catch_up(
        &self,
        invalidations: &Invalidations,
        function: Digest,
        trust: impl FnOnce() -> Duration,
    ) {
        let (latest, checked) = (invalidations.snapshot(), self.checked.load(Acquire));
        if checked >= latest.0 || self.invalidated.load(Relaxed) {
            return;
        }
        let effect = invalidations.effect(Snapshot(checked), self.scopes(function));
        if effect.invalidated {
            return self.invalidated.store(true, Relaxed);
        }
        if let Some(time) = effect.expired_at {
            self.fresh_until.lower_to(time);
            self.extra
                .iter()
                .for_each(|it| it.expired_at.lower_to(time));
        }
        if let Some(since) = effect.gap_since {
            let limit = since.max(self.confirmed()) + trust();
            self.unverified.store(true, Relaxed);
            self.fresh_until.lower_to(limit);
            self.extra.iter().for_each(|it| it.limit.lower_to(limit));
        }
        // Last, so that a reader who sees this also sees the shortened times.
        self.checked.fetch_max(latest.0, Release);
    }

    /// Marks it invalid. `true` for only one of several callers.
    pub fn invalidate(&self) -> bool {
        self.fresh_until.lower_to(Time::MIN);
        !self.invalidated.swap(true, Relaxed)
    }

    pub fn scopes(&self, function: Digest) -> Scopes<'_> {
        let extra = self.extra.as_deref();
        Scopes {
            address: self.address,
            function,
            tags: extra.map_or(&[], |extra| &extra.tags),
            dependencies: extra.map_or(&[], |extra| extra.dependencies.scopes()),
        }
    }

    pub fn confirmed(&self) -> Time {
        let began = || self.loaded - self.load_time();
        self.extra.as_ref().map_or_else(began, |it| it.confirmed)
    }

    pub fn load_time(&self) -> Duration {
        Duration::from_micros(self.load_time.into())
    }

    pub fn label(&self) -> Option<&Arc<str>> {
        self.extra.as_ref()?.label.as_ref()
    }

    /// `expiry` is from a check that began after `checked` was taken.
    pub fn to_cached(&self, expiry: Expiry, checked: Snapshot) -> CachedValue {
        let extra = self.extra.as_deref();
        CachedValue {
            value: self.value.clone(),
            expiry,
            id: extra.and_then(|extra| extra.id),
            confirmed: self.confirmed(),
            checked,
            dependencies: extra.map(|it| it.dependencies.clone()).unwrap_or_default(),
        }
    }

    /// Counts a read. A hot item's count is at its maximum, so its hits write nothing.
    #[inline]
    pub fn touch(&self) {
        let frequency = self.frequency.load(Relaxed);
        if frequency < MAX_FREQUENCY {
            self.frequency.store(frequency + 1, Relaxed);
        }
    }

    /// Whether the caller is the one to try a refresh now.
    pub fn try_begin_refresh(&self, now: Time) -> bool {
        self.extra.as_ref().is_none_or(|extra| {
            let next = extra.next_attempt.get();
            next <= now && extra.next_attempt.compare_and_set(next, now + ATTEMPT_GAP)
        })
    }

    /// Whether a refresh has been put off, by more than the gap between attempts.
    pub fn backs_off(&self, now: Time) -> bool {
        self.extra
            .as_ref()
            .is_some_and(|it| now + ATTEMPT_GAP < it.next_attempt.get())
    }

    pub fn postpone_refresh(&self, until: Time) {
        self.extra.iter().for_each(|it| it.next_attempt.set(until));
    }

    /// Notes that a load failed to replace this item, and backs off.
    pub fn note_failure(&self, now: Time) {
        if let Some(extra) = &self.extra {
            let failures = extra.failures.fetch_add(1, Relaxed).saturating_add(1);
            self.postpone_refresh(now + expiry::backoff(failures, fastrand::f64()));
        }
    }

    /// Notes that a load worked, though its value is not to be stored.
    pub fn note_skip(&self, now: Time) {
        self.extra
            .iter()
            .for_each(|it| it.failures.store(0, Relaxed));
        self.postpone_refresh(now + PAUSE_AFTER_SKIP);
    }

    /// How many loads in a row have failed to replace it.
    pub fn failures(&self) -> u32 {
        self.extra
            .as_ref()
            .map_or(0, |it| it.failures.load(Relaxed))
    }

    /// Lowers the frequency by one. `false` if it was zero.
    pub(super) fn decay(&self) -> bool {
        self.frequency
            .fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1))
            .is_ok()
    }

    /// Takes over the frequency and the failures of the item that this one replaces.
    pub(super) fn inherit(&mut self, old: &Self) {
        *self.frequency.get_mut() = old.frequency.load(Relaxed);
        // The same value, read from Redis again, is no sign that the origin has recovered.
        if let (Some(new), Some(old)) = (&mut self.extra, &old.extra)
            && new.id.is_some()
            && new.id == old.id
        {
            *new.failures.get_mut() = old.failures.load(Relaxed);
        }
    }
}

impl Drop for CachedItem {
    /// The map frees items on any thread that uses it, so a panic in a value's `Drop` must stop here.
    fn drop(&mut self) {
        let value = std::mem::replace(&mut self.value, AnyValue::Integer(0));
        drop(catch_unwind(AssertUnwindSafe(|| drop(value))));
    }
}

#[cfg(test)]
mod tests {
    use super::Rank;

    #[test]
    fn a_rank_from_billions_of_loads_ago_is_not_taken_for_a_later_one() {
        let (first, second) = (Rank::next(), Rank::next());
        assert!(second.is_after(first) && !first.is_after(second) && !first.is_after(first));
        assert!(!Rank(first.0.wrapping_sub(3 << 30)).is_after(first));
    }
}

//! The invalidations that this process has applied, numbered in order.
//!
//! An invalidation touches no copy and no load. Each of those holds a [`Snapshot`], and asks here
//! what has happened to its scopes since. So an invalidation costs the same however much it reaches.

mod recency;

use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use self::recency::Recency;
pub(crate) use self::recency::Rivals;
use crate::base::clock::{AtomicTime, Time};
use crate::base::digest::Digest;
use crate::base::sync::locked;
use crate::model::expiry::Expiry;
use crate::model::invalidation::{ANY_SCOPE, Author, Change, Snapshot};

const STRIPES: usize = 4096;

/// The scopes that one generation of the table holds before it should be rotated.
const GENERATION: usize = 128 * 1024;

/// How many of a scope's expiries or gaps are told apart. Older ones are merged.
const TIMES_PER_SCOPE: usize = 8;

pub(crate) struct Invalidations {
    latest: AtomicU64,
    /// Every invalidation that any process made before this time has been applied here, or else a
    /// gap has been recorded.
    heard_at: AtomicTime,
    namespace: Digest,
    replica_lag: Duration,
    /// The latest number of any scope that hashes here. Most checks need nothing else.
    stripes: Box<[AtomicU64]>,
    table: RwLock<ScopeTable>,
}

#[derive(Default)]
struct ScopeTable {
    current: foldhash::HashMap<Digest, History>,
    previous: foldhash::HashMap<Digest, History>,
    /// The latest numbers in `previous`, and among what has been forgotten.
    previous_until: u64,
    forgotten_until: u64,
    /// When the last of those that have been forgotten was applied.
    forgotten_at: Option<Time>,
}

/// One scope's latest invalidations, by their numbers.
#[derive(Default)]
struct History {
    invalidated: u64,
    replaced: u64,
    recency: Recency,
    /// For an address, its expiries. For the namespace, when each gap began.
    times: Vec<(u64, Time)>,
}

/// The scopes of one value. The namespace is always among them.
#[derive(Clone, Copy)]
pub(crate) struct Scopes<'a> {
    pub address: Digest,
    pub function: Digest,
    pub tags: &'a [Digest],
    pub dependencies: &'a [Digest],
}

/// What has happened to a value since a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Effect {
    pub invalidated: bool,
    pub expired_at: Option<Time>,
    /// Invalidations after this time may have been missed.
    pub gap_since: Option<Time>,
}

impl Effect {
    pub fn is_unchanged(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the result of work that began before it must not be stored.
    pub fn voids_load(&self) -> bool {
        self.invalidated || self.expired_at.is_some()
    }

    /// What is left of an expiry. After a gap the value ends as it would have offline.
    pub fn apply(&self, mut expiry: Expiry, confirmed: Time, trust: Duration) -> Option<Expiry> {
        if let Some(time) = self.expired_at {
            expiry = expiry.expired_at(time);
        }
        if let Some(time) = self.gap_since {
            expiry = expiry.unverified_until(time.max(confirmed) + trust);
        }
        (!self.invalidated).then_some(expiry)
    }
}

impl Invalidations {
    /// `heard_at` is `Time::MAX` if there are no other processes to hear from.
    pub fn new(namespace: Digest, heard_at: Time, replica_lag: Duration) -> Self {
        Self {
            replica_lag,
            latest: AtomicU64::new(0),
            heard_at: AtomicTime::new(heard_at),
            namespace,
            stripes: (0..STRIPES).map(|_| AtomicU64::new(0)).collect(),
            table: RwLock::default(),
        }
    }

    #[inline]
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.latest.load(SeqCst))
    }

    #[inline]
    pub fn heard_at(&self) -> Time {
        self.heard_at.get()
    }

    pub fn note_heard(&self, time: Time) {
        self.heard_at.set(time);
    }

    pub fn apply(&self, change: Change, scope: Digest, now: Time, author: Option<Author>) {
        self.record(|number, history| {
            match change {
                Change::Invalidate => history(scope, &|it| it.invalidated = number),
                Change::Expire => history(scope, &|it| it.add_time(number, now)),
                Change::Replace => return history(scope, &|it| it.replaced = number),
            }
            history(scope, &|it| {
                it.recency.note(number, now, author, self.replica_lag)
            });
            history(ANY_SCOPE, &|it| {
                it.invalidated = number;
                it.recency.note(number, now, None, self.replica_lag);
            });
        });
    }

    /// Notes that what other processes invalidated since they were last heard cannot be learned.
    pub fn note_gap(&self, now: Time) {
        let since = self.heard_at();
        self.record(|number, history| {
            history(self.namespace, &|it| {
                it.add_time(number, since);
                it.recency.note_gap(number, now, self.replica_lag);
            });
        });
    }

    /// What has happened to a value with these scopes since the snapshot.
    pub fn effect(&self, Snapshot(since): Snapshot, scopes: Scopes<'_>) -> Effect {
        let mut effect = Effect::default();
        if self.snapshot().0 <= since {
            return effect;
        }
        let own = [scopes.address, scopes.function, self.namespace];
        for &scope in own.iter().chain(scopes.tags).chain(scopes.dependencies) {
            if self.stripe(scope).load(SeqCst) <= since {
                continue;
            }
            let table = locked(self.table.read());
            effect.invalidated |= since < table.forgotten_until;
            for history in [&table.previous, &table.current]
                .into_iter()
                .filter_map(|it| it.get(&scope))
            {
                effect.invalidated |= history.invalidated > since
                    || scope == scopes.address && history.replaced > since;
                if let Some(&(_, time)) = history.times.iter().find(|(number, _)| *number > since) {
                    let earliest = if scope == self.namespace {
                        &mut effect.gap_since
                    } else {
                        &mut effect.expired_at
                    };
                    *earliest = Some(earliest.map_or(time, |other| other.min(time)));
                }
            }
        }
        effect
    }

    /// Whether the namespace has been cleared since the snapshot.
    pub fn cleared_since(&self, since: Snapshot) -> bool {
        let scopes = Scopes {
            address: self.namespace,
            function: self.namespace,
            tags: &[],
            dependencies: &[],
        };
        self.effect(since, scopes).invalidated
    }

    /// The first and the last invalidation or expiry of any of these scopes that a replica may lack at this time.
    pub fn changes_within_lag(&self, scopes: Scopes<'_>, time: Time) -> Option<(Time, Time)> {
        let table = locked(self.table.read());
        let changes = table
            .recencies(self.namespace, scopes)
            .flat_map(Recency::changes);
        changes
            .chain(table.forgotten_at)
            .filter(|&change| time < change + self.replica_lag)
            .map(|change| (change, change))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub fn has_rivals(&self, scopes: Scopes<'_>, rivals: Rivals) -> bool {
        let table = locked(self.table.read());
        rivals.operations_since.0 < table.forgotten_until
            || table.forgotten_at > Some(rivals.tasks_since)
            || table
                .recencies(self.namespace, scopes)
                .any(|it| it.has(rivals))
    }

    pub fn is_full(&self) -> bool {
        locked(self.table.read()).current.len() > GENERATION
    }

    /// Forgets the older generation. A snapshot from before its end then counts as invalidated if
    /// any of its stripes has changed, so bring every copy's snapshot up to date first.
    pub fn rotate(&self) {
        let mut table = locked(self.table.write());
        let current = std::mem::take(&mut table.current);
        let forgotten = std::mem::replace(&mut table.previous, current);
        let last = forgotten.get(&ANY_SCOPE).map(|it| it.recency.changed_at);
        table.forgotten_at = table.forgotten_at.max(last);
        table.forgotten_until = std::mem::replace(&mut table.previous_until, self.snapshot().0);
        drop(table);
        drop(forgotten);
    }

    /// Gives `change` the next number, and a way to edit a scope's history. The number is published
    /// last, so a snapshot that includes it also sees the edits.
    fn record(&self, change: impl FnOnce(u64, &mut dyn FnMut(Digest, &dyn Fn(&mut History)))) {
        let mut table = locked(self.table.write());
        let number = self.snapshot().0 + 1;
        change(number, &mut |scope, edit| {
            let history = table.current.entry(scope).or_default();
            edit(history);
            self.stripe(scope).store(number, SeqCst);
        });
        self.latest.store(number, SeqCst);
    }

    fn stripe(&self, scope: Digest) -> &AtomicU64 {
        &self.stripes[scope.short() as usize % STRIPES]
    }
}

impl ScopeTable {
    fn recencies(&self, namespace: Digest, scopes: Scopes<'_>) -> impl Iterator<Item = &Recency> {
        let own = [scopes.address, scopes.function, namespace].into_iter();
        let all = own.chain(scopes.tags.iter().chain(scopes.dependencies).copied());
        let histories = all.flat_map(|scope| [self.previous.get(&scope), self.current.get(&scope)]);
        histories.flatten().map(|history| &history.recency)
    }
}

impl History {
    fn add_time(&mut self, number: u64, time: Time) {
        if self.times.len() == TIMES_PER_SCOPE {
            // The earlier time stands for both, which can only end a value sooner.
            let (_, earlier) = self.times.remove(0);
            self.times[0].1 = earlier;
        }
        self.times.push((number, time));
    }
}

#[cfg(test)]
mod tests;

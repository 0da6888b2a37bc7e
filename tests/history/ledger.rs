//! What has happened so far, and whether a read's result agrees with it.
//!
//! A value is the number of its *source*: the load or the `set` that made it. An invalidation that
//! is called at some time sets a *floor* there, and a source that began below a floor is out of
//! date. The guarantees say from when each cache must respect the floor.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use stampede::Tier;

use crate::functions::Key;

pub type SourceId = usize;

/// Since the start of the run.
pub type Time = Duration;

const NOT_YET: Time = Time::MAX;

/// For Redis's clock, which counts whole milliseconds and may be slewed against ours.
const CLOCK_SLACK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Key(Key),
    Tag(u8),
    Function(usize),
    All,
}

/// What the guarantees need to know of a cache.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub index: usize,
    pub offline_ttl: Duration,
    /// It is connected at all times, outages apart.
    pub steady: bool,
}

/// One call that reads.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub site: Site,
    pub key: Key,
    pub began: Time,
}

#[derive(Clone, Copy, Debug)]
struct Source {
    /// The call that it belongs to.
    call: Read,
    /// For a `set`, the latest time at which it can have taken effect.
    began: Time,
    /// When the cache had its value. Its age counts from the later of the two.
    born: Time,
}

/// The times at which a scope's floor rose, each with its new height.
#[derive(Default)]
struct Floors(Vec<(Time, Time)>);

pub struct Ledger {
    start: Instant,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    sources: Vec<Source>,
    /// By the cache that invalidated, from when the call returned.
    local: HashMap<(usize, Scope), Floors>,
    /// From when the invalidation is known to have reached Redis.
    shared: HashMap<Scope, Floors>,
    /// By cache, the invalidations that returned an error: scope, floor and time of return.
    owed: HashMap<usize, Vec<(Scope, Time, Time)>>,
    /// Steady caches may have been disconnected up to this time.
    last_outage: Time,
    counts: BTreeMap<&'static str, u64>,
}

impl Floors {
    fn raise(&mut self, now: Time, floor: Time) {
        self.0.push((now, floor.max(self.at(now))));
    }

    fn at(&self, time: Time) -> Time {
        let known = self.0.partition_point(|&(from, _)| from < time);
        self.0[..known]
            .last()
            .map_or(Time::ZERO, |&(_, floor)| floor)
    }
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
            book: Mutex::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.start.elapsed()
    }

    pub fn begin_load(&self, call: Read) -> SourceId {
        self.count("loads");
        self.add_source(call, self.now())
    }

    pub fn begin_set(&self, call: Read) -> SourceId {
        self.add_source(call, NOT_YET)
    }

    pub fn end_set(&self, source: SourceId) {
        self.book().sources[source].began = self.now();
    }

    pub fn note_birth(&self, source: SourceId) {
        self.book().sources[source].born = self.now();
    }

    /// Notes that an invalidation, called at `floor`, has just returned.
    pub fn note_invalidation(&self, site: Site, scope: Scope, floor: Time, reached_redis: bool) {
        self.count(if reached_redis {
            "invalidations"
        } else {
            "invalidations queued"
        });
        let book = &mut *self.book();
        let now = self.now();
        book.local
            .entry((site.index, scope))
            .or_default()
            .raise(now, floor);

        let owed = book.owed.entry(site.index).or_default();
        if !reached_redis {
            return owed.push((scope, floor, now));
        }
        // A cache sends what it owes before it uses Redis for anything else.
        let sent = owed.extract_if(.., |&mut (_, _, queued)| queued < floor);
        for (scope, floor, _) in sent.chain([(scope, floor, now)]) {
            book.shared.entry(scope).or_default().raise(now, floor);
        }
    }

    pub fn begin_outage(&self) {
        self.book().last_outage = NOT_YET;
    }

    pub fn end_outage(&self) {
        self.book().last_outage = self.now();
    }

    /// Checks a value, or the error of a load. The `Err` describes a violation.
    pub fn check(&self, read: Read, result: Result<SourceId, SourceId>) -> Result<(), String> {
        let book = &mut *self.book();
        let (Ok(id) | Err(id)) = result;
        let (source, Read { site, key, began }) = (book.sources[id], read);
        let scopes = [
            Scope::Key(key),
            Scope::Tag(key.id),
            Scope::Function(key.function),
            Scope::All,
        ];
        let highest = |floor: &dyn Fn(Scope) -> Option<Time>| {
            scopes
                .into_iter()
                .filter_map(floor)
                .max()
                .unwrap_or_default()
        };
        let local = highest(&|scope| Some(book.local.get(&(site.index, scope))?.at(began)));
        let shared = |time| highest(&|scope| Some(book.shared.get(&scope)?.at(time)));

        // A cache that is not connected shares its own loads among its callers, as it must.
        let foreign = source.call.site.index != site.index;
        let connected = foreign || site.steady && book.last_outage < source.call.began;
        let strict = key.tier() == Tier::Redis && connected;
        let age = began.saturating_sub(source.born.max(source.began));

        let fault = if source.call.key != key {
            "is another key's"
        } else if source.began < local {
            "began before an invalidation that had returned in this cache"
        } else if result.is_err() {
            return Ok(());
        } else if strict && source.began < shared(began) {
            "began before an invalidation that had reached Redis, under tier redis"
        } else if source.began < shared(began.saturating_sub(site.offline_ttl)) {
            "began before an invalidation that had reached Redis more than offline_ttl ago"
        } else if age > key.longest_life() + CLOCK_SLACK {
            "is older than its rules allow"
        } else {
            let lagging = source.began < shared(began);
            let facts = [
                ("values checked", true),
                ("values from another cache", foreign),
                ("values checked strictly across caches", strict),
                ("values that lagged within offline_ttl", lagging),
            ];
            for (fact, holds) in facts {
                *book.counts.entry(fact).or_default() += u64::from(holds);
            }
            return Ok(());
        };
        Err(format!(
            "the result {fault}\n{read:?} in {:?} got {result:?}, aged {age:?}\n{source:?}\n\
             floors: {local:?} here, {:?} in Redis",
            key.tier(),
            shared(began),
        ))
    }

    pub fn count(&self, event: &'static str) {
        *self.book().counts.entry(event).or_default() += 1;
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.book().counts.clone()
    }

    fn add_source(&self, call: Read, began: Time) -> SourceId {
        let sources = &mut self.book().sources;
        sources.push(Source {
            call,
            began,
            born: NOT_YET,
        });
        sources.len() - 1
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap()
    }
}

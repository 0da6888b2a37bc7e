//! A function's rules as the engine holds them, and the expiry that they give each value.

use std::sync::Arc;
use std::time::Duration;

use super::error::Error;
use super::expiry::Expiry;
use super::origin::Origin;
use super::value::AnyValue;
use crate::base::clock::{FOREVER, Time, scaled};

/// The most items that one run of a batch's body gets, unless `batch_size` is set.
const BATCH_SIZE: usize = 1000;

/// Redis counts whole milliseconds, so two readings of one time can differ by this much.
const ROUNDING: Duration = Duration::from_millis(3);

/// What happens as a value expires. On a cold key all three act as `Lock`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Strategy {
    /// At expiry one caller loads and the rest wait.
    #[default]
    Lock,
    /// Past its `ttl` a value is still served while one refresh runs.
    Stale {
        /// For how long. `None` stands for the `ttl`.
        window: Option<Duration>,
    },
    /// A reader refreshes a value shortly before it expires: the slower the last load, the sooner.
    XFetch {
        /// 1 suits most uses; larger refreshes earlier.
        beta: f64,
    },
}

/// Where a function's values are kept. On a cache without Redis all three use memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Tier {
    /// In Redis, with a copy in each process that asks.
    #[default]
    Both,
    /// Never in Redis. Invalidations still reach every process.
    Memory,
    /// No copy in process, so every call sees the latest invalidation.
    Redis,
}

/// A user's function of the value. It gives `None` for what is no value: a negative error, or an
/// item that a batch left out.
pub(crate) type Hook<T> = Option<Arc<dyn Fn(&AnyValue) -> Option<T> + Send + Sync>>;

/// [`Rules`](crate::Rules), whatever their type of value.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub ttl: Duration,
    pub jitter: f64,
    pub strategy: Strategy,
    pub negative_ttl: Duration,
    pub stale_if_error: Duration,
    pub offline_ttl: Option<Duration>,
    pub keeps_previous: bool,
    pub propagates: bool,
    pub batch_size: usize,
    /// Negative values get the `stale_if_error` window too. Otherwise one absent item would fail a
    /// whole list.
    pub negative_fallback: bool,
    pub max_concurrency: Option<usize>,
    pub origin: Option<Origin>,
    pub absent_if: Option<fn(&AnyValue) -> bool>,
    pub negative_if: Hook<bool>,
    pub cache_if: Hook<bool>,
    pub ttl_from: Hook<Duration>,
    pub weight: Hook<usize>,
    pub tags_from: Hook<Vec<String>>,
}

pub(crate) fn run_hook<T>(hook: &Hook<T>, value: &AnyValue) -> Option<T> {
    hook.as_ref()?(value)
}

impl Policy {
    #[inline]
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl: ttl.min(FOREVER),
            negative_ttl: ttl / 10,
            propagates: true,
            batch_size: BATCH_SIZE,
            ..Self::default()
        }
    }

    pub fn validate(&self) -> Result<(), Error> {
        let problem = match self.strategy {
            _ if !(0.0..=1.0).contains(&self.jitter) => "`jitter` must be from 0 to 1",
            _ if self.max_concurrency == Some(0) => "`max_concurrency` must be at least 1",
            _ if self.batch_size == 0 => "`batch_size` must be at least 1",
            Strategy::XFetch { beta } if !(beta > 0.0 && beta.is_finite()) => {
                "`beta` must be a number above 0"
            }
            _ => return Ok(()),
        };
        Err(Error::config(problem))
    }

    /// The `ttl` before jitter.
    #[inline]
    pub fn ttl(&self, negative: bool) -> Duration {
        if negative {
            self.negative_ttl.min(FOREVER)
        } else {
            self.ttl
        }
    }

    /// The longest that any value is kept.
    pub fn longest_life(&self) -> Duration {
        let kept = |negative| {
            self.stages(negative, Time::default(), Duration::ZERO, 1.0)
                .kept
        };
        kept(false).max(kept(true)).since(Time::default())
    }

    /// The expiry of a value just loaded. `draw`, from 0 to 1, picks its jitter.
    pub fn expiry(&self, value: &AnyValue, loaded: Time, load_time: Duration, draw: f64) -> Expiry {
        let expiry = self.stages(self.is_negative(value), loaded, load_time, draw);
        let cap = self.cap(value, loaded);
        // A value past its cap is never served, but it can still be the `previous` one.
        let further = if self.keeps_previous {
            self.ttl
        } else {
            Duration::ZERO
        };
        Expiry {
            kept: expiry.kept.min(cap + further),
            cap,
            ..expiry.capped_at(cap)
        }
    }

    /// When `ttl_from` ends the value, or `Time::MAX`.
    pub fn cap(&self, value: &AnyValue, loaded: Time) -> Time {
        run_hook(&self.ttl_from, value).map_or(Time::MAX, |cap| loaded + cap)
    }

    /// The expiry here of a value from Redis, of which only `loaded`, `fresh`, `stale`, `kept`
    /// and `cap` are known.
    pub fn adopt(&self, value: &AnyValue, stored: Expiry) -> Expiry {
        let expiry = |draw| self.expiry(value, stored.loaded, stored.load_time, draw);
        let longest = expiry(1.0);
        let shortest = if self.jitter > 0.0 {
            expiry(0.0)
        } else {
            longest
        };
        // A value that was made from an expired one, or stored by release 0.1, has no mark.
        let expired = stored.expired || stored.fresh + ROUNDING < shortest.fresh;
        let ours = self.limit(Expiry {
            negative: longest.negative,
            cap: stored.cap.min(longest.cap),
            expired,
            ..stored
        });
        Expiry {
            fallback: ours.fallback.min(longest.fallback).max(ours.stale),
            ..ours
        }
    }

    /// Cuts an expiry that was given under other rules down to these.
    pub fn limit(&self, given: Expiry) -> Expiry {
        let longest = self.stages(given.negative, given.loaded, given.load_time, 1.0);
        let ours = longest.fresh_until(given.fresh);
        Expiry {
            fresh: ours.fresh,
            stale: ours.stale.min(given.stale),
            fallback: ours.fallback.min(given.fallback),
            kept: ours.kept.min(given.kept),
            beta: ours.beta,
            ..given
        }
    }

    /// Whether it is a `None`, as for an item that a batch has left out.
    pub fn is_absent(&self, value: &AnyValue) -> bool {
        self.absent_if.is_some_and(|test| test(value))
    }

    fn is_negative(&self, value: &AnyValue) -> bool {
        value.as_negative_error().is_some()
            || self.is_absent(value)
            || run_hook(&self.negative_if, value) == Some(true)
    }

    fn stages(&self, negative: bool, loaded: Time, load_time: Duration, draw: f64) -> Expiry {
        let ttl = self.ttl(negative);
        // `max` before `min` also turns a NaN from a run-time expression into 0.
        let jitter = f64::min(self.jitter.max(0.0), 1.0);
        let fresh = loaded + (ttl + scaled(ttl, jitter * draw));
        let (window, beta) = match self.strategy {
            Strategy::Lock => (Duration::ZERO, 0.0),
            Strategy::Stale { window } => (window.unwrap_or(ttl), 0.0),
            Strategy::XFetch { beta } => (Duration::ZERO, beta.max(0.0) as f32),
        };
        let mut expiry = Expiry {
            beta,
            negative,
            ..Expiry::simple(loaded, fresh, load_time)
        };
        if !negative && !ttl.is_zero() {
            expiry.stale = fresh + window;
            expiry.fallback = fresh + window.max(self.stale_if_error);
            expiry.kept = expiry.fallback;
            if self.keeps_previous {
                expiry.kept = expiry.kept.max(fresh + ttl);
            }
        } else if self.negative_fallback && !ttl.is_zero() {
            expiry.fallback = fresh + self.stale_if_error;
            expiry.kept = expiry.fallback;
        }
        expiry
    }
}

//! What a function asks of the cache, and the life that this gives each value.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Error;
use crate::clock::{FOREVER, Time};
use crate::life::Life;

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

type Hook<V, T> = Option<Arc<dyn Fn(&V) -> T + Send + Sync>>;

/// The policy of a [`Function`](crate::Function). Each method is the option of
/// [`#[cached]`](crate::cached) that has its name.
#[must_use]
pub struct Rules<V> {
    ttl: Duration,
    jitter: f64,
    strategy: Strategy,
    negative_ttl: Duration,
    stale_if_error: Duration,
    pub(crate) max_concurrency: Option<usize>,
    absent_if: Option<fn(&V) -> bool>,
    negative_if: Hook<V, bool>,
    cache_if: Hook<V, bool>,
    ttl_from: Hook<V, Duration>,
    pub(crate) weight: Hook<V, usize>,
}

impl<V> Rules<V> {
    /// Values are fresh for `ttl` from the end of their load. With zero, nothing is stored, though
    /// callers that overlap still share a load.
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl: ttl.min(FOREVER),
            jitter: 0.0,
            strategy: Strategy::Lock,
            negative_ttl: ttl / 10,
            stale_if_error: Duration::ZERO,
            max_concurrency: None,
            absent_if: None,
            negative_if: None,
            cache_if: None,
            ttl_from: None,
            weight: None,
        }
    }

    /// Lengthens each value's `ttl` by a random share of it, up to `jitter`, which is from 0 to 1.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// What happens as a value expires.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// The life of a negative value: a tenth of the `ttl` unless set. With zero, none is stored.
    pub fn negative_ttl(self, negative_ttl: Duration) -> Self {
        Self {
            negative_ttl,
            ..self
        }
    }

    /// Which values mean "no such thing", such as `Option::is_none`.
    pub fn negative_if(self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        Self {
            negative_if: Some(Arc::new(test)),
            ..self
        }
    }

    /// How the attribute marks `None` as negative, without the allocation of a hook.
    #[doc(hidden)]
    pub fn absent_if(self, absent_if: Option<fn(&V) -> bool>) -> Self {
        Self { absent_if, ..self }
    }

    /// When a load fails, serves the last value for up to this long past its freshness.
    pub fn stale_if_error(self, stale_if_error: Duration) -> Self {
        Self {
            stale_if_error,
            ..self
        }
    }

    /// At most this many loads run at once in the process. The first limit that a name is used
    /// with on a cache stays.
    pub fn max_concurrency(self, limit: usize) -> Self {
        Self {
            max_concurrency: Some(limit),
            ..self
        }
    }

    /// Values that fail the test are returned and not stored.
    pub fn cache_if(self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        Self {
            cache_if: Some(Arc::new(test)),
            ..self
        }
    }

    /// A cap on a value's life, which neither jitter nor any stale window passes.
    pub fn ttl_from(self, cap: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        Self {
            ttl_from: Some(Arc::new(cap)),
            ..self
        }
    }

    /// The bytes that a value counts against the cache's `memory_limit`.
    pub fn weight(self, weigh: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        Self {
            weight: Some(Arc::new(weigh)),
            ..self
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let problem = match self.strategy {
            _ if !(0.0..=1.0).contains(&self.jitter) => "`jitter` must be from 0 to 1",
            _ if self.max_concurrency == Some(0) => "`max_concurrency` must be at least 1",
            Strategy::XFetch { beta } if !(beta > 0.0 && beta.is_finite()) => {
                "`beta` must be a number above 0"
            }
            _ => return Ok(()),
        };
        Err(Error::config(problem))
    }

    pub(crate) fn admits(&self, value: &V) -> bool {
        self.cache_if.as_ref().is_none_or(|test| test(value))
    }

    /// The life of a value just loaded. `draw`, from 0 to 1, picks its jitter.
    pub(crate) fn life(&self, value: &V, loaded: Time, delta: Duration, draw: f64) -> Life {
        let life = self.uncapped_life(value, loaded, delta, draw);
        let end = self
            .ttl_from
            .as_ref()
            .map_or(Time::MAX, |cap| loaded + cap(value));
        Life {
            fresh: life.fresh.min(end),
            stale: life.stale.min(end),
            kept: life.kept.min(end),
            ..life
        }
    }

    /// The life here of a value from Redis, whose writer may have had a longer `ttl` than ours.
    pub(crate) fn adopt(&self, value: &V, stored: Life) -> Life {
        let longest = self.uncapped_life(value, stored.loaded, stored.delta, 1.0);
        let ours = longest.expired_at(stored.fresh);
        Life {
            stale: ours.stale.min(stored.stale),
            kept: ours.kept.min(stored.kept),
            ..ours
        }
    }

    fn uncapped_life(&self, value: &V, loaded: Time, delta: Duration, draw: f64) -> Life {
        let negative = self.absent_if.is_some_and(|test| test(value))
            || self.negative_if.as_ref().is_some_and(|test| test(value));
        let ttl = if negative {
            self.negative_ttl.min(FOREVER)
        } else {
            self.ttl
        };
        // `max` before `min` also turns a NaN from a run-time expression into 0.
        let jitter = f64::min(self.jitter.max(0.0), 1.0);
        let fresh = loaded + (ttl + ttl.mul_f64(jitter * draw));
        let (window, beta) = match self.strategy {
            Strategy::Lock => (Duration::ZERO, 0.0),
            Strategy::Stale { window } => (window.unwrap_or(ttl), 0.0),
            Strategy::XFetch { beta } => (Duration::ZERO, beta.max(0.0) as f32),
        };
        let (stale, kept) = if negative || ttl.is_zero() {
            (fresh, fresh)
        } else {
            (fresh + window, fresh + window.max(self.stale_if_error))
        };
        Life {
            loaded,
            fresh,
            stale,
            kept,
            delta,
            beta,
            negative,
        }
    }
}

impl<V> Clone for Rules<V> {
    fn clone(&self) -> Self {
        Self {
            negative_if: self.negative_if.clone(),
            cache_if: self.cache_if.clone(),
            ttl_from: self.ttl_from.clone(),
            weight: self.weight.clone(),
            ..*self
        }
    }
}

impl<V> fmt::Debug for Rules<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules")
            .field("ttl", &self.ttl)
            .field("jitter", &self.jitter)
            .field("strategy", &self.strategy)
            .finish_non_exhaustive()
    }
}

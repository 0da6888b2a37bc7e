//! What an origin allows.

use std::borrow::Cow;
use std::time::Duration;

use crate::base::clock::FOREVER;

/// The most that `retry_after` pauses an origin for. `lua/permits.lua` has the same limit.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// A database or an API behind cached functions, with limits that hold for all functions that name
/// it, in all processes of the namespace together.
///
/// An origin is known by its name. If two builds give it different limits, each process holds the
/// fleet's total to its own. If one build does, the lower limits hold.
///
/// ```
/// use std::time::Duration;
/// use stampede::Origin;
///
/// static BANK: Origin = Origin::new("bank").concurrency(20).rate(100, Duration::from_secs(1));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Origin {
    pub(crate) name: Cow<'static, str>,
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Limits {
    pub concurrency: Option<u32>,
    pub rate: Option<(u32, Duration)>,
}

impl Origin {
    /// An origin with no limits yet.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name: Cow::Borrowed(name),
            limits: Limits {
                concurrency: None,
                rate: None,
            },
        }
    }

    /// As [`new`](Self::new), for a name that is known only at run time.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: Cow::Owned(name.into()),
            limits: Limits::default(),
        }
    }

    /// At most this many bodies run at once.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    pub const fn concurrency(mut self, limit: u32) -> Self {
        assert!(limit > 0, "an origin's `concurrency` must be at least 1");
        self.limits.concurrency = Some(limit);
        self
    }

    /// At most `loads` bodies start in any span of `period`. They are spaced evenly, except that a
    /// fortieth of them may start together.
    ///
    /// # Panics
    ///
    /// If `loads` or `period` is 0.
    pub const fn rate(mut self, loads: u32, period: Duration) -> Self {
        assert!(
            loads > 0 && !period.is_zero(),
            "an origin's `rate` needs at least 1 load and a period above 0"
        );
        self.limits.rate = Some((loads, period));
        self
    }
}

impl Limits {
    pub fn lower_to(&mut self, other: Self) {
        self.concurrency = self.concurrency.into_iter().chain(other.concurrency).min();
        if other.spacing().0 > self.spacing().0 {
            self.rate = other.rate;
        }
    }

    /// The time between two starts, and how many may start together. Zero if there is no rate.
    pub fn spacing(&self) -> (Duration, u32) {
        self.rate.map_or((Duration::ZERO, 1), |(loads, period)| {
            // A period that begins with a burst must not have more. A hundredth is left for the time
            // between a permit and its body's start.
            let (burst, period) = ((loads / 40).max(1), period.min(FOREVER));
            let interval = (period + period / 100) / (loads - burst + 1);
            (interval.clamp(Duration::from_micros(1), FOREVER), burst)
        })
    }
}

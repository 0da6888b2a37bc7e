//! The times of a stored value, and the freshness decision that they lead to.
//!
//! Nothing here reads a clock or draws a number: both are arguments.

use std::time::Duration;

use crate::base::clock::{Time, scaled};

/// This many scales before expiry, XFetch's chance is e⁻²⁰, which is treated as zero.
const XFETCH_SCALES: u32 = 20;

/// `fresh <= stale <= fallback <= kept`, each the end of a stage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Expiry {
    pub loaded: Time,
    pub fresh: Time,
    /// Until then it may be served while a refresh runs.
    pub stale: Time,
    /// Until then it may be served because a load failed.
    pub fallback: Time,
    /// Until then it is stored, if only for `previous`.
    pub kept: Time,
    /// What `ttl_from` allows, its own or an input's, or `Time::MAX`. No value that is made from it outlives this.
    pub cap: Time,
    pub load_time: Duration,
    /// XFetch's `beta`; zero under the other strategies.
    pub beta: f32,
    /// Whether the value means "no such thing".
    pub negative: bool,
    /// Its freshness was ended by `expire`, so a value made from it is expired too.
    pub expired: bool,
    /// An invalidation of it may have been missed, so a value made from it ends with it.
    pub unverified: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Fresh,
    /// Serve it, and see that one refresh runs.
    Refresh,
    /// Serve it only if loading fails.
    Fallback,
    Gone,
}

impl Expiry {
    /// Fresh until `end`, with no stage after that.
    pub fn simple(loaded: Time, end: Time, load_time: Duration) -> Self {
        Self {
            loaded,
            fresh: end,
            stale: end,
            fallback: end,
            kept: end,
            cap: Time::MAX,
            load_time,
            beta: 0.0,
            negative: false,
            expired: false,
            unverified: false,
        }
    }

    /// `draw` gives a number in `0..1`. It is called only inside XFetch's early window.
    pub fn freshness(&self, now: Time, draw: impl FnOnce() -> f64) -> Freshness {
        if now < self.earliest_refresh() {
            Freshness::Fresh
        } else if now < self.fresh {
            let lead = -self.scale().as_secs_f64() * draw().ln();
            if lead >= self.fresh.since(now).as_secs_f64() {
                Freshness::Refresh
            } else {
                Freshness::Fresh
            }
        } else if now < self.stale {
            Freshness::Refresh
        } else if now < self.fallback {
            Freshness::Fallback
        } else {
            Freshness::Gone
        }
    }

    /// Whether it is past its freshness. A value that is not kept at all is not.
    pub fn is_stale(&self, now: Time) -> bool {
        now >= self.fresh && self.fresh < self.kept
    }

    /// Before this the value is `Fresh`, whatever the draw.
    ///
    /// The early window is at most half of the freshness, or a slow origin would be asked again
    /// as soon as it had answered.
    pub fn earliest_refresh(&self) -> Time {
        let window = self.scale().saturating_mul(XFETCH_SCALES);
        self.fresh - window.min(self.fresh.since(self.loaded) / 2)
    }

    /// Ends its freshness at `time`, if that is sooner. The later stages keep their lengths.
    pub fn fresh_until(self, time: Time) -> Self {
        let cut = self.fresh.since(time);
        self.map(|end| end - cut)
    }

    /// What `expire` at `time` leaves of it.
    pub fn expired_at(self, time: Time) -> Self {
        Self {
            expired: true,
            ..self.fresh_until(time)
        }
    }

    /// No stage passes `limit`.
    pub fn capped_at(self, limit: Time) -> Self {
        self.map(|end| end.min(limit))
    }

    /// Ends it by `limit`, because an invalidation may have been missed.
    pub fn unverified_until(self, limit: Time) -> Self {
        Self {
            unverified: true,
            ..self.capped_at(limit)
        }
    }

    fn map(self, change: impl Fn(Time) -> Time) -> Self {
        Self {
            fresh: change(self.fresh),
            stale: change(self.stale),
            fallback: change(self.fallback),
            kept: change(self.kept),
            ..self
        }
    }

    fn scale(&self) -> Duration {
        scaled(self.load_time, self.beta.into())
    }
}

/// How long refreshes pause after this many failures in a row. `draw` is in `0..1`.
pub(crate) fn backoff(failures: u32, draw: f64) -> Duration {
    const FIRST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(10);
    let doubled = FIRST.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(LONGEST).mul_f64(0.75 + draw / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::policy::{Policy, Strategy};
    use crate::model::value::AnyValue;

    fn at(millis: u64) -> Time {
        Time::default() + Duration::from_millis(millis)
    }

    fn xfetch(ttl: Duration, delta: Duration, beta: f64) -> Expiry {
        Policy {
            strategy: Strategy::XFetch { beta },
            ..Policy::new(ttl)
        }
        .expiry(&AnyValue::new(()), at(0), delta, 0.0)
    }

    /// Fresh until 10 ms, and each later stage 10 ms longer.
    fn staged() -> Expiry {
        Expiry {
            fresh: at(10),
            stale: at(20),
            fallback: at(30),
            ..Expiry::simple(at(0), at(40), Duration::ZERO)
        }
    }

    fn ends(expiry: Expiry) -> [Time; 4] {
        [expiry.fresh, expiry.stale, expiry.fallback, expiry.kept]
    }

    #[test]
    fn each_stage_ends_just_at_its_time() {
        use Freshness::*;
        let stages = [9, 10, 19, 20, 29, 30].map(|now| staged().freshness(at(now), || 1.0));
        assert_eq!(stages, [Fresh, Refresh, Refresh, Fallback, Fallback, Gone]);
        assert_eq!([9, 10].map(|now| staged().is_stale(at(now))), [false, true]);
        assert!(!Expiry::simple(at(0), at(0), Duration::ZERO).is_stale(at(1)));
    }

    #[test]
    fn expiring_moves_every_stage_and_a_cap_cuts_them() {
        let expired = staged().expired_at(at(4));
        assert_eq!(
            (ends(expired), expired.expired),
            ([4, 14, 24, 34].map(at), true)
        );
        assert_eq!(ends(staged().expired_at(at(15))), ends(staged()));
        assert_eq!(ends(staged().capped_at(at(25))), [10, 20, 25, 25].map(at));
    }

    #[test]
    fn the_pause_after_failures_doubles_up_to_ten_seconds() {
        let pauses = [1, 2, 3, 100].map(|failures| backoff(failures, 1.0).as_millis());
        assert_eq!(pauses, [100, 200, 400, 10_000]);
        assert_eq!(backoff(100, 0.0).as_millis(), 7500);
    }

    #[test]
    fn no_draw_serves_a_value_past_its_ttl_jitter_and_windows() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [ttl, window, if_error, delta] = [(); 4].map(|()| random.u64(1..1000));
            let (jitter, now) = (random.f64(), random.u64(..4000));
            let (strategy, window) = match random.u8(..3) {
                0 => (Strategy::Lock, 0),
                1 => (
                    Strategy::XFetch {
                        beta: random.f64() * 5.0,
                    },
                    0,
                ),
                _ => (
                    Strategy::Stale {
                        window: Some(Duration::from_millis(window)),
                    },
                    window,
                ),
            };
            let policy = Policy {
                jitter,
                strategy,
                stale_if_error: Duration::from_millis(if_error),
                ..Policy::new(Duration::from_millis(ttl))
            };
            let expiry = policy.expiry(
                &AnyValue::new(()),
                at(0),
                Duration::from_millis(delta),
                random.f64(),
            );
            let longest = (ttl as f64 * (1.0 + jitter)).ceil() as u64;

            let holds = match expiry.freshness(at(now), || random.f64()) {
                Freshness::Fresh => now < longest,
                Freshness::Refresh => now >= ttl / 2 && now < longest + window,
                Freshness::Fallback => now >= ttl + window && now < longest + if_error,
                Freshness::Gone => now >= ttl + window.max(if_error),
            };
            assert!(holds, "{expiry:?} at {now} ms");
        }
    }

    #[test]
    fn the_chance_of_an_early_refresh_falls_exponentially_with_the_time_left() {
        let mut random = fastrand::Rng::with_seed(2);
        for delta in [Duration::from_micros(500), Duration::from_millis(50)] {
            for (beta, scales) in [(1.0, 0.5), (1.0, 2.0), (2.0, 1.0), (0.5, 3.0)] {
                let expiry = xfetch(Duration::from_secs(60), delta, beta);
                let now = expiry.fresh - delta.mul_f64(beta * scales);
                let decisions = (0..20_000).map(|_| expiry.freshness(now, || random.f64()));
                let chance =
                    decisions.filter(|v| *v == Freshness::Refresh).count() as f64 / 20_000.0;
                assert!(
                    (chance - f64::exp(-scales)).abs() < 0.015,
                    "{chance} at {scales}"
                );
            }
        }
    }

    #[test]
    fn no_number_is_drawn_in_the_first_half_of_a_life_however_slow_the_origin() {
        let expiry = xfetch(Duration::from_secs(1), Duration::from_secs(60), 1.0);
        assert_eq!(
            expiry.freshness(at(499), || unreachable!()),
            Freshness::Fresh
        );
        assert_eq!(expiry.freshness(at(500), || 0.5), Freshness::Refresh);
    }

    #[test]
    fn the_longest_durations_overflow_nothing() {
        let expiry = xfetch(Duration::MAX, Duration::MAX, f64::MAX);
        assert_eq!(expiry.freshness(at(86_400_000), || 0.0), Freshness::Fresh);
        assert!(backoff(u32::MAX, 0.99) <= Duration::from_secs(10));
    }
}

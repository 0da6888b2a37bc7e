//! Monotonic time that includes time spent suspended. No sum of times overflows.

use std::borrow::Cow;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Sleep;

use super::driver;

/// Every longer duration is cut to this, ten years, which both tokio and Redis accept.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Nanoseconds since an arbitrary start. Negative for a value loaded elsewhere before that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    /// How long after `earlier` this is; zero if it is not after.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// Moves this time by as much as `offset` is from the default time.
    #[inline]
    pub fn offset_by(self, offset: Self) -> Self {
        Self(self.0.saturating_add(offset.0))
    }

    /// `millis` may be negative.
    #[cfg(feature = "redis")]
    #[inline]
    pub fn add_millis(self, millis: i64) -> Self {
        const LIMIT: i64 = FOREVER.as_millis() as i64;
        self.offset_by(Self(millis.clamp(-LIMIT, LIMIT) * 1_000_000))
    }

    fn of(instant: std::time::Instant) -> Self {
        static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        // A clock that was paused before the start was taken is behind it.
        Self(0) + instant.saturating_duration_since(*START)
            - START.saturating_duration_since(instant)
    }
}

#[inline]
fn nanos(duration: Duration) -> i64 {
    match duration.as_secs() {
        seconds if seconds < FOREVER.as_secs() => {
            seconds as i64 * 1_000_000_000 + i64::from(duration.subsec_nanos())
        }
        _ => FOREVER.as_nanos() as i64,
    }
}

/// Much faster than `Duration::mul_f64`, which rounds exactly. A factor below 0, or NaN, gives zero.
#[inline]
pub(crate) fn scaled(duration: Duration, factor: f64) -> Duration {
    Duration::from_nanos((nanos(duration) as f64 * factor) as u64)
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

#[derive(Debug)]
pub(crate) struct AtomicTime(AtomicI64);

impl AtomicTime {
    pub fn new(time: Time) -> Self {
        Self(AtomicI64::new(time.0))
    }

    #[inline]
    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, time: Time) {
        self.0.store(time.0, Ordering::Release);
    }

    pub fn lower_to(&self, time: Time) {
        self.0.fetch_min(time.0, Ordering::AcqRel);
    }

    /// Sets the time if it is still `seen`, so that one of several racing callers gets `true`.
    pub fn compare_and_set(&self, seen: Time, time: Time) -> bool {
        self.0
            .compare_exchange(seen.0, time.0, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    System,
    /// A test's runtime, whose clock may be paused.
    Runtime(Handle),
}

impl Clock {
    pub fn now(&self) -> Time {
        match self {
            Self::System => system::now(),
            Self::Runtime(runtime) => {
                let _entered = runtime.enter();
                Time::of(tokio::time::Instant::now().into_std())
            }
        }
    }

    /// A time that is not before now, and at most 40 ms after it. It is cheaper to read.
    #[inline]
    pub fn upper_bound(&self) -> Time {
        match self {
            Self::System => system::upper_bound(),
            Self::Runtime(_) => self.now(),
        }
    }

    /// The runtime whose timers follow this clock.
    pub fn runtime(&self) -> Cow<'_, Handle> {
        match self {
            Self::System => driver::handle(),
            Self::Runtime(runtime) => Cow::Borrowed(runtime),
        }
    }

    /// A timer that works under any executor, and after the caller's runtime has ended.
    pub fn sleep(&self, duration: Duration) -> Sleep {
        let runtime = self.runtime();
        let _entered = runtime.enter();
        tokio::time::sleep(duration.min(FOREVER))
    }

    /// `None` if `deadline` comes before `work` is done. `Time::MAX` sets no timer.
    pub async fn until<T>(&self, deadline: Time, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = async { self.sleep(deadline.since(self.now())).await }, if deadline < Time::MAX => None,
        }
    }
}

#[cfg(stampede_simulation)]
mod system {
    pub use self::now as upper_bound;

    pub fn now() -> super::Time {
        super::Time::default() + (crate::base::simulation::environment().now)()
    }
}

#[cfg(not(stampede_simulation))]
#[cfg(any(target_os = "linux", target_os = "android"))]
mod system {
    use rustix::time::{ClockId, clock_gettime};

    use super::{AtomicI64, Ordering, Time};

    /// More than the coarse clock ever lags: it moves every 1 to 10 ms.
    const COARSE_LAG: i64 = 40_000_000;

    /// The coarse wall clock's last reading, and a time that comes after its next tick. Its value
    /// means nothing here. It is the only cheap clock that also moves when the machine is suspended.
    static TICK: AtomicI64 = AtomicI64::new(i64::MIN);
    static BOUND: AtomicI64 = AtomicI64::new(i64::MIN);

    #[inline]
    fn read(clock: ClockId) -> i64 {
        let time = clock_gettime(clock);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }

    pub fn now() -> Time {
        Time(read(ClockId::Boottime))
    }

    #[inline]
    pub fn upper_bound() -> Time {
        let tick = read(ClockId::RealtimeCoarse);
        if tick == TICK.load(Ordering::Acquire) {
            Time(BOUND.load(Ordering::Relaxed))
        } else {
            note_tick(tick)
        }
    }

    #[cold]
    fn note_tick(tick: i64) -> Time {
        let now = now();
        BOUND.fetch_max(now.0 + COARSE_LAG, Ordering::Relaxed);
        TICK.store(tick, Ordering::Release);
        now
    }
}

#[cfg(not(any(stampede_simulation, target_os = "linux", target_os = "android")))]
mod system {
    pub use self::now as upper_bound;

    /// Unlike the standard library's clock on macOS, this one runs during sleep.
    #[cfg(unix)]
    pub fn now() -> super::Time {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        super::Time(time.tv_sec * 1_000_000_000 + time.tv_nsec as i64)
    }

    #[cfg(not(unix))]
    pub fn now() -> super::Time {
        super::Time::of(std::time::Instant::now())
    }
}

//! Which hits are audited.

use std::sync::Mutex;
use std::time::Duration;

use crate::base::clock::{AtomicTime, Time};
use crate::base::sync::locked;
use crate::model::settings::Audits;
use crate::stats::Counters;

/// The least time between two audits of one function. A simulated run is too short for more than a few of those.
const GAP: Duration = Duration::from_millis(if cfg!(stampede_simulation) { 5 } else { 1000 });

/// Picks one function's hits.
pub(super) struct Sampler {
    /// Until then no hit is picked, and a hit needs to read nothing else.
    pub due: AtomicTime,
    setting: Audits,
    request: Mutex<Request>,
}

/// An operator's request for audits.
#[derive(Default)]
struct Request {
    until: Option<Time>,
    /// The time of the last audit, and the count of hits in memory then.
    last: Option<(Time, u64)>,
    /// Between the last two audits.
    hits_per_gap: f64,
}

impl Sampler {
    pub fn new(setting: Audits) -> Self {
        let due = if setting == Audits::Share(0.0) {
            Time::MAX
        } else {
            Time::MIN
        };
        Self {
            due: AtomicTime::new(due),
            setting,
            request: Mutex::default(),
        }
    }

    pub fn request_until(&self, until: Option<Time>) {
        let mut request = locked(self.request.lock());
        if std::mem::replace(&mut request.until, until).is_none() {
            request.hits_per_gap = 0.0;
        }
        if until.is_some() {
            self.due.compare_and_set(Time::MAX, Time::MIN);
        }
    }

    /// Whether to audit a hit at this time.
    pub fn picks(&self, now: Time, counters: &Counters) -> bool {
        let Audits::Share(share) = self.setting else {
            return true;
        };
        if now < self.due.get() {
            return false;
        }
        let mut request = locked(self.request.lock());
        let share = match request.until.filter(|&until| now < until) {
            // Nearly every chance is used, but not always for the first item of a list.
            Some(_) => share.max(16.0 / request.hits_per_gap.clamp(16.0, 16_000.0)),
            None if share == 0.0 => {
                self.due.set(Time::MAX);
                return false;
            }
            None => share,
        };
        let is_picked = self.due.get() <= now && fastrand::f64() < share;
        if is_picked {
            self.due.set(now + GAP);
            let hits = counters.memory_hits();
            if let Some((then, before)) = request.last.replace((now, hits)) {
                request.hits_per_gap =
                    (hits - before) as f64 / now.since(then).div_duration_f64(GAP);
            }
        }
        is_picked
    }
}

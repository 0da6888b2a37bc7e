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
    /// The count of hits in memory at the last audit, and those between the last two.
    hits: u64,
    hits_between: u64,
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
        request.until = until;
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
            Some(_) => share.max(16.0 / request.hits_between.clamp(16, 16_000) as f64),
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
            request.hits_between = hits - std::mem::replace(&mut request.hits, hits);
        }
        is_picked
    }
}

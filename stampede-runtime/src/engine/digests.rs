//! The digests of values, which outlast them, so that the next load can be compared. Past a bound, only those of a
//! sample of the keys are kept.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::model::expiry::Expiry;
use crate::model::invalidation::Snapshot;

/// As many as fit in a table of 8,192.
const MAX_KEYS: usize = 7000;

#[derive(Default)]
pub(super) struct Digests {
    /// A key is in the sample if its number ends in this many zero bits.
    zeros: AtomicU32,
    known: Mutex<foldhash::HashMap<u64, Known>>,
}

pub(super) struct Known {
    pub digest: u64,
    pub loaded: Time,
    pub aged: Time,
    pub checked: Snapshot,
}

impl Digests {
    /// How many keys this one stands for, if it is in the sample.
    pub fn weight(&self, key: u64) -> Option<u64> {
        let zeros = self.zeros.load(Relaxed);
        (key.trailing_zeros() >= zeros).then_some(1 << zeros)
    }

    /// Returns what was known of the key.
    pub fn replace(
        &self,
        key: u64,
        digest: Option<u64>,
        expiry: &Expiry,
        checked: Snapshot,
    ) -> Option<Known> {
        let mut known = locked(self.known.lock());
        let Some(digest) = digest else {
            return known.remove(&key);
        };
        if known.len() >= MAX_KEYS {
            self.make_room(&mut known, expiry.loaded);
        }
        known.insert(
            key,
            Known {
                digest,
                loaded: expiry.loaded,
                aged: expiry.earliest_refresh(),
                checked,
            },
        )
    }

    /// Forgets the keys that nobody has asked for in four lives, and fits the sample to those that are left.
    fn make_room(&self, known: &mut foldhash::HashMap<u64, Known>, now: Time) {
        known.retain(|_, it| now < it.aged + it.aged.since(it.loaded) * 4);
        let zeros = match self.zeros.load(Relaxed) {
            zeros if known.len() > MAX_KEYS / 2 => (zeros + 1).min(32),
            zeros if known.len() < MAX_KEYS / 8 => zeros.saturating_sub(1),
            zeros => zeros,
        };
        self.zeros.store(zeros, Relaxed);
        known.retain(|key, _| key.trailing_zeros() >= zeros);
    }
}

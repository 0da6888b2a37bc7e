//! The origins that one cache has met.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::limit::Limit;
use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::model::control::{Control, OriginOverride};
use crate::model::origin::Limits;
use crate::stats::OriginStats;

/// Past this many origins, the idle ones are forgotten with their statistics.
const MANY_ORIGINS: usize = 1024;

#[derive(Default)]
pub(in crate::engine) struct Origins {
    known: Mutex<BTreeMap<String, Arc<Limit>>>,
    /// Operators' limits, each with its end. It is locked after `known`.
    overrides: Mutex<BTreeMap<String, (Limits, Time)>>,
}

impl Origins {
    /// The origin of this name. Of two declarations with one name, the lower limits hold.
    pub fn get(
        &self,
        name: &str,
        limits: Limits,
        create: impl FnOnce() -> Arc<Limit>,
    ) -> Arc<Limit> {
        let mut origins = locked(self.known.lock());
        if let Some(origin) = origins.get(name) {
            origin.lower_to(limits);
            return origin.clone();
        }
        if origins.len() >= MANY_ORIGINS && origins.len().is_power_of_two() {
            // A task or a permit would hold it too.
            origins.retain(|_, it| Arc::strong_count(it) > 1 || it.delays_next_start());
        }
        let origin = origins.entry(name.to_owned()).or_insert(create());
        origin.replace_limits(locked(self.overrides.lock()).get(name).copied());
        origin.clone()
    }

    /// Takes operators' limits, and ends the pauses that they have ended.
    pub fn follow(&self, control: &Control, now: Time) {
        let (origins, mut overrides) = (locked(self.known.lock()), locked(self.overrides.lock()));
        let limits = |it: &OriginOverride| {
            let rate = it
                .rate
                .map(|(loads, period)| (loads, Duration::from_millis(period)));
            (
                it.origin.clone(),
                (
                    Limits {
                        concurrency: it.concurrency,
                        rate,
                    },
                    now + it.remaining,
                ),
            )
        };
        *overrides = control.limits.iter().map(limits).collect();
        for (name, origin) in origins.iter() {
            origin.replace_limits(overrides.get(name).copied());
        }
        for (name, request) in &control.resumed {
            origins.get(name).inspect(|origin| origin.resume(*request));
        }
    }

    /// Tells Redis of the pauses that began while it was away.
    pub fn share_pauses(&self) {
        locked(self.known.lock())
            .values()
            .for_each(Limit::share_pause);
    }

    pub fn stats(&self) -> Vec<OriginStats> {
        let origins = locked(self.known.lock());
        origins.iter().map(|(name, it)| it.stats(name)).collect()
    }
}

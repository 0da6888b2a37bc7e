//! The origins that one cache has met.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::limit::Limit;
use crate::base::sync::locked;
use crate::model::origin::Limits;
use crate::stats::OriginStats;

/// Past this many origins, the idle ones are forgotten with their statistics.
const MANY_ORIGINS: usize = 1024;

#[derive(Default)]
pub(in crate::engine) struct Origins(Mutex<BTreeMap<String, Arc<Limit>>>);

impl Origins {
    /// The origin of this name. Of two declarations with one name, the lower limits hold.
    pub fn get(
        &self,
        name: &str,
        limits: Limits,
        create: impl FnOnce() -> Arc<Limit>,
    ) -> Arc<Limit> {
        let mut origins = locked(self.0.lock());
        if let Some(origin) = origins.get(name) {
            origin.lower_to(limits);
            return origin.clone();
        }
        if origins.len() >= MANY_ORIGINS && origins.len().is_power_of_two() {
            // A task or a permit would hold it too.
            origins.retain(|_, it| Arc::strong_count(it) > 1 || it.delays_next_start());
        }
        origins.entry(name.to_owned()).or_insert(create()).clone()
    }

    /// Tells Redis of the pauses that began while it was away.
    pub fn share_pauses(&self) {
        locked(self.0.lock()).values().for_each(Limit::share_pause);
    }

    pub fn stats(&self) -> Vec<OriginStats> {
        let origins = locked(self.0.lock());
        origins.iter().map(|(name, it)| it.stats(name)).collect()
    }
}

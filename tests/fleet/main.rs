//! Several caches and processes on one healthy Redis.

mod clocks;
mod coherence;
mod cold_key;
mod contention;
mod control;
mod cost;
mod damage;
mod deploys;
mod entries;
mod expiries;
mod failing_origin;
mod format;
mod locks;
mod names;
mod near_miss;
mod privacy;
mod races;
mod steady_load;
mod strategies;
mod support;
mod tiers;
mod unreachable;
mod values;
mod wide_invalidation;

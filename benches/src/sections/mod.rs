//! One module for each section.

pub mod batch;
mod build;
mod cluster;
mod cold;
mod compressors;
mod faults;
mod hit;
mod hit_rate;
pub mod invalidation;
pub mod memory;
mod miss;
mod outage;
pub mod overload;
mod recovery;
mod redis_cost;
mod redis_hit;
mod scale;
pub mod steady;
mod sweep;
mod threads;
mod traces;
mod values;
mod writes;

pub const SECTIONS: [(&str, fn()); 26] = [
    ("hit", hit::run),
    ("hit-invalidating", hit::during_invalidations),
    ("hit-audited", hit::with_audits),
    ("threads", threads::run),
    ("miss", miss::run),
    ("redis-hit", redis_hit::run),
    ("redis-cost", redis_cost::run),
    ("cluster", cluster::run),
    ("batch", batch::run),
    ("overload", overload::run),
    ("cold", cold::run),
    ("steady", steady::run),
    ("hit-rate", hit_rate::run),
    ("traces", traces::run),
    ("memory", memory::run),
    ("invalidation", invalidation::run),
    ("writes", writes::run),
    ("compressors", compressors::run),
    ("values", values::run),
    ("migration", values::migration),
    ("sweep", sweep::run),
    ("outage", outage::run),
    ("faults", faults::run),
    ("recovery", recovery::run),
    ("scale", scale::run),
    ("build", build::run),
];

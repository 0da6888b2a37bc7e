//! One module for each table, with both the part that runs in a worker and the part that reports.

mod build;
pub mod cold;
pub mod hit;
mod hit_rate;
pub mod invalidation;
pub mod miss;
mod outage;
pub mod redis_hit;
mod scale;
pub mod steady;
mod threads;

pub const SECTIONS: [(&str, fn()); 11] = [
    ("hit", hit::run),
    ("threads", threads::run),
    ("miss", miss::run),
    ("redis-hit", redis_hit::run),
    ("cold", cold::run),
    ("steady", steady::run),
    ("hit-rate", hit_rate::run),
    ("invalidation", invalidation::run),
    ("outage", outage::run),
    ("scale", scale::run),
    ("build", build::run),
];

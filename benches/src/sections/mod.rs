//! One module for each section.

mod build;
mod cold;
mod hit;
mod hit_rate;
pub mod invalidation;
mod miss;
mod outage;
mod redis_hit;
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

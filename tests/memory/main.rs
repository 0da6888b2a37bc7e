//! The cache in one process, without Redis. Most tests run on tokio's paused clock, so their times
//! are exact.

mod audits;
mod background;
mod batches;
mod builder;
mod closures;
mod conditions;
mod deduplication;
mod dependencies;
mod durations;
mod entries;
mod errors;
mod eviction;
mod fallback;
mod gate;
mod hottest;
mod interruptions;
mod isolation;
mod jitter;
mod limits;
mod negative;
mod nesting;
mod observe;
mod origins;
mod outages;
mod permits;
mod races;
mod release;
mod runtimes;
mod shared_runs;
mod spans;
mod statistics;
mod strategies;
mod support;
mod tags;
mod testing;
mod threads;
mod timeout;
#[cfg(unix)]
mod unserializable;
mod weights;
mod writes;

//! What users call: the cache, its builder, entries, the closure API and the helpers for tests.

#[cfg(feature = "redis")]
pub mod admin;
pub mod batch;
pub mod body;
pub mod builder;
pub mod cache;
pub mod call;
pub mod closure;
pub mod config;
#[cfg(feature = "redis")]
mod connection;
pub mod context;
pub mod default;
pub mod entry;
pub mod errors;
pub mod rules;
pub mod testing;
pub mod write;

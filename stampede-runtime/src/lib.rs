//! One attribute on an async function, and a hot key is loaded once, however many tasks,
//! processes and hosts ask for it.
//!
//! ```
//! use stampede::cached;
//!
//! #[cached(ttl = "5m", jitter = 0.1, strategy = "xfetch", entry = price_entry)]
//! async fn price(product: u64) -> Result<u64, std::io::Error> {
//!     Ok(product * 100) // the slow query goes here
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! assert_eq!(price(7).await?, 700); // runs the body
//! assert_eq!(price(7).await?, 700); // does not
//! price_entry(7).invalidate().await?;
//! # Ok(())
//! # }
//! ```
//!
//! With no set-up this works inside the process. [Install](Cache::install) a cache that is
//! [built](Cache::builder) with a Redis URL, and it works across a fleet.
//!
//! - [`cached`] lists the attribute's options.
//! - [`Cache::write`] commits and invalidates as one step. [`Entry`] and [`Cache::invalidate_tag`] only invalidate.
//! - [`Origin`] limits the loads of several functions, across the fleet.
//! - [`Cache::function`] opens the same engine to closures.
//! - [`Cache::stats`] shows what the cache is doing, and [`observe`] how one call was answered.
//! - [`testing`] gives a test a cache of its own.
//!
//! # Cargo features
//!
//! | Feature | Adds |
//! |---|---|
//! | `redis` (default) | Sharing through one Redis or Valkey server |
//! | `cluster`, `sentinel` | Redis Cluster; Redis Sentinel |
//! | `tls` | `rediss://` URLs, by rustls |
//! | `metrics` | Counters and histograms for the `metrics` crate |
//! | `encryption` | `CacheBuilder::encryption_keys`, for values in Redis |
//! | `bincode` | `codec = "bincode"` |

// Without Redis nothing is encoded or announced, and the code for that is not worth a `cfg` each.
#![cfg_attr(not(feature = "redis"), allow(dead_code, clippy::drop_non_drop))]

// From the top layer down. Each imports only from those below it; `docs/architecture.md` draws them.
mod macro_support;

mod api;

mod engine;

mod local;
#[cfg_attr(not(feature = "redis"), path = "redis/disabled.rs")]
mod redis;
pub mod stats;

mod encoding;

mod model;

mod base;

pub use self::api::batch::BatchRequest;
pub use self::api::builder::CacheBuilder;
pub use self::api::cache::Cache;
pub use self::api::closure::{Function, FunctionBuilder, Request};
pub use self::api::config::Config;
pub use self::api::context::{after_write, attached, detached, observe, previous, refreshed};
pub use self::api::default::cache;
pub use self::api::entry::{Address, Entry, ValueEntry, invalidate_all};
pub use self::api::errors::Errors;
pub use self::api::rules::Rules;
pub use self::api::testing;
pub use self::api::write::{Stores, WithValues, Write};
pub use self::macro_support::attribute::cached;
pub use self::model::error::{Error, ErrorKind};
pub use self::model::observation::{Observation, Source};
pub use self::model::origin::Origin;
pub use self::model::policy::{Strategy, Tier};
#[cfg(feature = "redis")]
pub use self::redis::transport::Credentials;
pub use self::stats::Stats;

/// What the `stampede` program calls. It may change in any release.
#[cfg(feature = "redis")]
#[doc(hidden)]
pub mod __admin {
    pub use crate::api::admin::*;
}

/// What the simulator calls.
#[cfg(stampede_simulation)]
pub mod __simulation {
    pub use crate::base::simulation::{Connecting, Environment, Stream};
}

/// What the attribute's output calls. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::batch::Batch;
    pub use crate::api::context::{confirm_key, with_cache};
    pub use crate::api::default::current;
    pub use crate::encoding::key::Key;
    pub use crate::engine::call::Mode;
    pub use crate::engine::identity::Site;
    pub use crate::macro_support::*;
    pub use crate::model::policy::{Strategy, Tier};
}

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
//! - [`Entry`] and [`Cache::invalidate_tag`] invalidate.
//! - [`Cache::function`] opens the same engine to closures.
//! - [`Cache::stats`] shows what the cache is doing.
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
//! | `bincode` | `codec = "bincode"` |

// Without Redis nothing is encoded or announced, and the code for that is not worth a `cfg` each.
#![cfg_attr(not(feature = "redis"), allow(dead_code, clippy::drop_non_drop))]

mod builder;
mod cache;
mod call;
mod canonical;
mod clock;
mod closure;
mod default;
mod digest;
mod driver;
mod entry;
mod erased;
mod error;
mod failure;
mod fence;
mod flight;
mod gate;
mod identity;
mod instance;
mod key;
mod life;
mod memory;
mod policy;
mod refusal;
mod registry;
#[cfg_attr(not(feature = "redis"), path = "remote/absent.rs")]
mod remote;
mod rules;
pub mod stats;
mod sync;
pub mod testing;
mod value;
mod wiring;

pub use builder::CacheBuilder;
pub use cache::Cache;
pub use closure::{Function, FunctionBuilder, Request};
pub use default::cache;
pub use entry::{Address, Entry, ValueEntry};
pub use error::{Error, ErrorKind};
pub use failure::Errors;
pub use identity::Tier;
pub use rules::{Rules, Strategy};
pub use stats::Stats;
pub use wiring::attribute::cached;

/// What the attribute's output calls. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::{Mode, lookup};
    pub use crate::default::current;
    pub use crate::identity::Site;
    pub use crate::key::Key;
    pub use crate::wiring::*;
    pub use crate::{Strategy, Tier};
}

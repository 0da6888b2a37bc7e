//! A cache of its own for each test.
//!
//! Each function here replaces the default cache on the current tokio runtime until its guard is
//! dropped. That covers the tasks that the test spawns, and no test on another runtime.
//!
//! ```
//! # use std::time::Duration;
//! #[stampede::cached(ttl = "5m", entry = price_entry)]
//! async fn price(product: u64) -> u64 {
//!     product * 100
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! // In a #[tokio::test(start_paused = true)]:
//! let _cache = stampede::testing::fresh();
//! price(7).await;
//! assert_eq!(price_entry(7).peek().await, Some(700));
//! tokio::time::advance(Duration::from_secs(300)).await;
//! assert_eq!(price_entry(7).peek().await, None);
//! # }
//! ```

use std::collections::BTreeSet;
use std::ops::Deref;

use tokio::runtime::Handle;

use super::builder::CacheBuilder;
use super::cache::Cache;
use super::default;
use crate::model::error::Error;
use crate::model::settings::Audits;

/// Keeps a test's cache in place. It dereferences to that cache.
#[derive(Debug)]
#[must_use = "the test has its own cache only while this lives: write `let _cache = ..`"]
pub struct Guard(Cache);

/// Gives the test an empty cache that follows tokio's clock, paused or not.
///
/// # Panics
///
/// Outside a tokio runtime.
#[track_caller]
pub fn fresh() -> Guard {
    fresh_from(Cache::builder()).expect("the default settings are valid")
}

/// As [`fresh`], and the body runs for every hit too. If it gives another value and no invalidation follows, the
/// test fails as the guard is dropped, with the function, the key's label and the fields that differ.
///
/// # Panics
///
/// Outside a tokio runtime.
#[track_caller]
pub fn audited() -> Guard {
    let mut builder = Cache::builder();
    builder.settings.audits = Audits::EveryHit;
    fresh_from(builder).expect("the default settings are valid")
}

/// Gives the test no cache: every call runs its body.
///
/// # Panics
///
/// Outside a tokio runtime.
#[track_caller]
pub fn disabled() -> Guard {
    fresh_from(Cache::builder().disabled()).expect("the default settings are valid")
}

/// Gives the test a cache with these settings. One with Redis keeps to real time, as Redis does.
///
/// # Errors
///
/// Those of [`CacheBuilder::build`].
///
/// # Panics
///
/// Outside a tokio runtime.
#[track_caller]
pub fn fresh_from(builder: CacheBuilder) -> Result<Guard, Error> {
    let runtime = Handle::current();
    let cache = builder.following(runtime.clone()).build_quietly()?;
    default::add_override(runtime.id(), cache.clone());
    Ok(Guard(cache))
}

impl Deref for Guard {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        &self.0
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        default::remove_override(&self.0);
        let outdated: BTreeSet<_> = self.0.0.outdated_hits().into_iter().collect();
        if outdated.is_empty() {
            return;
        }
        let message = format!(
            "{}\nEither a write has not invalidated it, or it differs on every load, as a timestamp does.",
            Vec::from_iter(outdated).join("\n")
        );
        // The test's own assertion may have failed because of it.
        assert!(std::thread::panicking(), "{message}");
        eprintln!("{message}");
    }
}

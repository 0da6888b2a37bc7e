//! A cache's settings, and the check that they make sense.

use std::fmt;
use std::time::Duration;

use tokio::runtime::Handle;

use super::cache::Cache;
use crate::base::clock::{Clock, FOREVER};
use crate::engine;
use crate::model::error::Error;
use crate::model::settings::{Audits, Settings};
use crate::redis::Target;

const MAX_NAMESPACE: usize = 256;

/// Sets up a [`Cache`]. Every setting has a default that needs no tuning.
///
/// ```no_run
/// # #[cfg(feature = "redis")]
/// stampede::Cache::builder().redis("redis://127.0.0.1").namespace("shop").build()?.install()?;
/// # Ok::<(), stampede::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct CacheBuilder {
    pub(super) settings: Settings,
    pub(crate) target: Target,
}

impl CacheBuilder {
    /// The prefix of every key and channel, of up to 256 bytes. Required with Redis. Processes
    /// share values and invalidations when they have the same one.
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        self.settings.namespace = namespace.as_ref().trim().to_owned();
        self
    }

    /// The bytes that copies may take, over all functions. 128 MiB by default.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.settings.memory_limit = bytes;
        self
    }

    /// The most that a silent Redis adds to a call. 250 ms by default.
    pub fn redis_timeout(mut self, timeout: Duration) -> Self {
        self.settings.redis_timeout = timeout.min(FOREVER);
        self
    }

    /// The expiry of a lock in Redis, which is renewed while its load runs. It is how long a
    /// killed process delays the others. 3 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease.min(FOREVER);
        self
    }

    /// How long one load is waited for before another may start. 30 s by default.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.settings.patience = patience.min(FOREVER);
        self
    }

    /// How long a copy is trusted while invalidations cannot be heard. 30 s by default.
    pub fn offline_ttl(mut self, ttl: Duration) -> Self {
        self.settings.offline_ttl = ttl.min(FOREVER);
        self
    }

    /// How often a process asks Redis for the invalidations that no message has brought. 500 ms by
    /// default, and at most a quarter of `offline_ttl`.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.settings.heartbeat = interval.min(FOREVER);
        self
    }

    /// How far the origin's replicas may be behind. A value that is loaded within this time of its
    /// invalidation ends with this time, and [`after_write`](crate::after_write) tells its body. Zero by default.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.settings.replica_lag = lag.min(FOREVER);
        self
    }

    /// The share of hits, from 0 to 1, for which the body runs too, to find values that are outdated. Zero by default.
    ///
    /// A process audits at most one hit a second for each function, and only when a permit is free. The caller gets the
    /// cached value whatever becomes of the load. [`FunctionStats`](crate::stats::FunctionStats) has the counts.
    pub fn audit(mut self, share: f64) -> Self {
        self.settings.audits = Audits::Share(share);
        self
    }

    /// Whether a value of 1 KiB or more is compressed in Redis, where that makes it smaller. On by default. Either kind
    /// is read in any case.
    pub fn compression(mut self, is_on: bool) -> Self {
        self.settings.compresses = is_on;
        self
    }

    /// Encrypts values in Redis with the first key, and decrypts with any. A value that is in the clear, altered or
    /// moved to another key is then a miss.
    #[cfg(feature = "encryption")]
    pub fn encryption_keys(mut self, keys: impl IntoIterator<Item = [u8; 32]>) -> Self {
        self.settings.encryption_keys = Some(crate::model::settings::EncryptionKeys(
            keys.into_iter().collect(),
        ));
        self
    }

    /// Makes the cache. This needs no runtime and does no I/O: the first use connects.
    ///
    /// # Errors
    ///
    /// If a URL or a setting is not valid. The error names it, and never shows a password.
    pub fn build(self) -> Result<Cache, Error> {
        let cache = self.build_quietly()?;
        if cache.0.redis.is_some() {
            super::default::note_built_with_redis();
        }
        Ok(cache)
    }

    /// As `build`, for a cache that is not meant to be installed.
    pub(super) fn build_quietly(self) -> Result<Cache, Error> {
        let Self { settings, target } = self;
        let durations = [
            ("redis_timeout", settings.redis_timeout),
            ("lease", settings.lease),
            ("patience", settings.patience),
            ("heartbeat", settings.heartbeat),
        ];
        if let Some((name, _)) = durations
            .iter()
            .find(|(_, duration)| duration.as_millis() == 0)
        {
            return Err(Error::config(format_args!(
                "`{name}` must be at least 1 ms"
            )));
        }
        if matches!(settings.audits, Audits::Share(share) if !(0.0..=1.0).contains(&share)) {
            return Err(Error::config("`audit` is a share of the hits, from 0 to 1"));
        }
        if settings
            .encryption_keys
            .as_ref()
            .is_some_and(|keys| keys.0.is_empty())
        {
            return Err(Error::config("`encryption_keys` has no key"));
        }
        if settings.memory_limit == 0 {
            return Err(Error::config(
                "`memory_limit` must be above 0: to keep no copies, use `tier = \"redis\"`",
            ));
        }
        if settings.namespace.len() > MAX_NAMESPACE {
            return Err(Error::config(format_args!(
                "`namespace` is over {MAX_NAMESPACE} bytes"
            )));
        }
        let topology = target.resolve()?;
        if topology.is_some() && settings.namespace.is_empty() {
            return Err(Error::config(
                "a cache on Redis needs a `namespace`, such as the name of your service",
            ));
        }
        Ok(Cache(engine::start(settings, topology)))
    }

    pub(crate) fn disabled(mut self) -> Self {
        self.settings.disabled = true;
        self
    }

    /// Takes the time from `runtime`, unless there is a Redis, which cannot be paused.
    pub(crate) fn following(mut self, runtime: Handle) -> Self {
        if !self.target.is_set() {
            self.settings.clock = Clock::Runtime(runtime);
        }
        self
    }
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The target is left out: its URLs hold passwords.
        f.debug_struct("CacheBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

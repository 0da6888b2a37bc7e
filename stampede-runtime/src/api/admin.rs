//! What the `stampede` program calls, so that URLs, topologies and the stored format exist once.

use std::time::Duration;

use super::builder::CacheBuilder;
use super::cache::Cache;
pub use super::config::units::duration as parse_duration;
use super::rules::Rules;
use crate::base::digest::Digest;
use crate::encoding::key::Key;
pub use crate::encoding::outline::Outliner;
pub use crate::model::control::{Control, OriginOverride, escape, unescape};
use crate::model::error::Error;
use crate::model::invalidation::{Change, Invalidation};
pub use crate::model::names::nearest;
use crate::model::policy::Tier;
pub use crate::redis::SweepProgress;
use crate::redis::direct::LEAST_TIMEOUT;
pub use crate::redis::direct::{Command, DirectConnection, Lua, StoredValue};

/// An operator's hold on one namespace.
pub struct Admin {
    /// For invalidations. It connects only if it is used.
    pub cache: Cache,
    /// For all else.
    pub redis: DirectConnection,
    /// As the builder had it.
    pub redis_timeout: Duration,
    builder: CacheBuilder,
}

impl Admin {
    /// `None` if the builder has no Redis.
    pub fn new(builder: CacheBuilder) -> Result<Option<Self>, Error> {
        let redis_timeout = builder.settings.redis_timeout;
        let builder = builder.redis_timeout(redis_timeout.max(LEAST_TIMEOUT));
        let cache = builder.clone().build()?;
        let redis = cache.0.redis.as_ref().map(|redis| redis.direct());
        Ok(redis.map(|redis| Self {
            cache,
            redis,
            redis_timeout,
            builder,
        }))
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.cache.0.settings.namespace
    }

    /// Stores, reads and invalidates a value as a process would, in a namespace below this one. The error is the cause.
    pub async fn try_a_value(&self) -> Result<(), String> {
        let builder = self
            .builder
            .clone()
            .namespace(format!("{}:doctor", self.namespace()));
        let cache = builder.build().map_err(|error| error.to_string())?;
        let function = cache.function::<u64, u64>("probe", Rules::new(Duration::from_secs(60)));
        let function = function
            .tier(Tier::Redis)
            .build()
            .map_err(|error| error.to_string())?;
        let (key, state) = (fastrand::u64(..), || cache.stats().redis);
        let get = async |value| function.key(&key).get(async || Ok::<_, ()>(value)).await;
        let result = async {
            // Without pub/sub this is an error, though values are shared.
            drop(cache.ready().await);
            if (get(1).await, get(2).await) != (Ok(1), Ok(1)) {
                return Err(format!(
                    "a value was not stored or not read, and Redis is {}",
                    state()
                ));
            }
            let invalidated = function.key(&key).entry().invalidate().await;
            invalidated.map_err(|error| error.to_string())?;
            match function.key(&key).entry().peek().await {
                Some(_) => Err("a value outlived its invalidation".to_owned()),
                None => Ok(()),
            }
        };
        let result = result.await;
        cache.shutdown().await;
        result
    }

    /// A value from this field of this entry. `None` if its frame is damaged.
    pub async fn open(
        &self,
        key: &str,
        field: &str,
        bytes: Vec<u8>,
    ) -> Result<Option<StoredValue>, String> {
        self.redis
            .open(&self.cache.0.packer, key, field, bytes)
            .await
    }

    /// Invalidates the keys whose arguments have these encodings.
    pub async fn invalidate(&self, function: &str, keys: &[Vec<u8>]) -> Result<(), Error> {
        let scope = self.cache.0.function_scope(function);
        let invalidation = |arguments: &Vec<u8>| Invalidation {
            change: Change::Invalidate,
            scope: Digest::of(&[&scope.0, arguments]),
            function: Some(function.into()),
        };
        self.cache
            .0
            .invalidate(keys.iter().map(invalidation).collect())
            .await
    }
}

/// The encoding of one argument, for tests to compare the program's with.
pub fn address_of(argument: &impl serde::Serialize) -> Vec<u8> {
    let mut key = Key::new();
    key.address(argument);
    key.parts().unwrap_or_default().0.to_vec()
}

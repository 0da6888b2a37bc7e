//! cached's attributes. In memory it has no bound, which spares a hit the upkeep of an LRU list.
//! A hit by key takes two exclusive locks, and mutexes are faster for that than its default.

use std::sync::{Arc, OnceLock};

use cached::macros::{cached, concurrent_cached};

use super::TTL;
use crate::{Contender, Tier, origin};

pub struct ByKey;

impl Contender for ByKey {
    fn number(key: u64) -> impl Future<Output = u64> {
        number(key)
    }

    fn text(key: &str) -> impl Future<Output = Arc<String>> {
        text(key)
    }
}

#[cached(ttl_secs = 3600, sync_writes = "by_key", sync_lock = "mutex")]
async fn number(key: u64) -> u64 {
    origin::number(key).await
}

#[cached(
    ttl_secs = 3600,
    sync_writes = "by_key",
    sync_lock = "mutex",
    key = "String",
    convert = "{ key.to_owned() }"
)]
async fn text(key: &str) -> Arc<String> {
    origin::text(key).await
}

pub struct OnRedis;

static URL: OnceLock<String> = OnceLock::new();

impl Contender for OnRedis {
    async fn set_up(_: Tier, url: Option<&str>) {
        URL.get_or_init(|| url.unwrap().to_owned());
    }

    async fn number(key: u64) -> u64 {
        shared(key).await.unwrap()
    }
}

#[concurrent_cached(
    ty = "cached::AsyncRedisCache<u64, u64>",
    create = "{ connect().await }",
    map_error = "|error| error.to_string()"
)]
async fn shared(key: u64) -> Result<u64, String> {
    Ok(origin::number(key).await)
}

async fn connect() -> cached::AsyncRedisCache<u64, u64> {
    let builder = cached::AsyncRedisCache::builder("bench").ttl(TTL);
    let builder = builder.connection_string(URL.get().unwrap());
    builder.build().await.unwrap()
}

//! cachekit's attribute, with its lock and without the optional retries and breaker.
//! It always needs a backend.

use std::sync::{Arc, OnceLock};

use cachekit::backend::redis::RedisBackend;
use cachekit::{CacheKit, CachekitError, cachekit};

use super::ROOM;
use crate::{Contender, Tier, origin};

static CLIENT: OnceLock<CacheKit> = OnceLock::new();

pub struct Cachekit;

impl Contender for Cachekit {
    async fn set_up(tier: Tier, url: Option<&str>) {
        let backend = RedisBackend::builder().url(url.unwrap()).build().unwrap();
        backend.connect().await.unwrap();
        let builder = CacheKit::builder().backend(Arc::new(backend));
        let builder = match tier {
            Tier::Redis => builder.no_l1(),
            _ => builder.l1_capacity(ROOM),
        };
        CLIENT.get_or_init(|| builder.build().unwrap());
    }

    async fn number(key: u64) -> u64 {
        number(CLIENT.get().unwrap(), key).await.unwrap()
    }

    async fn text(key: &str) -> Arc<String> {
        text(CLIENT.get().unwrap(), key).await.unwrap()
    }
}

#[cachekit(client = client, ttl = 3600, interop = "number", namespace = "bench")]
async fn number(client: &CacheKit, key: u64) -> Result<u64, CachekitError> {
    Ok(origin::number(key).await)
}

#[cachekit(client = client, ttl = 3600, interop = "text", namespace = "bench")]
async fn text(client: &CacheKit, key: &str) -> Result<Arc<String>, CachekitError> {
    Ok(origin::text(key).await)
}

//! quick_cache has no expiry, so one form adds the check that its users would write.

use std::hash::Hash;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use quick_cache::sync::Cache;

use super::{ROOM, TTL};
use crate::{Contender, origin};

type Shared<K, V> = LazyLock<Cache<K, V>>;

pub struct Plain;

impl Contender for Plain {
    async fn number(key: u64) -> u64 {
        static CACHE: Shared<u64, u64> = LazyLock::new(|| Cache::new(ROOM));
        match CACHE.get(&key) {
            Some(value) => value,
            None => load(&CACHE, &key, origin::number(key)).await,
        }
    }

    async fn text(key: &str) -> Arc<String> {
        static CACHE: Shared<String, Arc<String>> = LazyLock::new(|| Cache::new(ROOM));
        match CACHE.get(key) {
            Some(value) => value,
            None => load(&CACHE, key, origin::text(key)).await,
        }
    }
}

pub struct WithDeadline;

impl Contender for WithDeadline {
    async fn number(key: u64) -> u64 {
        static CACHE: Shared<u64, (u64, Instant)> = LazyLock::new(|| Cache::new(ROOM));
        match CACHE.get(&key) {
            Some((value, deadline)) if Instant::now() < deadline => value,
            old => renew(&CACHE, &key, old.is_some(), origin::number(key)).await,
        }
    }

    async fn text(key: &str) -> Arc<String> {
        static CACHE: Shared<String, (Arc<String>, Instant)> = LazyLock::new(|| Cache::new(ROOM));
        match CACHE.get(key) {
            Some((value, deadline)) if Instant::now() < deadline => value,
            old => renew(&CACHE, key, old.is_some(), origin::text(key)).await,
        }
    }
}

async fn load<K, V: Clone>(cache: &Cache<K::Owned, V>, key: &K, body: impl Future<Output = V>) -> V
where
    K: Hash + Eq + ToOwned<Owned: Hash + Eq> + ?Sized,
{
    let body = async { Ok::<_, ()>(body.await) };
    cache.get_or_insert_async(key, body).await.unwrap()
}

async fn renew<K, V: Clone>(
    cache: &Cache<K::Owned, (V, Instant)>,
    key: &K,
    expired: bool,
    body: impl Future<Output = V>,
) -> V
where
    K: Hash + Eq + ToOwned<Owned: Hash + Eq> + ?Sized,
{
    if expired {
        cache.remove_if(key, |(_, deadline)| *deadline <= Instant::now());
    }
    let body = async { (body.await, Instant::now() + TTL) };
    load(cache, key, body).await.0
}

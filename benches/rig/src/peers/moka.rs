//! moka with borrowed keys, and stampede's hasher in place of its slower default.

use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use moka::future::Cache;

use super::{ROOM, TTL};
use crate::{Contender, origin};

pub struct Moka;

impl Contender for Moka {
    fn number(key: u64) -> impl Future<Output = u64> {
        static CACHE: LazyLock<Cache<u64, u64, RandomState>> = LazyLock::new(build);
        CACHE.get_with(key, origin::number(key))
    }

    fn text(key: &str) -> impl Future<Output = Arc<String>> {
        static CACHE: LazyLock<Cache<String, Arc<String>, RandomState>> = LazyLock::new(build);
        CACHE.get_with_by_ref(key, origin::text(key))
    }
}

fn build<K, V>() -> Cache<K, V, RandomState>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    let builder = Cache::builder().max_capacity(ROOM as u64).time_to_live(TTL);
    builder.build_with_hasher(RandomState::default())
}

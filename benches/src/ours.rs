//! The attribute on the installed default cache, with statistics on as always.

use std::sync::Arc;

use rig::{Contender, Tier, origin};
use stampede::{Cache, cached};

/// A connected cache, with the default settings but for room for a million keys.
pub async fn connect(url: Option<&str>) -> Cache {
    let mut builder = Cache::builder().memory_limit(1 << 30);
    if let Some(url) = url {
        builder = builder.redis(url).namespace("bench");
    }
    let cache = builder.build().unwrap();
    cache.ready().await.unwrap();
    cache
}

macro_rules! contender {
    ($name:ident, $($options:tt)*) => {
        pub struct $name;

        impl Contender for $name {
            async fn set_up(_: Tier, url: Option<&str>) {
                connect(url).await.install().unwrap();
            }

            #[cached(ttl = "1h", $($options)*)]
            async fn number(key: u64) -> u64 {
                origin::number(key).await
            }

            #[cached(ttl = "1h", $($options)*)]
            async fn text(key: &str) -> Arc<String> {
                origin::text(key).await
            }
        }
    };
}

contender!(Lock, strategy = "lock");
contender!(Stale, strategy = "stale");
contender!(Xfetch, strategy = "xfetch");
contender!(Tagged, tags("team:7"));
contender!(RedisOnly, tier = "redis");

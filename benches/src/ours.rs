//! The attribute on the installed default cache, with statistics on as always.

use std::sync::Arc;
use std::time::Duration;

use rig::harness::{RUNTIME, micros};
use rig::{Contender, Tier, origin};
use stampede::{Cache, cached};
use test_support::Proxy;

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

/// The round trips through `proxy` that a call waits for, one after another.
pub fn round_trips_awaited(proxy: &Proxy, call: impl Future) -> f64 {
    // Far longer than the call's own work, and within `redis_timeout`.
    let latency = Duration::from_millis(100);
    proxy.latency(latency);
    let time = RUNTIME.block_on(micros(call));
    proxy.latency(Duration::ZERO);
    (time / latency.as_micros() as f64).floor()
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

/// As many hits as may be are audited.
pub struct Audited;

impl Contender for Audited {
    async fn set_up(_: Tier, _: Option<&str>) {
        Cache::builder()
            .memory_limit(1 << 30)
            .audit(1.0)
            .build()
            .unwrap()
            .install()
            .unwrap();
    }

    /// Its body leaves out the count of loads, by which the rig checks that it measures hits.
    #[cached(ttl = "1h")]
    async fn number(key: u64) -> u64 {
        key
    }
}

/// A task invalidates 1,000 keys of the same function each second, none of which is measured.
pub struct Invalidating;

impl Contender for Invalidating {
    async fn set_up(tier: Tier, url: Option<&str>) {
        Lock::set_up(tier, url).await;
        tokio::spawn(async {
            let mut ticks = tokio::time::interval(Duration::from_millis(1));
            for key in 1 << 32.. {
                ticks.tick().await;
                number_entry(key).invalidate().await.unwrap();
            }
        });
    }

    fn number(key: u64) -> impl Future<Output = u64> {
        number(key)
    }
}

#[cached(ttl = "1h", entry = number_entry)]
async fn number(key: u64) -> u64 {
    origin::number(key).await
}

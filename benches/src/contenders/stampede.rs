//! The attribute on the installed default cache, with statistics on as always.

use std::sync::Arc;

use stampede::cached;

use super::{Contender, Tier};
use crate::{harness, origin};

macro_rules! contender {
    ($name:ident, $($options:tt)*) => {
        pub struct $name;

        impl Contender for $name {
            async fn set_up(_: Tier, url: Option<&str>) {
                harness::connect(url).await.install().unwrap();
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

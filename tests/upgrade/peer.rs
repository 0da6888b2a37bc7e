//! A process of a fleet that takes its orders from standard input. Both builds compile this file,
//! so it uses only what the last release has.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stampede::{Cache, cached};
use tokio::task::JoinSet;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Row {
    version: u64,
    names: Vec<Option<String>>,
}

impl Row {
    fn new(version: u64) -> Self {
        // From version 1,000 on it is large enough to be compressed.
        let names = vec![Some("Zoë".repeat(1 + version as usize / 1000 * 500)), None];
        Self { version, names }
    }
}

/// What a body will find. Version 0 is a failure.
#[derive(Clone, Copy)]
struct Origin {
    version: u64,
    delay: Duration,
    refresh: bool,
}

impl Origin {
    async fn read(self) -> Result<Row, ()> {
        println!("loading");
        tokio::time::sleep(self.delay).await;
        (self.version > 0).then(|| Row::new(self.version)).ok_or(())
    }
}

// rustfmt would indent the attribute further on each run.
#[rustfmt::skip]
macro_rules! tier {
    ($module:ident, $tier:tt) => {
        mod $module {
            use super::*;

            #[cached(
                ttl = "1h",
                stale_if_error = "1h",
                tier = $tier,
                tags("row:{key}"),
                entry = entry,
                refresh_if = origin.refresh,
                skip(origin)
            )]
            async fn row(key: &str, origin: Origin) -> Result<Row, ()> {
                origin.read().await
            }

            pub async fn run(verb: &str, key: &str, origin: Origin) -> Option<Row> {
                if verb == "invalidate_each" {
                    let invalidate = |entry: stampede::Entry<_>| async move { entry.invalidate().await };
                    let tasks: JoinSet<_> = key.split(',').map(entry).map(invalidate).collect();
                    tasks.join_all().await.into_iter().for_each(Result::unwrap);
                    return None;
                }
                let (entry, cache) = (entry(key), stampede::cache());
                let sent = match verb {
                    "get" | "refresh_if" => return row(key, origin).await.ok(),
                    "peek" => return entry.peek().await,
                    "invalidate" => entry.invalidate().await,
                    "expire" => entry.expire().await,
                    "set" => entry.set(Row::new(origin.version)).await,
                    "invalidate_tag" => cache.invalidate_tag(format!("row:{key}")).await,
                    "clear_function" => entry.clear_function().await,
                    "clear" => cache.clear().await,
                    "ready" => cache.ready().await,
                    _ => panic!("unknown verb `{verb}`"),
                };
                sent.unwrap();
                None
            }
        }
    };
}

tier!(both, "both");
tier!(memory, "memory");
tier!(redis, "redis");

/// Reads `<url> <offline_ttl in ms>`, then lines of `<verb> <tier> <key> <version> <delay in ms>`.
/// Answers each with `result <version>`, where 0 stands for no value.
#[tokio::main(flavor = "current_thread")]
pub async fn serve() {
    let millis = |text: &str| Duration::from_millis(text.parse().unwrap());
    let mut lines = std::io::stdin().lines().map(Result::unwrap);
    let settings = lines.next().unwrap();
    let (url, offline_ttl) = settings.split_once(' ').unwrap();
    let builder = Cache::builder()
        .redis(url)
        .namespace("upgrade")
        .redis_timeout(Duration::from_secs(5))
        .offline_ttl(millis(offline_ttl));
    builder.build().unwrap().install().unwrap();

    for line in lines {
        let [verb, tier, key, version, delay] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("malformed order `{line}`");
        };
        let origin = Origin {
            version: version.parse().unwrap(),
            delay: millis(delay),
            refresh: verb == "refresh_if",
        };
        let row = match tier {
            "both" => both::run(verb, key, origin).await,
            "memory" => memory::run(verb, key, origin).await,
            _ => redis::run(verb, key, origin).await,
        };
        assert!(row.iter().all(|row| *row == Row::new(row.version)));
        println!("result {}", row.map_or(0, |row| row.version));
    }
}

//! An origin whose rows have versions, and processes that cache them, so that a test sees both old
//! values and needless loads.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stampede::stats::RedisState;
use stampede::{Cache, CacheBuilder, Function, Request, Rules, Tier};
use test_support::eventually;
use tokio::task::JoinSet;

pub const HOUR: Duration = Duration::from_secs(3600);

/// The tiers that keep copies.
pub const COPIED: [Tier; 2] = [Tier::Both, Tier::Memory];

/// The keys that a test warms in each tier. `FAULT_COPIES` sets their number.
pub fn warm_keys() -> Range<u64> {
    let count = std::env::var("FAULT_COPIES").map(|text| text.parse());
    0..count
        .unwrap_or(Ok(1000))
        .expect("FAULT_COPIES is a whole number")
}

/// Keys from here on are never warmed.
pub const COLD: u64 = 1 << 32;

/// A cache with the default `redis_timeout`, for a test in which requests are to time out.
pub fn impatient(url: impl AsRef<str>) -> CacheBuilder {
    Cache::builder()
        .redis(url)
        .namespace("test")
        .offline_ttl(HOUR)
}

/// Every row begins at version 0.
#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    versions: HashMap<u64, u64>,
    loads: Vec<(Instant, u64)>,
}

impl Origin {
    pub fn write(&self, key: u64) -> u64 {
        let mut table = self.0.lock().unwrap();
        let version = table.versions.entry(key).or_default();
        *version += 1;
        *version
    }

    pub fn version(&self, key: u64) -> u64 {
        let table = self.0.lock().unwrap();
        table.versions.get(&key).copied().unwrap_or(0)
    }

    pub fn load(&self, key: u64) -> u64 {
        self.0.lock().unwrap().loads.push((Instant::now(), key));
        self.version(key)
    }

    /// When each load of these keys began.
    pub fn load_times(&self, keys: Range<u64>) -> Vec<Instant> {
        let table = self.0.lock().unwrap();
        let loads = table.loads.iter().filter(|(_, key)| keys.contains(key));
        loads.map(|&(time, _)| time).collect()
    }

    pub fn loads(&self, keys: Range<u64>) -> usize {
        self.load_times(keys).len()
    }

    pub fn forget_loads(&self) {
        self.0.lock().unwrap().loads.clear();
    }
}

/// One process, with a function over the origin's rows in each tier.
#[derive(Clone)]
pub struct Rows {
    pub cache: Cache,
    origin: Origin,
    functions: [(Tier, Function<u64, u64>); 3],
}

impl Rows {
    pub async fn ready(builder: CacheBuilder, origin: &Origin) -> Self {
        let cache = builder.build().unwrap();
        let functions = [Tier::Both, Tier::Memory, Tier::Redis].map(|tier| {
            let function = cache.function(format!("{tier:?}"), Rules::new(HOUR));
            (tier, function.tier(tier).build().unwrap())
        });
        let rows = Self {
            cache,
            origin: origin.clone(),
            functions,
        };
        rows.until_connected().await;
        rows
    }

    pub fn request(&self, tier: Tier, key: u64) -> Request<'_, u64> {
        let (_, function) = self.functions.iter().find(|(of, _)| *of == tier).unwrap();
        function.key(&key).tag(Self::tag(key))
    }

    /// Ten neighbouring keys have one tag.
    pub fn tag(key: u64) -> String {
        format!("page:{}", key / 10)
    }

    pub async fn get(&self, tier: Tier, key: u64) -> u64 {
        let load = || async { Ok::<_, ()>(self.origin.load(key)) };
        self.request(tier, key).get(load).await.unwrap()
    }

    pub async fn invalidate(&self, tier: Tier, key: u64) -> Result<(), stampede::Error> {
        self.request(tier, key).entry().invalidate().await
    }

    /// Invalidates these keys in the default tier, many at a time. Returns how many calls failed.
    pub async fn invalidate_keys(&self, keys: Range<u64>) -> usize {
        const TASKS: usize = 200;
        let task = |first| {
            let (rows, keys) = (self.clone(), keys.clone());
            async move {
                let mut failed = 0;
                for key in keys.skip(first).step_by(TASKS) {
                    failed += usize::from(rows.invalidate(Tier::Both, key).await.is_err());
                }
                failed
            }
        };
        let tasks: JoinSet<_> = (0..TASKS).map(task).collect();
        tasks.join_all().await.into_iter().sum()
    }

    /// Reads these keys in these tiers, and returns how many values were out of date.
    pub async fn old_values(&self, tiers: &[Tier], keys: Range<u64>) -> usize {
        const TASKS: u64 = 16;
        let task = |first| {
            let (rows, tiers, keys) = (self.clone(), tiers.to_vec(), keys.clone());
            async move {
                let mut old = 0;
                for key in keys.skip(first as usize).step_by(TASKS as usize) {
                    for &tier in &tiers {
                        let version = rows.origin.version(key);
                        old += usize::from(rows.get(tier, key).await < version);
                    }
                }
                old
            }
        };
        let tasks: JoinSet<_> = (0..TASKS).map(task).collect();
        tasks.join_all().await.into_iter().sum()
    }

    /// Reads these keys until none loads, and then forgets the loads so far.
    pub async fn warm(&self, tiers: &[Tier], keys: Range<u64>) {
        // On a busy machine a request can time out, and what is then loaded is not shared.
        loop {
            self.until_connected().await;
            self.origin.forget_loads();
            self.old_values(tiers, keys.clone()).await;
            if self.origin.loads(keys.clone()) == 0 {
                return;
            }
        }
    }

    /// Reads the warm keys in turn, up to 2,000 a second, until `trouble` ends.
    pub async fn read_during<T>(&self, trouble: impl Future<Output = T>) -> T {
        let reads = async {
            for key in warm_keys().cycle() {
                for tier in COPIED {
                    self.get(tier, key).await;
                }
                if key % 10 == 0 {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
        };
        tokio::select! {
            () = reads => unreachable!("there are warm keys"),
            result = trouble => result,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.cache.stats().redis == RedisState::Connected
    }

    pub async fn until_connected(&self) {
        eventually("the cache is connected", async || {
            self.cache.ready().await.is_ok()
        })
        .await;
    }

    pub async fn until_up_to_date(&self, tiers: &[Tier], keys: Range<u64>) {
        eventually("no old value is served", async || {
            self.old_values(tiers, keys.clone()).await == 0
        })
        .await;
    }
}

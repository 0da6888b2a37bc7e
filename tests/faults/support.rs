//! A cached function whose loads are counted, and traffic for it.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};

use stampede::stats::RedisState;
use stampede::{Cache, CacheBuilder, cached};
use test_support::{Cluster, LONG_LEASE, PATIENT, SOON, Server, eventually};
use tokio::task::{JoinHandle, JoinSet};

use crate::rows::HOUR;

/// One process of a fleet, as far as Redis can tell.
#[derive(Clone)]
pub struct Node {
    pub cache: Cache,
    loads: Arc<AtomicU64>,
}

/// Settings under which neither a busy machine nor the end of `offline_ttl` decides a test.
pub fn patient() -> CacheBuilder {
    // A large value has to take its size on the link and in Redis.
    Cache::builder()
        .compression(false)
        .namespace("test")
        .redis_timeout(PATIENT)
        .lease(LONG_LEASE)
        .offline_ttl(HOUR)
}

pub fn on(url: impl AsRef<str>) -> CacheBuilder {
    patient().redis(url)
}

pub fn across(cluster: &Cluster) -> CacheBuilder {
    patient().redis_cluster(cluster.urls())
}

pub fn primary_that(holds_log: bool, cluster: &Cluster) -> usize {
    let has_log = |node: &Server| node.try_query::<bool>("EXISTS test:{log}").is_ok();
    let chosen = |node: &Server| has_log(node) == holds_log;
    cluster.nodes.iter().position(chosen).unwrap()
}

const OPERATING: &str = include_str!("../../docs/operating.md");

/// The rules that `docs/operating.md` gives.
pub fn documented_acl() -> &'static str {
    OPERATING
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"))
        .expect("the page has the ACL")
}

/// The rules that the same page adds, in the code span that follows these words.
pub fn documented_acl_after(words: &str) -> &'static str {
    let (_, rest) = OPERATING.split_once(words).expect("the page has the words");
    rest.split('`').nth(1).expect("rules follow them")
}

/// The same URLs, with the login that the documented ACL sets up.
pub fn as_documented_user(urls: Vec<String>) -> Vec<String> {
    let log_in = |url: &String| url.replace("//", "//shop:password@");
    urls.iter().map(log_in).collect()
}

impl Node {
    pub fn new(builder: CacheBuilder) -> Self {
        Self {
            cache: builder.build().unwrap(),
            loads: Arc::default(),
        }
    }

    pub async fn ready(builder: CacheBuilder) -> Self {
        let node = Self::new(builder);
        node.until_connected().await;
        node
    }

    /// Twice the key, after `millis`.
    #[cached(ttl = "1h", cache = self.cache, skip(self, millis), entry = entry, tags("all"))]
    pub async fn slow(&self, key: u64, millis: u64) -> u64 {
        self.loads.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(millis)).await;
        2 * key
    }

    #[cached(ttl = "1h", cache = self.cache, skip(self), tier = "redis")]
    pub async fn uncopied(&self, key: u64) -> u64 {
        self.loads.fetch_add(1, SeqCst);
        2 * key
    }

    pub async fn get(&self, key: u64) {
        assert_eq!(self.slow(key, 0).await, 2 * key);
    }

    /// Starts a call, and returns it in the middle of its load. It gets no further until it is awaited.
    pub async fn begin_load(&self, key: u64) -> impl Future<Output = u64> {
        let (before, mut call) = (self.loads(), Box::pin(self.slow(key, 50)));
        poll_fn(|task| {
            assert!(call.as_mut().poll(task).is_pending());
            if self.loads() > before {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        call
    }

    /// Whether a call of `get` has to load.
    pub async fn loads_for(&self, key: u64) -> bool {
        let before = self.loads();
        self.get(key).await;
        self.loads() > before
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }

    pub fn state(&self) -> RedisState {
        self.cache.stats().redis
    }

    pub async fn until_connected(&self) {
        eventually("the cache is connected", async || {
            self.cache.ready().await.is_ok()
        })
        .await;
    }

    pub async fn until_down(&self) -> String {
        let mut cause = String::new();
        eventually("the cache knows that Redis is down", async || {
            match self.state() {
                RedisState::Down(reason) | RedisState::Degraded(reason) => {
                    cause = reason;
                    true
                }
                _ => false,
            }
        })
        .await;
        cause
    }

    /// Has `callers` ask for one key at once.
    pub async fn stampede(&self, key: u64, callers: usize, millis: u64) {
        let call = |_| {
            let node = self.clone();
            async move { node.slow(key, millis).await }
        };
        let values = (0..callers)
            .map(call)
            .collect::<JoinSet<_>>()
            .join_all()
            .await;
        assert!(values.iter().all(|&value| value == 2 * key));
    }
}

/// Waits until what `first` loads reaches `second`, and what it invalidates leaves `second`.
pub async fn until_sharing(first: &Node, second: &Node) {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(1 << 40);
    let mut key = 0;
    eventually("the caches share values", async || {
        key = NEXT_KEY.fetch_add(1, SeqCst);
        first.loads_for(key).await && !second.loads_for(key).await
    })
    .await;
    eventually("an invalidation is sent", async || {
        first.entry(key).invalidate().await.is_ok()
    })
    .await;
    eventually("the invalidation is heard", async || {
        second.loads_for(key).await
    })
    .await;
}

/// Calls over `KEYS` keys with invalidations among them, from four tasks per node, until stopped.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    tasks: Vec<JoinHandle<Duration>>,
}

impl Traffic {
    pub const KEYS: u64 = 50;

    /// For the nodes of a failover, which can lose the release of a lock.
    pub const LEASE: Duration = Duration::from_secs(3);

    pub fn start(nodes: &[&Node]) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let task = |(index, node): (usize, &&Node)| {
            let (node, stop) = ((*node).clone(), stop.clone());
            tokio::spawn(async move {
                let mut longest = Duration::ZERO;
                for step in (7 * index as u64..).take_while(|_| !stop.load(SeqCst)) {
                    let (key, began) = (step % Self::KEYS, Instant::now());
                    assert_eq!(node.slow(key, 5).await, 2 * key);
                    assert_eq!(node.uncopied(key).await, 2 * key);
                    longest = longest.max(began.elapsed());
                    if step % 3 == 0 {
                        // During a fault this is an error, and is queued.
                        let _ = node.entry(key).invalidate().await;
                    }
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                longest
            })
        };
        let tasks = nodes
            .iter()
            .cycle()
            .take(4 * nodes.len())
            .enumerate()
            .map(task)
            .collect();
        Self { stop, tasks }
    }

    /// Checks that no call failed or hung, and that afterwards no key is stuck on any node.
    pub async fn finish(self, nodes: &[&Node]) {
        self.stop.store(true, SeqCst);
        for task in self.tasks {
            // The worst case is a lock whose release was lost, which lasts for its lease.
            assert!(task.await.unwrap() < SOON);
        }
        for node in nodes {
            for key in 0..Self::KEYS {
                tokio::time::timeout(SOON, node.get(key)).await.unwrap();
            }
            assert!(
                node.cache
                    .stats()
                    .functions
                    .iter()
                    .all(|function| function.in_flight == 0)
            );
        }
    }
}

/// Runs blocking work, such as waiting for servers, without stalling the test's tasks.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

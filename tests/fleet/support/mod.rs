//! One server, one origin, and as many caches on them as a test needs.

mod monitor;
mod origin;
mod stored;
pub mod workers;

use std::time::Duration;

use stampede::{Cache, CacheBuilder, Function, Rules, Tier};
use test_support::{LONG_LEASE, PATIENT, Proxy, Server, eventually};

pub use self::monitor::Monitor;
pub use self::origin::{Down, Origin};

pub const NAMESPACE: &str = "shop";
pub const HOUR: Duration = Duration::from_secs(3600);
pub const TIERS: [Tier; 3] = [Tier::Both, Tier::Memory, Tier::Redis];

pub struct Fleet {
    pub server: Server,
    pub origin: Origin,
}

/// What one process of a service has. Caches share nothing but Redis, even in one process.
#[derive(Clone)]
pub struct Node {
    pub cache: Cache,
    pub origin: Origin,
}

/// Settings under which neither a busy machine nor the end of `offline_ttl` decides a test.
pub fn builder(url: &str) -> CacheBuilder {
    Cache::builder()
        .redis(url)
        .namespace(NAMESPACE)
        .redis_timeout(PATIENT)
        .lease(LONG_LEASE)
        .offline_ttl(HOUR)
}

impl Fleet {
    pub fn start() -> Self {
        Self {
            server: Server::start(),
            origin: Origin::default(),
        }
    }

    /// A node that has just started and connected.
    pub async fn node(&self) -> Node {
        self.node_with(builder(&self.server.url())).await
    }

    pub async fn node_with(&self, builder: CacheBuilder) -> Node {
        let cache = builder.build().unwrap();
        cache.ready().await.unwrap();
        Node {
            cache,
            origin: self.origin.clone(),
        }
    }

    /// A node whose heartbeat adds nothing to [`work`](Self::work) within a test.
    pub async fn quiet_node(&self) -> Node {
        self.node_with(builder(&self.server.url()).heartbeat(HOUR))
            .await
    }

    /// A quiet node with a network of its own.
    pub async fn proxied_node(&self) -> (Node, Proxy) {
        let proxy = Proxy::start(self.server.port(), 0);
        (
            self.node_with(builder(&proxy.url()).heartbeat(HOUR)).await,
            proxy,
        )
    }

    /// Returns once each of these nodes, which are all that there are, knows how many they are.
    pub async fn until_counted(&self, nodes: &[Node]) {
        eventually("Redis has counted the nodes", async || {
            self.server
                .query::<Option<usize>>("HGET shop:{log} processes")
                == Some(nodes.len())
        })
        .await;
        // The heartbeat that brings an override brings the count too.
        let mut control = redis::cmd("HSET");
        control.arg(("shop:{log}", "control", "99999999999999 pause unused"));
        control.exec(&mut self.server.connect()).unwrap();
        eventually("each node has had a heartbeat since", async || {
            (nodes.iter()).all(|node| !node.cache.stats().overrides.is_empty())
        })
        .await;
    }

    /// How many commands Redis has run, without the test's own questions.
    pub fn work(&self) -> u64 {
        let info: String = self.server.query("INFO commandstats");
        let calls = |line: &str| {
            let (command, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            let idle = command == "info";
            rest.split(',')
                .next()?
                .parse::<u64>()
                .ok()
                .filter(|_| !idle)
        };
        info.lines().filter_map(calls).sum()
    }
}

impl Node {
    /// A function of the closure API, for tests that vary the rules or the tier.
    pub fn function<K: ?Sized>(&self, tier: Tier, rules: Rules<u32>) -> Function<K, u32> {
        self.cache
            .function("row", rules)
            .tier(tier)
            .build()
            .unwrap()
    }

    /// Returns once this node has applied every invalidation that `sender` has finished.
    pub async fn catch_up_with(&self, sender: &Node) {
        let [here, there] = [self, sender].map(|node| {
            let marker = node.cache.function::<_, u32>("marker", Rules::new(HOUR));
            marker.build_in_memory().unwrap()
        });
        here.key(&()).get(async || Ok::<_, Down>(0)).await.unwrap();
        // Messages arrive in order.
        there.key(&()).entry().invalidate().await.unwrap();
        eventually("the invalidations are heard", async || {
            here.key(&()).entry().peek().await.is_none()
        })
        .await;
    }

    /// Returns once no call, load or refresh is under way.
    pub async fn settle(&self) {
        eventually("nothing is in flight", async || self.in_flight() == 0).await;
    }

    pub fn in_flight(&self) -> usize {
        let functions = self.cache.stats().functions;
        functions.iter().map(|function| function.in_flight).sum()
    }
}

/// Starts `call(&node, ..)` in a task of its own.
macro_rules! spawn {
    ($call:ident(&$node:ident $(, $argument:expr)*)) => {{
        let node = $node.clone();
        tokio::spawn(async move { $call(&node $(, $argument)*).await })
    }};
}

pub(crate) use spawn;

/// Runs `call` until Redis has answered its first request about an entry, and leaves the proxy silent
/// with that answer in it.
pub async fn hold_reply<T>(fleet: &Fleet, proxy: &Proxy, call: impl FnOnce() -> T) -> T {
    let monitor = Monitor::start(&fleet.server);
    proxy.hold_replies(true);
    let task = call();
    let answered = tokio::task::spawn_blocking(|| monitor.until_a_word(stored::is_entry_key));
    answered.await.unwrap();
    proxy.silence(true);
    proxy.hold_replies(false);
    task
}

//! The servers, the proxies in front of them, and the faults that strike them.

use std::time::Duration;

use stampede::{Cache, CacheBuilder, Rules, Tier};
use test_support::{Cluster, Proxy, Server, block_until, eventually, pause_this_process};
use tokio::time::sleep;

use crate::ledger::{Ledger, Site};
use crate::warm::WarmKeys;

/// Each cache's `redis_timeout` and `offline_ttl`, in milliseconds. The first two wait out every
/// silence, so that it is known when they are connected. The others soon give up on Redis, and of
/// those, two soon stop trusting their copies.
const CACHES: [(u64, u64); 6] = [
    (30_000, 3000),
    (30_000, 3000),
    (150, 450),
    (150, 450),
    (150, 30_000),
    (150, 30_000),
];
const STEADY: usize = 2;

const MOST_DELAY: Duration = Duration::from_millis(2);
const MOST_LATENCY: Duration = Duration::from_millis(400);

/// Faults last up to this long: enough for the shortest `offline_ttl` to end twice.
const LONGEST_FAULT: Duration = Duration::from_secs(1);

const PRIMARY: &str = "repl-diskless-sync-delay 0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Delay,
    Latency,
    NarrowLink,
    LateMessages,
    Cut,
    Silence,
    /// What was held during the silence is lost.
    SilenceThenCut,
    Refusal,
    /// The test's process stops, with all its caches, while Redis goes on.
    Pause,
    Freeze,
    EmptyRestart,
    SnapshotRestart,
    /// A replica that lags takes the place of the primary.
    Failover,
}

const OF_CONNECTIONS: [Fault; 9] = [
    Fault::Delay,
    Fault::Latency,
    Fault::NarrowLink,
    Fault::LateMessages,
    Fault::Cut,
    Fault::Silence,
    Fault::SilenceThenCut,
    Fault::Refusal,
    Fault::Pause,
];

impl Fault {
    fn breaks_connections(self) -> bool {
        use Fault::*;
        !matches!(self, Delay | Latency | NarrowLink | LateMessages | Pause)
    }

    fn loses_data(self) -> bool {
        use Fault::*;
        matches!(self, EmptyRestart | SnapshotRestart | Failover)
    }
}

pub struct Network {
    servers: Vec<Server>,
    /// One for each cache. On a cluster, one for each node.
    proxies: Vec<Proxy>,
    pub faults: Vec<Fault>,
}

impl Network {
    pub fn healthy_server(random: &mut fastrand::Rng) -> Self {
        let server = Server::with(PRIMARY);
        Self {
            proxies: (0..CACHES.len())
                .map(|_| Proxy::start(server.port(), random.u64(..)))
                .collect(),
            servers: vec![server],
            faults: OF_CONNECTIONS.to_vec(),
        }
    }

    pub fn failing_server(random: &mut fastrand::Rng) -> Self {
        let mut network = Self::healthy_server(random);
        network.faults.extend([
            Fault::Freeze,
            Fault::EmptyRestart,
            Fault::SnapshotRestart,
            Fault::Failover,
        ]);
        network
    }

    pub fn cluster(random: &mut fastrand::Rng) -> Self {
        let cluster = Cluster::start(false);
        cluster.detect_failures();
        let servers = cluster.nodes;
        let proxies: Vec<_> = servers
            .iter()
            .map(|node| Proxy::start(node.port(), random.u64(..)))
            .collect();
        let of_servers = [Fault::Freeze, Fault::EmptyRestart, Fault::SnapshotRestart];
        let network = Self {
            servers,
            proxies,
            faults: [&OF_CONNECTIONS[..], &of_servers].concat(),
        };
        network.announce_proxies();
        network
    }

    /// Clients of a cluster go where the nodes tell them to.
    fn announce_proxies(&self) {
        for (node, proxy) in self.servers.iter().zip(&self.proxies) {
            let port = proxy.port();
            node.command(&format!("CONFIG SET cluster-announce-port {port}"));
            let knows = |other: &Server| {
                let nodes: String = other.query("CLUSTER NODES");
                nodes.contains(&format!(":{port}@"))
            };
            block_until("every node names the proxy", || {
                self.servers.iter().all(knows)
            });
        }
    }

    pub fn caches(&self) -> Vec<(Site, Cache)> {
        let cache = |(index, (redis_timeout, offline_ttl))| {
            let offline_ttl = Duration::from_millis(offline_ttl);
            let site = Site {
                index,
                offline_ttl,
                steady: index < STEADY,
                keeps_copies: offline_ttl > 20 * LONGEST_FAULT,
            };
            let builder = self
                .builder(index)
                .namespace("history")
                .redis_timeout(Duration::from_millis(redis_timeout))
                .offline_ttl(offline_ttl)
                .lease(Duration::from_millis(200))
                .patience(Duration::from_secs(2));
            (site, builder.build().unwrap())
        };
        CACHES.into_iter().enumerate().map(cache).collect()
    }

    /// Lets a fault strike and pass.
    pub async fn suffer(
        &mut self,
        fault: Fault,
        caches: &[(Site, Cache)],
        ledger: &Ledger,
        warm: &WarmKeys,
        random: &mut fastrand::Rng,
    ) {
        let strikes_all = self.is_cluster() || !OF_CONNECTIONS.contains(&fault);
        let outage = fault.breaks_connections() && strikes_all;
        let spared = if fault.breaks_connections() && !outage {
            STEADY
        } else {
            0
        };
        ledger.count("faults");
        if outage {
            ledger.begin_outage();
        }
        if fault.loses_data() {
            warm.excuse_loads();
        }
        let proxy = random.usize(spared..self.proxies.len());
        self.strike(fault, proxy, ledger, random).await;

        // The caches recover, and then work undisturbed for a while.
        sleep(Duration::from_millis(100)).await;
        if outage || warm.are_loads_excused() {
            warm.count_loads_after(until_in_step(caches)).await;
        }
        if outage {
            ledger.end_outage();
        }
        sleep(Duration::from_millis(random.u64(..600))).await;
    }

    async fn strike(
        &mut self,
        fault: Fault,
        proxy: usize,
        ledger: &Ledger,
        random: &mut fastrand::Rng,
    ) {
        let (proxy, server) = (&self.proxies[proxy], random.usize(..self.servers.len()));
        let server = &mut self.servers[server];
        let length = LONGEST_FAULT.mul_f64(random.f64());
        match fault {
            Fault::Delay => proxy.delay(MOST_DELAY * random.u32(..2)),
            Fault::Latency => {
                proxy.latency(MOST_LATENCY.mul_f64(random.f64()));
                sleep(length).await;
                proxy.latency(Duration::ZERO);
            }
            Fault::NarrowLink => {
                proxy.bandwidth(Some(random.u64(50_000..200_000)));
                sleep(length).await;
                proxy.bandwidth(None);
            }
            Fault::LateMessages => {
                proxy.delay_messages(LONGEST_FAULT.mul_f64(random.f64()));
                sleep(length).await;
                proxy.delay_messages(Duration::ZERO);
            }
            Fault::Cut => proxy.cut(),
            Fault::Silence | Fault::SilenceThenCut => {
                proxy.silence(true);
                sleep(length).await;
                if fault == Fault::SilenceThenCut {
                    proxy.cut();
                }
                proxy.silence(false);
            }
            Fault::Refusal => {
                proxy.refuse(true);
                proxy.cut();
                sleep(length).await;
                proxy.refuse(false);
            }
            Fault::Pause => pause_this_process(length),
            Fault::Freeze => {
                server.process().freeze();
                sleep(length).await;
                server.process().thaw();
            }
            Fault::EmptyRestart => {
                server.kill();
                sleep(length).await;
                server.restart();
                if self.is_cluster() {
                    self.announce_proxies();
                }
            }
            Fault::SnapshotRestart => {
                let kept = ledger.now();
                server.command("SAVE");
                sleep(length).await;
                ledger.begin_rollback(kept);
                server.restart();
                block_until("the snapshot is loaded", || {
                    server.try_query::<u64>("DBSIZE").is_ok()
                });
                std::fs::remove_file(server.directory().join("dump.rdb")).unwrap();
                if self.is_cluster() {
                    self.announce_proxies();
                }
            }
            Fault::Failover => {
                let (kept, link) = (ledger.now(), Proxy::start(server.port(), 0));
                let replica = Server::with(PRIMARY);
                replica.command(&format!("REPLICAOF 127.0.0.1 {}", link.port()));
                block_until("the replica is in step", || {
                    let info: String = replica.query("INFO replication");
                    info.contains("master_link_status:up")
                });
                link.silence(true);
                sleep(length).await;
                ledger.begin_rollback(kept);
                server.kill();
                replica.command("REPLICAOF NO ONE");
                std::fs::remove_file(replica.directory().join("dump.rdb")).unwrap();
                for proxy in &self.proxies {
                    proxy.redirect(replica.port());
                }
                *server = replica;
            }
        }
    }

    pub fn keys_without_an_expiry(&self) -> Vec<String> {
        let of_server = |server: &Server| {
            let mut keys = server.keys();
            keys.retain(|key| server.query::<i64>(&format!("PTTL {key}")) == -1);
            keys
        };
        self.servers.iter().flat_map(of_server).collect()
    }

    /// Gives every connection its delays, which `Fault::Delay` then turns off and on.
    pub fn slow_down(&self) {
        self.proxies
            .iter()
            .for_each(|proxy| proxy.delay(MOST_DELAY));
    }

    fn builder(&self, cache: usize) -> CacheBuilder {
        if self.is_cluster() {
            Cache::builder().redis_cluster(self.proxies.iter().map(Proxy::url))
        } else {
            Cache::builder().redis(self.proxies[cache].url())
        }
    }

    fn is_cluster(&self) -> bool {
        self.servers.len() > 1
    }
}

/// Returns once every cache has sent what it owed, and has heard what the others sent.
async fn until_in_step(caches: &[(Site, Cache)]) {
    for (_, cache) in caches {
        eventually("a cache is back", async || reaches_every_node(cache).await).await;
    }
    let marker = |(_, cache): &(Site, Cache)| {
        let function = cache.function::<u8, ()>("marker", Rules::new(Duration::from_secs(3600)));
        function.tier(Tier::Memory).build().unwrap()
    };
    let markers: Vec<_> = caches.iter().map(marker).collect();
    for marker in &markers {
        let load = || async { Ok::<_, ()>(()) };
        marker.key(&0).get(load).await.unwrap();
    }
    markers[0].key(&0).entry().invalidate().await.unwrap();
    for marker in &markers {
        eventually("a cache has caught up", async || {
            marker.key(&0).entry().peek().await.is_none()
        })
        .await;
    }
}

/// `ready` could still be speaking of a connection whose loss has not been noticed.
async fn reaches_every_node(cache: &Cache) -> bool {
    for probe in 0..12 {
        if cache
            .invalidate_tag(format!("probe:{probe}"))
            .await
            .is_err()
        {
            return false;
        }
    }
    true
}

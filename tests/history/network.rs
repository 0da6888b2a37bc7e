//! The servers, the proxies in front of them, and the faults that strike them.

use std::time::Duration;

use stampede::{Cache, CacheBuilder};
use test_support::{Cluster, Proxy, Server, block_until, eventually};
use tokio::time::sleep;

use crate::ledger::{Ledger, Site};

const CACHES: usize = 5;

/// The first caches wait out every silence, so that it is known when they are connected. The
/// others soon give up on Redis, and soon stop trusting their copies.
const STEADY: usize = 2;

const MOST_DELAY: Duration = Duration::from_millis(2);

/// Faults last up to this long: enough for an unsteady cache's `offline_ttl` to end twice.
const LONGEST_FAULT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Delay,
    Cut,
    Silence,
    /// What was held during the silence is lost.
    SilenceThenCut,
    Refusal,
    Freeze,
    Kill,
}

const OF_CONNECTIONS: [Fault; 5] = [
    Fault::Delay,
    Fault::Cut,
    Fault::Silence,
    Fault::SilenceThenCut,
    Fault::Refusal,
];

pub struct Network {
    servers: Vec<Server>,
    /// One for each cache. On a cluster, one for each node.
    proxies: Vec<Proxy>,
    pub faults: Vec<Fault>,
}

impl Network {
    pub fn healthy_server(random: &mut fastrand::Rng) -> Self {
        let server = Server::start();
        Self {
            proxies: (0..CACHES)
                .map(|_| Proxy::start(server.port(), random.u64(..)))
                .collect(),
            servers: vec![server],
            faults: OF_CONNECTIONS.to_vec(),
        }
    }

    pub fn failing_server(random: &mut fastrand::Rng) -> Self {
        let mut network = Self::healthy_server(random);
        network.faults.extend([Fault::Freeze, Fault::Kill]);
        network
    }

    pub fn cluster(random: &mut fastrand::Rng) -> Self {
        let servers = Cluster::start(false).nodes;
        let proxies: Vec<_> = servers
            .iter()
            .map(|node| Proxy::start(node.port(), random.u64(..)))
            .collect();
        // Clients go where the nodes tell them to.
        for (node, proxy) in servers.iter().zip(&proxies) {
            let url = proxy.url();
            let (_, port) = url.rsplit_once(':').unwrap();
            node.command(&format!("CONFIG SET cluster-announce-port {port}"));
            block_until("every node names the proxy", || {
                let knows = |other: &Server| {
                    other
                        .query::<String>("CLUSTER NODES")
                        .contains(&format!(":{port}@"))
                };
                servers.iter().all(knows)
            });
        }
        Self {
            servers,
            proxies,
            faults: [&OF_CONNECTIONS[..], &[Fault::Freeze]].concat(),
        }
    }

    pub fn caches(&self) -> Vec<(Site, Cache)> {
        let cache = |index| {
            let steady = index < STEADY;
            let (redis_timeout, offline_ttl) = if steady { (30_000, 3000) } else { (150, 450) };
            let site = Site {
                index,
                offline_ttl: Duration::from_millis(offline_ttl),
                steady,
            };
            let builder = self
                .builder(index)
                .namespace("history")
                .redis_timeout(Duration::from_millis(redis_timeout))
                .offline_ttl(site.offline_ttl)
                .lease(Duration::from_millis(200))
                .patience(Duration::from_secs(2));
            (site, builder.build().unwrap())
        };
        (0..CACHES).map(cache).collect()
    }

    /// Lets a fault strike and pass.
    pub async fn suffer(
        &mut self,
        fault: Fault,
        caches: &[(Site, Cache)],
        ledger: &Ledger,
        random: &mut fastrand::Rng,
    ) {
        let outage = match fault {
            Fault::Delay => false,
            Fault::Freeze | Fault::Kill => true,
            _ => self.is_cluster(),
        };
        let spared = if outage || matches!(fault, Fault::Delay) {
            0
        } else {
            STEADY
        };
        let proxy = &self.proxies[random.usize(spared..self.proxies.len())];
        let server = random.usize(..self.servers.len());
        let server = &mut self.servers[server];
        let lasting = sleep(LONGEST_FAULT.mul_f64(random.f64()));

        ledger.count("faults");
        if outage {
            ledger.begin_outage();
        }
        match fault {
            Fault::Delay => proxy.delay(MOST_DELAY * random.u32(..2)),
            Fault::Cut => proxy.cut(),
            Fault::Silence | Fault::SilenceThenCut => {
                proxy.silence(true);
                lasting.await;
                if matches!(fault, Fault::SilenceThenCut) {
                    proxy.cut();
                }
                proxy.silence(false);
            }
            Fault::Refusal => {
                proxy.refuse(true);
                proxy.cut();
                lasting.await;
                proxy.refuse(false);
            }
            Fault::Freeze => {
                server.process().freeze();
                lasting.await;
                server.process().thaw();
            }
            Fault::Kill => {
                server.kill();
                lasting.await;
                server.restart();
            }
        }
        // The caches recover, and then work undisturbed for a while.
        sleep(Duration::from_millis(100)).await;
        if outage {
            for (_, cache) in &caches[..STEADY] {
                eventually("a steady cache is back", async || {
                    reaches_every_node(cache).await
                })
                .await;
            }
            ledger.end_outage();
        }
        sleep(Duration::from_millis(random.u64(..600))).await;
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

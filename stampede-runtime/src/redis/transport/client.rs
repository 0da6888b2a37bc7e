//! The sockets to every primary, and the routing of requests among them.
//!
//! A client never reconnects: once a main socket is dead it has failed for good, and its owner
//! makes another.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, RwLock, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::{SetOnce, mpsc};

use super::cluster::{self, Seeds, SlotMap};
use super::dial::{Dialer, ServerAddress};
use super::pipeline::{CLOSED, InFlight, Pipeline};
use super::request::{Class, Failure, Reply, Request, Timeouts};
use super::resp::RawReply;
use super::socket::{Role, Router, Socket};
use crate::base::driver;
use crate::base::sync::locked;

/// A request that is redirected more often than this is waiting for a migration, and pauses
/// between attempts.
const PROMPT_REDIRECTIONS: u32 = 3;
const REDIRECTION_PAUSE: Duration = Duration::from_millis(5);

/// The sockets close when the last clone is dropped, once what was sent has been answered.
#[derive(Clone)]
pub(crate) struct Client(Arc<ClientCore>);

struct ClientCore {
    this: Weak<Self>,
    dialer: Arc<Dialer>,
    timeouts: Timeouts,
    /// Only a cluster has these.
    seeds: Option<Arc<Seeds>>,
    routes: RwLock<Routes>,
    subscriptions: Mutex<Vec<Weak<Socket>>>,
    failed: SetOnce<String>,
}

struct Routes {
    nodes: Vec<Arc<Node>>,
    /// For each slot, an index into `nodes`.
    owners: Vec<u16>,
}

struct Node {
    address: ServerAddress,
    main: Socket,
    bulk: Mutex<Option<Socket>>,
}

impl Routes {
    fn owner(&self, key: Option<&[u8]>) -> usize {
        match key {
            _ if self.owners.is_empty() => 0,
            Some(key) => self.owners[cluster::slot(key)].into(),
            None => self.owners[0].into(),
        }
    }
}

impl Client {
    pub(super) async fn connect(
        dialer: Arc<Dialer>,
        timeouts: Timeouts,
        SlotMap { primaries, owners }: SlotMap,
        seeds: Option<Arc<Seeds>>,
    ) -> Result<Self, String> {
        let shared = Arc::new_cyclic(|this| ClientCore {
            this: this.clone(),
            dialer,
            timeouts,
            seeds,
            routes: RwLock::new(Routes {
                nodes: Vec::new(),
                owners,
            }),
            subscriptions: Mutex::default(),
            failed: SetOnce::new(),
        });
        let nodes: Vec<_> = primaries.into_iter().map(|it| shared.open(it)).collect();
        locked(shared.routes.write()).nodes = nodes.clone();
        try_join_all(nodes.iter().map(|node| node.main.opened())).await?;
        Ok(Self(shared))
    }

    /// Sends before it returns, whether or not the future is polled. Requests for one node keep
    /// their order, unless a redirection or `NOSCRIPT` has one of them sent again.
    pub fn send(
        &self,
        class: Class,
        requests: Vec<Request>,
    ) -> impl Future<Output = Vec<Reply>> + Send + use<> {
        self.start(class, requests).replies()
    }

    /// As [`send`](Self::send), for a caller who decodes the replies.
    pub fn send_raw(
        &self,
        class: Class,
        requests: Vec<Request>,
    ) -> impl Future<Output = Vec<RawReply>> + Send + use<> {
        self.start(class, requests).raw_replies()
    }

    /// Sends in the background, and calls `on_silence` if a call would have timed out meanwhile.
    pub async fn send_watched(
        &self,
        requests: Vec<Request>,
        on_silence: impl FnOnce(&str),
    ) -> Vec<Reply> {
        let pipeline = self.start(Class::Background, requests);
        let mut replies = pin!(pipeline.clone().replies());
        tokio::select! {
            biased;
            replies = &mut replies => return replies,
            cause = pipeline.silence.wait() => on_silence(cause),
        }
        replies.await
    }

    /// Resolves once any main socket is dead. Every later request fails at once.
    pub async fn failed(&self) -> String {
        self.0.failed.wait().await.clone()
    }

    /// Kills every socket now, those of subscriptions too.
    pub fn close(&self) {
        self.0.main_socket_died(CLOSED);
        for node in &locked(self.0.routes.read()).nodes {
            node.main.kill();
            locked(node.bulk.lock()).iter().for_each(Socket::kill);
        }
        let subscriptions = locked(self.0.subscriptions.lock());
        for socket in subscriptions.iter().filter_map(Weak::upgrade) {
            socket.kill();
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.0.seeds.is_some()
    }

    /// For each primary of a cluster, the first key that it holds of those that end in a number as a
    /// hash tag. A prefix with a hash tag of its own reaches only one.
    pub fn key_on_each_primary(&self, prefix: &str) -> Vec<String> {
        let routes = locked(self.0.routes.read());
        let mut wanted = vec![false; routes.nodes.len()];
        for &owner in &routes.owners {
            wanted[usize::from(owner)] = true;
        }
        let count = wanted.iter().filter(|&&wanted| wanted).count();
        let attempts = cluster::hash_tag(prefix.as_bytes()).map_or(1 << 18, |_| 1);
        (0..attempts)
            .map(|number| format!("{prefix}{{{number}}}"))
            .filter(|key| std::mem::take(&mut wanted[routes.owner(Some(key.as_bytes()))]))
            .take(count)
            .collect()
    }

    pub fn on_same_node(&self, a: &str, b: &str) -> bool {
        let routes = locked(self.0.routes.read());
        routes.owner(Some(a.as_bytes())) == routes.owner(Some(b.as_bytes()))
    }

    /// Subscribes on a socket of its own, at the node that holds `key`. Its death is not the client's.
    pub async fn subscribe(&self, channel: &str, key: &str) -> Result<Subscription, Failure> {
        let shared = &self.0;
        let node = shared.node_for(Some(key.as_bytes()));
        let (sender, messages) = mpsc::unbounded_channel();
        let role = Role::Subscriber(channel.to_owned(), sender);
        let socket = Arc::new(Socket::open(
            &shared.dialer,
            &node.address,
            shared.timeouts,
            role,
        ));
        {
            let mut subscriptions = locked(shared.subscriptions.lock());
            subscriptions.retain(|socket| socket.strong_count() > 0);
            subscriptions.push(Arc::downgrade(&socket));
        }
        if let Some(cause) = shared.failed.get() {
            return Err(Failure::Disconnected(cause.clone()));
        }
        let subscribe = Request::command("SUBSCRIBE", channel);
        socket.ask(Class::Background, subscribe).await?;
        let messages = Mutex::new(messages);
        Ok(Subscription { socket, messages })
    }

    fn start(&self, class: Class, requests: Vec<Request>) -> Arc<Pipeline> {
        let pipeline = Pipeline::new(class, requests);
        self.0.route(class, pipeline.start());
        pipeline
    }

    pub(super) fn timeouts(&self) -> Timeouts {
        self.0.timeouts
    }

    pub(super) fn is_connected_to(&self, address: &ServerAddress) -> bool {
        self.0.node_for(None).address == *address
    }
}

impl ClientCore {
    fn open(&self, address: ServerAddress) -> Arc<Node> {
        let role = Role::Main(self.this.clone());
        Arc::new(Node {
            main: Socket::open(&self.dialer, &address, self.timeouts, role),
            bulk: Mutex::default(),
            address,
        })
    }

    fn node_for(&self, key: Option<&[u8]>) -> Arc<Node> {
        let routes = locked(self.routes.read());
        routes.nodes[routes.owner(key)].clone()
    }

    fn route(&self, class: Class, requests: impl Iterator<Item = InFlight>) {
        let routes = locked(self.routes.read());
        if let [node] = &routes.nodes[..] {
            return self.send_to(node, class, requests);
        }
        let mut pipelines: Vec<_> = routes.nodes.iter().map(|_| Vec::new()).collect();
        for request in requests {
            pipelines[routes.owner(request.request().key())].push(request);
        }
        for (node, requests) in routes.nodes.iter().zip(pipelines) {
            if !requests.is_empty() {
                self.send_to(node, class, requests);
            }
        }
    }

    fn send_to(&self, node: &Node, class: Class, requests: impl IntoIterator<Item = InFlight>) {
        if let Some(cause) = self.failed.get() {
            for mut request in requests {
                request.complete(Err(Failure::Disconnected(cause.clone())));
            }
        } else if class == Class::Bulk {
            let mut bulk = locked(node.bulk.lock());
            bulk.take_if(|socket| socket.is_dead());
            let role = Role::Bulk(self.this.clone());
            let open = || Socket::open(&self.dialer, &node.address, self.timeouts, role);
            bulk.get_or_insert_with(open).send(requests);
        } else {
            node.main.send(requests);
        }
    }

    fn is_primary(&self, address: &ServerAddress) -> bool {
        let routes = locked(self.routes.read());
        let index = routes.nodes.iter().position(|it| it.address == *address);
        index.is_some_and(|index| routes.owners.contains(&(index as u16)))
    }

    /// The node that a redirection names, which now owns the slot if it has `moved`.
    fn redirected(&self, slot: usize, address: ServerAddress, moved: bool) -> Arc<Node> {
        let mut routes = locked(self.routes.write());
        let known = routes.nodes.iter().position(|it| it.address == address);
        let index = known.unwrap_or_else(|| {
            self.seeds
                .iter()
                .for_each(|it| it.remember(address.clone()));
            routes.nodes.push(self.open(address));
            routes.nodes.len() - 1
        });
        if moved {
            routes.owners[slot] = index as u16;
        }
        routes.nodes[index].clone()
    }

    fn fail(&self, mut request: InFlight, cause: String) {
        self.main_socket_died(&cause);
        request.complete(Err(Failure::Disconnected(cause)));
    }
}

impl Router for ClientCore {
    fn refused(self: Arc<Self>, by: &ServerAddress, mut request: InFlight, error: String) {
        let (code, detail) = error.split_once(' ').unwrap_or((&error, ""));
        let node = match code {
            "LOADING" | "CLUSTERDOWN" | "MASTERDOWN" | "NOAUTH" => {
                return self.fail(request, format!("{by}: {error}"));
            }
            "MOVED" | "ASK" if self.seeds.is_none() => {
                let advice = "this is a node of a cluster, which needs `redis_cluster`";
                return self.fail(request, format!("{by}: {advice} ({error})"));
            }
            "MOVED" | "ASK" => match cluster::redirection(detail, by) {
                // A failover may have lost writes, which the owner looks for when it reconnects.
                Some((_, address)) if code == "MOVED" && !self.is_primary(&address) => {
                    return self.fail(request, format!("{address} has become a primary"));
                }
                Some((slot, address)) => self.redirected(slot, address, code == "MOVED"),
                None => return self.fail(request, format!("{by}: {error}")),
            },
            "TRYAGAIN" => self.node_for(request.request().key()),
            _ => return request.complete(Err(Failure::Refused(error))),
        };
        request.asking = code == "ASK";
        request.redirections += 1;
        if request.redirections <= PROMPT_REDIRECTIONS {
            return self.send_to(&node, request.class(), [request]);
        }
        let limit = match request.class() {
            Class::Call | Class::Bulk => self.timeouts.request,
            Class::Background => self.timeouts.connection,
        };
        if request.created().elapsed() + REDIRECTION_PAUSE > limit {
            return self.fail(
                request,
                format!("{by}: still redirected after {limit:?}: {error}"),
            );
        }
        if request.created().elapsed() > self.timeouts.request {
            request.time_out(&format!("{by}: still redirected: {error}"));
        }
        driver::spawn(async move {
            tokio::time::sleep(REDIRECTION_PAUSE).await;
            self.send_to(&node, request.class(), [request]);
        });
    }

    fn main_socket_died(&self, cause: &str) {
        let _ = self.failed.set(cause.to_owned());
    }
}

/// The messages of one channel, for one reader. Its methods are cancel safe.
pub(crate) struct Subscription {
    socket: Arc<Socket>,
    messages: Mutex<mpsc::UnboundedReceiver<Vec<u8>>>,
}

impl Subscription {
    /// The next payload, or `None` once the socket is dead.
    pub async fn next(&self) -> Option<Vec<u8>> {
        poll_fn(|cx| locked(self.messages.lock()).poll_recv(cx)).await
    }

    pub fn try_next(&self) -> Option<Vec<u8>> {
        locked(self.messages.lock()).try_recv().ok()
    }

    /// Resolves after every earlier message is available. It fails only if the socket dies or the
    /// server refuses.
    pub async fn ping(&self) -> Result<(), Failure> {
        let ping = self.socket.ask(Class::Background, Request::keyless("PING"));
        ping.await.map(drop)
    }
}

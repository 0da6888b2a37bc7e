//! The primaries, and the routing of requests among them. A client lasts as long as its cache.

use std::sync::{Arc, RwLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};

use super::cluster::{self, SlotMap};
use super::dial::ServerAddress;
use super::node::{Context, Health, Node};
use super::request::{Class, Failure, Reply, Request, Timeouts};
use super::topology::Topology;
use crate::base::clock::Clock;
use crate::base::sync::locked;

/// Nodes disagree on a slot's owner only for a moment, so later redirections are followed after a pause.
const PROMPT_REDIRECTIONS: u32 = 3;
const MAX_REDIRECTIONS: u32 = 10;
const REDIRECTION_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Client {
    pub topology: Arc<Topology>,
    context: Arc<Context>,
    routes: RwLock<Routes>,
}

#[derive(Default)]
struct Routes {
    nodes: Vec<Arc<Node>>,
    /// For each slot, an index into `nodes`. Empty for a server that is no cluster.
    owners: Vec<u16>,
    /// Keys have been seen to move between primaries.
    resharded: bool,
}

impl Routes {
    fn owner(&self, key: &[u8]) -> usize {
        match self.owners.is_empty() {
            true => 0,
            false => self.owners[cluster::slot(key)].into(),
        }
    }

    fn has_slots(&self, address: &ServerAddress) -> bool {
        self.find(address)
            .is_some_and(|index| self.owners.contains(&(index as u16)))
    }

    fn find(&self, address: &ServerAddress) -> Option<usize> {
        self.nodes.iter().position(|node| node.address == *address)
    }
}

impl Client {
    /// It has no nodes until it has [discovered](Self::discover) them. `on_change` is called when a node is
    /// added, or its health gets worse.
    pub fn new(
        topology: Arc<Topology>,
        timeouts: Timeouts,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            context: Arc::new(Context {
                dialer: topology.dialer.clone(),
                timeouts,
                on_change: Box::new(on_change),
            }),
            topology,
            routes: RwLock::default(),
        }
    }

    /// Asks where the primaries are. The error is the cause.
    pub async fn discover(&self) -> Result<(), String> {
        let mut nodes = self.nodes();
        nodes.retain(|node| node.is_up() && self.is_cluster());
        let map = match fastrand::choice(nodes) {
            Some(node) => SlotMap::of(&node, Class::Call).await.ok(),
            None => None,
        };
        let timeouts = self.context.timeouts;
        self.set_map(match map {
            Some(map) => map,
            None => self.topology.discover(timeouts).await?,
        });
        Ok(())
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        locked(self.routes.read()).nodes.clone()
    }

    pub fn any_node(&self, test: impl Fn(&Node) -> bool) -> bool {
        locked(self.routes.read()).nodes.iter().any(|it| test(it))
    }

    pub fn node_for(&self, key: &str) -> Option<Arc<Node>> {
        let routes = locked(self.routes.read());
        routes.nodes.get(routes.owner(key.as_bytes())).cloned()
    }

    pub fn owns(&self, node: &Node, key: &str) -> bool {
        self.node_for(key)
            .is_some_and(|it| std::ptr::eq(&*it, node))
    }

    pub fn is_cluster(&self) -> bool {
        self.topology.is_cluster()
    }

    pub fn has_resharded(&self) -> bool {
        locked(self.routes.read()).resharded
    }

    /// The keys that the node holds, of those that end in a number as a hash tag. A prefix with a hash tag
    /// of its own reaches only one node.
    pub fn keys_on<'a>(&'a self, node: &'a Node, prefix: &'a str) -> impl Iterator<Item = String> {
        let attempts = match cluster::hash_tag(prefix.as_bytes()) {
            _ if !locked(self.routes.read()).has_slots(&node.address) => 0,
            Some(_) => 1,
            None => 1 << 18,
        };
        let keys = (0..attempts).map(move |number| format!("{prefix}{{{number}}}"));
        keys.filter(|key| self.owns(node, key))
    }

    pub fn close(&self) {
        self.nodes().iter().for_each(|node| node.retire());
    }

    pub async fn ask(&self, class: Class, request: Request) -> Reply {
        self.send(class, vec![request]).await.remove(0)
    }

    /// Sends one pipeline to each node. Requests for one node keep their order, unless a redirection or
    /// `NOSCRIPT` has one of them sent again.
    pub async fn send(&self, class: Class, requests: Vec<Request>) -> Vec<Reply> {
        let sole = match &locked(self.routes.read()).nodes[..] {
            [node] if !requests.is_empty() => Some(node.clone()),
            _ => None,
        };
        match sole {
            Some(node) => self.send_to(&node, class, requests, 0).await,
            None => Box::pin(self.scatter(class, requests)).await,
        }
    }

    async fn scatter(&self, class: Class, requests: Vec<Request>) -> Vec<Reply> {
        let unknown = || Err(Failure::Disconnected("no server is known yet".to_owned()));
        let mut replies: Vec<_> = requests.iter().map(|_| unknown()).collect();
        let mut parts = Vec::new();
        for (index, request) in requests.into_iter().enumerate() {
            let routes = locked(self.routes.read());
            if let Some(node) = routes.nodes.get(routes.owner(request.key())) {
                add_to(&mut parts, node, Some(index), request);
            }
        }
        self.gather(class, parts, 0, &mut replies).await;
        replies
    }

    async fn gather(&self, class: Class, parts: Vec<Part>, hops: u32, replies: &mut [Reply]) {
        let send = async |(node, indices, requests): Part| {
            indices
                .into_iter()
                .zip(self.send_to(&node, class, requests, hops).await)
        };
        let answers = join_all(parts.into_iter().map(send).collect::<Vec<_>>()).await;
        for (index, reply) in answers.into_iter().flatten() {
            if let Some(index) = index {
                replies[index] = reply;
            }
        }
    }

    /// Sends to this node, and follows its redirections. `hops` is how many have been followed.
    pub async fn send_to(
        &self,
        node: &Node,
        class: Class,
        requests: Vec<Request>,
        hops: u32,
    ) -> Vec<Reply> {
        let (mut replies, redirected) = node.send(class, requests).await;
        if !redirected.is_empty() {
            self.follow(node, class, redirected, hops + 1, &mut replies)
                .await;
        }
        replies
    }

    fn follow<'a>(
        &'a self,
        by: &'a Node,
        class: Class,
        redirected: Vec<(usize, Request)>,
        hops: u32,
        replies: &'a mut [Reply],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut parts = Vec::new();
            for (index, request) in redirected {
                let failure = replies[index].clone().expect_err("it was redirected");
                match self.note_redirection(by, class, &failure).await {
                    Some(node) if hops <= MAX_REDIRECTIONS => {
                        if failure.code() == "ASK" {
                            add_to(&mut parts, &node, None, Request::keyless("ASKING"));
                        }
                        add_to(&mut parts, &node, Some(index), request);
                    }
                    _ => {
                        let cause = self.redirection_error(by, &failure);
                        by.fail(&cause);
                        replies[index] = Err(Failure::Disconnected(cause));
                    }
                }
            }
            if hops > PROMPT_REDIRECTIONS {
                Clock::System.sleep(REDIRECTION_PAUSE).await;
            }
            self.gather(class, parts, hops, replies).await;
        })
    }

    /// Learns from a `MOVED` or an `ASK`, and returns the node that it names.
    pub async fn note_redirection(
        &self,
        by: &Node,
        class: Class,
        error: &Failure,
    ) -> Option<Arc<Node>> {
        let redirection = cluster::redirection(&error.to_string(), &by.address);
        let (slot, address) = redirection.filter(|_| self.is_cluster())?;
        let has_moved = error.code() == "MOVED";
        if has_moved && !locked(self.routes.read()).has_slots(&address) {
            // Only the whole map tells a failover from a new shard.
            self.set_map(SlotMap::of(by, class).await.ok()?);
            let routes = locked(self.routes.read());
            return Some(routes.nodes[usize::from(routes.owners[slot])].clone());
        }
        let mut routes = locked(self.routes.write());
        let known = routes.find(&address);
        let index = known.unwrap_or_else(|| {
            (routes.nodes).push(Node::new(&self.context, address, Health::Up));
            routes.nodes.len() - 1
        });
        routes.resharded |= usize::from(routes.owners[slot]) != index;
        if has_moved {
            routes.owners[slot] = index as u16;
        }
        let node = routes.nodes[index].clone();
        drop(routes);
        if known.is_none() {
            (self.context.on_change)();
        }
        Some(node)
    }

    /// The cause, for a redirection that is not followed.
    pub fn redirection_error(&self, by: &Node, error: &Failure) -> String {
        let (address, advice) = (
            &by.address,
            "this is a node of a cluster, which needs `redis_cluster`",
        );
        match self.is_cluster() {
            true => format!("{address}: {error}"),
            false => format!("{address}: {advice} ({error})"),
        }
    }

    fn set_map(&self, map: SlotMap) {
        self.topology.remember(&map);
        let (primaries, owners) = (map.primaries, map.owners);
        let mut routes = locked(self.routes.write());
        if routes.owners == owners && routes.nodes.iter().map(|it| &it.address).eq(&primaries) {
            return;
        }
        let had_slots: Vec<_> = primaries.iter().map(|it| routes.has_slots(it)).collect();
        // A new primary that has the slots of one that is gone may lack its last writes.
        let mut are_successors = vec![owners.is_empty(); primaries.len()];
        let mut resharded = false;
        for (&old, &new) in routes.owners.iter().zip(&owners) {
            let (from, to) = (
                &routes.nodes[usize::from(old)].address,
                &primaries[usize::from(new)],
            );
            if from != to {
                let is_failover = !primaries.contains(from) && !had_slots[usize::from(new)];
                are_successors[usize::from(new)] |= is_failover;
                resharded |= !is_failover;
            }
        }
        let node = |(address, is_successor): (ServerAddress, bool)| {
            let health = match routes.find(&address) {
                None if routes.nodes.is_empty() => Health::Connecting,
                _ if is_successor => Health::Down(format!("{address} has become a primary")),
                Some(index) => return routes.nodes[index].clone(),
                None => Health::Up,
            };
            Node::new(&self.context, address, health)
        };
        let nodes = primaries
            .into_iter()
            .zip(are_successors)
            .map(node)
            .collect();
        let old = std::mem::replace(&mut routes.nodes, nodes);
        (routes.owners, routes.resharded) = (owners, routes.resharded || resharded);
        let gone = old
            .iter()
            .filter(|node| !routes.nodes.iter().any(|it| Arc::ptr_eq(it, node)));
        gone.for_each(|node| node.retire());
        drop(routes);
        (self.context.on_change)();
    }
}

/// The requests for one node, each with the index of its reply if that is wanted.
type Part = (Arc<Node>, Vec<Option<usize>>, Vec<Request>);

fn add_to(parts: &mut Vec<Part>, node: &Arc<Node>, index: Option<usize>, request: Request) {
    match parts
        .iter_mut()
        .find(|(known, ..)| Arc::ptr_eq(known, node))
    {
        Some((_, indices, requests)) => {
            indices.push(index);
            requests.push(request);
        }
        None => parts.push((node.clone(), vec![index], vec![request])),
    }
}

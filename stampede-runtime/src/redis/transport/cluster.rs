//! Which node of a cluster holds which key.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Value, from_redis_value_ref};

use super::dial::{Dialer, ServerAddress};
use super::node::Node;
use super::request::{Class, Failure, Reply, Request, Timeouts};
use super::socket::Socket;
use crate::base::clock::Clock;
use crate::base::sync::locked;

const SLOTS: usize = 16384;
/// How long a node has to give the slot map before the next one is asked too.
const HEAD_START: Duration = Duration::from_millis(50);

pub(super) fn slot(key: &[u8]) -> usize {
    let hashed = hash_tag(key).unwrap_or(key);
    usize::from(crc16::State::<crc16::XMODEM>::calculate(hashed)) % SLOTS
}

pub(super) fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

pub(super) struct SlotMap {
    pub primaries: Vec<ServerAddress>,
    /// For each slot, an index into `primaries`. Empty for a server that is no cluster.
    pub owners: Vec<u16>,
    /// The replicas too.
    nodes: Vec<ServerAddress>,
}

impl SlotMap {
    pub fn single(address: ServerAddress) -> Self {
        Self {
            primaries: vec![address],
            owners: Vec::new(),
            nodes: Vec::new(),
        }
    }

    /// As this node has it. The error is the cause.
    pub async fn of(node: &Node, class: Class) -> Result<Self, String> {
        Self::from_reply(node.ask(class, Self::request()).await, &node.address)
    }

    fn request() -> Request {
        Request::keyless("CLUSTER").arg("SLOTS")
    }

    fn from_reply(reply: Reply, node: &ServerAddress) -> Result<Self, String> {
        match reply {
            Ok(reply) => Self::parse(&reply, node)
                .ok_or_else(|| format!("{node}: the cluster does not serve every slot")),
            Err(Failure::Refused(error)) if error.starts_with("ERR") => Err(format!(
                "{node}: CLUSTER SLOTS: {error} (for a service behind one address, use `redis`)"
            )),
            Err(Failure::Refused(error)) => Err(format!("{node}: {error}")),
            Err(failure) => Err(failure.to_string()),
        }
    }

    /// `None` unless it has every slot.
    fn parse(reply: &Value, asked: &ServerAddress) -> Option<Self> {
        let (mut primaries, mut nodes) = (Vec::new(), Vec::new());
        let mut owners = vec![u16::MAX; SLOTS];
        let address = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else {
                return None;
            };
            let host: Option<String> = from_redis_value_ref(host).ok()?;
            announced(
                &host.unwrap_or_default(),
                from_redis_value_ref(port).ok()?,
                asked,
            )
        };
        for range in reply.as_sequence()? {
            let [Value::Int(first), Value::Int(last), holders @ ..] = range.as_sequence()? else {
                return None;
            };
            let owner = index_of(&mut primaries, address(holders.first()?)?);
            let range = usize::try_from(*first).ok()?..=usize::try_from(*last).ok()?;
            owners.get_mut(range)?.fill(owner as u16);
            for node in holders.iter().filter_map(address) {
                index_of(&mut nodes, node);
            }
        }
        (!owners.contains(&u16::MAX)).then_some(Self {
            primaries,
            owners,
            nodes,
        })
    }
}

/// Adds the address if it is new.
fn index_of(addresses: &mut Vec<ServerAddress>, address: ServerAddress) -> usize {
    let known = addresses.iter().position(|known| *known == address);
    known.unwrap_or_else(|| {
        addresses.push(address);
        addresses.len() - 1
    })
}

/// A node that is announced without a host has that of the node that announced it.
fn announced(host: &str, port: u16, by: &ServerAddress) -> Option<ServerAddress> {
    let host = match host {
        "" | "?" => by.host()?,
        host => host.trim_matches(['[', ']']),
    };
    Some(ServerAddress::Tcp(host.to_owned(), port))
}

/// Reads an error such as `MOVED 3999 127.0.0.1:6381`.
pub(super) fn redirection(error: &str, by: &ServerAddress) -> Option<(usize, ServerAddress)> {
    let (slot, node) = error.split_once(' ')?.1.split_once(' ')?;
    let (host, port) = node.rsplit_once(':')?;
    let slot = slot.parse().ok().filter(|&slot| slot < SLOTS)?;
    Some((slot, announced(host, port.parse().ok()?, by)?))
}

/// The nodes that can be asked for the slot map.
pub(super) struct Seeds {
    configured: Vec<ServerAddress>,
    remembered: Mutex<Vec<ServerAddress>>,
}

impl Seeds {
    pub fn new(configured: Vec<ServerAddress>) -> Self {
        Self {
            configured,
            remembered: Mutex::default(),
        }
    }

    pub fn remember(&self, map: &SlotMap) {
        locked(self.remembered.lock()).clone_from(&map.nodes);
    }

    /// The map of the first node that gives a whole one.
    pub async fn slot_map(
        &self,
        dialer: &Arc<Dialer>,
        limits: Timeouts,
    ) -> Result<SlotMap, String> {
        let ask = async |node: ServerAddress| {
            let socket = Socket::open(dialer, &node, limits);
            SlotMap::from_reply(
                socket.ask(Class::Background, SlotMap::request()).await,
                &node,
            )
        };
        let mut waiting = self.candidates().into_iter();
        let (mut asked, mut cause) = (FuturesUnordered::new(), None);
        loop {
            asked.extend(waiting.next().map(ask));
            let head_start = Clock::System.sleep(HEAD_START);
            tokio::select! {
                biased;
                answer = asked.next() => match answer {
                    Some(Ok(map)) => return Ok(map),
                    Some(Err(error)) => drop(cause.get_or_insert(error)),
                    None => return Err(cause.expect("there is at least one seed")),
                },
                () = head_start, if waiting.len() > 0 => {}
            }
        }
    }

    /// Configured nodes come first, since a remembered address may now be another cluster's.
    /// The order varies, so that a node with an old map is not the one believed every time.
    fn candidates(&self) -> Vec<ServerAddress> {
        let mut nodes = self.configured.clone();
        for node in locked(self.remembered.lock()).iter() {
            index_of(&mut nodes, node.clone());
        }
        let (configured, remembered) = nodes.split_at_mut(self.configured.len());
        fastrand::shuffle(configured);
        fastrand::shuffle(remembered);
        nodes
    }
}

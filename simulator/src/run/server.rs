//! The model of Redis on the simulated network. All nodes are ports of one host.

use std::cell::{RefCell, RefMut};
use std::future::pending;
use std::rc::Rc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;
use turmoil::net::{TcpListener, TcpStream};

use super::{environment, recorder};
use crate::plan::{Plan, Topology};
use crate::redis::{Command, Refusal, Reply, Servers, take_command};

pub const HOST: &str = "redis";
pub const NAMESPACE: &str = "fleet";

/// Redis's clock at the start of a run, in microseconds.
const EPOCH: i64 = 1_800_000_000_000_000;

/// A command that a node was sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    /// Redis's time, in microseconds.
    pub micros: i64,
    /// Why the node was refusing writes, if it was.
    pub refusal: Option<Refusal>,
    /// The command.
    pub command: Command,
    /// The model's reply.
    pub reply: Reply,
}

#[derive(Clone)]
pub struct Network(Rc<(RefCell<State>, Notify)>);

pub struct State {
    pub servers: Servers,
    pub ports: Vec<Port>,
    /// How many faults are dropping published messages.
    pub losing_messages: u32,
    /// The channel, and the connection's outgoing replies.
    subscribers: Vec<(Vec<u8>, mpsc::UnboundedSender<Reply>)>,
    last_micros: i64,
    exchanges: Option<Vec<Exchange>>,
}

/// How a node treats its connections.
#[derive(Clone, Default)]
pub struct Port {
    /// How many faults keep it from accepting connections.
    pub dead: u32,
    /// How many faults keep it from answering.
    pub stalled: u32,
    /// Raising it closes the open connections.
    pub generation: u32,
}

/// What a node knows of one connection.
struct Client {
    replies: mpsc::UnboundedSender<Reply>,
    is_subscribed: bool,
    is_asking: bool,
}

impl Network {
    pub fn new(plan: &Plan, records: bool) -> Self {
        let mut servers = match plan.topology {
            Topology::Cluster => Servers::cluster(),
            Topology::NoRedis | Topology::Server => Servers::single(),
        };
        servers
            .nodes
            .iter_mut()
            .for_each(|node| node.denies_pub_sub = plan.no_pub_sub);
        let state = State {
            ports: vec![Port::default(); servers.nodes.len()],
            servers,
            losing_messages: 0,
            subscribers: Vec::new(),
            last_micros: 0,
            exchanges: records.then(Vec::new),
        };
        Self(Rc::new((RefCell::new(state), Notify::new())))
    }

    /// Connections notice a change in the next millisecond that they run.
    pub fn change(&self) -> RefMut<'_, State> {
        self.0.1.notify_waiters();
        self.state()
    }

    pub fn take_exchanges(&self) -> Vec<Exchange> {
        self.state().exchanges.take().unwrap_or_default()
    }

    pub async fn serve(self) -> turmoil::Result {
        let nodes = self.state().ports.len();
        for node in 0..nodes {
            let (listener, network) = (
                TcpListener::bind(("0.0.0.0", Servers::port(node))).await?,
                self.clone(),
            );
            spawn_local(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    spawn_local(network.clone().converse(node, stream));
                }
            });
        }
        pending().await
    }

    fn state(&self) -> RefMut<'_, State> {
        self.0.0.borrow_mut()
    }

    /// Returns when either side closes the connection.
    async fn converse(self, node: usize, mut stream: TcpStream) -> std::io::Result<()> {
        let (replies, mut outgoing) = mpsc::unbounded_channel();
        let mut client = Client {
            replies,
            is_subscribed: false,
            is_asking: false,
        };
        let (opened, mut input) = (self.state().ports[node].generation, Vec::new());
        loop {
            let (changed, port) = (self.0.1.notified(), self.state().ports[node].clone());
            if port.dead > 0 || port.generation != opened {
                return Ok(());
            }
            if port.stalled > 0 {
                changed.await;
                continue;
            }
            let mut unread = &input[..];
            while let Some(command) = take_command(&mut unread) {
                self.state().answer(node, &mut client, command);
            }
            input.drain(..input.len() - unread.len());
            input.reserve(4096);
            tokio::select! {
                biased;
                () = changed => {}
                Some(reply) = outgoing.recv() => {
                    let mut output = Vec::new();
                    let later = std::iter::from_fn(|| outgoing.try_recv().ok());
                    [reply].into_iter().chain(later).for_each(|reply| reply.encode(&mut output));
                    // What the client sent before it closed is still carried out.
                    drop(stream.write_all(&output).await);
                }
                read = stream.read_buf(&mut input) => if read? == 0 {
                    return Ok(());
                },
            }
        }
    }
}

impl State {
    /// Carries out a command, and delivers what it publishes.
    pub fn execute(&mut self, node: usize, command: Command, asking: bool) -> Reply {
        // Redis's clock moves between any two commands.
        let micros = (EPOCH + 1000 * environment::now() as i64).max(self.last_micros + 1);
        self.last_micros = micros;
        let reply = self.servers.execute(node, &command, asking, micros);
        if let Some(key) = self.servers.key_without_expiry(node, &command) {
            let excess = format!("the key {} has no expiry", key.escape_ascii());
            recorder::edit(|history| history.excesses.push((environment::now(), excess)));
        }
        for (channel, message) in std::mem::take(&mut self.servers.nodes[node].published) {
            let message = Reply::Array(
                [&b"message"[..], &channel, &message]
                    .map(Reply::bulk)
                    .into(),
            );
            if self.losing_messages == 0 {
                (self.subscribers).retain(|(of, replies)| {
                    *of != channel || replies.send(message.clone()).is_ok()
                });
            }
        }
        if let Some(exchanges) = &mut self.exchanges {
            let (refusal, reply) = (self.servers.nodes[node].refusal, reply.clone());
            exchanges.push(Exchange {
                micros,
                refusal,
                command,
                reply,
            });
        }
        reply
    }

    fn answer(&mut self, node: usize, client: &mut Client, command: Command) {
        let asking = std::mem::replace(&mut client.is_asking, command[0] == b"ASKING");
        let channel = (command[0] == b"SUBSCRIBE").then(|| command[1].clone());
        let reply = match client.is_subscribed {
            // It sends nothing but `PING`.
            true => Reply::Array(vec![Reply::bulk("pong"), Reply::bulk("")]),
            false => self.execute(node, command, asking),
        };
        if let (Some(channel), Reply::Array(_)) = (channel, &reply) {
            client.is_subscribed = true;
            self.subscribers.push((channel, client.replies.clone()));
        }
        drop(client.replies.send(reply));
    }
}

//! Noticing what a node has lost: nothing, the writes after some time, or everything.
//!
//! Each check writes its time to a key on the node. Replication keeps the order of writes, so a node that
//! still has a time also has every deletion that this process knew of before it. On a server that is no
//! cluster no such key is needed, since the last entry of the log that it still has says the same.
//!
//! A node may have no checkpoint because it is empty, or because its data is older than the checkpoint's
//! key. Only the second can bring old values back. A marker that all processes share tells which.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::log::Lost;
use super::{Connection, parse};
use crate::base::clock::Time;
use crate::base::digest::Digest;
use crate::base::sync::locked;
use crate::model::invalidation::Invalidation;
use crate::redis::format::script;
use crate::redis::transport::{Class, Failure, Node, Reply, Request, Script};

static CHECKPOINT: Script = script!("overwrite.lua", "checkpoint.lua");
static MARKER: Script = script!("overwrite.lua", "marker.lua");
static MEMORY: Script = script!("memory.lua");

/// A node on which this many keys are all migrating has no checkpoint.
const MAX_KEYS: usize = 32;

/// Without `INFO`, a node that seems emptied twice in this time, or after a refused write, is evicting.
const EVICTION_WINDOW: Duration = Duration::from_secs(60);

pub(super) struct Checkpoint<'a> {
    connection: &'a Connection,
    node: Arc<Node>,
    /// The marker's name, and the number that the checkpoint beside it was last known to hold.
    key: Option<String>,
    number: u64,
    /// Markers in slots that are migrating, whose requests would go to another node.
    avoided: Vec<String>,
    /// Its marker has been made anew, and the log has not been read since.
    pub was_emptied: bool,
    emptied_at: Option<Time>,
}

/// What a check read. Nothing has been done about it yet.
#[derive(Default)]
pub(super) struct Reading {
    /// How long its first request took.
    pub latency: Duration,
    number: u64,
    /// It is not the one that was written last.
    went_back: bool,
    marked_at: Option<u64>,
}

impl<'a> Checkpoint<'a> {
    pub fn new(connection: &'a Connection, node: Arc<Node>) -> Self {
        Self {
            connection,
            node,
            key: None,
            number: 0,
            avoided: Vec::new(),
            was_emptied: false,
            emptied_at: None,
        }
    }

    /// Writes the next checkpoint, unless the node is in doubt: then a failure must leave the next attempt
    /// the same evidence. The error is the cause.
    pub async fn read(&mut self, in_doubt: bool, renews: bool) -> Result<Reading, String> {
        loop {
            let (key, next) = (self.choose_key(), self.connection.checkpoint_number());
            if key != self.key {
                (self.key, self.number) = (key, 0);
            }
            match self.try_read(in_doubt, renews, next).await {
                Err(error) if matches!(error.code(), "MOVED" | "ASK") => {
                    let client = &self.connection.client;
                    if client
                        .note_redirection(&self.node, Class::Background, &error)
                        .await
                        .is_none()
                    {
                        return Err(client.redirection_error(&self.node, &error));
                    }
                    self.avoided.extend(self.key.clone());
                }
                result => return Ok(result?),
            }
        }
    }

    async fn try_read(
        &mut self,
        in_doubt: bool,
        renews: bool,
        next: u64,
    ) -> Result<Reading, Failure> {
        let (mut reading, began) = (Reading::default(), self.connection.now());
        let Some(marker) = self.key.clone() else {
            self.ask(Request::keyless("TIME")).await?;
            reading.latency = self.connection.now().since(began);
            return Ok(reading);
        };
        if self.connection.client.is_cluster() {
            let key = format!("{marker}:{}", self.connection.sender);
            let numbers = (self.number, if in_doubt { 0 } else { next });
            let reply = self
                .ask(Request::script(&CHECKPOINT, &[key]).arg(numbers))
                .await?;
            reading.latency = self.connection.now().since(began);
            reading.number = parse(Ok(reply)).unwrap_or(0);
            // On a connection that has held, a missing checkpoint was evicted or flushed.
            reading.went_back = (1..self.number).contains(&reading.number);
            if !in_doubt && !reading.went_back {
                self.number = next;
            }
        }
        let is_missing = self.connection.client.is_cluster() && reading.number == 0;
        if in_doubt || renews || is_missing {
            reading.marked_at = Some(self.read_marker(&marker, !in_doubt).await?);
        }
        Ok(reading)
    }

    /// Queues the deletions that the node may lack, and ends its doubt.
    pub async fn repair(&mut self, reading: Reading, in_doubt: bool) {
        let (connection, client) = (self.connection, &self.connection.client);
        let was_emptied = reading.marked_at.is_some_and(|at| self.note_marker(at));
        let is_empty =
            reading.number == 0 && (was_emptied || self.key.is_none()) && !client.has_resharded();
        let mut lost = Lost::default();
        if client.is_cluster() && (reading.went_back || in_doubt && !is_empty) {
            let since = connection.checkpoint_time(reading.number);
            let done = self.delete_repeated(self.lost_since(since)).await;
            lost = self.lost_since(since);
            lost.invalidations
                .retain(|it| !done.contains(&(it.number, it.invalidation.scope)));
            self.number = reading.number;
        }
        if in_doubt {
            connection.recoveries.fetch_add(1, Relaxed);
            self.node.clear_doubt();
        }
        connection.resend(lost, &self.node, in_doubt);
    }

    /// Call it when the log is lost on a connection that has held. A flush ends this process's copies, and an
    /// eviction does not.
    pub async fn look_for_flush(&mut self) {
        let (connection, now) = (self.connection, self.connection.now());
        if !self.was_emptied
            && let Some(marker) = self.key.clone()
            && let Ok(at) = self.read_marker(&marker, false).await
        {
            self.note_marker(at);
        }
        if !self.was_emptied {
            return;
        }
        let refusal = locked(connection.refusal.lock()).clone();
        let refused_at = refusal.and_then(|(cause, at)| cause.contains("OOM").then_some(at));
        let last_sign = self.emptied_at.replace(now).max(refused_at);
        match parse(
            self.ask(Request::script(&MEMORY, &[&connection.keys.log]))
                .await,
        ) {
            Ok(true) => {}
            Ok(false) => {
                connection.versions.forget_all();
                connection.apply(&Invalidation::of_scope(connection.namespace), false);
                connection.listeners.wake_all();
            }
            Err(_) if last_sign.is_some_and(|at| now <= at + EVICTION_WINDOW) => {}
            // It may be either, so the copies end one by one.
            Err(_) => connection.note_gap(),
        }
    }

    /// What a node has lost is gone from the nodes that its keys have moved to as well.
    fn lost_since(&self, time: Time) -> Lost {
        let Connection {
            client, keys, log, ..
        } = self.connection;
        let mut lost = locked(log.lock()).since(time);
        if !client.has_resharded() {
            (lost.invalidations)
                .retain(|it| client.owns(&self.node, &keys.target(&it.invalidation)));
        }
        lost
    }

    /// Carries out the deletions that another process has repeated already, and returns those that found
    /// nothing. They need not be logged once more by every process.
    async fn delete_repeated(&self, mut lost: Lost) -> foldhash::HashSet<(u64, Digest)> {
        let Connection { client, keys, .. } = self.connection;
        let is_here = |key: &str| client.owns(&self.node, key);
        (lost.invalidations).retain(|it| it.is_repeat && is_here(&keys.target(&it.invalidation)));
        let targets = lost
            .invalidations
            .iter()
            .map(|it| keys.target(&it.invalidation));
        let requests = targets
            .map(|key| Request::command("UNLINK", &key))
            .collect();
        let replies = client.send(Class::Background, requests).await;
        let replies = lost.invalidations.iter().zip(replies);
        let done = replies.filter(|(_, reply)| matches!(reply, Ok(redis::Value::Int(0))));
        done.map(|(it, _)| (it.number, it.invalidation.scope))
            .collect()
    }

    /// A promoted replica comes to the same choice as its primary did.
    fn choose_key(&self) -> Option<String> {
        let Connection { client, keys, .. } = self.connection;
        if !client.is_cluster() {
            return Some(keys.marker.clone());
        }
        let prefix = keys.prefix("checkpoint");
        let mut keys = client.keys_on(&self.node, &prefix).take(MAX_KEYS);
        keys.find(|key| !self.avoided.contains(key))
    }

    /// Returns whether the marker has been made anew.
    fn note_marker(&mut self, marked_at: u64) -> bool {
        let mut markers = locked(self.connection.markers.lock());
        let known = self
            .key
            .clone()
            .and_then(|key| markers.insert(key, marked_at));
        let is_new = known.is_some_and(|known| marked_at > known);
        self.was_emptied |= is_new;
        is_new
    }

    async fn read_marker(&self, marker: &str, renews: bool) -> Result<u64, Failure> {
        let request = self.connection.script_beside_log(&MARKER, marker);
        let reply = self.ask(request.arg(renews)).await?;
        parse(Ok(reply)).map_err(Failure::Refused)
    }

    async fn ask(&self, request: Request) -> Reply {
        let reply = self.node.ask(Class::Background, request);
        self.connection.watch_queue(&self.node, reply).await
    }
}

impl Connection {
    /// A checkpoint's number is the time at which it was sent, in milliseconds, and never 0.
    fn checkpoint_number(&self) -> u64 {
        self.now().since(self.created).as_millis() as u64 + 1
    }

    fn checkpoint_time(&self, number: u64) -> Time {
        let since = number.checked_sub(1).map(Duration::from_millis);
        since.map_or(Time::MIN, |since| self.created + since)
    }
}

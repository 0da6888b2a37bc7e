//! The records of writes that are under way: our side of `lua/writes.lua`.
//!
//! A record is an invalidation that is kept in Redis, due in one lease. Its writer renews it, and removes it once
//! the invalidation has been made. If it falls due, the next heartbeat of any process claims it and carries it out.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::outbox::Queued;
use super::{Connection, parse};
use crate::base::clock::Time;
use crate::base::digest::{Digest, Token};
use crate::base::driver;
use crate::base::sync::locked;
use crate::model::invalidation::{Change, Invalidation, function_scope};
use crate::redis::format::{Keys, Reason, millis, script};
use crate::redis::transport::{Class, Node, Request, Script};

static WRITES: Script = script!("writes.lua");

/// A record of more targets names the functions of its keys, or if those are too many, the namespace.
const MAX_TARGETS: usize = 1000;

/// Dropping it ends its renewals, and leaves it to fall due.
pub(crate) struct WriteRecord {
    connection: Arc<Connection>,
    id: Token,
}

pub(super) struct OpenRecord {
    /// A line for each target.
    text: String,
    renewed: Time,
}

impl WriteRecord {
    pub(in crate::redis) fn of(connection: Arc<Connection>, targets: &[Invalidation]) -> Self {
        let (id, namespace) = (Token::random(), connection.namespace);
        let text = if targets.len() <= MAX_TARGETS {
            targets.iter().map(line).collect()
        } else {
            let functions: BTreeSet<_> = targets
                .iter()
                .filter_map(|it| it.function.as_deref())
                .collect();
            let tags = targets
                .iter()
                .filter(|it| it.function.is_none())
                .map(|it| it.scope);
            let scopes: BTreeSet<_> = functions
                .iter()
                .map(|name| function_scope(namespace, name))
                .chain(tags)
                .collect();
            let scopes = if scopes.len() <= MAX_TARGETS {
                scopes
            } else {
                [namespace].into()
            };
            scopes
                .into_iter()
                .map(|scope| line(&Invalidation::of_scope(scope)))
                .collect()
        };
        let renewed = connection.now();
        locked(connection.open_records.lock()).insert(id, OpenRecord { text, renewed });
        Self { connection, id }
    }

    /// It does not wait for a node that is slow or being repaired. If Redis is away, a renewal makes up for it.
    pub async fn send(&self) {
        let connection = &self.connection;
        let request =
            connection.record_request(self.id, &locked(connection.open_records.lock())[&self.id]);
        match connection.log_node().is_some_and(|node| node.is_up()) {
            true => drop(connection.request(Class::Call, vec![request]).await),
            false if connection.reaches(&connection.keys.log) => connection.post(vec![request]),
            false => {}
        }
    }

    pub fn remove(self) {
        let (connection, id) = (self.connection.clone(), self.id);
        // No renewal may follow the removal.
        drop(self);
        connection.post(vec![connection.writes_request("remove", id)]);
    }
}

impl Drop for WriteRecord {
    fn drop(&mut self) {
        locked(self.connection.open_records.lock()).remove(&self.id);
    }
}

impl Connection {
    pub(super) async fn keep_renewing_records(&self) {
        let lease = self.settings.lease;
        loop {
            tokio::time::sleep(lease / 6).await;
            let (now, mut records) = (self.now(), locked(self.open_records.lock()));
            if records.is_empty() || !self.reaches(&self.keys.log) {
                continue;
            }
            let due = records
                .iter_mut()
                .filter(|(_, it)| it.renewed + lease / 6 <= now);
            let renew = |(&id, record): (&Token, &mut OpenRecord)| {
                record.renewed = now;
                self.record_request(id, record)
            };
            self.post(due.map(renew).collect());
        }
    }

    /// Queues the invalidations of the records that are due. A process that has just connected reads nothing until
    /// they are sent. The error is the cause.
    pub(super) async fn claim_due_writes(
        &self,
        node: &Node,
        has_just_connected: bool,
    ) -> Result<(), String> {
        let id = Token::random();
        let reply = self
            .client
            .ask(Class::Background, self.writes_request("claim", id));
        let text: Vec<u8> = parse(self.watch_queue(node, reply).await)?;
        if text.is_empty() {
            return Ok(());
        }
        let queued = |invalidation| Queued {
            invalidation,
            delete: true,
            reason: Reason::Repeat(id),
        };
        let text = String::from_utf8_lossy(&text);
        let items: Vec<_> = text.lines().filter_map(parse_line).map(queued).collect();
        let (count, namespace) = (items.len(), &*self.settings.namespace);
        tracing::info!(target: "stampede", namespace, "invalidating {count} targets of writes that did not finish");
        let receipt = match has_just_connected {
            true => self.enqueue_before_reads(items, node),
            false => self.enqueue(items.into_iter()),
        };
        let (connection, removal) = (self.this.clone(), self.writes_request("remove", id));
        driver::spawn(async move {
            if let (Ok(Ok(())), Some(connection)) = (receipt.await, connection.upgrade()) {
                connection.post(vec![removal]);
            }
        });
        Ok(())
    }

    fn record_request(&self, id: Token, record: &OpenRecord) -> Request {
        let everything = line(&Invalidation::of_scope(self.namespace));
        self.writes_request("record", id)
            .arg((&record.text, everything))
    }

    fn writes_request(&self, action: &str, id: Token) -> Request {
        let request = self.script_beside_log(&WRITES, &self.keys.writes);
        request.arg((action, id.to_string(), millis(self.settings.lease)))
    }
}

fn line(
    Invalidation {
        scope, function, ..
    }: &Invalidation,
) -> String {
    match function {
        Some(function) => format!("{scope} {}\n", Keys::readable(function)),
        None => format!("{scope}\n"),
    }
}

fn parse_line(line: &str) -> Option<Invalidation> {
    let (scope, function) = line
        .split_once(' ')
        .map_or((line, None), |(scope, name)| (scope, Some(name.into())));
    Some(Invalidation {
        change: Change::Invalidate,
        scope: Digest::parse(scope)?,
        function,
    })
}

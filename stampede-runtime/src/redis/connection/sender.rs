//! Carrying out queued invalidations in Redis: first their deletions, then their entries in the log.
//!
//! Only the log's node can hold the queue up. A deletion that another node misses is logged all the same, so
//! every process drops its copies, and those that have lost the node repeat the deletion before they use it again.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use redis::Value;

use super::outbox::Queued;
use super::{Connection, parse};
use crate::base::clock::Time;
use crate::base::digest::Token;
use crate::base::sync::locked;
use crate::model::invalidation::{ANY_SCOPE, Change};
use crate::redis::format::{Keys, LogEntry, Position, script};
use crate::redis::transport::{Class, Failure, Health, Node, Reply, Request, Script};

static EXPIRE: Script = script!(record, "expire.lua");
static APPEND: Script = script!("log.lua", "append.lua");

/// The most invalidations in one entry of the log. A message costs Redis several times what a deletion
/// does, and larger ones would make the log large.
const PER_ENTRY: usize = 8;

/// A batch is sent in parts of this many, so that Redis works on one while the next is made.
const PART: usize = 256;

/// The serial numbers of deletions that a node has missed, each with the cause.
type Missed = Vec<(u64, String)>;

pub(super) async fn keep_sending(connection: &Connection) {
    let is_empty = || locked(connection.outbox.lock()).is_empty();
    loop {
        connection
            .until(|| !is_empty() && connection.reaches(&connection.keys.log))
            .await;
        let node = connection.log_node().expect("it is reached");
        watch_silence(&node, connection.finish_probes()).await;
        let (batch, recoveries) = (
            locked(connection.outbox.lock()).batch_after(0),
            connection.recoveries.load(Relaxed),
        );
        let parts = batch
            .chunks(PART)
            .map(|part| send_part(connection, &node, part));
        let missed = match try_join_all(parts.collect::<Vec<_>>()).await {
            Ok(missed) => missed.concat(),
            Err(cause) => {
                node.fail(&cause);
                connection.note_failed_attempt();
                continue;
            }
        };
        // A node that has been repaired meanwhile was repaired without these.
        if missed.is_empty() || recoveries == connection.recoveries.load(Relaxed) {
            let last = batch.last().map_or(0, |(serial, _)| *serial);
            locked(connection.outbox.lock()).sent(last, &missed);
            connection.refresh(false);
        }
    }
}

/// While the log's node is slow or away, carries out the deletions on other nodes, which calls go on using,
/// and then tells the senders that the rest will be late. They wait for the first connection as long as calls do.
pub(super) async fn keep_deleting(connection: &Connection) {
    let (settings, log) = (&connection.settings, &connection.keys.log);
    let is_connecting = || {
        connection
            .log_health()
            .is_none_or(|it| it == Health::Connecting)
    };
    let first_wait_ends = connection.now() + settings.redis_timeout;
    let cause = || match connection.log_health() {
        Some(Health::Slow(cause) | Health::Down(cause)) => {
            Some(format!("it is out of reach ({cause})"))
        }
        None if connection.failed_attempts() > 0 => Some(format!("it is {}", connection.state())),
        _ => (is_connecting() && first_wait_ends <= connection.now())
            .then(|| "it is still connecting".to_owned()),
    };
    loop {
        let is_due = || locked(connection.outbox.lock()).has_senders() && cause().is_some();
        let deadline = Some(first_wait_ends).filter(|&end| connection.now() < end);
        let due = settings
            .clock
            .until(deadline.unwrap_or(Time::MAX), connection.until(is_due))
            .await;
        let Some(cause) = due.and_then(|()| cause()) else {
            continue;
        };
        let Some(node) = connection
            .client
            .node_for(log)
            .filter(|_| connection.client.is_cluster())
        else {
            locked(connection.outbox.lock()).give_up(u64::MAX, &cause);
            continue;
        };
        let (batch, last) = locked(connection.outbox.lock()).next_to_give_up();
        delete_elsewhere(connection, &node, &batch).await;
        // Until now a read from Redis could still bring an old value or version.
        (batch.iter()).for_each(|(_, item)| connection.apply(&item.invalidation, true));
        locked(connection.outbox.lock()).give_up(last, &cause);
    }
}

async fn send_part(
    connection: &Connection,
    node: &Node,
    part: &[(u64, Queued)],
) -> Result<Missed, String> {
    let (keys, client, items) = (
        &connection.keys,
        &connection.client,
        part.iter().map(|(_, item)| item),
    );
    let to_delete = items.clone().filter(|item| item.delete);
    let log = async |keys: [&[String]; 2]| {
        append(connection, node, &log_entries(connection, part), keys).await
    };
    // The entries go first, or a process could drop its copy and read the old value again.
    let (mut deleted, mut missed) = (Vec::new(), Vec::new());
    if connection.sharding.keeps_order()
        && to_delete
            .clone()
            .all(|item| item.invalidation.change != Change::Expire)
    {
        deleted.extend(to_delete.map(|item| keys.target(&item.invalidation)));
    } else {
        // A `set`, or a load under `replica_lag`, that takes its lock just after a deletion must find the invalidation in the log.
        if to_delete.clone().next().is_some() {
            log([&[], &[]]).await?;
        }
        let is_here = |item: &&Queued| client.owns(node, &keys.target(&item.invalidation));
        let here = send(
            connection,
            node,
            to_delete
                .filter(is_here)
                .map(|item| deletion(keys, item))
                .collect(),
        );
        let (here, elsewhere) = tokio::join!(here, delete_elsewhere(connection, node, part));
        missed = here.map(|_| elsewhere)?;
    }

    let scopes = |change| {
        let invalidations = items.clone().map(|item| &item.invalidation);
        invalidations.filter_map(move |it| (it.change == change).then_some(it.scope))
    };
    let reaches_dependents = items
        .clone()
        .any(|it| it.invalidation.change != Change::Replace);
    let dependency = |scope| keys.dependency(scope);
    deleted.extend(
        scopes(Change::Invalidate)
            .chain(reaches_dependents.then_some(ANY_SCOPE))
            .map(dependency),
    );
    let expired: Vec<_> = scopes(Change::Expire).map(dependency).collect();
    match log([&deleted, &expired]).await {
        // The log's slot is migrating. The first entries void the loads that could store under a version before
        // it is deleted, and the second end the copies that were read under one.
        Err(failure) if failure.needs_single_keys() => {
            log([&[], &[]]).await?;
            let unlink = |key: &String| Request::command("UNLINK", key);
            send(
                connection,
                node,
                deleted.iter().chain(&expired).map(unlink).collect(),
            )
            .await?;
            log([&[], &[]]).await?;
        }
        result => result?,
    }
    Ok(missed)
}

/// Carries out the deletions that are not for the log's node.
async fn delete_elsewhere(
    connection: &Connection,
    log_node: &Node,
    part: &[(u64, Queued)],
) -> Missed {
    let Connection { client, keys, .. } = connection;
    let is_elsewhere = |(_, item): &&(u64, Queued)| {
        item.delete
            && client.is_cluster()
            && !client.owns(log_node, &keys.target(&item.invalidation))
    };
    let part: Vec<_> = part.iter().filter(is_elsewhere).collect();
    let requests = part.iter().map(|(_, item)| deletion(keys, item)).collect();
    let replies = part
        .iter()
        .zip(client.send(Class::Deletion, requests).await);
    let missed = |((serial, _), reply): (&&(u64, _), Reply)| {
        Some((*serial, format!("a node is out of reach: {}", reply.err()?)))
    };
    replies.filter_map(missed).collect()
}

/// The request that deletes or expires its entry or version.
fn deletion(keys: &Keys, Queued { invalidation, .. }: &Queued) -> Request {
    let key = keys.target(invalidation);
    match invalidation.change {
        Change::Expire => Request::script(&EXPIRE, &[key]).arg(Token::random().to_string()),
        _ => Request::command("UNLINK", &key),
    }
}

fn log_entries(connection: &Connection, part: &[(u64, Queued)]) -> Vec<LogEntry> {
    // A token for each script, so that no entry from before a rollback is taken for one from after it.
    let sender = connection.new_sender();
    let alike = |(_, a): &(u64, Queued), (_, b): &(u64, Queued)| {
        let (x, y) = (&a.invalidation, &b.invalidation);
        (a.reason, x.change, &x.function) == (b.reason, y.change, &y.function)
    };
    let entry = |items: &[(u64, Queued)]| LogEntry {
        invalidations: items
            .iter()
            .map(|(_, it)| it.invalidation.clone())
            .collect(),
        sender,
        reason: items[0].1.reason,
    };
    let groups = part.chunk_by(alike).flat_map(|it| it.chunks(PER_ENTRY));
    groups.map(entry).collect()
}

/// Deletes the first keys and expires the second, and logs and publishes the entries, in one step.
async fn append(
    connection: &Connection,
    node: &Node,
    entries: &[LogEntry],
    [deleted, expired]: [&[String]; 2],
) -> Result<(), Failure> {
    let (keys, texts) = (&connection.keys, entries.iter().map(LogEntry::text));
    let texts: Vec<_> = texts.collect();
    let script_keys: Vec<_> = [&keys.log]
        .into_iter()
        .chain(deleted)
        .chain(expired)
        .collect();
    let arguments = (&keys.channel, 1 + deleted.len(), texts.as_flattened());
    let requests = vec![Request::script(&APPEND, &script_keys).arg(arguments)];
    let reply = send(connection, node, requests)
        .await?
        .pop()
        .unwrap_or(Value::Nil);
    let (epoch, head, unpublished): (u64, u64, bool) =
        parse(Ok(reply)).map_err(Failure::Refused)?;
    let numbers = (head + 1).saturating_sub(entries.len() as u64)..;

    connection.note_appended(Position {
        epoch,
        number: head,
    });
    if unpublished {
        let message = |([before, after], number): (&[String; 2], u64)| {
            format!("{before} {epoch} {number} {after}")
        };
        let messages: Vec<_> = texts.iter().zip(numbers.clone()).map(message).collect();
        connection
            .publish(messages)
            .await
            .map_err(Failure::Refused)?;
    }
    // Until now a read from Redis could still bring an old value, so they apply here once more.
    for (entry, number) in entries.iter().zip(numbers) {
        // Earlier entries are on their way as messages, so they are no reason to hurry a heartbeat.
        connection.receive(entry, Position { epoch, number });
    }
    Ok(())
}

async fn send(
    connection: &Connection,
    node: &Node,
    requests: Vec<Request>,
) -> Result<Vec<Value>, Failure> {
    let replies = watch_silence(node, connection.client.send(Class::Background, requests)).await;
    replies.into_iter().collect()
}

/// After `redis_timeout` of silence the callers stop waiting, and this goes on.
async fn watch_silence<T>(node: &Node, replies: impl Future<Output = T>) -> T {
    let mut replies = pin!(replies);
    tokio::select! {
        biased;
        replies = &mut replies => replies,
        cause = node.silence() => {
            node.slow_down(&cause);
            replies.await
        }
    }
}

//! Carrying out queued invalidations in Redis.

use futures_util::future::try_join_all;
use redis::{FromRedisValue, Value};

use super::inbox::Inbox;
use super::outbox::Queued;
use super::{Connection, Session, pulse};
use crate::base::digest::Token;
use crate::base::sync::locked;
use crate::model::invalidation::{ANY_SCOPE, Change};
use crate::redis::format::{Keys, LogEntry, Position, script};
use crate::redis::transport::{Request, Script};

static EXPIRE: Script = script!(record, "expire.lua");
static APPEND: Script = script!("log.lua", "append.lua");

/// The most invalidations in one entry of the log. A message costs Redis several times what a deletion
/// does, and larger ones would make the log large.
const PER_ENTRY: usize = 8;

/// A batch is sent in parts of this many, so that Redis works on one while the next is made.
const PART: usize = 256;

/// Sends one batch. `false` if the queue is empty. The error is the cause.
pub(super) async fn send_next(
    connection: &Connection,
    session: &Session,
    inbox: &Inbox<'_>,
) -> Result<bool, String> {
    let Some((batch, serial)) = locked(connection.outbox.lock()).next_batch() else {
        return Ok(false);
    };
    let send = |part| send_part(connection, session, inbox, part);
    try_join_all(batch.chunks(PART).map(send).collect::<Vec<_>>()).await?;
    locked(connection.outbox.lock()).sent(serial);
    Ok(true)
}

async fn send_part(
    connection: &Connection,
    session: &Session,
    inbox: &Inbox<'_>,
    part: &[Queued],
) -> Result<(), String> {
    let keys = &connection.keys;
    let mut requests = entry_changes(keys, part, session.sharded);
    // The entries go first, or a process could drop its copy and read the old value again.
    // A pipeline keeps no order between nodes, nor for a script that the server has to be sent again.
    let has_script = (part.iter()).any(|item| item.invalidation.change == Change::Expire);
    if (session.sharded || has_script) && !requests.is_empty() {
        send(connection, session, std::mem::take(&mut requests)).await?;
    }

    // Without pub/sub of its own, this process could not tell release 0.1 of the further scopes.
    let per_entry = if session.subscribed { PER_ENTRY } else { 1 };
    let entries = log_entries(part, per_entry);
    let texts: Vec<_> = entries.iter().map(LogEntry::text).collect();
    let is_grouped = entries.len() < part.len();
    // A process that starts after this has been read finds none of the old values.
    requests.extend(is_grouped.then(|| pulse::expiry_request(keys)));
    requests.push(append(keys, part, &texts));
    let mut replies = send(connection, session, requests).await?;
    let appended = <(u64, u64, bool)>::from_redis_value(replies.pop().unwrap_or(Value::Nil));
    let (epoch, head, unpublished) = appended.map_err(|it| it.to_string())?;
    let numbers = (head + 1).saturating_sub(entries.len() as u64)..;

    let mut messages = Vec::new();
    if unpublished {
        let message = |([before, after], number): (&[String; 2], u64)| {
            format!("{before} {epoch} {number} {after}")
        };
        messages.extend(texts.iter().zip(numbers.clone()).map(message));
    }
    if is_grouped && replies.last().is_none_or(pulse::may_have_unlogged_sender) {
        messages.extend(entries.iter().flat_map(LogEntry::messages_for_old_release));
    }
    if session.subscribed && !messages.is_empty() {
        let publish = |message| Request::command("PUBLISH", &keys.channel).arg(message);
        send(connection, session, messages.iter().map(publish).collect()).await?;
    }
    // Until now a read from Redis could still bring an old value, so they apply here once more.
    for (entry, number) in entries.iter().zip(numbers) {
        // Earlier entries are on their way as messages, so they are no reason to hurry a heartbeat.
        inbox.receive(entry, Position { epoch, number });
    }
    Ok(())
}

/// The requests that delete or expire the entries and versions.
fn entry_changes(keys: &Keys, part: &[Queued], sharded: bool) -> Vec<Request> {
    let (mut requests, mut deleted) = (Vec::new(), Vec::new());
    for Queued { invalidation, .. } in part.iter().filter(|item| item.delete) {
        let key = keys.target(invalidation);
        if invalidation.change == Change::Expire {
            requests.push(Request::script(&EXPIRE, &[key]).arg(Token::random().to_string()));
        } else {
            deleted.push(key);
        }
    }
    let unlink = |keys: &[String]| Request::command("UNLINK", &keys[0]).arg(&keys[1..]);
    requests.extend(
        deleted
            .chunks(if sharded { 1 } else { usize::MAX })
            .map(unlink),
    );
    requests
}

fn log_entries(part: &[Queued], per_entry: usize) -> Vec<LogEntry> {
    // A token for each part, so that no entry from before a rollback is taken for one from after it.
    let sender = Token::random();
    let alike = |a: &Queued, b: &Queued| {
        let (x, y) = (&a.invalidation, &b.invalidation);
        (a.reason, x.change, &x.function) == (b.reason, y.change, &y.function)
    };
    let entry = |items: &[Queued]| LogEntry {
        invalidations: items.iter().map(|it| it.invalidation.clone()).collect(),
        sender,
        reason: items[0].reason,
    };
    let groups = part.chunk_by(alike).flat_map(|it| it.chunks(per_entry));
    groups.map(entry).collect()
}

fn append(keys: &Keys, part: &[Queued], texts: &[[String; 2]]) -> Request {
    let scopes = |change| {
        let invalidations = part.iter().map(|item| &item.invalidation);
        invalidations.filter_map(move |it| (it.change == change).then_some(it.scope))
    };
    let reaches_dependents = (part.iter()).any(|it| it.invalidation.change != Change::Replace);
    let deleted = scopes(Change::Invalidate).chain(reaches_dependents.then_some(ANY_SCOPE));
    let mut script_keys = vec![keys.log.clone()];
    script_keys.extend(deleted.map(|scope| keys.dependency(scope)));
    let last_deleted = script_keys.len();
    script_keys.extend(scopes(Change::Expire).map(|scope| keys.dependency(scope)));
    Request::script(&APPEND, &script_keys).arg((&keys.channel, last_deleted, texts.as_flattened()))
}

/// After `redis_timeout` of silence the callers stop waiting, and this goes on.
async fn send(
    connection: &Connection,
    session: &Session,
    requests: Vec<Request>,
) -> Result<Vec<Value>, String> {
    let replies = (session.client)
        .send_watched(requests, |cause| connection.slow_down(cause))
        .await;
    (replies.into_iter().collect::<Result<_, _>>()).map_err(|it| it.to_string())
}

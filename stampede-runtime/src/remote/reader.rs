//! Hits in Redis.
//!
//! Beside its entry, a read needs Redis's time and the versions of its scopes. Reads that are
//! waiting together go in one pipeline and share those, so under load each costs one `HMGET`.
//! On a cluster each takes a script, since only that is sure to read one node's entry and clock.

use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisResult, Value};
use tokio::sync::oneshot;

use super::claim::peek;
use super::record::{self, Reading};
use super::session::Session;
use super::{Place, Stored, names};
use crate::clock::Clock;
use crate::digest::Digest;
use crate::driver;
use crate::sync::locked;

/// The most reads in one pipeline. With several on their way, Redis and we work at the same time.
const BATCH: usize = 32;

type Read = (Place, oneshot::Sender<Stored>);

/// The reads that have yet to be sent.
#[derive(Default)]
pub(super) struct Reads(Mutex<Vec<Read>>);

pub(super) async fn read(session: &Arc<Session>, place: Place) -> Option<Stored> {
    let (reply, replied) = oneshot::channel();
    let waiting = {
        let mut reads = locked(session.reads.0.lock());
        reads.push((place, reply));
        reads.len()
    };
    if waiting % BATCH == 1 {
        driver::handle().spawn(send_batch(session.clone()));
    }
    replied.await.ok()
}

async fn send_batch(session: Arc<Session>) {
    let batch: Vec<_> = {
        let mut reads = locked(session.reads.0.lock());
        let count = reads.len().min(BATCH);
        reads.drain(..count).collect()
    };
    let found = match session.connection.single() {
        _ if batch.is_empty() => return,
        Some(connection) => {
            session
                .request(0, pipelined(&session, connection.clone(), &batch))
                .await
        }
        None => {
            session
                .request(
                    0,
                    try_join_all(batch.iter().map(|(place, _)| peek(&session, place))),
                )
                .await
        }
    };
    for ((_, reply), stored) in batch.into_iter().zip(found.unwrap_or_default()) {
        // A reader that has left needs no answer, and one that gets none takes it for a miss.
        let _ = stored.map(|stored| reply.send(stored));
    }
}

async fn pipelined(
    session: &Session,
    mut connection: MultiplexedConnection,
    batch: &[Read],
) -> RedisResult<Vec<Option<Stored>>> {
    let mut scopes: Vec<Digest> = batch
        .iter()
        .flat_map(|(place, _)| &place.scopes)
        .copied()
        .collect();
    scopes.sort_unstable();
    scopes.dedup();

    let mut pipeline = redis::Pipeline::with_capacity(batch.len() + 2);
    pipeline.cmd("TIME").cmd("MGET");
    for &scope in &scopes {
        pipeline.arg(session.names.version(scope));
    }
    for (place, _) in batch {
        let variant = names::variant(place);
        pipeline
            .cmd("HMGET")
            .arg(session.names.entry(&place.function, place.address));
        pipeline
            .arg(format!("r:{variant}"))
            .arg(format!("v:{variant}"));
    }
    let sent = Clock::System.now();
    let mut replies = connection
        .send_packed_commands(&pipeline, 0, batch.len() + 2)
        .await?
        .into_iter();

    let mut next = || replies.next().unwrap_or(Value::Nil).extract_error();
    let (seconds, micros) = <(u64, u64)>::from_redis_value(next()?)?;
    let reading = Reading {
        redis: seconds * 1000 + micros / 1000,
        sent,
    };
    let versions = Vec::<Option<Vec<u8>>>::from_redis_value(next()?)?;
    let version = |scope| versions.get(scopes.binary_search(scope).ok()?)?.as_deref();

    let found = batch.iter().map(|(place, _)| {
        let Value::Array(fields) = next().ok()? else {
            return None;
        };
        let [Value::BulkString(record), Value::BulkString(payload)] =
            <[Value; 2]>::try_from(fields).ok()?
        else {
            return None;
        };
        let (stored, stamp) = record::parse(&record, payload, reading)?;
        let rest = place
            .scopes
            .iter()
            .try_fold(stamp.as_bytes(), |rest, scope| {
                rest.strip_prefix(version(scope)?)
            })?;
        rest.is_empty().then_some(stored)
    });
    Ok(found.collect())
}

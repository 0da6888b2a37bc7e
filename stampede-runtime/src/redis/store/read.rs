//! Reading entries without taking a lock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::Value;

use super::dependencies::UncheckedValue;
use super::versions::VersionSet;
use super::{LARGE, parse, size_limit};
use crate::base::clock::Time;
use crate::base::digest::Token;
use crate::base::sync::locked;
use crate::redis::format::{ClockReading, Record, script};
use crate::redis::transport::{Class, Request, Script};
use crate::redis::{EntryKey, Redis, Stored};

static READ: Script = script!("read.lua");
static DELETE_IF: Script = script!(record, "delete_if.lua");
static DELETE_OTHERS: Script = script!(record, "delete_others.lua");

/// How long one reading of a single server's clock is used.
const CLOCK_REUSE: Duration = Duration::from_millis(100);

impl Redis {
    /// Each entry's value, if it has one under the current versions. `None` if Redis does not answer
    /// for a list of one.
    ///
    /// Give `life` if a lock may follow, so that its versions are made ready in the same round trip.
    pub async fn read(
        &self,
        entries: &[EntryKey<'_>],
        life: Option<Duration>,
    ) -> Option<Vec<Option<Stored>>> {
        let (connection, sent) = (&*self.connection, self.now());
        connection.is_usable().then_some(())?;
        let first = entries.first();
        let class = first.map_or(Class::Call, EntryKey::class);
        // A plain read cannot leave out a large value, so it is used once the sizes are known.
        let by_script = !connection.sharding.has_one_clock()
            || first.is_some_and(|it| it.largest.load(Relaxed) == 0);
        let mut requests = Vec::with_capacity(entries.len() + 3);
        requests.extend(entries.iter().map(|entry| {
            let key = connection.keys.entry(entry.function, entry.address);
            let read = if by_script {
                Request::script(&READ, &[key])
            } else {
                Request::command("HMGET", &key)
            };
            let field = entry.field();
            let [record, value] = [b'r', b'v'].map(|kind| {
                let mut name = [b':'; 35];
                name[0] = kind;
                name[2..].copy_from_slice(&field);
                name
            });
            read.arg((&record[..], &value[..]))
                .arg(by_script.then(|| size_limit(class)))
        }));
        let mut clock =
            locked(connection.clock.lock()).filter(|clock| sent < clock.sent + CLOCK_REUSE);
        let reads_clock = clock.is_none() && !by_script;
        requests.extend(reads_clock.then(|| Request::keyless("TIME")));
        let scopes = entries.iter().flat_map(|entry| entry.scopes(connection));
        let mut versions = VersionSet::new(
            connection,
            scopes,
            life.map(|life| self.version_life(life)),
            sent,
        );
        let is_strict = entries.iter().any(|entry| entry.strict);
        versions.request(&mut requests, is_strict);

        let mut replies = connection.request(class, requests).await;
        let mut has_failed = !versions.receive(&mut replies);
        if reads_clock {
            clock = reading(replies.pop()?.ok(), sent);
            *locked(connection.clock.lock()) = clock;
        }
        for reply in &replies {
            match reply {
                // A key of another type is a miss. Any other failure says nothing of the entry.
                Err(failure) => has_failed |= failure.code() != "WRONGTYPE",
                // In place of a large value, the script gives its size.
                Ok(Value::Int(_)) if class != Class::Bulk => {
                    first?.note_size(LARGE + 1);
                    return Box::pin(self.read(entries, life)).await;
                }
                Ok(_) => {}
            }
        }

        let confirmed = versions.confirmed(sent, is_strict);
        let found = entries.iter().zip(replies).map(|(entry, reply)| {
            let mut fields = reply.ok()?.into_sequence().ok()?.into_iter();
            let (Value::BulkString(record), Value::BulkString(bytes)) =
                (fields.next()?, fields.next()?)
            else {
                return None;
            };
            let clock = if by_script {
                reading(fields.next(), sent)
            } else {
                clock
            }?;
            let record = Record::parse(&record, clock, sent)?;
            entry.note_size(bytes.len());
            (versions.is_stamp(entry.scopes(connection), record.stamp))
                .then(|| UncheckedValue::new(&record, bytes, clock, confirmed))
        });
        let mut found: Vec<_> = found.collect();
        has_failed |= !self.check_dependencies(found.iter_mut()).await;
        let found = found.into_iter().map(|found| Some(found?.stored));
        (!has_failed || entries.len() > 1).then(|| found.collect())
    }

    /// Whether a lock on this entry could be asked for with no round trip before it.
    pub fn knows_versions(&self, entry: &EntryKey<'_>) -> bool {
        let now = self.now();
        let known = |scope| {
            self.connection
                .version(scope, Duration::ZERO, now)
                .is_some()
        };
        entry.scopes(&self.connection).all(known)
    }

    /// Deletes the entry if it still holds the value `id`, and says whether it did. `None` if Redis
    /// does not answer.
    pub async fn delete_if(&self, entry: &EntryKey<'_>, id: Token) -> Option<bool> {
        let key = self.connection.keys.entry(entry.function, entry.address);
        let request = Request::script(&DELETE_IF, &[key]).arg((&entry.field()[..], id.to_string()));
        parse(
            self.connection
                .request(Class::Call, vec![request])
                .await
                .pop()?,
        )
    }

    /// Deletes what other builds have in the entry. `false` if Redis does not answer.
    pub async fn delete_other_variants(&self, entry: &EntryKey<'_>) -> bool {
        let key = self.connection.keys.entry(entry.function, entry.address);
        let request = Request::script(&DELETE_OTHERS, &[key]).arg(entry.variant.to_string());
        self.connection.request(Class::Call, vec![request]).await[0].is_ok()
    }

    /// How long a version must last for a load that begins now, and whose value is kept for `life`.
    pub(super) fn version_life(&self, life: Duration) -> Duration {
        life + 2 * self.connection.settings.longest_load()
    }
}

/// From a reply to `TIME`.
fn reading(time: Option<Value>, sent: Time) -> Option<ClockReading> {
    let (seconds, micros): (u64, u64) = parse(Ok(time?))?;
    let redis = seconds * 1000 + micros / 1000;
    Some(ClockReading { redis, sent })
}

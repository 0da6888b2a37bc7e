//! Deleting the values that have been invalidated, which otherwise stay until they expire.
//!
//! A step reads records first and versions after. A version that is gone never comes back, so a value that is judged
//! invalid stays so, and it is deleted only if it is still the one that was judged.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use redis::{FromRedisValue, Value};

use crate::base::digest::Digest;
use crate::model::invalidation::{function_scope, namespace_scope};
use crate::redis::direct::{Command, DirectConnection};
use crate::redis::format::{Frame, Keys, Stamped, script};
use crate::redis::transport::{Class, Node, Request, Script};

static INSPECT: Script = script!("inspect.lua");
static ERASE: Script = script!(record, "erase.lua");

/// About how many keys one step looks at. Other clients wait for one step at most.
const STEP: u64 = 100;

/// How far a sweep has come.
#[derive(Clone, Copy, Default)]
pub struct SweepProgress {
    /// About how many keys of any kind it has passed.
    pub scanned: u64,
    /// Values that it has deleted.
    pub deleted: u64,
}

/// One value of one entry.
struct Candidate<'a> {
    key: &'a str,
    variant: String,
    record: Vec<u8>,
    /// `None` if it cannot be judged.
    claims: Option<(Stamped, Frame)>,
}

impl DirectConnection {
    /// Returns how many values it has deleted.
    pub async fn sweep(&self, mut report: impl FnMut(SweepProgress)) -> Result<u64, String> {
        let (client, mut progress) = (self.client().await?, SweepProgress::default());
        for node in client.nodes() {
            let mut cursor = 0;
            loop {
                let keys;
                (cursor, keys) = self.scan(&node, cursor).await?;
                progress.deleted += self.sweep_keys(&keys).await?;
                progress.scanned += STEP;
                report(progress);
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(progress.deleted)
    }

    /// How many keys the servers have, if they allow the question.
    pub async fn count_keys(&self) -> Option<u64> {
        let mut total = 0;
        for node in self.client().await.ok()?.nodes() {
            total += u64::from_redis_value(
                node.ask(Class::Call, Request::keyless("DBSIZE"))
                    .await
                    .ok()?,
            )
            .ok()?;
        }
        Some(total)
    }

    async fn scan(&self, node: &Node, cursor: u64) -> Result<(u64, Vec<String>), String> {
        let literal = self
            .namespace()
            .chars()
            .flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]));
        let pattern = literal.collect::<String>() + ":*";
        let scan = Request::keyless("SCAN").arg((cursor, "MATCH", pattern, "COUNT", STEP));
        let reply = node
            .ask(Class::Call, scan)
            .await
            .map_err(|failure| match failure.code() {
                "NOPERM" => format!("the ACL lacks +scan ({failure})"),
                _ => format!("SCAN failed, as it does behind a proxy that lacks it ({failure})"),
            })?;
        let (cursor, keys): (u64, Vec<Vec<u8>>) = parse(reply)?;
        Ok((
            cursor,
            keys.into_iter()
                .filter_map(|key| String::from_utf8(key).ok())
                .collect(),
        ))
    }

    async fn sweep_keys(&self, keys: &[String]) -> Result<u64, String> {
        let entries: Vec<_> = keys
            .iter()
            .filter_map(|key| Some((&**key, self.function_in(key)?)))
            .collect();
        let inspect = |&(key, _): &(&str, _)| Command(Request::script(&INSPECT, &[key]));
        let replies = self.send(entries.iter().map(inspect).collect()).await?;
        let (namespace, mut candidates) = (namespace_scope(self.namespace()), Vec::new());
        let others = self.other_namespaces(entries.iter().map(|it| it.0)).await;
        for (&(key, function), reply) in entries.iter().zip(replies) {
            for (variant, record, mut frame) in parse::<Vec<(String, Vec<u8>, Vec<u8>)>>(reply)? {
                let stamped =
                    Stamped::parse(&record, namespace, function_scope(namespace, function));
                let version = stamped.as_ref().and_then(|it| it.versions.first());
                if !version.is_some_and(|it| others.contains(&it.1.to_string())) {
                    let claims = stamped
                        .filter(|it| it.is_complete)
                        .zip(Frame::unwrap(&mut frame));
                    candidates.push(Candidate {
                        key,
                        variant,
                        record,
                        claims,
                    });
                }
            }
        }

        let claims = || candidates.iter().filter_map(|it| it.claims.as_ref());
        let versions = self
            .versions(
                claims()
                    .flat_map(|it| &it.0.versions)
                    .map(|it| it.0)
                    .collect(),
            )
            .await?;
        let dependencies = self
            .dependencies(
                claims()
                    .flat_map(|it| &it.1.dependencies)
                    .map(|it| it.scope)
                    .collect(),
            )
            .await?;
        let is_valid = |(stamped, frame): &(Stamped, Frame)| {
            stamped
                .versions
                .iter()
                .all(|(scope, token)| versions.get(scope) == Some(&token.to_string()))
                && frame.dependencies.iter().all(|it| {
                    dependencies
                        .get(&it.scope)
                        .and_then(|text| it.check(text))
                        .is_some()
                })
        };
        let erase = |it: &Candidate<'_>| {
            Command(
                Request::script(&ERASE, &[it.key])
                    .arg((&it.variant, &it.record[..it.record.len().min(18)])),
            )
        };
        let invalid = candidates
            .iter()
            .filter(|it| !it.claims.as_ref().is_some_and(is_valid));
        let replies = self.send(invalid.map(erase).collect()).await?;
        Ok(replies
            .iter()
            .filter(|&reply| *reply == Value::Int(1))
            .count() as u64)
    }

    /// The function's name, if the key has the form of an entry's.
    fn function_in<'a>(&self, key: &'a str) -> Option<&'a str> {
        let (function, address) = key
            .strip_prefix(self.namespace())?
            .strip_prefix(':')?
            .rsplit_once(':')?;
        Digest::parse(address)
            .and(Some(function))
            .filter(|name| !name.contains("{log}"))
    }

    /// The versions of the other namespaces that these keys could belong to. The keys of a namespace `shop:eu` look
    /// like those of `shop`'s functions whose names begin with `eu:`, and only a value's stamp tells them apart.
    async fn other_namespaces(&self, keys: impl Iterator<Item = &str>) -> Vec<String> {
        let names: BTreeSet<_> = keys
            .flat_map(|key| key.rmatch_indices(':').skip(1).map(|(at, _)| &key[..at]))
            .collect();
        let read = async |name: &str| {
            let key = Keys::new(name).version(namespace_scope(name));
            // An ACL may hide a namespace that encloses this one.
            parse(self.strings(vec![key]).await.ok()?.pop()?).ok()
        };
        let others = names.into_iter().filter(|&name| name != self.namespace());
        join_all(others.map(read).collect::<Vec<_>>())
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

fn parse<T: FromRedisValue>(reply: Value) -> Result<T, String> {
    T::from_redis_value(reply).map_err(|_| "Redis sent an unexpected reply".to_owned())
}

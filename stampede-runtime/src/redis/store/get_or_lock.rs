//! Asking for entries' values or their locks: our side of `lua/get_or_lock.lua`.

use std::time::Duration;

use super::dependencies::UncheckedValue;
use super::locks::{Grant, Lock};
use super::versions::VersionSet;
use super::{LARGE, parse, size_limit};
use crate::base::digest::Token;
use crate::redis::format::{ClockReading, Keys, Record, millis, script};
use crate::redis::transport::{Class, Request, Script};
use crate::redis::{Holder, Intent, LockReply, LockRequest, Redis};

static GET_OR_LOCK: Script = script!("lock_new.lua", record, "get_or_lock.lua");

/// How often a request is sent again because a version changed or its value is large.
const MAX_TRIES: usize = 4;

/// The verdict, Redis's time, a record and its value, and three words that depend on the verdict.
type ScriptReply = (String, u64, Vec<u8>, Vec<u8>, String, u64, u64);

/// A reply, less its value.
enum Verdict {
    Found,
    Granted,
    Busy(Holder),
    Unavailable,
}

struct Attempt<'a> {
    request: &'a LockRequest<'a>,
    /// It exists before the request is sent, so that a caller who is cancelled still releases it.
    lock: Lock,
    verdict: Option<Verdict>,
    value: Option<UncheckedValue>,
}

impl Redis {
    /// One reply for each request. Cancel safe: a lock that nobody stayed for is released.
    pub async fn get_or_lock(&self, requests: &[LockRequest<'_>]) -> Vec<LockReply> {
        if !self.connection.is_usable() {
            return requests.iter().map(|_| LockReply::Unavailable).collect();
        }
        let attempt = |request| Attempt {
            request,
            lock: self.locks.prepare(request),
            verdict: None,
            value: None,
        };
        let mut attempts: Vec<_> = requests.iter().map(attempt).collect();
        for _ in 0..MAX_TRIES {
            let open: Vec<_> = attempts
                .iter_mut()
                .filter(|it| it.verdict.is_none())
                .collect();
            if open.is_empty() || self.try_locks(open).await.is_none() {
                break;
            }
        }
        self.check_dependencies(attempts.iter_mut().map(|it| &mut it.value))
            .await;

        let reply = |Attempt {
                         lock,
                         verdict,
                         value,
                         ..
                     }| {
            match (verdict, value.map(|value| value.stored)) {
                (Some(Verdict::Found), Some(stored)) => LockReply::Found(stored),
                (Some(Verdict::Granted), stored) => LockReply::Granted(lock, stored),
                (Some(Verdict::Busy(holder)), _) => LockReply::Busy(holder),
                _ => LockReply::Unavailable,
            }
        };
        attempts.into_iter().map(reply).collect()
    }

    /// Sends each request once, and leaves without a verdict those that must be sent again.
    async fn try_locks(&self, mut attempts: Vec<&mut Attempt<'_>>) -> Option<()> {
        let (connection, settings) = (&*self.connection, &self.connection.settings);
        let life = self.version_life(attempts.iter().map(|it| it.request.life).max()?);
        let scopes = attempts
            .iter()
            .flat_map(|it| it.request.entry.scopes(connection));
        let mut versions = VersionSet::new(connection, scopes, Some(life), self.now());
        let mut requests = Vec::new();
        if !versions.is_complete() {
            versions.request(&mut requests, false);
            let mut replies = connection
                .request(Class::Call, std::mem::take(&mut requests))
                .await;
            versions.receive(&mut replies);
        }

        let entry = &attempts[0].request.entry;
        let (class, strict) = (entry.class(), entry.strict);
        let times = (
            millis(settings.lease.min(settings.patience)),
            millis(settings.longest_load()),
            size_limit(class),
        );
        let mut stamps = Vec::new();
        for Attempt { request, lock, .. } in attempts.iter_mut().map(|it| &mut **it) {
            let stamp = versions.stamp(request.entry.scopes(connection));
            let intent = match request.intent {
                Intent::Wait => "wait",
                Intent::BypassLock => "bypass",
                Intent::Refresh => "refresh",
                Intent::Replace => "replace",
            };
            // A node that is away needs no release either.
            let stamp = stamp.filter(|_| {
                connection
                    .client
                    .node_for(lock.key())
                    .is_some_and(|it| it.is_up())
            });
            if let Some(stamp) = &stamp {
                let tokens = [Some(lock.token()), request.reject, request.steal_from]
                    .map(|token| token.map_or_else(String::new, |token| token.to_string()));
                requests.push(Request::script(&GET_OR_LOCK, &[lock.key()]).arg((
                    lock.field(),
                    &**stamp,
                    intent,
                    &tokens[..],
                    times,
                )));
                lock.mark_requested(class);
            }
            stamps.push(stamp);
        }
        if strict {
            versions.request(&mut requests, true);
        }
        let sent = self.now();
        let mut replies = connection.request(class, requests).await;
        let has_versions = versions.receive(&mut replies);

        let mut replies = replies.into_iter();
        for (attempt, stamp) in attempts.into_iter().zip(stamps) {
            let reply =
                stamp.and_then(|stamp| Some((stamp, parse::<ScriptReply>(replies.next()?)?)));
            let Some((stamp, (verdict, redis, record, bytes, word, number, lease_left))) =
                reply.filter(|_| has_versions)
            else {
                attempt.verdict = Some(Verdict::Unavailable);
                continue;
            };
            let (entry, clock) = (&attempt.request.entry, ClockReading { redis, sent });
            if verdict == "large" {
                entry.note_size(LARGE + 1);
                continue;
            }
            entry.note_size(bytes.len());
            if !versions.is_stamp(entry.scopes(connection), &stamp) {
                // Its token may now be the entry's fence. If the next try made the entry again with
                // it, after an invalidation, a load from before could be stored.
                attempt.lock = self.locks.prepare(attempt.request);
                continue;
            }
            attempt.value = Record::parse(&record, clock, sent).map(|record| {
                UncheckedValue::new(&record, bytes, clock, versions.confirmed(sent, strict))
            });
            if verdict == "granted" {
                attempt.lock.mark_granted(Grant {
                    fence: word,
                    number,
                    stamp,
                    scopes: entry.scopes(connection).collect(),
                    key_has_name: Keys::readable(entry.function) == entry.function,
                    strict,
                    clock,
                    received: self.now(),
                });
                attempt.verdict = Some(Verdict::Granted);
                continue;
            }
            attempt.lock.mark_released();
            attempt
                .value
                .iter_mut()
                .for_each(|value| value.stored.failing = number > 0);
            attempt.verdict = Some(match verdict.as_str() {
                // A refresh that is backing off is busy with no holder.
                "busy" => Verdict::Busy(Holder {
                    token: Token::parse(&word).unwrap_or(Token(0)),
                    loads_ended: number,
                    lease_left: Duration::from_millis(lease_left + 1),
                }),
                _ => Verdict::Found,
            });
        }
        Some(())
    }
}

//! The versions of an entry's namespace, function and tags.
//!
//! An entry counts only while the versions that its load saw, its *stamp*, are still there.
//! Invalidating a scope deletes its version, so a missing one means invalid and eviction is safe.

use std::time::Duration;

use redis::Value;
use smallvec::SmallVec;

use crate::base::clock::Time;
use crate::base::digest::{Digest, Token};
use crate::redis::EntryKey;
use crate::redis::connection::{Connection, KnownVersion};
use crate::redis::format::{millis, script};
use crate::redis::transport::{Reply, Request, Script};

static VERSION: Script = script!("version.lua");

/// The tokens of an entry's versions, joined.
pub(super) type Stamp = SmallVec<[u8; 48]>;

/// The versions that one operation needs.
pub(super) struct VersionSet<'a> {
    connection: &'a Connection,
    /// If there is one, missing versions are made, and all are made to last this long.
    life: Option<Duration>,
    began: Time,
    /// When the versions that the connection remembered were last known to hold.
    holds_at: Time,
    /// Sorted. A token is `None` if it is unknown or missing.
    tokens: SmallVec<[(Digest, Option<Token>); 3]>,
    /// For each request that is on its way, the index of its scope, and its number if its reply is to
    /// be remembered.
    requested: SmallVec<[(usize, Option<u64>); 3]>,
}

impl<'a> VersionSet<'a> {
    /// Starts with what the connection remembers.
    pub fn new(
        connection: &'a Connection,
        scopes: impl Iterator<Item = Digest>,
        life: Option<Duration>,
        began: Time,
    ) -> Self {
        let mut tokens: SmallVec<[_; 3]> = scopes.map(|scope| (scope, None)).collect();
        tokens.sort_unstable_by_key(|(scope, _)| *scope);
        tokens.dedup();
        let mut holds_at = began;
        for (scope, token) in &mut tokens {
            if let Some((known, time)) = connection.version(*scope, life.unwrap_or_default(), began)
            {
                (*token, holds_at) = (Some(known), holds_at.min(time));
            }
        }
        Self {
            connection,
            life,
            began,
            holds_at,
            tokens,
            requested: SmallVec::new(),
        }
    }

    /// When a value that was found by a request `sent` then is known to have been valid.
    pub fn confirmed(&self, sent: Time, has_verified: bool) -> Time {
        if has_verified { sent } else { self.holds_at }
    }

    pub fn is_complete(&self) -> bool {
        self.tokens.iter().all(|(_, token)| token.is_some())
    }

    /// Adds requests for the unknown versions to the end of a pipeline, and with `verify` for all.
    pub fn request(&mut self, requests: &mut Vec<Request>, verify: bool) {
        for (index, &(scope, token)) in self.tokens.iter().enumerate() {
            if token.is_some() && !(verify && self.connection.can_read_version(scope)) {
                continue;
            }
            let key = self.connection.keys.version(scope);
            requests.push(match self.life.filter(|_| token.is_none()) {
                Some(life) => Request::script(&VERSION, &[key]).arg((
                    Token::random().to_string(),
                    millis(life),
                    2 * millis(life),
                )),
                None => Request::command("GET", &key),
            });
            let number = token
                .is_none()
                .then(|| self.connection.versions.begin_request(scope));
            self.requested.push((index, number));
        }
    }

    /// Takes the replies to those requests off the end of the pipeline's. `false` if one went unanswered.
    pub fn receive(&mut self, replies: &mut Vec<Reply>) -> bool {
        let (replies, mut has_all) = (replies.drain(replies.len() - self.requested.len()..), true);
        let (versions, life, read_at) = (
            &self.connection.versions,
            self.life.unwrap_or_default(),
            self.began,
        );
        for ((index, number), reply) in self.requested.drain(..).zip(replies) {
            let (scope, known) = &mut self.tokens[index];
            let token = match &reply {
                Ok(Value::BulkString(text)) => {
                    text[..].try_into().ok().and_then(Token::from_digits)
                }
                _ => None,
            };
            match number {
                _ if reply.is_err_and(|it| it.is_unanswered()) => has_all = false,
                Some(number) => versions.learn(
                    *scope,
                    number,
                    token.map(|token| KnownVersion {
                        token,
                        life,
                        read_at,
                    }),
                ),
                None if token != *known => versions.forget(*scope),
                None => {}
            }
            *known = token;
        }
        has_all
    }

    /// `None` if one of the versions is missing.
    pub fn stamp(&self, scopes: impl Iterator<Item = Digest>) -> Option<Stamp> {
        let mut stamp = Stamp::new();
        for scope in scopes {
            stamp.extend_from_slice(&self.token(scope)?.hex().0);
        }
        Some(stamp)
    }

    /// Whether [`stamp`](Self::stamp) would give this one.
    pub fn is_stamp(&self, mut scopes: impl Iterator<Item = Digest>, mut stamp: &[u8]) -> bool {
        let starts_with = |scope| {
            let token = self.token(scope).map(Token::hex);
            token.is_some_and(|token| stamp.split_off(..16) == Some(&token.0))
        };
        scopes.all(starts_with) && stamp.is_empty()
    }

    fn token(&self, scope: Digest) -> Option<Token> {
        let index = self
            .tokens
            .binary_search_by_key(&scope, |(scope, _)| *scope);
        self.tokens[index.ok()?].1
    }
}

impl EntryKey<'_> {
    /// In the order of a stamp.
    pub(super) fn scopes(&self, connection: &Connection) -> impl Iterator<Item = Digest> {
        [connection.namespace, self.function_scope]
            .into_iter()
            .chain(self.tags.iter().copied())
    }
}

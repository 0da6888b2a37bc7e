//! The versions that a value's dependencies had when it was stored.
//!
//! They share the log's slot, so one script logs an invalidation and deletes its version. A load that
//! reads the versions and the log's position together therefore misses no invalidation: it is either
//! in the log by then, or it deletes the version later.

use std::time::Duration;

use super::parse;
use crate::base::clock::Time;
use crate::base::digest::{Digest, Token};
use crate::model::invalidation::Dependencies;
use crate::redis::format::{
    ClockReading, DependencyVersion, Frame, Position, Record, millis, script,
};
use crate::redis::transport::{Class, Failure, Request, Script};
use crate::redis::{Encoded, Redis, Stored};

static DEPENDENCIES: Script = script!("dependencies.lua");

/// Some services allow a request only 3,999 arguments.
pub(in crate::redis) const KEYS_PER_SCRIPT: usize = 3900;

/// A value whose dependencies are yet to be checked.
pub(super) struct UncheckedValue {
    pub stored: Stored,
    versions: Vec<DependencyVersion>,
    clock: ClockReading,
}

/// The text of some dependencies' version keys, and the log's position when they were read.
pub(super) struct CurrentVersions {
    scopes: Vec<Digest>,
    texts: Vec<Option<String>>,
    pub position: Position,
}

impl UncheckedValue {
    pub fn new(
        record: &Record<'_>,
        mut bytes: Vec<u8>,
        clock: ClockReading,
        confirmed: Time,
    ) -> Self {
        // With a damaged frame, the envelope is left empty, and so counts as damaged too.
        let frame = Frame::unwrap(&mut bytes).unwrap_or_else(|| {
            bytes.clear();
            Frame::default()
        });
        let encoded = Some(Encoded {
            envelope: bytes,
            is_error: frame.is_error,
            dependencies: Dependencies::new(frame.dependencies.iter().map(|it| it.scope).collect()),
        });
        Self {
            stored: Stored {
                id: record.id,
                encoded,
                expiry: record.expiry,
                confirmed,
                failing: false,
            },
            versions: frame.dependencies,
            clock,
        }
    }
}

impl CurrentVersions {
    fn text(&self, scope: Digest) -> Option<&str> {
        self.texts
            .get(self.scopes.binary_search(&scope).ok()?)?
            .as_deref()
    }

    pub fn of(&self, dependencies: &Dependencies) -> Option<Vec<DependencyVersion>> {
        let version = |&scope| DependencyVersion::parse(scope, self.text(scope)?);
        dependencies.scopes().iter().map(version).collect()
    }
}

impl Redis {
    /// Drops the values that depend on something invalidated, and expires those that depend on
    /// something expired. It takes a round trip only if there are dependencies. If that fails, it takes away
    /// the values that have any, and returns `false`.
    pub(super) async fn check_dependencies<'a>(
        &self,
        values: impl Iterator<Item = &'a mut Option<UncheckedValue>>,
    ) -> bool {
        let has_any = |value: &&mut Option<UncheckedValue>| {
            value.as_ref().is_some_and(|it| !it.versions.is_empty())
        };
        let values: Vec<_> = values.filter(has_any).collect();
        if values.is_empty() {
            return true;
        }
        let versions = values
            .iter()
            .flat_map(|value| value.iter().flat_map(|it| &it.versions));
        let scopes = versions.map(|it| it.scope).collect();
        let Some(current) = Box::pin(self.dependency_versions(scopes, None)).await else {
            values.into_iter().for_each(|value| *value = None);
            return false;
        };
        for UncheckedValue {
            stored,
            versions,
            clock,
        } in values.into_iter().flatten()
        {
            for version in versions {
                match current
                    .text(version.scope)
                    .and_then(|text| version.check(text))
                {
                    None => stored.encoded = None,
                    Some(Some(time)) => {
                        stored.expiry = stored
                            .expiry
                            .expired_at(clock.local(time).min(stored.confirmed))
                    }
                    Some(None) => {}
                }
            }
        }
        true
    }

    /// With `life`, missing versions are made, and all are made to last that long.
    pub(super) async fn dependency_versions(
        &self,
        mut scopes: Vec<Digest>,
        life: Option<Duration>,
    ) -> Option<CurrentVersions> {
        scopes.sort_unstable();
        scopes.dedup();
        let (connection, keys) = (&self.connection, &self.connection.keys);
        let request = |scopes: &[Digest], with_log: bool| {
            let versions = scopes.iter().map(|&scope| keys.dependency(scope));
            let keys: Vec<_> = with_log
                .then(|| keys.log.clone())
                .into_iter()
                .chain(versions)
                .collect();
            let create =
                life.map(|life| (Token::random().to_string(), millis(life), 2 * millis(life)));
            Request::script(&DEPENDENCIES, &keys).arg((with_log, create))
        };
        let requests = scopes
            .chunks(KEYS_PER_SCRIPT)
            .map(|it| request(it, true))
            .collect();
        let mut replies = connection.request(Class::Call, requests).await;
        if replies
            .iter()
            .any(|it| it.as_ref().is_err_and(Failure::needs_single_keys))
        {
            // The slot is migrating. A sender then deletes a version only after it has written the log.
            let requests = scopes.chunks(1).map(|it| request(it, false)).collect();
            replies = connection.request(Class::Call, requests).await;
            replies.extend(
                connection
                    .request(Class::Call, vec![request(&[], true)])
                    .await,
            );
        }
        let (mut texts, mut position) = (Vec::new(), Position::default());
        for reply in replies {
            let (epoch, number, more): (u64, u64, Vec<Option<Vec<u8>>>) = parse(reply)?;
            texts.extend(more.into_iter().map(|text| String::from_utf8(text?).ok()));
            position = Position { epoch, number };
        }
        Some(CurrentVersions {
            scopes,
            texts,
            position,
        })
    }
}

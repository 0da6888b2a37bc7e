//! The versions of tags, functions and the namespace that this process has read. With them a request needs
//! only its entry's node, and most need no more than one command.
//!
//! A version is forgotten when it is invalidated, so it stays true for as long as the log has no gap.

use std::sync::Mutex;
use std::time::Duration;

use super::Connection;
use crate::base::clock::Time;
use crate::base::digest::{Digest, Token};
use crate::base::sync::locked;

/// The most versions that are remembered.
const MAX_VERSIONS: usize = 16 * 1024;

#[derive(Default)]
pub(crate) struct Versions(Mutex<VersionTable>);

#[derive(Default)]
struct VersionTable {
    known: foldhash::HashMap<Digest, Version>,
    requests: u64,
}

struct Version {
    last: Option<KnownVersion>,
    /// A request with this number is reading it. If an invalidation comes first, the reply is unused.
    request: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct KnownVersion {
    pub token: Token,
    /// How long it was made to last.
    pub life: Duration,
    pub read_at: Time,
}

impl Connection {
    /// A version that lasts for `life` and need not be read, with the time at which it was last known to hold.
    ///
    /// Redis may evict one, so each is read again after a heartbeat's time. If its node is away, the log
    /// stands in for that, and the keys on other nodes stay shared.
    pub fn version(&self, scope: Digest, life: Duration, now: Time) -> Option<(Token, Time)> {
        let known = locked(self.versions.0.lock()).known.get(&scope)?.last?;
        let holds_at = known.read_at.max(self.heard_at.get());
        let is_usable = now < known.read_at + self.period()
            || now < holds_at + self.settings.offline_ttl / 2 && !self.can_read_version(scope);
        (is_usable && known.life >= life).then_some((known.token, holds_at))
    }

    pub fn can_read_version(&self, scope: Digest) -> bool {
        let node = || self.client.node_for(&self.keys.version(scope));
        !self.client.is_cluster() || node().is_some_and(|node| node.is_up())
    }
}

impl Versions {
    /// Call it before sending a request for the version, and give its result to `learn`.
    pub fn begin_request(&self, scope: Digest) -> u64 {
        let table = &mut *locked(self.0.lock());
        table.requests += 1;
        if table.known.len() >= MAX_VERSIONS && !table.known.contains_key(&scope) {
            return table.requests;
        }
        let version = table.known.entry(scope).or_insert(Version {
            last: None,
            request: None,
        });
        // An earlier request that is still unanswered has seen no invalidation either.
        *version.request.get_or_insert(table.requests)
    }

    /// `None` if Redis has no such version.
    pub fn learn(&self, scope: Digest, request: u64, last: Option<KnownVersion>) {
        if let Some(version) = locked(self.0.lock()).known.get_mut(&scope)
            && version.request == Some(request)
        {
            *version = Version {
                last,
                request: None,
            };
        }
    }

    pub fn forget(&self, scope: Digest) {
        locked(self.0.lock()).known.remove(&scope);
    }

    pub(super) fn forget_all(&self) {
        locked(self.0.lock()).known.clear();
    }

    /// If the table is filling up, forgets the older half.
    pub(super) fn make_room(&self) {
        let known = &mut locked(self.0.lock()).known;
        if known.len() > MAX_VERSIONS / 2 {
            let read_at = |version: &Version| version.last.map_or(Time::MIN, |it| it.read_at);
            let mut times: Vec<_> = known.values().map(read_at).collect();
            let median = *times.select_nth_unstable(known.len() / 2).1;
            known.retain(|_, version| read_at(version) > median);
        }
    }
}

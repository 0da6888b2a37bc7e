//! Invalidations, and what they act on.
//!
//! A *scope* is the digest of something that can be invalidated: a key's address, a tag, a function
//! or the namespace.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::digest::Digest;

/// The scope that every invalidation in the namespace reaches.
pub(crate) const ANY_SCOPE: Digest = Digest([0; 16]);

/// A value that depends on more scopes than this depends on [`ANY_SCOPE`] instead.
pub(crate) const MAX_DEPENDENCIES: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Invalidate,
    /// Ends an address's freshness, and leaves its stale windows.
    Expire,
    /// Drops the copies of an address that was loaded again. Values made from it are left.
    Replace,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Invalidation {
    pub change: Change,
    pub scope: Digest,
    /// The function's name, if the scope is an address.
    pub function: Option<Arc<str>>,
}

/// Who made an invalidation or a `set`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Author {
    /// One call of the library.
    pub operation: u64,
    /// Its task, or outside any task its thread.
    pub task: u64,
}

/// How many invalidations this process had applied at some moment.
///
/// Take one before reading Redis or the origin, so that a concurrent invalidation is detected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Snapshot(pub u64);

/// The scopes that a value's load was found to depend on.
#[derive(Clone, Default)]
pub(crate) struct Dependencies(Option<Arc<[Digest]>>);

impl Invalidation {
    /// Of a tag, a function or the namespace.
    pub fn of_scope(scope: Digest) -> Self {
        Self {
            change: Change::Invalidate,
            scope,
            function: None,
        }
    }
}

impl Author {
    pub const OTHER_PROCESS: Self = Self {
        operation: 0,
        task: 0,
    };

    /// A new operation of the running task.
    pub fn here() -> Self {
        static OPERATIONS: AtomicU64 = AtomicU64::new(1);
        let task = tokio::task::try_id().ok_or_else(|| std::thread::current().id());
        Self {
            operation: OPERATIONS.fetch_add(1, Relaxed),
            task: foldhash::quality::FixedState::default().hash_one(task),
        }
    }
}

impl Dependencies {
    pub fn new(mut scopes: Vec<Digest>) -> Self {
        scopes.sort_unstable();
        scopes.dedup();
        if scopes.len() > MAX_DEPENDENCIES || scopes.first() == Some(&ANY_SCOPE) {
            scopes = vec![ANY_SCOPE];
        }
        Self((!scopes.is_empty()).then(|| scopes.into()))
    }

    /// In ascending order.
    pub fn scopes(&self) -> &[Digest] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

pub(crate) fn namespace_scope(namespace: &str) -> Digest {
    Digest::of(&[b"namespace", namespace.as_bytes()])
}

pub(crate) fn function_scope(namespace: Digest, name: &str) -> Digest {
    Digest::of(&[b"function", &namespace.0, name.as_bytes()])
}

pub(crate) fn tag_scope(namespace: Digest, tag: &str) -> Digest {
    Digest::of(&[b"tag", &namespace.0, tag.as_bytes()])
}

pub(crate) fn origin_digest(namespace: Digest, origin: &str) -> Digest {
    Digest::of(&[b"origin", &namespace.0, origin.as_bytes()])
}

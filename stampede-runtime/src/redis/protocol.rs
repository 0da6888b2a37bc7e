//! What the engine asks of Redis, what it can be told, and the events that reach it from there.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use super::Lock;
use crate::base::clock::{AtomicTime, Time};
use crate::base::digest::{Digest, Token};
use crate::model::expiry::Expiry;
use crate::model::invalidation::{Change, Dependencies};
use crate::model::origin::Limits;

/// How the connection reports upward. Each method is called on the library's thread, and is brief.
pub(crate) trait Events: Send + Sync {
    /// `is_own` says that this process has sent it, and so has applied it before.
    fn invalidated(&self, change: Change, scope: Digest, is_own: bool);

    /// What was invalidated since the last `alive` cannot be learned.
    fn gap(&self);

    /// Every invalidation before this time has been reported.
    fn alive(&self, at: Time);

    /// How many copies would have to be loaded again if Redis stayed away.
    fn copies(&self) -> usize;

    /// Returns what to write for operators in answer.
    fn heartbeat(&self, heartbeat: &Heartbeat<'_>) -> Vec<Upload>;
}

/// What a heartbeat read, besides invalidations.
pub(crate) struct Heartbeat<'a> {
    /// The operators' instructions.
    pub control: &'a [u8],
    /// The log's. It changes when Redis loses its data.
    pub epoch: u64,
    pub redis_now: u64,
    /// The number of the catalogue that is being written.
    pub week: u64,
}

pub(crate) enum Upload {
    /// Entries for a week's catalogue of functions.
    Catalogue(u64, Vec<String>),
    Report(String),
}

/// Where an entry is, and the scopes whose versions it must match.
#[derive(Clone)]
pub(crate) struct EntryKey<'a> {
    pub function: &'a str,
    pub address: Digest,
    pub variant: Digest,
    /// Builds that cannot decode each other's values each take a slot of their own.
    pub slot: u8,
    pub function_scope: Digest,
    pub tags: &'a [Digest],
    /// Versions are read from Redis each time, so that an invalidation counts before it is heard.
    pub strict: bool,
    /// The size of the function's largest value that Redis has been seen to hold, or 0.
    pub largest: &'a AtomicUsize,
}

pub(crate) struct LockRequest<'a> {
    pub entry: EntryKey<'a>,
    pub intent: Intent,
    /// A value that is not to be offered, because the asker has it or cannot use it.
    pub reject: Option<Token>,
    /// A holder whose lock is to be taken from it.
    pub steal_from: Option<Token>,
    /// The longest that the value may be kept.
    pub life: Duration,
    /// If there is one, the lease is not renewed past this time.
    pub alive_until: Option<Arc<AtomicTime>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    /// A value, or the lock, or a message when its holder is done.
    Wait,
    /// A value, or permission to load even beside the lock's holder.
    BypassLock,
    /// A value, or the lock unless it is held or refreshes are backing off.
    Refresh,
    /// The lock, whoever holds it.
    Replace,
}

pub(crate) enum LockReply {
    Found(Stored),
    /// Permission to load, and the last value if there is one.
    Granted(Lock, Option<Stored>),
    Busy(Holder),
    Unavailable,
}

#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub token: Token,
    /// How many loads of this entry have ended.
    pub loads_ended: u64,
    pub lease_left: Duration,
}

pub(crate) struct Stored {
    pub id: Token,
    /// `None` if something that it depends on has been invalidated.
    pub encoded: Option<Encoded>,
    pub expiry: Expiry,
    /// When the request that found it was sent.
    pub confirmed: Time,
    /// Loads are failing, so it may be served as a fallback.
    pub failing: bool,
}

pub(crate) struct Encoded {
    pub envelope: Vec<u8>,
    /// It is a negative error, not a value.
    pub is_error: bool,
    pub dependencies: Dependencies,
}

impl Encoded {
    /// What an encrypted value is bound to, so that it is of no use under another key or in another frame.
    pub fn binding(
        address: Digest,
        variant: Digest,
        is_error: bool,
        dependencies: &Dependencies,
    ) -> Vec<u8> {
        let digests = [address, variant]
            .into_iter()
            .chain(dependencies.scopes().iter().copied());
        digests
            .flat_map(|it| it.0)
            .chain([is_error.into()])
            .collect()
    }
}

/// How a load that returned a value ends.
pub(crate) enum Write {
    Store(Encoded, Expiry),
    /// Store nothing, and leave the last value.
    Skip,
    /// Store nothing, and drop the last value.
    Discard,
    /// As `Skip`, but the next load is worth waiting for.
    Void,
}

pub(crate) struct Commit {
    pub lock: Lock,
    pub write: Write,
    pub superseded: Superseded,
}

/// What else a commit replaces under its address.
pub(crate) enum Superseded {
    /// Every other variant, with its lock.
    All,
    /// The values in these variants' slots.
    Variants(Vec<Digest>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Committed {
    /// Nothing had invalidated the load at this time. `id` names the value if one was stored.
    Accepted {
        at: Time,
        id: Option<Token>,
    },
    /// The load was invalidated or overtaken at some time after it took the lock.
    Fenced {
        locked_at: Time,
    },
    Unavailable,
}

/// What one process holds and wants of an origin.
#[derive(Clone, Copy, Default)]
pub(crate) struct PermitRequest {
    pub limits: Limits,
    /// Bodies that have been admitted, and bodies that are at work, on their own permits or on borrowed ones.
    pub admitted: u32,
    pub working: u32,
    /// Loads that want to start.
    pub wanted: u32,
    /// How many of the `wanted` will wait for their turn.
    pub waiting: u32,
    /// How many of the `wanted` may borrow a lent permit.
    pub borrowers: u32,
    /// How many of the `borrowers` have a permit, and need only a turn of the rate.
    pub turns: u32,
    /// Bodies that want their lent permits back.
    pub resuming: u32,
    pub pause: Duration,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PermitGrant {
    pub permits: u32,
    pub borrowers: u32,
    pub resumed: u32,
    /// When to ask again, if that is known.
    pub retry_in: Option<Duration>,
    pub paused_for: Duration,
    /// The most that any other process is running.
    pub most_elsewhere: u32,
}

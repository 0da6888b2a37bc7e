//! The locks that this process holds, from their grant through their renewals to their release.
//!
//! A [`Lock`] is also the permission to store. It may store if nothing has invalidated the entry
//! since its grant and no later load has stored, whether or not its lease still runs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};

use smallvec::SmallVec;

use super::versions::Stamp;
use super::{Field, parse};
use crate::base::clock::{AtomicTime, Time};
use crate::base::digest::{Digest, Token};
use crate::base::driver;
use crate::base::sync::locked;
use crate::redis::LockRequest;
use crate::redis::Superseded;
use crate::redis::connection::Connection;
use crate::redis::format::{ClockReading, Message, millis, script};
use crate::redis::transport::{Class, Request, Script};

static RENEW: Script = script!(record, "renew.lua");
static RELEASE: Script = script!(record, "release.lua");

/// Any more orphaned locks are left to their leases.
const MAX_ORPHANED: usize = 10_000;

pub(crate) struct Locks {
    connection: Arc<Connection>,
    held: Mutex<BTreeMap<Token, Lease>>,
    /// Locks that may be ours and that no load uses, because a request or a release got no answer.
    /// Left alone, they would make callers wait out a lease just as Redis returns.
    orphaned: Mutex<Vec<Arc<LockName>>>,
    renewer: Once,
    made: AtomicU64,
}

struct Lease {
    name: Arc<LockName>,
    granted: Time,
    renewed: Time,
    alive_until: Option<Arc<AtomicTime>>,
}

pub(super) struct LockName {
    key: String,
    field: Field,
    pub address: Digest,
    token: Token,
}

/// Dropping it releases the lock, by best effort; its expiry is the guarantee.
pub(crate) struct Lock {
    locks: Arc<Locks>,
    pub(super) name: Arc<LockName>,
    alive_until: Option<Arc<AtomicTime>>,
    /// The connection that it was asked for on, on which a release cannot overtake the request.
    class: Class,
    /// Redis may hold it for us, and has not been told otherwise.
    needs_release: AtomicBool,
    pub(super) grant: Option<Box<Grant>>,
}

pub(super) struct Grant {
    pub fence: String,
    /// Its number among the entry's loads.
    pub number: u64,
    pub stamp: Stamp,
    pub scopes: SmallVec<[Digest; 3]>,
    /// The entry's key has the function's name as it is.
    pub key_has_name: bool,
    pub strict: bool,
    pub clock: ClockReading,
    pub received: Time,
}

impl Locks {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        Arc::new(Self {
            connection,
            held: Mutex::default(),
            orphaned: Mutex::default(),
            renewer: Once::new(),
            made: AtomicU64::new(1),
        })
    }

    pub(super) fn prepare(self: &Arc<Self>, request: &LockRequest<'_>) -> Lock {
        self.renewer
            .call_once(|| driver::spawn(self.clone().keep_renewing()));
        let entry = &request.entry;
        Lock {
            locks: self.clone(),
            name: Arc::new(LockName {
                key: self.connection.keys.entry(entry.function, entry.address),
                field: entry.field(),
                address: entry.address,
                token: self.next_token(),
            }),
            alive_until: request.alive_until.clone(),
            class: Class::Call,
            needs_release: AtomicBool::new(false),
            grant: None,
        }
    }

    /// Counted from the process's own random token, so that `stampede show` can name a lock's holder.
    fn next_token(&self) -> Token {
        Token((self.connection.sender.0).wrapping_add(self.made.fetch_add(1, Relaxed)))
    }

    pub fn release_all(self: &Arc<Self>) {
        let held = std::mem::take(&mut *locked(self.held.lock()));
        held.into_values()
            .for_each(|lease| self.release(lease.name, Class::Background));
    }

    pub(super) fn release(self: &Arc<Self>, name: Arc<LockName>, class: Class) {
        let (channel, wake) = self.wake_message(name.address);
        let request = Request::script(&RELEASE, &[&name.key]).arg((
            &name.field[..],
            name.token.to_string(),
            channel,
            wake,
        ));
        self.end(name, class, request);
    }

    /// Sends a request that frees the lock, before it returns, and sees to its reply.
    fn end(self: &Arc<Self>, name: Arc<LockName>, class: Class, request: Request) {
        if !self.connection.reaches(&name.key) {
            return self.orphan(name);
        }
        let class = if class == Class::Bulk {
            class
        } else {
            Class::Background
        };
        let locks = self.clone();
        driver::start(async move {
            match locks.connection.client.ask(class, request).await {
                Err(failure) if failure.is_unanswered() => locks.orphan(name),
                reply => {
                    if let Some((_, true)) = parse::<(bool, bool)>(reply) {
                        locks.publish_wake(name.address);
                    }
                }
            }
        });
    }

    pub(super) fn wake_message(&self, scope: Digest) -> (&str, String) {
        (
            &self.connection.keys.channel,
            Message::wake(scope, self.connection.sender),
        )
    }

    /// Sends the message that a script could not, as on servers where pub/sub is sharded.
    pub(super) fn publish_wake(&self, scope: Digest) {
        let (connection, (_, wake)) = (self.connection.clone(), self.wake_message(scope));
        driver::start(async move { drop(connection.publish([wake]).await) });
    }

    fn orphan(&self, name: Arc<LockName>) {
        let mut orphaned = locked(self.orphaned.lock());
        if orphaned.len() < MAX_ORPHANED {
            orphaned.push(name);
        }
    }

    /// Renews leases and releases orphaned locks, until the cache closes.
    async fn keep_renewing(self: Arc<Self>) {
        let period =
            (self.connection.settings.lease / 6).min(std::time::Duration::from_millis(250));
        while tokio::time::timeout(period, self.connection.closing())
            .await
            .is_err()
        {
            let orphaned = std::mem::take(&mut *locked(self.orphaned.lock()));
            orphaned
                .into_iter()
                .for_each(|name| self.release(name, Class::Background));
            self.renew();
        }
    }

    /// Renews together all the leases that are due, until `patience` is up.
    fn renew(&self) {
        let (settings, now) = (&self.connection.settings, self.connection.now());
        let due = |lease: &mut Lease| {
            let alive_until = lease.alive_until.as_ref().map_or(Time::MAX, |it| it.get());
            let left = (lease.granted + settings.patience)
                .min(alive_until)
                .since(now);
            // A lock may well outlast a lost connection.
            let is_due = !left.is_zero() && lease.renewed + settings.lease / 4 <= now;
            (is_due && self.connection.reaches(&lease.name.key)).then(|| {
                lease.renewed = now;
                (lease.name.clone(), left.min(settings.lease))
            })
        };
        let due: Vec<_> = locked(self.held.lock())
            .values_mut()
            .filter_map(due)
            .collect();
        let renew = |(name, lease): (Arc<LockName>, _)| {
            Request::script(&RENEW, &[&name.key]).arg((
                &name.field[..],
                name.token.to_string(),
                millis(lease),
            ))
        };
        if !due.is_empty() {
            self.connection.post(due.into_iter().map(renew).collect());
        }
    }
}

impl Lock {
    /// When the request for it was sent.
    pub fn locked_at(&self) -> Time {
        self.grant
            .as_ref()
            .map_or(Time::MIN, |grant| grant.clock.sent)
    }

    /// Releases it after a failed load. The request is sent before this returns.
    pub fn fail(&self) {
        self.end_without_value("fail");
    }

    /// Unlike a release, this counts as a load that has ended, of which a waiter sits out only two.
    pub(super) fn end_without_value(&self, action: &str) {
        if let Some(request) =
            super::commit::request(self, action, &Superseded::Variants(Vec::new()))
        {
            self.mark_released();
            self.locks.end(self.name.clone(), self.class, request);
        }
    }

    pub(super) fn locks(&self) -> &Arc<Locks> {
        &self.locks
    }

    pub(super) fn lease_millis(&self) -> u64 {
        millis(self.locks.connection.settings.lease)
    }

    pub(super) fn key(&self) -> &str {
        &self.name.key
    }

    pub(super) fn field(&self) -> &[u8] {
        &self.name.field
    }

    pub(super) fn token(&self) -> Token {
        self.name.token
    }

    pub(super) fn mark_requested(&mut self, class: Class) {
        self.class = class;
        self.needs_release.store(true, Relaxed);
    }

    /// Redis does not hold it for us, or has been told to free it.
    pub(super) fn mark_released(&self) {
        self.needs_release.store(false, Relaxed);
    }

    pub(super) fn mark_granted(&mut self, grant: Grant) {
        let lease = Lease {
            name: self.name.clone(),
            granted: grant.received,
            renewed: grant.clock.sent,
            alive_until: self.alive_until.take(),
        };
        locked(self.locks.held.lock()).insert(self.name.token, lease);
        self.grant = Some(Box::new(grant));
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.grant.is_some() {
            locked(self.locks.held.lock()).remove(&self.name.token);
            if std::thread::panicking() && self.needs_release.load(Relaxed) {
                self.fail();
            }
        }
        if self.needs_release.load(Relaxed) {
            self.locks.release(self.name.clone(), self.class);
        }
    }
}

//! What one cache keeps for one function.

use std::fmt::Display;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use tokio::runtime::Id;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::answer::Outcome;
use super::codec::{AnyCodec, AnyComparer, AnyMigration, Weigher};
use super::flight::Flights;
use super::identity::Identity;
use super::limiter::Limit;
use super::pool::Pool;
use super::sampler::Sampler;
use crate::base::clock::{AtomicTime, Time, scaled};
use crate::base::digest::Digest;
use crate::base::driver;
use crate::base::sync::locked;
use crate::encoding::key::KeyProblem;
use crate::encoding::outline::Outliner;
use crate::local::{CachedItem, Invalidations};
use crate::model::expiry::Expiry;
use crate::model::policy::Tier;
use crate::model::refusal::Refusal;
use crate::model::settings::Settings;
use crate::stats::{Counters, Findings, FunctionStats};

/// The longest name of a function, in bytes.
pub(crate) const MAX_NAME: usize = 1024;

/// The most refreshes that one function runs at once on one runtime.
const MAX_REFRESHES: usize = 256;

/// What the instances under one name have in common.
pub(crate) struct FunctionState {
    pub name: Arc<str>,
    /// The scope of all its keys.
    pub scope: Digest,
    pub counters: Counters,
    /// For how long after the last heartbeat a fresh copy is served with no further check, as an
    /// offset. `Time::MIN` under an override.
    pub(super) unchecked_for: AtomicTime,
    pub(super) sampler: Sampler,
    findings: Mutex<Findings>,
    /// As an offset.
    offline_ttl: AtomicTime,
    /// An operator's override may concern its values.
    is_overridden: AtomicBool,
    /// Its `max_concurrency`.
    pub(super) limit: OnceLock<Arc<Limit>>,
    /// Its room for refreshes. Each runtime has its own, so one that stands still stops no other.
    refreshes: Mutex<foldhash::HashMap<Id, Weak<Semaphore>>>,
    /// The place and variant of each instance. Changes to `unchecked_for` hold this lock too.
    members: Mutex<Vec<(&'static str, Digest)>>,
    /// The flights of all its instances.
    pub(super) flights: Arc<Flights<Outcome>>,
    /// Two instances have one variant, so Redis could not tell their values apart.
    contested: AtomicBool,
    /// One bit per kind of warning that has been logged.
    warned: AtomicU32,
}

/// One instantiation of a function: with its generics, its version and its type of value.
pub(crate) struct Instance {
    pub function: Arc<FunctionState>,
    /// Tells its keys from those of other instances in memory.
    pub number: u16,
    pub tier: Tier,
    pub variant: Digest,
    pub arguments: &'static [&'static str],
    pub(super) outliner: Mutex<Outliner>,
    pub(super) codec: Option<Arc<dyn AnyCodec>>,
    pub(super) weigher: Option<Arc<dyn Weigher>>,
    pub(super) comparer: Option<Arc<dyn AnyComparer>>,
    /// With the variant that it reads.
    pub(super) migration: Option<(Arc<dyn AnyMigration>, Digest)>,
    pub(super) pool: Pool,
    /// Whether Redis had a value at the last look. It decides how the next look begins.
    pub(super) found_last: AtomicBool,
    pub(super) largest_value: AtomicUsize,
}

fn offset(duration: Duration) -> Time {
    Time::default() + duration
}

impl FunctionState {
    /// What is left of a copy's expiry after the invalidations so far.
    pub fn revalidate(&self, item: &CachedItem, invalidations: &Invalidations) -> Option<Expiry> {
        item.revalidate(invalidations, self.scope, || self.trust(item.address))
    }

    pub(super) fn new(name: &str, scope: Digest, settings: &Settings) -> Self {
        let offline_ttl = settings.offline_ttl;
        Self {
            name: name.into(),
            scope,
            counters: Counters::new(name),
            unchecked_for: AtomicTime::new(offset(offline_ttl / 2)),
            offline_ttl: AtomicTime::new(offset(offline_ttl)),
            is_overridden: AtomicBool::new(false),
            sampler: Sampler::new(settings.audits),
            findings: Mutex::default(),
            limit: OnceLock::new(),
            refreshes: Mutex::default(),
            members: Mutex::default(),
            flights: Flights::new(),
            contested: AtomicBool::new(false),
            warned: AtomicU32::new(0),
        }
    }

    /// The address of the key whose arguments serialize to these bytes.
    pub fn address(&self, arguments: &[u8]) -> Digest {
        Digest::of(&[&self.scope.0, arguments])
    }

    /// How long a key's copy is trusted while invalidations cannot be heard. The address puts it in the
    /// second half of `offline_ttl`, so that copies do not end together, and each ends at the same time
    /// in every process.
    pub(super) fn trust(&self, address: Digest) -> Duration {
        let share = f64::from(u16::from_le_bytes([address.0[14], address.0[15]])) / 65536.0;
        scaled(self.offline_ttl(), 0.5 + share / 2.0)
    }

    /// Whether a load may be made from a copy. What it makes ends with its earliest input, so it would
    /// otherwise run again for each input that ends.
    pub(super) fn suits_a_load(&self, expiry: &Expiry, trusted_until: Time, now: Time) -> bool {
        // The same for every key, so that a value and its inputs stop suiting together.
        let margin = self.offline_ttl() / 8;
        !expiry.unverified && (now + margin <= trusted_until || now < expiry.loaded + margin)
    }

    pub(super) fn offline_ttl(&self) -> Duration {
        self.offline_ttl.get().since(Time::default())
    }

    pub(super) fn set_offline_ttl(&self, offline_ttl: Duration) {
        if self.offline_ttl.get() != offset(offline_ttl) {
            self.configure(|| self.offline_ttl.set(offset(offline_ttl)));
        }
    }

    pub(super) fn set_overridden(&self, is_overridden: bool) {
        self.configure(|| self.is_overridden.store(is_overridden, SeqCst));
    }

    pub(super) fn findings(&self) -> MutexGuard<'_, Findings> {
        locked(self.findings.lock())
    }

    pub(super) fn is_contested(&self) -> bool {
        self.contested.load(SeqCst)
    }

    /// Logs a warning, once for each kind of refusal.
    pub(super) fn warn(&self, refusal: Refusal, message: impl Display) {
        self.warn_once(refusal as u32, &message);
    }

    pub(super) fn warn_of_key(&self, problem: KeyProblem) {
        match problem {
            KeyProblem::LocalOnly(_) => self.warn_once(u32::BITS - 1, &problem),
            KeyProblem::Refused(refusal, _) => self.warn(refusal, problem),
        }
    }

    pub(super) fn warn_of_other_items(&self) {
        let message = "a run left some items out and returned others, so no absence is cached: \
                       key the map by the items as they were given, not as the origin spells them";
        self.warn_once(u32::BITS - 2, &message);
    }

    /// Room for one more refresh on the caller's runtime.
    pub(super) fn try_refresh(&self) -> Option<OwnedSemaphorePermit> {
        let (id, mut runtimes) = (
            driver::callers_runtime().id(),
            locked(self.refreshes.lock()),
        );
        let room = runtimes
            .get(&id)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let room = Arc::new(Semaphore::new(MAX_REFRESHES));
                runtimes.retain(|_, room| room.strong_count() > 0);
                runtimes.insert(id, Arc::downgrade(&room));
                room
            });
        room.try_acquire_owned().ok()
    }

    pub(super) fn stats(&self) -> FunctionStats {
        self.counters.snapshot(&self.name, self.flights.len())
    }

    /// Notes an instance, and returns whether it is the first to clash with another.
    pub(super) fn enrol(&self, identity: &Identity) -> bool {
        let mut members = locked(self.members.lock());
        let clash = members
            .iter()
            .any(|&(_, variant)| variant == identity.variant);
        let rival = (members.iter().copied())
            .find(|&(place, variant)| place != identity.place || variant == identity.variant);
        members.push((identity.place, identity.variant));
        drop(members);
        if let Some((first, _)) = rival {
            let consequence = if clash {
                "their values stay out of Redis"
            } else {
                "invalidating one invalidates both"
            };
            tracing::warn!(
                target: "stampede",
                function = &*self.name, first, second = identity.place,
                "two functions have one name, so {consequence}: give each a `name` of its own",
            );
        }
        clash && !self.contested.swap(true, SeqCst)
    }

    fn configure(&self, change: impl FnOnce()) {
        let _one_at_a_time = locked(self.members.lock());
        change();
        let overridden = self.is_overridden.load(SeqCst);
        let half = offset(self.offline_ttl.get().since(Time::default()) / 2);
        self.unchecked_for
            .set(if overridden { Time::MIN } else { half });
    }

    fn warn_once(&self, kind: u32, message: &dyn Display) {
        if self.warned.fetch_or(1 << kind, Relaxed) & 1 << kind == 0 {
            tracing::warn!(target: "stampede", function = &*self.name, "{message}");
        }
    }
}

impl Instance {
    pub(super) fn new(number: u16, function: Arc<FunctionState>, identity: &Identity) -> Self {
        let codec = identity.codec.clone();
        Self {
            function,
            number,
            tier: identity.tier,
            variant: identity.variant,
            arguments: identity.arguments,
            outliner: Mutex::default(),
            weigher: codec
                .clone()
                .map(|codec| codec as _)
                .or(identity.weigher.clone()),
            codec,
            comparer: identity.comparer.clone(),
            migration: identity.migration.clone(),
            pool: Pool::default(),
            found_last: AtomicBool::new(false),
            largest_value: AtomicUsize::new(0),
        }
    }
}

//! The copies of all functions, under one limit.
//!
//! Reads take no lock. Every change happens under the lock of the eviction queues, which keeps the
//! count of bytes exact. The map frees an item only when the last guard that could see it is
//! dropped, and each guard here outlives the lock, so a value's `Drop` never runs under it.

use std::hash::BuildHasherDefault;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use seize::{Collector, Guard, LocalGuard};

use super::eviction::{QueueEntry, Queues};
use super::key::{HashedKey, KeyHash, KeyRef, PassThrough};
use super::{CachedItem, Invalidations, MapKey, NewItem};
use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::model::value::AnyValue;

/// What an item costs beside its value: its entry in the map, its share of the map's table, its
/// slot in a queue, and the allocator's slack.
const BOOKKEEPING: usize = size_of::<(MapKey, CachedItem)>() + size_of::<QueueEntry>() + 32;

/// The same for a value that has an allocation of its own.
const ALLOCATION: usize = 32;

/// The map frees items in batches. One this heavy does not wait for its batch.
const HEAVY: u32 = 16 * 1024;

/// An item is looked at this often, in case it was invalidated or replaced by a shorter-lived one.
const ROUTINE_CHECK: Duration = Duration::from_secs(30);

/// A map whose keys come and go replaces its table again and again, and glibc keeps the largest that each
/// thread has freed. So the keys are spread over this many maps, whose tables are small.
const SHARDS: usize = 32;

type Shard = papaya::HashMap<MapKey, CachedItem, BuildHasherDefault<PassThrough>>;

pub(crate) struct Memory {
    shards: [Shard; SHARDS],
    /// Frees what is removed from any shard.
    collector: Arc<Collector>,
    limit: usize,
    queues: Mutex<Queues>,
}

/// Half seconds, which is how finely the sweep tells times apart.
fn tick(time: Time) -> u32 {
    (time.since(Time::default()).as_millis() / 500) as u32
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        let collector = Arc::new(Collector::new());
        let shard = |_| {
            let builder = papaya::HashMap::builder().hasher(BuildHasherDefault::new());
            // A small table is copied in a moment, and the old one is then freed. Reads never wait for that.
            let builder = builder.resize_mode(papaya::ResizeMode::Blocking);
            builder.shared_collector(collector.clone()).build()
        };
        Self {
            shards: std::array::from_fn(shard),
            collector,
            limit,
            queues: Mutex::default(),
        }
    }

    /// The bytes and the number of items in use.
    pub fn usage(&self) -> (usize, usize) {
        let queues = locked(self.queues.lock());
        (queues.bytes, queues.items)
    }

    #[inline]
    pub fn read<T>(
        &self,
        key: KeyRef<'_>,
        read: impl FnOnce(&CachedItem) -> Option<T>,
    ) -> Option<T> {
        let key = key.hashed();
        let shard = self.shard(key.hash);
        shard.get(&key, &shard.guard()).and_then(read)
    }

    /// Keeps a value, unless it has been invalidated or a later load's is there. `false` if it could
    /// never fit.
    pub fn insert(&self, key: &MapKey, new: &NewItem<'_>, invalidations: &Invalidations) -> bool {
        let allocated = matches!(new.cached.value, AnyValue::Shared(_));
        let overhead = BOOKKEEPING + key.heap_size() + usize::from(allocated) * ALLOCATION;
        let mut item = CachedItem::new(new, overhead);
        let weight = item.weight;
        if weight as usize > self.limit || weight == u32::MAX {
            self.remove(key, new, invalidations);
            return false;
        }

        let hashed @ HashedKey { hash, .. } = key.as_ref().hashed();
        let ((guard, mut queues), shard) = (self.lock(), self.shard(hash));
        let old = shard.get(&hashed, &guard);
        // Checked under the lock, or an invalidated item could replace its own successor.
        if invalidations
            .effect(new.cached.checked, new.scopes)
            .voids_load()
            || old.is_some_and(|old| outranks(old, new, invalidations))
        {
            return true;
        }
        match old {
            Some(old) => {
                item.inherit(old);
                queues.bytes -= old.weight as usize;
            }
            None => {
                let expiry = &new.cached.expiry;
                let due = tick(expiry.kept.min(expiry.loaded + ROUTINE_CHECK));
                queues.admit(QueueEntry { hash, weight, due });
            }
        }
        queues.bytes += weight as usize;
        shard.insert(key.clone(), item, &guard);

        // A replaced item may be the only one that this thread frees for a long time.
        let mut flush = old.is_some();
        queues.shrink_to(self.limit, |hash, may_keep| {
            let freed = self.remove_if(hash, &guard, |item| !(may_keep && item.decay()));
            flush |= freed >= Some(HEAVY);
            freed
        });
        drop(queues);
        if flush {
            guard.flush();
        }
        true
    }

    /// Drops the key's value, unless a load later than that of `newer` stored it.
    pub fn remove(&self, key: &MapKey, newer: &NewItem<'_>, invalidations: &Invalidations) {
        let shard = self.shard(key.as_ref().hash_value());
        let (guard, mut queues) = self.lock();
        if let Some(old) = shard.get(key, &guard)
            && !outranks(old, newer, invalidations)
        {
            queues.bytes -= old.weight as usize;
            shard.insert(key.clone(), old.tombstone(), &guard);
            drop(queues);
            guard.flush();
        }
    }

    /// Releases the items that have ended, in steps that hold the lock and the thread briefly.
    /// `end` tells when an item does. Unless `all`, an invalidated one waits for its routine check.
    pub async fn sweep(&self, now: Time, all: bool, end: impl Fn(&MapKey, &CachedItem) -> Time) {
        let (mut next, mut chunks) = (Some(0), 0);
        while let Some(index) = next {
            next = self.sweep_chunk(index, now, all, &end);
            chunks += 1;
            // The index stays where a chunk was emptied, which is the slow case.
            if next == Some(index) || chunks % 8 == 0 {
                tokio::task::yield_now().await;
            }
        }
    }

    fn sweep_chunk(
        &self,
        index: usize,
        now: Time,
        all: bool,
        end: &impl Fn(&MapKey, &CachedItem) -> Time,
    ) -> Option<usize> {
        let ((guard, mut queues), current) = (self.lock(), tick(now));
        let next = queues.sweep(index, |slot| {
            if !all && slot.due > current {
                return None;
            }
            let found = self
                .shard(slot.hash)
                .get_key_value(&KeyHash(slot.hash), &guard);
            let end = found.map_or(now, |(key, item)| end(key, item));
            slot.due = tick(end.min(now + ROUTINE_CHECK));
            (end <= now).then(|| self.remove_if(slot.hash, &guard, |_| true))?
        });
        drop(queues);
        guard.flush();
        next
    }

    /// The guard is taken last, since nothing that others remove is freed while it lives. Bind the two
    /// in this order, so that it is also dropped last.
    fn lock(&self) -> (LocalGuard<'_>, MutexGuard<'_, Queues>) {
        let queues = locked(self.queues.lock());
        (self.collector.enter(), queues)
    }

    /// It goes by bits that the map itself does not use.
    #[inline]
    fn shard(&self, hash: u64) -> &Shard {
        &self.shards[(hash >> 48) as usize % SHARDS]
    }

    /// The weight that was freed, or `None` if the item stays.
    fn remove_if(
        &self,
        hash: u64,
        guard: &impl Guard,
        test: impl Fn(&CachedItem) -> bool,
    ) -> Option<u32> {
        let removed = self
            .shard(hash)
            .remove_if(&KeyHash(hash), |_, item| test(item), guard);
        Some(removed.ok()?.map_or(0, |(_, item)| item.weight))
    }
}

/// Whether `old` is from a later load than `new`, and still fresh.
fn outranks(old: &CachedItem, new: &NewItem<'_>, invalidations: &Invalidations) -> bool {
    old.rank.is_after(new.rank)
        && old
            .revalidate(invalidations, new.scopes.function, || new.trust)
            .is_some_and(|expiry| !expiry.expired && expiry.fresh > new.cached.confirmed)
}

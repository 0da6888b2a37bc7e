//! The copies kept in process, under one limit for all functions.
//!
//! Each function has a [`Shelf`] that is read without a lock. Every change to any shelf happens
//! under the one lock of [`Memory`], which keeps the count of bytes exact.

mod eviction;
mod item;
mod key;
mod shelf;

use std::sync::{Arc, Mutex};

use self::eviction::{Place, Queues};
pub(crate) use self::item::{Held, Item, Rank, Status};
pub(crate) use self::key::WholeKey;
use self::shelf::AnyShelf;
pub(crate) use self::shelf::Shelf;
use crate::clock::Time;
use crate::sync::locked;

/// What an item costs beside its own struct: its place in a queue, its slot in a hash table, and
/// the slack of those and of the allocator.
const BOOKKEEPING: usize = 304;

/// The same for the fence of its address, and for that of each tag, which may be its alone.
const FENCE: usize = 160;

pub(crate) struct Memory {
    limit: usize,
    queues: Mutex<Queues>,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            queues: Mutex::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The bytes and the number of items in use.
    pub fn usage(&self) -> (usize, usize) {
        let queues = locked(self.queues.lock());
        (queues.bytes, queues.items)
    }

    /// Keeps `item` unless a later load's is there. `false` if it could never fit.
    pub fn put<V: Send + Sync + 'static>(
        &self,
        shelf: &Arc<Shelf<V>>,
        key: &WholeKey,
        mut item: Item<V>,
    ) -> bool {
        // The map and the queue each hold the key.
        let spilled = 2 * key.heap_size();
        let overhead = size_of::<(WholeKey, Item<V>)>()
            + BOOKKEEPING
            + spilled
            + FENCE * (1 + item.status.stamp.tags());
        item.status.weight = item.status.weight.saturating_add(overhead);
        let Status { weight, rank, .. } = item.status;
        if weight > self.limit {
            self.remove(shelf, key, rank);
            return false;
        }

        let mut queues = locked(self.queues.lock());
        // Checked under the lock, or an invalidated item could replace its own successor.
        if !item.status.stamp.is_intact() {
            return true;
        }
        match shelf.read(key.borrowed(), |old| {
            (old.status.outranks(rank), item.status.succeed(&old.status))
        }) {
            Some((true, _)) => return true,
            Some((false, replaced)) => queues.bytes -= replaced,
            None => {
                item.status.place =
                    queues.admit(Place::new(shelf.clone(), key.clone(), &item.status));
            }
        }
        queues.bytes += weight;
        shelf.insert(key.clone(), item);
        queues.shrink_to(self.limit);
        true
    }

    /// Drops the key's item unless a load later than `rank` stored it.
    pub fn remove<V: Send + Sync>(&self, shelf: &Shelf<V>, key: &WholeKey, rank: Rank) {
        let mut queues = locked(self.queues.lock());
        let freed = shelf.remove_if(key, &mut |status| !status.outranks(rank));
        queues.note_removal(freed);
    }

    /// Releases the items that are past their life or invalidated, in steps that hold the lock
    /// and the thread briefly. Unless `all`, an invalidated item waits for its next routine look.
    pub async fn sweep(&self, now: Time, all: bool) {
        let mut cursor = Some(0);
        while let Some(start) = cursor {
            cursor = locked(self.queues.lock()).sweep(start, now, all);
            tokio::task::yield_now().await;
        }
    }
}

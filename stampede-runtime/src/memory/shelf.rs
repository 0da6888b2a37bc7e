//! One function's items. Reading takes no lock and writes nothing that another core reads.

use super::{Item, Status, WholeKey};

/// The map frees what it has dropped in batches. An item this heavy does not wait for its batch.
const HEAVY: usize = 16 * 1024;

pub(crate) struct Shelf<V>(papaya::HashMap<WholeKey, Item<V>, foldhash::fast::RandomState>);

/// A shelf as eviction sees it, whatever its type of value.
pub(super) trait AnyShelf: Send + Sync {
    /// Removes the key's item if `test` says so, and returns its weight.
    fn remove_if(&self, key: &WholeKey, test: &mut dyn FnMut(&Status) -> bool) -> Option<usize>;

    /// Frees the items that this thread has removed, as soon as no reader holds them.
    fn flush(&self);
}

impl<V> Shelf<V> {
    pub fn new() -> Self {
        Self(papaya::HashMap::default())
    }

    #[inline]
    pub fn read<T>(&self, key: WholeKey<&[u8]>, read: impl FnOnce(&Item<V>) -> T) -> Option<T> {
        self.0.get(&key, &self.0.guard()).map(read)
    }

    pub(super) fn insert(&self, key: WholeKey, item: Item<V>) {
        let guard = self.0.guard();
        // A replaced item may be the only one that this thread drops for a long time.
        if self.0.insert(key, item, &guard).is_some() {
            papaya::Guard::flush(&guard);
        }
    }
}

impl<V: Send + Sync> AnyShelf for Shelf<V> {
    fn remove_if(&self, key: &WholeKey, test: &mut dyn FnMut(&Status) -> bool) -> Option<usize> {
        let guard = self.0.guard();
        let (_, item) = self
            .0
            .remove_if(key, |_, item| test(&item.status), &guard)
            .ok()??;
        if item.status.weight >= HEAVY {
            papaya::Guard::flush(&guard);
        }
        Some(item.status.weight)
    }

    fn flush(&self) {
        papaya::Guard::flush(&self.0.guard());
    }
}

//! One function's items. Reading takes no lock and writes nothing that another core reads.

use std::any::Any;
use std::sync::Arc;

use super::{AnyItem, Item, Memory, Status, WholeKey};
use crate::erased::{AnyValue, Value};

/// The map frees what it has dropped in batches. An item this heavy does not wait for its batch.
const HEAVY: usize = 16 * 1024;

/// It holds values inline, so that a hit follows no pointer to one.
pub(crate) struct Shelf<V>(papaya::HashMap<WholeKey, Item<V>, foldhash::fast::RandomState>);

/// A shelf, whatever its type of value.
pub(crate) trait AnyShelf: Any + Send + Sync {
    fn visit(&self, key: &WholeKey, visit: &mut dyn FnMut(&dyn AnyItem));

    /// Keeps a copy of `value` unless a later load's is there. `false` if it could never fit.
    fn put_copy(
        self: Arc<Self>,
        memory: &Memory,
        key: &WholeKey,
        value: &AnyValue,
        status: Status,
    ) -> bool;

    /// Removes the key's item if `test` says so, and returns its weight.
    fn remove_if(&self, key: &WholeKey, test: &mut dyn FnMut(&Status) -> bool) -> Option<usize>;

    /// Frees the items that this thread has removed, as soon as no reader holds them.
    fn flush(&self);
}

impl dyn AnyShelf {
    #[inline]
    pub fn of<V: Value>(&self) -> &Shelf<V> {
        let shelf: &dyn Any = self;
        shelf.downcast_ref().expect("a shelf has one type of value")
    }

    pub fn look<T>(&self, key: &WholeKey, look: impl FnOnce(&dyn AnyItem) -> T) -> Option<T> {
        let (mut look, mut seen) = (Some(look), None);
        self.visit(key, &mut |item| seen = look.take().map(|look| look(item)));
        seen
    }
}

impl<V> Shelf<V> {
    pub fn new() -> Self {
        Self(papaya::HashMap::default())
    }

    #[inline]
    pub fn read<T>(&self, key: WholeKey<&[u8]>, read: impl FnOnce(&Item<V>) -> T) -> Option<T> {
        self.0.get(&key, &self.0.guard()).map(read)
    }

    fn insert(&self, key: WholeKey, item: Item<V>) {
        let guard = self.0.guard();
        // A replaced item may be the only one that this thread drops for a long time.
        if self.0.insert(key, item, &guard).is_some() {
            papaya::Guard::flush(&guard);
        }
    }
}

impl<V: Value> AnyShelf for Shelf<V> {
    fn visit(&self, key: &WholeKey, visit: &mut dyn FnMut(&dyn AnyItem)) {
        self.read(key.borrowed(), |item| visit(item));
    }

    fn put_copy(
        self: Arc<Self>,
        memory: &Memory,
        key: &WholeKey,
        value: &AnyValue,
        status: Status,
    ) -> bool {
        // Cloned before the memory's lock is taken, and if it is not kept, dropped after.
        let mut copy = Some(value.get::<V>().clone());
        let size = size_of::<(WholeKey, Item<V>)>();
        memory.put(self.clone(), key, status, size, &mut |status| {
            if let Some(value) = copy.take() {
                self.insert(key.clone(), Item { value, status });
            }
        })
    }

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

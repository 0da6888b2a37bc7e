//! Where calls for single items leave their keys until one of them runs the body for all.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Mutex;

use tokio::sync::oneshot;

use crate::base::sync::locked;
use crate::local::MapKey;

/// The call's other arguments, and whether it is queued for a permit.
type Group = (MapKey, bool);

/// One instance's offers. They are `Any` because each holds a call, which holds the instance.
#[derive(Default)]
pub(super) struct Pool(Mutex<PoolState>);

#[derive(Default)]
struct PoolState {
    next_number: u64,
    groups: foldhash::HashMap<Group, BTreeMap<u64, Offered>>,
}

struct Offered {
    item_hash: u64,
    content: Box<dyn Any + Send>,
    _taken: oneshot::Sender<()>,
}

/// Dropping it withdraws the offer.
pub(super) struct Offer<'a> {
    pool: &'a Pool,
    group: Group,
    number: u64,
}

impl Pool {
    /// The receiver resolves when the offer has been taken.
    pub fn offer(
        &self,
        group: Group,
        item_hash: u64,
        content: impl Any + Send,
    ) -> (Offer<'_>, oneshot::Receiver<()>) {
        let (mut state, (sender, taken)) = (locked(self.0.lock()), oneshot::channel());
        state.next_number += 1;
        let (number, content) = (state.next_number, Box::new(content));
        let offered = Offered {
            item_hash,
            content,
            _taken: sender,
        };
        state
            .groups
            .entry(group.clone())
            .or_default()
            .insert(number, offered);
        (
            Offer {
                pool: self,
                group,
                number,
            },
            taken,
        )
    }
}

impl Offer<'_> {
    /// How many offers its group has.
    pub fn group_size(&self) -> usize {
        locked(self.pool.0.lock())
            .groups
            .get(&self.group)
            .map_or(0, BTreeMap::len)
    }

    /// This offer and then the oldest others, up to `most` in all. None, if another caller has taken this one.
    ///
    /// A body returns a map, in which equal items would be one. So no two of these have equal hashes.
    pub fn take<T: Any>(&self, most: usize) -> Vec<T> {
        let mut state = locked(self.pool.0.lock());
        let Some(group) = state
            .groups
            .get_mut(&self.group)
            .filter(|it| it.contains_key(&self.number))
        else {
            return Vec::new();
        };
        let mut hashes = foldhash::HashSet::default();
        let in_order = [&self.number].into_iter().chain(group.keys()).copied();
        let numbers: Vec<_> = in_order
            .filter(|it| hashes.insert(group[it].item_hash))
            .take(most)
            .collect();
        let taken = numbers
            .iter()
            .filter_map(|number| group.remove(number)?.content.downcast().ok());
        taken.map(|content| *content).collect()
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let mut state = locked(self.pool.0.lock());
        let Some(group) = state.groups.get_mut(&self.group) else {
            return;
        };
        let withdrawn = group.remove(&self.number);
        if group.is_empty() {
            state.groups.remove(&self.group);
        }
        drop((state, withdrawn));
    }
}

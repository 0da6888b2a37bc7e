//! Which loads in this process cannot end before a nested call does.
//!
//! They are the loads that it was called from, those whose own nested calls wait for one of these,
//! and so on. The call may run on any of their permits, and must not wait for any of them.

use std::sync::{Arc, Mutex, Weak};

use futures_util::future::select_all;
use tokio::sync::Notify;

use super::limiter::HeldPermit;
use crate::base::digest::Digest;
use crate::base::sync::locked;

/// One run of a body, or a leader that is queued for the permit to run one.
pub(crate) struct RunningLoad {
    /// The scope of its function.
    function: Digest,
    pub(super) permits: Vec<Weak<HeldPermit>>,
    /// The run that it was called from, if that waits for it.
    outer: Option<Arc<RunningLoad>>,
    waits: Mutex<NestedWaits>,
    changed: Notify,
}

/// Shows, for as long as it lives, that a nested call of this load waits for another.
pub(super) struct NestedWait(pub Arc<RunningLoad>);

#[derive(Clone, Default)]
pub(super) struct NestedWaits {
    list: Vec<Weak<NestedWait>>,
    added: u64,
}

/// A load and those that wait for it, as they were when this was made.
pub(super) struct WaitingLoads {
    /// Each with the count of waits that had been added to it.
    loads: Vec<(Arc<RunningLoad>, u64)>,
    addresses: foldhash::HashSet<usize>,
}

impl NestedWaits {
    pub fn add(&mut self, wait: &Arc<NestedWait>) {
        let (list, wait) = (&mut self.list, Arc::downgrade(wait));
        if list.last().is_some_and(|last| last.ptr_eq(&wait)) {
            return;
        }
        if list.len() == list.capacity() {
            list.retain(|wait| wait.strong_count() > 0);
        }
        list.push(wait);
        self.added += 1;
    }

    pub fn live(&self) -> impl Iterator<Item = Arc<NestedWait>> {
        self.list.iter().filter_map(Weak::upgrade)
    }
}

impl RunningLoad {
    pub(super) fn new(
        function: Digest,
        permits: Vec<Weak<HeldPermit>>,
        outer: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            function,
            permits,
            outer: outer.cloned(),
            waits: Mutex::default(),
            changed: Notify::new(),
        })
    }

    /// This load, the one that it was called from, and so on.
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |load| load.outer.as_deref())
    }

    pub(super) fn is_within(&self, function: Digest) -> bool {
        self.chain().any(|load| load.function == function)
    }

    pub(super) fn add_wait(&self, wait: &Arc<NestedWait>) {
        locked(self.waits.lock()).add(wait);
        self.changed.notify_waiters();
    }
}

impl WaitingLoads {
    pub fn find(load: &Arc<RunningLoad>) -> Self {
        let (mut loads, mut next) = (Vec::new(), vec![load.clone()]);
        let mut addresses = foldhash::HashSet::default();
        while let Some(load) = next.pop() {
            if addresses.insert(Arc::as_ptr(&load).addr()) {
                let waits = locked(load.waits.lock()).clone();
                next.extend(waits.live().map(|wait| wait.0.clone()));
                next.extend(load.outer.clone());
                loads.push((load, waits.added));
            }
        }
        Self { loads, addresses }
    }

    pub fn contains(&self, load: &Arc<RunningLoad>) -> bool {
        self.addresses.contains(&Arc::as_ptr(load).addr())
    }

    pub fn permits(&self) -> impl Iterator<Item = &Weak<HeldPermit>> {
        self.loads.iter().flat_map(|(load, _)| &load.permits)
    }

    /// Resolves when there may be more.
    pub async fn changed(&self) {
        let changes = self.loads.iter().map(|(load, seen)| {
            Box::pin(async move {
                let changed = load.changed.notified();
                if locked(load.waits.lock()).added == *seen {
                    changed.await;
                }
            })
        });
        select_all(changes.collect::<Vec<_>>()).await;
    }
}

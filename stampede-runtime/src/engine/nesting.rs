//! Who waits for whom in this process. It is the one answer to "could this wait for ever?"
//!
//! A call holds up the load that it was made in, the loads whose nested calls wait for that one, and so on.
//! If one of those has a permit, the call may borrow one. If one has a key that the call wants, the
//! call must not wait for that key.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::select_all;
use tokio::sync::Notify;

use super::limiter::Permit;
use crate::base::clock::{Clock, Time};
use crate::base::sync::locked;

/// One run of a body, or a leader that waits for a lock or a permit before it can run one.
pub(crate) struct RunningLoad {
    /// The run that it was called from, if that waits for it.
    outer: Option<Arc<RunningLoad>>,
    permit: Option<Weak<Permit>>,
    /// When it began, if it has several keys. Each of those then waits for the inputs of all.
    pub(super) several_keys_since: Option<Time>,
    /// How many [`NestedCall`]s it has.
    calls: AtomicUsize,
    waits: Mutex<NestedWaits>,
    changed: Notify,
}

/// A call in a load's body that memory could not answer. When the last one ends, the body is back at work.
pub(super) struct NestedCall(Option<Arc<RunningLoad>>);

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
        outer: Option<&Arc<Self>>,
        permit: Option<&Arc<Permit>>,
        several_keys_since: Option<Time>,
    ) -> Arc<Self> {
        Arc::new(Self {
            outer: outer.cloned(),
            permit: permit.map(Arc::downgrade),
            several_keys_since,
            calls: AtomicUsize::new(0),
            waits: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub(super) fn permit(&self) -> Option<Arc<Permit>> {
        self.permit.as_ref()?.upgrade()
    }

    /// Lends the permits that pass `test`: its own, that of the load that it was called from, and so on.
    /// Returns whether any of those has a permit at all.
    pub(super) fn lend_permits(&self, test: impl Fn(&Permit) -> bool) -> bool {
        let chain = std::iter::successors(Some(self), |load| load.outer.as_deref());
        // A load in a task of its own can outlive the call that began it.
        let waiting = chain.take_while(|load| load.calls.load(SeqCst) > 0);
        let mut has_permit = false;
        for permit in waiting.filter_map(Self::permit) {
            has_permit = true;
            if test(&permit) {
                permit.lend();
            }
        }
        has_permit
    }

    pub(super) fn add_wait(&self, wait: &Arc<NestedWait>) {
        locked(self.waits.lock()).add(wait);
        self.changed.notify_waiters();
    }

    /// Resolves at the time that `due` gives for the loads that wait for this one. It is asked again when they change.
    pub(super) async fn until(
        self: &Arc<Self>,
        clock: &Clock,
        due: impl Fn(&WaitingLoads) -> Time,
    ) {
        loop {
            let waiting = WaitingLoads::find(self);
            let due = due(&waiting);
            if due <= clock.now() {
                return;
            }
            // A load that stops waiting does not say so, and is seen to have gone at the next look.
            clock.until(due, waiting.changed()).await;
        }
    }
}

impl NestedCall {
    pub fn new(outer: &Arc<RunningLoad>) -> Self {
        outer.calls.fetch_add(1, SeqCst);
        Self(Some(outer.clone()))
    }

    pub fn outer(&self) -> &Arc<RunningLoad> {
        self.0.as_ref().expect("it has not ended")
    }

    /// Waits until the body has its permit back, unless it goes on waiting for other calls. After a failure it
    /// may drop those.
    pub async fn end(mut self, has_failed: bool) {
        let outer = self.outer();
        let leave_to_others = |calls| (calls > 1 && !has_failed).then(|| calls - 1);
        if outer
            .calls
            .fetch_update(SeqCst, SeqCst, leave_to_others)
            .is_ok()
        {
            self.0 = None;
        } else if let Some(permit) = outer.permit().filter(|permit| permit.is_lent()) {
            Box::pin(permit.take_back()).await;
            if outer.calls.load(SeqCst) > 1 {
                permit.lend();
            }
        }
    }
}

impl Drop for NestedCall {
    /// A call that is cancelled, or that holds its own body's error, cannot wait for the permit.
    fn drop(&mut self) {
        if let Some(outer) = &self.0
            && outer.calls.fetch_sub(1, SeqCst) == 1
        {
            outer.permit().inspect(|permit| permit.seize());
        }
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

    /// The load itself comes first.
    pub fn iter(&self) -> impl Iterator<Item = &RunningLoad> {
        self.loads.iter().map(|(load, _)| &**load)
    }

    /// Resolves when there may be more.
    async fn changed(&self) {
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

//! Invalidations that have yet to reach Redis. The queue is bounded, and forgets none.

use std::collections::{HashSet, VecDeque};

use tokio::sync::oneshot;

use crate::base::digest::Digest;
use crate::model::invalidation::{Change, Invalidation, function_scope};
use crate::redis::format::Reason;

const CAPACITY: usize = 1_000_000;

/// The most that are sent together.
const BATCH: usize = 1000;

/// The error is the cause, for people.
pub(super) type Receipt = oneshot::Receiver<Result<(), String>>;

pub(super) struct Queued {
    pub invalidation: Invalidation,
    /// Its entry or version is yet to be changed in Redis.
    pub delete: bool,
    pub reason: Reason,
}

pub(super) struct Outbox {
    namespace: Digest,
    /// Each with its serial number.
    queue: VecDeque<(u64, Queued)>,
    added: u64,
    /// The last serial number that is late, and the last whose sender has been told so.
    late_until: u64,
    given_up_until: u64,
    /// Each is answered once its last serial number has been sent.
    senders: VecDeque<Waiter>,
}

struct Waiter {
    first: u64,
    last: u64,
    /// Why a node has missed one of its deletions.
    missed: Option<String>,
    receipt: oneshot::Sender<Result<(), String>>,
}

impl Outbox {
    pub fn new(namespace: Digest) -> Self {
        Self {
            namespace,
            queue: VecDeque::new(),
            added: 0,
            late_until: 0,
            given_up_until: 0,
            senders: VecDeque::new(),
        }
    }

    /// Also returns a warning if the queue had to be widened.
    pub fn push(&mut self, items: impl Iterator<Item = Queued>) -> (Receipt, Option<&'static str>) {
        let first = self.added + 1;
        for item in items {
            self.added += 1;
            self.queue.push_back((self.added, item));
        }
        let (sender, receipt) = oneshot::channel();
        self.senders.push_back(Waiter {
            first,
            last: self.added,
            missed: None,
            receipt: sender,
        });
        (
            receipt,
            (self.queue.len() > CAPACITY)
                .then(|| self.widen())
                .flatten(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether Redis lacks an invalidation that this process no longer waits for. It must not be
    /// read until it has them all.
    pub fn has_late(&self) -> bool {
        self.queue
            .front()
            .is_some_and(|(serial, _)| *serial <= self.late_until)
    }

    pub fn has_senders(&self) -> bool {
        !self.senders.is_empty()
    }

    /// Tells the senders that the invalidations up to this serial number will be late.
    pub fn give_up(&mut self, serial: u64, cause: &str) {
        self.given_up_until = serial.min(self.added);
        self.late_until = self.late_until.max(self.given_up_until);
        let done = self.senders.partition_point(|it| it.last <= serial);
        for sender in self.senders.drain(..done) {
            drop(sender.receipt.send(Err(cause.to_owned())));
        }
    }

    /// The next whose senders still wait, and the serial number for `give_up`. They are late from now, so that a
    /// node which is repaired meanwhile is not used without them.
    pub fn next_to_give_up(&mut self) -> (Vec<(u64, Queued)>, u64) {
        let batch = self.batch_after(self.given_up_until);
        let last = batch.last().map_or(self.added, |(serial, _)| *serial);
        self.late_until = self.late_until.max(last);
        (batch, last)
    }

    /// Marks all that is queued as late, and lets the senders go on waiting.
    pub fn mark_late(&mut self) {
        self.late_until = self.added;
    }

    /// The next to send after this serial number, each with its own. They stay queued until they are `sent`.
    pub fn batch_after(&self, serial: u64) -> Vec<(u64, Queued)> {
        let first = self.queue.partition_point(|(queued, _)| *queued <= serial);
        let copy = |(serial, item): &(u64, Queued)| {
            let (late, mut invalidation) = (*serial <= self.late_until, item.invalidation.clone());
            // An `expire` that came late would start its stale window late.
            if late && invalidation.change == Change::Expire {
                invalidation.change = Change::Invalidate;
            }
            let delete = item.delete || late;
            (
                *serial,
                Queued {
                    invalidation,
                    delete,
                    ..*item
                },
            )
        };
        self.queue.range(first..).take(BATCH).map(copy).collect()
    }

    /// `missed` has the serial numbers of the deletions that a node has missed, each with the cause.
    pub fn sent(&mut self, serial: u64, missed: &[(u64, String)]) {
        self.queue
            .drain(..self.queue.partition_point(|(queued, _)| *queued <= serial));
        for (serial, cause) in missed {
            let index = self.senders.partition_point(|it| it.last < *serial);
            if let Some(sender) = self.senders.get_mut(index).filter(|it| it.first <= *serial) {
                sender.missed = Some(cause.clone());
            }
        }
        let done = self.senders.partition_point(|it| it.last <= serial);
        for sender in self.senders.drain(..done) {
            drop(sender.receipt.send(sender.missed.map_or(Ok(()), Err)));
        }
    }

    /// Makes room: by dropping repeats, or else by replacing keys with their functions, or else by
    /// replacing everything with the namespace.
    fn widen(&mut self) -> Option<&'static str> {
        let steps = [None, Some("the functions concerned"), Some("the namespace")];
        let mut items: Vec<_> = self.queue.drain(..).map(|(_, item)| item).collect();
        let step = steps.iter().position(|&step| {
            let (mut seen, mut last_function) = (HashSet::new(), None);
            items.retain_mut(|item| {
                let invalidation = &mut item.invalidation;
                if step == steps[2] {
                    *invalidation = Invalidation::of_scope(self.namespace);
                } else if let Some(name) = invalidation
                    .function
                    // A repeat may have only as much of its function's name as a key shows.
                    .take_if(|_| step.is_some() && item.reason == Reason::New)
                {
                    if last_function.as_ref() == Some(&name) {
                        return false;
                    }
                    *invalidation = Invalidation::of_scope(function_scope(self.namespace, &name));
                    last_function = Some(name);
                }
                (invalidation.change, item.delete) = (Change::Invalidate, true);
                seen.insert(invalidation.scope)
            });
            items.len() < CAPACITY / 10 * 9
        });
        // New serial numbers, so that a batch on its way confirms none of these.
        self.queue.extend((self.added + 1..).zip(items));
        self.added += self.queue.len() as u64;
        self.senders
            .iter_mut()
            .for_each(|sender| sender.last = self.added);
        if self.late_until > 0 {
            self.late_until = self.added;
        }
        steps[step?]
    }
}

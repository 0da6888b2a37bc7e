//! Applying invalidations as they arrive, and queueing again those that Redis has lost.

use std::collections::VecDeque;
use std::time::Duration;

use super::Connection;
use super::log::{Lost, LostInvalidation};
use super::outbox::{Queued, Receipt};
use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::model::invalidation::{Change, Invalidation};
use crate::redis::format::{LogEntry, Message, Position, Reason};
use crate::redis::transport::{Health, Node, Subscription};

/// Past this many messages of an unknown log, further ones are applied at once.
const MAX_HELD: usize = 10_000;

/// The processes that find one rollback report it within this time of each other.
const SAME_ROLLBACK: Duration = Duration::from_secs(5);

/// A server has 16 databases by default.
const MAX_FOREIGN_LOGS: usize = 64;

#[derive(Default)]
pub(super) struct Inbox {
    /// A message has come since the last heartbeat that found entries.
    pub has_heard: bool,
    /// When this process found, as it connected, that Redis had lost more than it remembers.
    rolled_back_at: Option<Time>,
    /// Messages of another log than ours, with their arrival. All databases of a server share its channels, so
    /// only a heartbeat can tell whether that log has replaced ours or is another fleet's.
    held: Vec<(LogEntry, Position, Time)>,
    foreign_epochs: VecDeque<u64>,
}

impl Connection {
    pub(super) fn hear(&self, text: &[u8]) {
        locked(self.inbox.lock()).has_heard = true;
        match Message::parse(text) {
            Some(Message::Wake(scope)) => self.listeners.wake(scope),
            Some(Message::Invalidation(entry, None)) => self.apply_entry(&entry),
            Some(Message::Invalidation(entry, Some(position))) => {
                let mut inbox = locked(self.inbox.lock());
                if position.epoch != self.applied.borrow().epoch {
                    if inbox.foreign_epochs.contains(&position.epoch) {
                        return;
                    } else if inbox.held.len() < MAX_HELD {
                        inbox.held.push((entry, position, self.now()));
                        return self.hurry_heartbeat();
                    }
                }
                drop(inbox);
                if self.receive(&entry, position) {
                    self.hurry_heartbeat();
                }
            }
            None if text == b"control" => self.hurry_heartbeat(),
            None => {}
        }
    }

    /// Applies every message that was published before this call. `false` if the subscription has failed.
    pub(super) async fn drain(&self, subscription: &Subscription) -> bool {
        let has_held = subscription.ping().await.is_ok();
        while let Some(text) = subscription.try_next().await {
            self.hear(&text);
        }
        has_held
    }

    /// Decides on the held messages, after a heartbeat that `began` then.
    pub(super) fn release_held(&self, began: Time, log_was_replaced: bool) {
        let mut inbox = locked(self.inbox.lock());
        let is_decided = |(_, _, arrived): &mut (_, _, Time)| log_was_replaced || *arrived < began;
        let decided: Vec<_> = inbox.held.extract_if(.., is_decided).collect();
        let ours = self.applied.borrow().epoch;
        let is_ours = |position: &Position| log_was_replaced || position.epoch == ours;
        for (_, position, _) in decided.iter().filter(|(_, position, _)| !is_ours(position)) {
            if !inbox.foreign_epochs.contains(&position.epoch) {
                inbox.foreign_epochs.truncate(MAX_FOREIGN_LOGS);
                inbox.foreign_epochs.push_front(position.epoch);
            }
        }
        drop(inbox);
        for (entry, position, _) in decided.iter().filter(|(_, position, _)| is_ours(position)) {
            self.receive(entry, *position);
        }
    }

    /// Applies an entry of the log, unless that has been done. Returns whether it shows that there
    /// are others to read.
    pub(super) fn receive(&self, entry: &LogEntry, position: Position) -> bool {
        let mut log = locked(self.log.lock());
        let is_new = log.record(entry, position, self.now());
        let (applied, behind) = (log.applied(), log.is_behind());
        drop(log);
        if is_new {
            self.apply_entry(entry);
        }
        self.applied.send_replace(applied);
        behind || position.epoch != applied.epoch
    }

    pub(super) fn apply_entry(&self, entry: &LogEntry) {
        // A process that noticed the rollback itself has read no old value since, so its copies stay.
        let is_recent = |at| self.now() < at + SAME_ROLLBACK;
        if entry.reason == Reason::Rollback
            && locked(self.inbox.lock())
                .rolled_back_at
                .is_some_and(is_recent)
        {
            self.versions.forget_all();
        } else {
            let is_own = entry.sender.0 >> 32 == self.sender.0 >> 32 && entry.reason == Reason::New;
            entry
                .invalidations
                .iter()
                .for_each(|it| self.apply(it, is_own));
        }
    }

    /// Queues invalidations that a node has lost.
    pub(super) fn resend(&self, lost: Lost, node: &Node, was_in_doubt: bool) {
        let namespace = &*self.settings.namespace;
        let queued = |reason, invalidation| Queued {
            invalidation: Invalidation {
                change: Change::Invalidate,
                ..invalidation
            },
            delete: true,
            reason,
        };
        let items = if lost.unknown {
            tracing::warn!(target: "stampede", namespace, "Redis has lost more invalidations than this process remembers, so no entry from before now is used");
            locked(self.inbox.lock()).rolled_back_at = was_in_doubt.then(|| self.now());
            vec![queued(
                Reason::Rollback,
                Invalidation::of_scope(self.namespace),
            )]
        } else if !lost.invalidations.is_empty() {
            tracing::info!(target: "stampede", namespace, "sending {} invalidations again, which Redis may have lost", lost.invalidations.len());
            let repeat = |it: LostInvalidation| queued(Reason::Repeat(it.id), it.invalidation);
            lost.invalidations.into_iter().map(repeat).collect()
        } else {
            return;
        };
        drop(self.enqueue_before_reads(items, node));
    }

    /// Keeps calls from the node and from the items' keys until the items are sent.
    pub(super) fn enqueue_before_reads(&self, items: Vec<Queued>, node: &Node) -> Receipt {
        let targets: Vec<_> = items
            .iter()
            .map(|it| self.keys.target(&it.invalidation))
            .collect();
        (items.iter()).for_each(|it| self.versions.forget(it.invalidation.scope));
        let receipt = self.enqueue(items.into_iter());
        let mut outbox = locked(self.outbox.lock());
        outbox.mark_late();
        let hold =
            |node: &Node| node.update(|it| (*it == Health::Up).then_some(Health::Recovering));
        hold(node);
        for owner in targets.iter().filter_map(|key| self.client.node_for(key)) {
            hold(&owner);
        }
        receipt
    }
}

//! What a key has learned from asking Redis for its lock, and for how long it waits for another process.

use std::cmp::Ordering;
use std::time::Duration;

use crate::base::clock::Time;
use crate::base::digest::Token;
use crate::redis::Holder;

/// How many loads of other processes may end with nothing for us before we load beside them.
/// Without this, processes would try a failing origin one at a time, however many they are.
const MAX_LOADS_WAITED_FOR: u64 = 2;

#[derive(Clone, Default)]
pub(in crate::engine) struct LockAttempt {
    pub variant_slot: u8,
    /// A value that the key has seen and cannot use.
    pub reject: Option<Token>,
    /// For either reason, it loads even if another process has the lock.
    pub is_in_cycle: bool,
    pub has_waited_enough: bool,
    pub steal_from: Option<Token>,
    pub wait: Option<LockWait>,
}

/// A wait for other processes' loads.
#[derive(Clone, Copy)]
pub(in crate::engine) struct LockWait {
    /// How many loads of the key had ended at the last request, and how many of those it has waited for.
    loads_ended: u64,
    loads_waited_for: u64,
    holder: Token,
    /// When this holder was first seen.
    pub since: Time,
    /// When to ask again, unless woken sooner.
    pub until: Time,
    /// The count of wakeups before the last request.
    pub wakeups: u64,
    pub polls: u32,
}

/// Redis's reply that another process has the lock.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Busy {
    pub holder: Holder,
    pub wakeups: u64,
    pub now: Time,
    pub patience: Duration,
}

impl LockAttempt {
    /// Builds whose types differ in a way that their shapes do not show each take a slot of their own.
    pub const VARIANT_SLOTS: u8 = 4;

    pub(super) fn try_next_slot(&mut self) -> bool {
        let has_next = self.variant_slot + 1 < Self::VARIANT_SLOTS;
        self.variant_slot += u8::from(has_next);
        has_next
    }

    pub fn bypasses(&self) -> bool {
        self.is_in_cycle || self.has_waited_enough
    }

    /// Loads that end while it queues for a permit are not ones that it has waited for.
    pub(super) fn note_queued(&mut self) {
        self.has_waited_enough = false;
        (self.wait.iter_mut()).for_each(|wait| wait.loads_ended = u64::MAX);
    }

    /// `false` if it has waited long enough, and its next request asks for more.
    pub(super) fn waits_for(
        &mut self,
        Busy {
            holder,
            wakeups,
            now,
            patience,
        }: Busy,
    ) -> bool {
        let wait = self.wait.get_or_insert(LockWait {
            loads_ended: holder.loads_ended,
            loads_waited_for: 0,
            holder: holder.token,
            since: now,
            until: now,
            wakeups,
            polls: 0,
        });
        if wait.holder != holder.token {
            (wait.holder, wait.since) = (holder.token, now);
        }
        match holder.loads_ended.cmp(&wait.loads_ended) {
            // An invalidation starts the count anew.
            Ordering::Less => wait.loads_waited_for = 0,
            Ordering::Equal => {}
            // Further ones ended while its caller was busy with other keys, and their values may have come and gone.
            Ordering::Greater => wait.loads_waited_for += 1,
        }
        wait.loads_ended = holder.loads_ended;
        if wait.loads_waited_for >= MAX_LOADS_WAITED_FOR {
            self.has_waited_enough = true;
            return false;
        }
        if wait.since + patience <= now {
            self.steal_from = Some(holder.token);
            return false;
        }
        wait.until = (wait.since + patience).min(now + holder.lease_left.min(patience / 2));
        (wait.wakeups, wait.polls) = (wakeups, wait.polls + 1);
        true
    }
}

//! When a scope has lately changed, and who changed it. A load asks the first, and a `set` the second.

use std::time::Duration;

use crate::base::clock::Time;
use crate::model::invalidation::{Author, Snapshot};

/// Changes within this fraction of `replica_lag` count as one, at the time of the last.
const BURSTS_PER_LAG: u32 = 16;

pub(super) struct Recency {
    pub changed_at: Time,
    /// The first and last time of each burst of changes within `replica_lag` of the latest.
    bursts: Vec<(Time, Time)>,
    /// The numbers and the times of its changes.
    by_operation: Latest<u64>,
    by_task: Latest<Time>,
}

/// What a `set` must not have come near.
#[derive(Clone, Copy)]
pub(crate) struct Rivals {
    pub author: Author,
    /// Another operation's change after this.
    pub operations_since: Snapshot,
    /// Another task's change after this.
    pub tasks_since: Time,
}

/// The latest mark, and the latest that anyone else has left.
#[derive(Clone, Copy)]
struct Latest<T> {
    by: u64,
    mark: T,
    other: T,
}

impl<T: Copy + Ord> Latest<T> {
    const fn new(none: T) -> Self {
        Self {
            by: 0,
            mark: none,
            other: none,
        }
    }

    fn note(&mut self, by: u64, mark: T) {
        (self.other, self.by, self.mark) = (self.not_by(by), by, mark);
    }

    fn not_by(&self, by: u64) -> T {
        if self.by == by {
            self.other
        } else {
            self.mark.max(self.other)
        }
    }
}

impl Recency {
    /// With no author, it is an earlier change of this process that has come back from Redis.
    pub fn note(&mut self, number: u64, now: Time, author: Option<Author>, lag: Duration) {
        self.changed_at = self.changed_at.max(now);
        self.bursts.retain(|&(_, last)| now < last + lag);
        match self.bursts.last_mut() {
            Some((first, last)) if now < *first + lag / BURSTS_PER_LAG => *last = self.changed_at,
            _ => self.bursts.extend((!lag.is_zero()).then_some((now, now))),
        }
        if let Some(author) = author {
            self.by_operation.note(author.operation, number);
            self.by_task.note(author.task, now);
        }
    }

    /// Anything may have changed. Every process begins with a gap, so one does not hold up a later `set`.
    pub fn note_gap(&mut self, number: u64, now: Time, lag: Duration) {
        self.note(number, now, None, lag);
        self.by_operation
            .note(Author::OTHER_PROCESS.operation, number);
    }

    pub fn changes(&self) -> impl Iterator<Item = Time> {
        self.bursts.iter().map(|&(_, last)| last)
    }

    pub fn has(&self, rivals: Rivals) -> bool {
        self.by_operation.not_by(rivals.author.operation) > rivals.operations_since.0
            || self.by_task.not_by(rivals.author.task) > rivals.tasks_since
    }
}

impl Default for Recency {
    fn default() -> Self {
        Self {
            changed_at: Time::MIN,
            bursts: Vec::new(),
            by_operation: Latest::new(0),
            by_task: Latest::new(Time::MIN),
        }
    }
}

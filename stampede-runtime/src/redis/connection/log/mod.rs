//! This process's view of the log of invalidations. It does no I/O.
//!
//! Entries arrive by message, by heartbeat and as the reply to our own append, in any order, and each
//! is applied once. They are remembered, so that those which a failover or an old snapshot takes out
//! of Redis can be sent again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use crate::base::clock::Time;
use crate::base::digest::Token;
use crate::model::invalidation::Invalidation;
use crate::redis::format::{LogEntry, Position, Reason};

/// How many entries Redis keeps. `lua/log.lua` has the same number.
const CAPACITY: u64 = 20_000;

/// How many invalidations a process remembers.
const HISTORY: usize = 100_000;

#[derive(Default)]
pub(super) struct Log {
    /// Every entry up to here has been applied.
    applied: Position,
    /// Where the last page ended.
    read_to: u64,
    /// By number, with the time at which each was applied.
    history: BTreeMap<u64, (LogEntry, Time)>,
    /// How many invalidations those entries hold.
    remembered: usize,
    /// Older entries have been forgotten.
    truncated: bool,
    /// Redis has gone back to an earlier state, and the log is being read again from this number.
    rereading_from: Option<u64>,
    /// Two entries have had one number, and the log has not been read again since.
    diverged: bool,
    lost: Lost,
}

/// What Redis answered a heartbeat with.
pub(super) struct LogPage {
    pub head: Position,
    /// The entry in the field of the number that was to be checked.
    pub checked: Option<(LogEntry, Position)>,
    pub entries: Vec<(LogEntry, Position)>,
}

/// What a heartbeat asks for.
#[derive(Clone, Copy)]
pub(super) struct Query {
    pub after: Position,
    /// A number that is known, or 0. If Redis has the same entry there, it has all before it.
    pub check: u64,
    /// The highest number that is known.
    highest: u64,
}

#[derive(Default)]
pub(super) struct LogProgress {
    pub new_entries: Vec<LogEntry>,
    /// Some entries were never seen and cannot be read.
    pub gap: bool,
    pub caught_up: bool,
}

/// What Redis has lost.
#[derive(Default)]
pub(super) struct Lost {
    pub invalidations: Vec<LostInvalidation>,
    /// It may also have lost some that this process has forgotten.
    pub unknown: bool,
}

pub(super) struct LostInvalidation {
    pub invalidation: Invalidation,
    /// The id and the number of its entry.
    pub id: Token,
    pub number: u64,
    pub is_repeat: bool,
}

impl Lost {
    fn add(&mut self, number: u64, entry: &LogEntry) {
        let lost = |invalidation| LostInvalidation {
            invalidation,
            id: entry.id(number),
            number,
            is_repeat: matches!(entry.reason, Reason::Repeat(_)),
        };
        self.invalidations
            .extend(entry.invalidations.iter().cloned().map(lost));
    }

    /// Repeating the last invalidation of a scope does for those before it.
    fn last_of_each_scope(mut self) -> Self {
        let mut seen = HashSet::new();
        self.invalidations.sort_by_key(|it| Reverse(it.number));
        self.invalidations
            .retain(|it| seen.insert(it.invalidation.scope));
        self
    }
}

impl Log {
    pub fn applied(&self) -> Position {
        self.applied
    }

    /// Without a subscription, the replies to our own appends may be from both sides of a rollback.
    /// So those entries are read again.
    pub fn query(&self, subscribed: bool) -> Query {
        let highest = self.highest();
        let (number, check) = match self.rereading_from {
            Some(_) => (self.applied.number, 0),
            None if subscribed => (self.applied.number, highest),
            None => (self.read_to, self.read_to),
        };
        let after = Position {
            number,
            ..self.applied
        };
        Query {
            after,
            check,
            highest,
        }
    }

    /// Whether a heartbeat should not wait for its time.
    pub fn is_behind(&self) -> bool {
        self.highest() > self.applied.number || !self.lost.invalidations.is_empty()
    }

    /// Notes an entry, and returns whether it is yet to be applied.
    pub fn record(&mut self, entry: &LogEntry, at: Position, now: Time) -> bool {
        if at.epoch != self.applied.epoch {
            return true;
        }
        let known = self
            .history
            .get(&at.number)
            .map(|(known, _)| known.is(entry));
        if known != Some(true) {
            self.remembered += entry.invalidations.len();
            if let Some((displaced, _)) = self.history.insert(at.number, (entry.clone(), now)) {
                // Two entries have one number, so Redis went back to before the first.
                self.lose(at.number, &displaced);
                self.diverged |= self.rereading_from.is_none();
                self.lost.unknown |= self.truncated && self.lowest() == at.number;
            }
            while self.remembered > HISTORY
                && let Some((_, (oldest, _))) = self.history.pop_first()
            {
                self.remembered -= oldest.invalidations.len();
                self.truncated = true;
            }
        }
        if self.rereading_from.is_none() {
            while self.history.contains_key(&(self.applied.number + 1)) {
                self.applied.number += 1;
            }
        }
        known != Some(true)
    }

    /// Starts to follow a log from its head. Nothing before that is applied.
    pub fn start(&mut self, page: LogPage, now: Time) {
        (self.applied, self.read_to) = (page.head, page.head.number);
        if let Some((entry, at)) = page.checked {
            self.record(&entry, at, now);
        }
    }

    /// Starts to follow another log from its beginning. With `kept_data`, Redis may have the data
    /// from before this one's entries.
    pub fn restart(&mut self, epoch: u64, kept_data: bool) {
        // An earlier log lacks its own last entries too, and those are no longer remembered.
        self.lost.unknown |= epoch < self.applied.epoch;
        if kept_data {
            self.lose_from(0);
        }
        self.applied = Position { epoch, number: 0 };
        (self.history, self.remembered) = Default::default();
        (self.truncated, self.diverged) = (false, false);
        (self.read_to, self.rereading_from) = (0, None);
    }

    /// Takes in a page of the log that is being followed.
    pub fn advance(&mut self, query: Query, page: LogPage, now: Time) -> LogProgress {
        let head = page.head.number;
        let oldest = head.saturating_sub(CAPACITY);
        let intact = match (self.history.get(&query.check), &page.checked) {
            (None, _) => query.after.number <= head,
            _ if query.check <= oldest => true,
            (Some((ours, _)), Some((theirs, at))) => at.number == query.check && ours.is(theirs),
            (Some(_), None) => false,
        };
        if std::mem::take(&mut self.diverged) || !intact || query.highest > head {
            // Reading again shows which of our entries Redis still has.
            let first_known = self.lowest().saturating_sub(1).max(oldest);
            self.applied.number = self.applied.number.min(first_known).min(head);
            self.rereading_from = Some(self.applied.number + 1);
            self.lose_from(head + 1);
            return LogProgress::default();
        }

        // The log may have grown since it was found to have gone back, past entries that are known.
        if self.rereading_from == Some(self.applied.number + 1)
            && (self.applied.number + 1..self.highest()).contains(&oldest)
        {
            (self.applied.number, self.rereading_from) = (oldest, Some(oldest + 1));
        }
        let mut progress = LogProgress {
            gap: self.applied.number < oldest,
            ..LogProgress::default()
        };
        let read_to = (query.after.number.max(oldest) + page.entries.len() as u64).min(head);
        let mut expected = query.after.number.max(oldest);
        progress.caught_up = read_to == head || page.entries.is_empty();
        for (entry, at) in page.entries {
            expected += 1;
            progress.gap |= at.number != expected;
            if self.record(&entry, at, now) {
                // The two histories may have parted before the first entry that was read again.
                progress.gap |= self.rereading_from == Some(at.number) && at.number > 1;
                progress.new_entries.push(entry);
            }
        }
        if progress.caught_up {
            progress.gap |= read_to < head || self.rereading_from > Some(head) && head > 0;
            self.rereading_from = None;
        }
        self.read_to = if progress.caught_up { head } else { read_to };
        self.applied.number = self.applied.number.max(self.read_to);
        progress.caught_up &= !self.diverged;
        progress
    }

    /// The invalidations that were applied after `time`, and whether some may have been forgotten.
    pub fn since(&self, time: Time) -> Lost {
        let (mut lost, mut count) = (Lost::default(), 0);
        for (&number, (entry, applied)) in &self.history {
            if *applied >= time {
                lost.add(number, entry);
                count += 1;
            }
        }
        lost.unknown = self.truncated && count == self.history.len();
        lost.last_of_each_scope()
    }

    /// What is to be sent again, less what another process has sent again already. Any other entry for
    /// the same scope will not do: while two primaries answer, it may be from before the lost one.
    pub fn take_lost(&mut self) -> Lost {
        let mut lost = std::mem::take(&mut self.lost).last_of_each_scope();
        if !lost.invalidations.is_empty() {
            let mut repeated = HashSet::new();
            for (entry, _) in self.history.values() {
                if let Reason::Repeat(id) = entry.reason {
                    repeated.extend(entry.invalidations.iter().map(|it| (id, it.scope)));
                }
            }
            (lost.invalidations).retain(|it| !repeated.contains(&(it.id, it.invalidation.scope)));
        }
        lost
    }

    fn lose_from(&mut self, number: u64) {
        for (number, (entry, _)) in self.history.split_off(&number) {
            self.lose(number, &entry);
        }
        self.lost.unknown |= self.truncated && self.history.is_empty();
    }

    /// The entry has been taken out of `history`.
    fn lose(&mut self, number: u64, entry: &LogEntry) {
        self.remembered -= entry.invalidations.len();
        self.lost.add(number, entry);
    }

    fn highest(&self) -> u64 {
        self.history
            .last_key_value()
            .map_or(0, |(number, _)| *number)
    }

    fn lowest(&self) -> u64 {
        self.history
            .first_key_value()
            .map_or(u64::MAX, |(number, _)| *number)
    }
}

#[cfg(test)]
mod tests;

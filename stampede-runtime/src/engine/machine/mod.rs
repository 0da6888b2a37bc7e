//! The decisions for one key, as a state machine. It does no I/O, takes no lock and reads no clock.
//!
//! A state says what the key [needs](Machine::need) next. The driver does that, and reports what came of it
//! as an [`Event`]. `docs/architecture.md` has the diagram.

mod lock;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

pub(super) use self::lock::{Busy, LockAttempt};
use super::answer::Answer;
use crate::base::clock::Time;
use crate::base::digest::Token;
use crate::encoding::codec::Unreadable;
use crate::model::observation::Source;
use crate::model::value::CachedValue;

/// How long a refresh that could not begin is put off.
const REFRESH_PAUSE: Range<Duration> = Duration::from_millis(20)..Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Machine {
    state: State,
    last: Last,
    sharing: Sharing,
    /// A leader has handed out a value that was too old for this call's `ttl`.
    pub needs_younger: bool,
    /// It is past the plain read, which is not worth a second round trip.
    has_read: bool,
    pub attempt: LockAttempt,
}

#[derive(Clone)]
enum State {
    /// In no flight.
    Joining,
    /// In no flight, until a later run of the body has room for it.
    Postponed,
    /// Another caller leads its flight.
    Waiting,
    /// Another task works on it for now.
    Lent,
    // In the next seven it leads its flight.
    Recalling,
    Reading,
    Gathering,
    Locking,
    /// Another process has the lock.
    Blocked,
    /// It has the lock, unless Redis is not used or is out of reach.
    Granted,
    /// It waits for a permit, without the lock.
    Queued,
    Done(Answer),
}

/// The key's last value.
#[derive(Clone)]
enum Last {
    Unknown,
    /// It will do only as a fallback, or as `previous`.
    Ended(CachedValue),
    /// It is the answer unless a new one can be had without waiting for anyone. The key is a *refresh*.
    Servable(CachedValue, Source),
}

/// Which keys may be in one run of the body with this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sharing {
    /// Those of its own call.
    OwnCall,
    /// Those of other calls for single items.
    Gathered,
    /// None. A run that has it is waiting for this call, so this is its second load.
    Alone,
}

/// What the driver is to do for a key. It takes a call's needs in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// Fail the call.
    Failure,
    Flight,
    Copy,
    Read,
    Gathering,
    Lock,
    Load,
    Permit,
    Room,
    /// Wait for another caller or process.
    Others,
    Nothing,
}

/// What the driver is to hold for a key. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holds {
    Nothing,
    Flight,
    Lock,
}

pub(super) enum Event {
    /// It has got the lead of its flight.
    Led,
    /// Another caller has the lead or, for a refresh, has just tried it.
    Followed,
    /// Its flight has ended with nothing for it, or began before an invalidation.
    Outdated {
        needs_younger: bool,
    },
    /// What memory has. `suits` says that this call could be served it while it is not past its stale window.
    Recalled {
        copy: Option<CachedValue>,
        suits: bool,
        now: Time,
    },
    /// A plain read found nothing, or was not worth its round trip.
    NotFound,
    Found(Found),
    /// It is in a gathered run.
    Gathered,
    /// With the last value in Redis.
    Granted(Option<CachedValue>),
    Busy(Busy),
    /// It is to look again: a lock or a permit may be free, or a run that it was to be in has not come about.
    Recheck,
    /// The next run has no room for it.
    NoRoom,
    Room,
    /// No body can run for it now.
    NotNow,
    /// Its work moves to another task.
    Lent,
    /// What it waits for is, or may be, waiting for this call.
    Cycle,
    /// It is to keep its lead, and share no other call's run.
    StopSharing,
    /// It is to start again, and share no other call's run.
    RestartUnshared,
    Answered(Answer),
}

/// A value in Redis.
pub(super) struct Found {
    pub id: Token,
    pub value: Result<CachedValue, Unreadable>,
    /// Loads are failing, so it may be served as a fallback.
    pub failing: bool,
    /// Its strategy asks for a refresh.
    pub is_due: bool,
    pub now: Time,
}

/// What the driver does at once after a step.
pub(super) enum Action {
    None,
    /// End the flight with this value, for the waiters who arrived until this time.
    HandOut(CachedValue, Source, Time),
    /// Let no call refresh the key's copy for this long.
    PostponeRefresh(Duration),
}

impl Machine {
    /// `due` is a copy that the call is to serve and refresh.
    pub fn new(due: Option<CachedValue>, sharing: Sharing) -> Self {
        Self {
            state: State::Joining,
            last: due.map_or(Last::Unknown, |due| Last::Servable(due, Source::Memory)),
            sharing,
            needs_younger: false,
            has_read: false,
            attempt: LockAttempt::default(),
        }
    }

    pub fn need(&self) -> Need {
        match &self.state {
            State::Joining => Need::Flight,
            State::Postponed => Need::Room,
            State::Waiting | State::Lent | State::Blocked => Need::Others,
            State::Recalling => Need::Copy,
            State::Reading => Need::Read,
            State::Gathering => Need::Gathering,
            State::Locking => Need::Lock,
            State::Granted => Need::Load,
            State::Queued if self.sharing == Sharing::Gathered => Need::Gathering,
            State::Queued => Need::Permit,
            State::Done(answer) if answer.result.is_err() => Need::Failure,
            State::Done(_) => Need::Nothing,
        }
    }

    pub fn holds(&self) -> Holds {
        match self.state {
            State::Joining | State::Postponed | State::Done(_) => Holds::Nothing,
            State::Granted => Holds::Lock,
            _ => Holds::Flight,
        }
    }

    pub fn step(&mut self, event: Event) -> Action {
        use State::*;
        self.state = match (&self.state, event) {
            (Done(_), _) => return Action::None,
            (_, Event::Answered(answer)) => Done(answer),
            (_, Event::Lent) => Lent,
            (_, Event::Outdated { needs_younger }) => {
                self.needs_younger |= needs_younger;
                Joining
            }
            (_, Event::RestartUnshared) => self.go_on(Sharing::OwnCall, Joining),

            (Joining | Waiting, Event::Led) => Recalling,
            (Joining | Recalling, Event::Followed) => self.served_last().unwrap_or(Waiting),
            (Waiting | Lent, Event::Cycle) => {
                self.attempt.is_in_cycle = true;
                self.go_on(Sharing::Alone, Joining)
            }

            (Recalling, Event::Recalled { copy, suits, now }) => {
                return self.recalled(copy, suits, now);
            }
            (Reading, Event::NotFound) => self.missing(),
            (Reading | Locking, Event::Found(found)) => return self.found(found),
            (Gathering, Event::Gathered) => Locking,
            (Recalling | Gathering | Queued, Event::StopSharing) => {
                self.go_on(Sharing::OwnCall, Recalling)
            }
            (Locking, Event::Granted(last)) => {
                self.note_last(last);
                Granted
            }
            (Locking, Event::Busy(_)) if self.is_refresh() => return self.postpone_refresh(0.25),
            (Locking, Event::Busy(busy)) => match self.attempt.waits_for(busy) {
                true => self.go_on(Sharing::OwnCall, Blocked),
                false => Locking,
            },
            (Blocked, Event::Cycle) => {
                self.attempt.is_in_cycle = true;
                Recalling
            }
            (Gathering | Locking | Blocked | Granted | Queued, Event::Recheck) => Recalling,

            (Locking | Blocked | Granted, Event::NoRoom) => Postponed,
            (Postponed, Event::Room) => Joining,
            // A refresh never queues, so callers without a value come first.
            (_, Event::NotNow) if self.is_refresh() => return self.postpone_refresh(0.0),
            // A lock held in the queue would keep processes with free permits from loading.
            (Granted, Event::NotNow) => {
                self.attempt.note_queued();
                Queued
            }
            // The driver tells all keys of a call what concerns only some.
            _ => return Action::None,
        };
        Action::None
    }

    pub fn is_refresh(&self) -> bool {
        matches!(self.last, Last::Servable(..))
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.state, State::Blocked)
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.state, State::Queued)
    }

    pub fn sharing(&self) -> Sharing {
        self.sharing
    }

    pub fn last(&self) -> Option<&CachedValue> {
        match &self.last {
            Last::Unknown => None,
            Last::Ended(last) | Last::Servable(last, _) => Some(last),
        }
    }

    /// A refresh keeps the value that it is serving.
    pub fn note_last(&mut self, last: Option<CachedValue>) {
        if let Some(last) = last.filter(|_| !self.is_refresh()) {
            self.last = Last::Ended(last);
        }
    }

    /// Its answer, if either tier had that and it needs no refresh.
    pub fn hit(&self) -> Option<&CachedValue> {
        match &self.state {
            State::Done(Answer {
                result: Ok(value),
                source: Source::Memory | Source::Redis,
            }) if !self.is_refresh() => Some(value),
            _ => None,
        }
    }

    pub fn into_answer(self) -> Option<Answer> {
        match self.state {
            State::Done(answer) => Some(answer),
            _ => None,
        }
    }

    fn recalled(&mut self, copy: Option<CachedValue>, suits: bool, now: Time) -> Action {
        match copy {
            Some(copy) if suits && now < copy.expiry.stale && self.is_news(&copy) => {
                return self.hand_out(copy, Source::Memory, now);
            }
            copy => self.note_last(copy),
        }
        self.state = match self.has_read || self.is_refresh() {
            true => self.missing(),
            false => State::Reading,
        };
        Action::None
    }

    fn found(
        &mut self,
        Found {
            id,
            value,
            failing,
            is_due,
            now,
        }: Found,
    ) -> Action {
        let end = |it: &CachedValue| {
            if failing {
                it.expiry.fallback
            } else {
                it.expiry.stale
            }
        };
        match value {
            Ok(value) if now < end(&value) && self.is_news(&value) => {
                let source = if self.attempt.wait.is_some() {
                    Source::Shared
                } else {
                    Source::Redis
                };
                let due = (is_due && source == Source::Redis && !self.is_refresh())
                    .then(|| value.clone());
                let action = self.hand_out(value, source, now);
                if let Some(due) = due {
                    (self.last, self.state) = (Last::Servable(due, source), State::Joining);
                }
                return action;
            }
            Err(Unreadable::OtherType) if self.attempt.try_next_slot() => {}
            value => {
                // It may still do to fall back on, and Redis will not send it again.
                self.attempt.reject = Some(id);
                self.note_last(value.ok());
            }
        }
        if matches!(self.state, State::Reading) {
            self.state = self.missing();
        }
        Action::None
    }

    fn hand_out(&mut self, value: CachedValue, source: Source, now: Time) -> Action {
        // It is past its stale window only if it stands in for a failing origin.
        let end = if now < value.expiry.stale {
            value.expiry.stale
        } else {
            value.expiry.fallback
        };
        self.state = State::Done(Answer::value(value.clone(), source));
        Action::HandOut(value, source, end)
    }

    /// Answers a refresh with its last value. The next may try after this share of a load's time.
    fn postpone_refresh(&mut self, share: f32) -> Action {
        let load_time = self.last().map_or(Duration::ZERO, |it| it.expiry.load_time);
        self.state = self.served_last().expect("it is a refresh");
        Action::PostponeRefresh(
            load_time
                .mul_f32(share)
                .clamp(REFRESH_PAUSE.start, REFRESH_PAUSE.end),
        )
    }

    /// The state of a key that neither tier is known to have.
    fn missing(&mut self) -> State {
        self.has_read = true;
        match self.sharing {
            Sharing::Gathered => State::Gathering,
            Sharing::OwnCall | Sharing::Alone => State::Locking,
        }
    }

    /// The end of a refresh that is done elsewhere, or not at all.
    fn served_last(&self) -> Option<State> {
        let Last::Servable(last, source) = &self.last else {
            return None;
        };
        Some(State::Done(Answer::value(last.clone(), *source)))
    }

    /// A refresh has no use for the value that it is refreshing.
    fn is_news(&self, value: &CachedValue) -> bool {
        !matches!(&self.last, Last::Servable(last, _) if value.expiry.fresh <= last.expiry.fresh)
    }

    /// A key that goes alone stays so.
    fn go_on(&mut self, sharing: Sharing, state: State) -> State {
        if self.sharing != Sharing::Alone {
            self.sharing = sharing;
        }
        state
    }
}

//! One key of a call: its state machine, and the flight and the lock that its state entitles it to.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::answer::{Answer, Outcome};
use super::call::{Call, Due, Mode};
use super::flight::{Flight, LoadGuard, Waiter};
use super::machine::{Action, Event, Holds, Machine, Need, Sharing};
use super::{copies, outcome};
use crate::base::clock::Time;
use crate::model::observation::Source;
use crate::model::value::CachedValue;
use crate::redis::Lock;

pub(super) struct Slot {
    pub call: Arc<Call>,
    pub machine: Machine,
    /// The statistics have counted its call, which they do as its own load begins.
    pub is_counted: bool,
    // The lock comes first, so that it is released before the next leader asks for it.
    pub lock: Option<Lock>,
    pub part: Part,
}

/// A slot's part in its flight.
#[derive(Default)]
pub(super) enum Part {
    #[default]
    None,
    Waits(Waiter<Outcome>),
    Leads(LoadGuard<Outcome>),
    /// A [`Loan`] leads for it, and comes back here.
    Lent(Arc<Flight<Outcome>>, oneshot::Receiver<Slot>),
}

/// A slot that another caller or task works on. Dropping it gives the slot back, in whatever state it is.
pub(super) struct Loan(Option<(Slot, oneshot::Sender<Slot>)>);

/// A caller's own slot, or a loan.
pub(super) trait AnySlot: DerefMut<Target = Slot> + Into<Loan> + Send + Sync {}

impl<S: DerefMut<Target = Slot> + Into<Loan> + Send + Sync> AnySlot for S {}

impl Slot {
    pub fn new(call: Arc<Call>) -> Self {
        let sharing = match call.gathering {
            Some(_) if call.mode == Mode::Read => Sharing::Gathered,
            _ => Sharing::OwnCall,
        };
        let machine = match call.due.as_deref().cloned() {
            Some((copy, Due::Audit)) => {
                let mut machine = Machine::new(None, sharing);
                machine.step(Event::Answered(Answer::value(copy, Source::Memory)));
                machine
            }
            due => Machine::new(due.map(|(copy, _)| copy), sharing),
        };
        Self::with(call, machine)
    }

    /// A slot that holds nothing.
    pub fn with(call: Arc<Call>, machine: Machine) -> Self {
        Self {
            call,
            machine,
            is_counted: false,
            lock: None,
            part: Part::None,
        }
    }

    pub fn need(&self) -> Need {
        self.machine.need()
    }

    pub fn is_done(&self) -> bool {
        matches!(self.need(), Need::Failure | Need::Nothing)
    }

    /// Takes a step, does what it asks, and releases what the new state does not hold.
    pub fn step(&mut self, event: Event) {
        match self.machine.step(event) {
            Action::None => {}
            Action::HandOut(value, source, end) => self.hand_out(value, source, end),
            // Without Redis, another try costs next to nothing.
            Action::PostponeRefresh(_) if self.call.redis().is_none() => {}
            Action::PostponeRefresh(pause) => {
                copies::with_copy(&self.call, |copy| {
                    copy.postpone_refresh(self.call.now() + pause)
                });
            }
        }
        let holds = self.machine.holds();
        if holds < Holds::Lock {
            self.lock = None;
        }
        if holds < Holds::Flight {
            self.part = Part::None;
        }
    }

    pub fn flight(&self) -> Option<&Arc<Flight<Outcome>>> {
        match &self.part {
            Part::None => None,
            Part::Waits(waiter) => Some(waiter.flight()),
            Part::Leads(guard) => Some(guard.flight()),
            Part::Lent(flight, _) => Some(flight),
        }
    }

    /// Only a slot that leads its flight has one.
    pub fn take_guard(&mut self) -> LoadGuard<Outcome> {
        match std::mem::take(&mut self.part) {
            Part::Leads(guard) => guard,
            _ => unreachable!("its state leads a flight"),
        }
    }

    /// Takes the answer of its flight, which has ended, or starts again.
    pub fn take_outcome(&mut self) {
        let outcome = self.flight().and_then(|flight| flight.outcome());
        let event = outcome::accept(&self.call, outcome.expect("its flight has ended"));
        if matches!(event, Event::Answered(_)) {
            self.call.note_wait();
        }
        self.step(event);
    }

    /// Its last value, if that may be served because no new one can be had.
    pub fn fallback(&self) -> Option<CachedValue> {
        let (call, last) = (&*self.call, self.machine.last().cloned());
        let last = last
            .and_then(|last| copies::still_valid(call, last))
            .or_else(|| copies::recall(call));
        last.filter(|last| call.mode == Mode::Read && call.now() < last.expiry.fallback)
    }

    /// Takes its loan back, if that has ended.
    pub fn take_back(&mut self) {
        if let Part::Lent(_, back) = &mut self.part
            && let Ok(slot) = back.try_recv()
        {
            *self = slot;
        }
    }

    fn hand_out(&mut self, value: CachedValue, source: Source, end: Time) {
        let (guard, call) = (self.take_guard(), &*self.call);
        if source != Source::Memory
            && call.keeps_copies()
            && let Ok(weight) = copies::weigh(call, &value.value)
        {
            copies::keep(call, &value, weight, guard.rank());
        }
        let good_until = call.good_until(value.confirmed).min(end);
        outcome::publish(call, guard, &Answer::value(value, source), good_until);
    }
}

impl From<&mut Slot> for Loan {
    /// The slot must lead its flight.
    fn from(slot: &mut Slot) -> Self {
        let (sender, back) = oneshot::channel();
        let mut stand_in = Slot::with(slot.call.clone(), slot.machine.clone());
        stand_in.part = Part::Lent(slot.flight().expect("it leads one").clone(), back);
        stand_in.is_counted = slot.is_counted;
        stand_in.step(Event::Lent);
        Self(Some((std::mem::replace(slot, stand_in), sender)))
    }
}

impl Deref for Loan {
    type Target = Slot;

    fn deref(&self) -> &Slot {
        &self.0.as_ref().expect("it is not dropped").0
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut Slot {
        &mut self.0.as_mut().expect("it is not dropped").0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some((mut slot, back)) = self.0.take() else {
            return;
        };
        if matches!(slot.need(), Need::Lock | Need::Load) {
            slot.step(Event::Recheck);
        }
        // Together, the keys would make the next caller's body panic too.
        if std::thread::panicking() {
            slot.step(Event::StopSharing);
        }
        drop(back.send(slot));
    }
}

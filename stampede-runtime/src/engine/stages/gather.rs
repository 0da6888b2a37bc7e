//! Lets calls for single items that miss together share one run of a batch's body.
//!
//! Each call lends its key to a pool, and waits a moment. The first to wake takes all the keys, locks them
//! and runs the body. However that ends, even if it is cancelled, dropping a key's `Loan` gives it back to its own
//! caller: with an answer, or in the state to go on from. `run.rs` says what the keys of a run that fails are given.
//!
//! Nobody queues for a run's permit while holding another caller's key. If no permit is free, the keys go back,
//! and each call queues for itself, with its own deadlines. The first to get a permit takes all that are queued.

use std::future::pending;
use std::ops::DerefMut;
use std::time::Duration;

use super::{join, load, permit, remote};
use crate::base::clock::Time;
use crate::engine::body::Body;
use crate::engine::caller::Caller;
use crate::engine::machine::{Event, Need};
use crate::engine::pool::Offer;
use crate::engine::slot::{Loan, Slot};

/// Timers round this up to their next millisecond.
const WAIT: Duration = Duration::from_micros(300);

/// Leaves the slot lent if another caller has taken it.
pub async fn gather(slot: &mut Slot, caller: &mut Caller, body: &Body) {
    let (call, is_queued) = (slot.call.clone(), slot.machine.is_queued());
    // Its key has failed a run, and would fail the others' next one.
    if slot
        .flight()
        .is_some_and(|flight| flight.progress().failures > 0)
    {
        return slot.step(Event::StopSharing);
    }
    let (group, item_hash) = call.gathering.clone().expect("only such a call gathers");
    slot.step(Event::Recheck);
    let (offer, taken) =
        (call.instance.pool).offer((group, is_queued), item_hash, Loan::from(&mut *slot));
    let own_turn = async {
        match is_queued {
            true => permit::queue(std::slice::from_mut(slot), caller)
                .await
                .map(Some),
            false => {
                wait_for_other_calls(&offer, caller).await;
                Some(None)
            }
        }
    };
    let admitted = tokio::select! {
        biased;
        _ = taken => None,
        admitted = own_turn => admitted,
    };
    let loans = admitted
        .as_ref()
        .map(|_| offer.take(call.policy.batch_size.max(1)));
    drop(offer);

    let mut next = None;
    if let Some((loans, admitted)) = loans.zip(admitted) {
        next = run(loans, admitted, caller, body).await;
    }
    slot.take_back();
    next.into_iter().for_each(|event| slot.step(event));
}

async fn wait_for_other_calls(offer: &Offer<'_>, caller: &Caller) {
    caller.call.engine.settings.clock.sleep(WAIT).await;
    // Tasks that were ready at the same time may not have run yet.
    let mut seen = 1;
    while offer.group_size() > std::mem::replace(&mut seen, offer.group_size()) {
        tokio::task::yield_now().await;
    }
}

/// Loads the keys, of which the caller's own comes first. Returns anything that its own is to be told.
async fn run(
    mut loans: Vec<Loan>,
    admitted: Option<permit::Admitted>,
    caller: &mut Caller,
    body: &Body,
) -> Option<Event> {
    // If its own key has been invalidated in the pool, it joins its new flight. Other such keys go back.
    join::recall(loans.iter_mut().map(DerefMut::deref_mut));
    let own = &mut **loans.first_mut()?;
    join::join([&mut *own].into_iter(), caller, admitted.is_some());
    join::recall([own].into_iter());
    loans.iter_mut().for_each(|loan| loan.step(Event::Gathered));
    while loans.iter().any(|loan| loan.need() == Need::Lock) {
        let unlocked = loans
            .iter_mut()
            .map(DerefMut::deref_mut)
            .filter(|slot| slot.need() == Need::Lock);
        remote::lock(unlocked.collect(), caller).await;
    }
    // A caller that needs no load runs none for the others.
    let own = loans
        .first()
        .filter(|own| own.need() == Need::Load)?
        .flight()?
        .clone();
    loans.retain(|loan| loan.need() == Need::Load);
    let admitted = match admitted {
        None => permit::try_admit(caller).await,
        admitted => admitted,
    };
    let Some(admitted) = admitted else {
        loans.iter_mut().for_each(|loan| loan.step(Event::NotNow));
        return None;
    };

    // Another caller's key may need the very value that this call is being made for.
    let (outer, clock) = (
        caller.outer().filter(|_| loans.len() > 1).cloned(),
        caller.call.engine.settings.clock.clone(),
    );
    let cycle = async {
        let Some(outer) = outer else {
            return pending().await;
        };
        let due = |held_up: &_| {
            if own.is_among(held_up) {
                Time::MIN
            } else {
                Time::MAX
            }
        };
        outer.until(&clock, due).await;
    };
    tokio::select! {
        biased;
        is_wanted = load::load(loans, admitted, caller, body) => (!is_wanted).then_some(Event::NotNow),
        () = cycle => Some(Event::StopSharing),
    }
}

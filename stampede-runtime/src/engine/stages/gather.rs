//! Lets calls for single items that miss together share one run of a batch's body.
//!
//! The first waits a moment. Those that come meanwhile hand it their slots and wait in their own
//! flights, so if it is cancelled or leaves a key alone, that key's caller leads again. A call that
//! fills a run takes the waiting slots and goes on at once.

use std::collections::hash_map::Entry;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select;
use tokio::sync::oneshot;

use crate::base::clock::Time;
use crate::base::driver;
use crate::base::sync::locked;
use crate::engine::call::{Call, Mode};
use crate::engine::slot::{Slot, SlotState};
use crate::local::MapKey;

/// Timers round this up to their next millisecond.
const WAIT: Duration = Duration::from_micros(300);

/// If the first call is not polled again within this time, the others get their slots back. It doubles
/// with each round, since the runtime may only be busy.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// A key that is handed back this often goes on alone.
const MAX_ROUNDS: u8 = 8;

/// So does one that has been in this many runs whose errors could not be shared.
const MAX_FAILED_RUNS: u32 = 2;

/// The slots that have been handed to one call.
type Guests = Arc<Mutex<Vec<Slot>>>;

/// For each group, the guests of the call that new ones join.
#[derive(Default)]
pub struct Gatherings(Mutex<foldhash::HashMap<MapKey, Guests>>);

/// Closes a gathering when it is dropped.
#[derive(Clone)]
struct Gathering {
    call: Arc<Call>,
    guests: Guests,
}

pub async fn gather(slots: &mut Vec<Slot>) {
    while let [slot] = &mut slots[..]
        && may_wait(slot)
        && let Some(group) = slot.call.group.clone()
    {
        // A call that runs the body for others never hands itself over.
        let (call, round) = (
            slot.call.clone(),
            std::mem::replace(&mut slot.gathered, MAX_ROUNDS),
        );
        let guests = match locked(call.instance.gatherings.0.lock()).entry(group) {
            Entry::Vacant(place) => place.insert(Guests::default()).clone(),
            Entry::Occupied(open) => {
                let mut guests = locked(open.get().lock());
                if guests.len() + 1 >= call.policy.batch_size {
                    return slots.append(&mut guests);
                }
                slot.gathered = round + 1;
                return guests.push(into_guest(slot));
            }
        };
        match Box::pin(Gathering { call, guests }.wait(LONGEST_WAIT * (1 << round))).await {
            Some(guests) => return slots.extend(guests),
            None => slot.gathered = round + 1,
        }
    }
}

fn may_wait(slot: &Slot) -> bool {
    slot.call.group.is_some()
        && slot.is_leading()
        && (slot.waiter()).is_some_and(|it| it.flight().progress().failures < MAX_FAILED_RUNS)
        && slot.gathered < MAX_ROUNDS
        && slot.attempt.wait.is_none()
        && slot.call.mode == Mode::Read
        && !slot.loads_alone
}

fn into_guest(slot: &mut Slot) -> Slot {
    // A refresh's own task ends here, which must not make the key's leader overdue.
    (slot.alive_until.iter()).for_each(|alive_until| alive_until.set(Time::MAX));
    let state = match slot.guard() {
        Some(guard) if !slot.is_refresh => SlotState::Waiting(guard.waiter().clone()),
        _ => slot.serving_last(),
    };
    slot.hand_over(state)
}

impl Gathering {
    /// `None` if this call came back too late.
    async fn wait(self, longest: Duration) -> Option<Vec<Slot>> {
        let (clock, overdue) = (&self.call.engine.settings.clock, self.clone());
        let limit = clock.sleep(longest);
        let (_waiting, returned) = oneshot::channel::<()>();
        driver::spawn_on(&clock.runtime(), async move {
            select(pin!(limit), returned).await;
            drop(overdue);
        });
        clock.sleep(WAIT).await;
        // Tasks that were ready at the same time may not have run yet.
        let (count, mut seen) = (|| locked(self.guests.lock()).len(), 0);
        while count() > std::mem::replace(&mut seen, count()) {
            tokio::task::yield_now().await;
        }
        self.close()
    }

    /// `None` if it was closed already.
    fn close(&self) -> Option<Vec<Slot>> {
        let mut gatherings = locked(self.call.instance.gatherings.0.lock());
        let group = self.call.group.as_ref()?;
        Arc::ptr_eq(gatherings.get(group)?, &self.guests).then(|| {
            gatherings.remove(group);
            std::mem::take(&mut *locked(self.guests.lock()))
        })
    }
}

impl Drop for Gathering {
    fn drop(&mut self) {
        self.close();
    }
}

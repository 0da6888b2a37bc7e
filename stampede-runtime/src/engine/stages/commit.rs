//! What becomes of loaded values: they go to Redis, then to memory, then to the waiters.

use std::time::Duration;

use super::serve;
use crate::base::clock::Time;
use crate::engine::answer::Answer;
use crate::engine::call::{Call, Mode, tag_scopes};
use crate::engine::context::Inputs;
use crate::engine::machine::Event;
use crate::engine::slot::AnySlot;
use crate::engine::state::Engine;
use crate::engine::{copies, lag, outcome, reloads};
use crate::model::expiry::Expiry;
use crate::model::invalidation::{ANY_SCOPE, Author, Change, Dependencies, Invalidation, Snapshot};
use crate::model::observation::Source;
use crate::model::policy::run_hook;
use crate::model::value::{AnyValue, CachedValue};
use crate::redis::{Commit, Committed, Encoded, Superseded, Write};
use crate::stats::Count;

/// One run of a body that gave values.
pub struct Load {
    /// No body ran: a writer gave the value.
    pub is_set: bool,
    pub began: Time,
    pub ended: Time,
    /// From just before it began.
    pub snapshot: Snapshot,
    pub dependencies: Dependencies,
    pub inputs: Inputs,
}

/// What the rules and the limits make of a loaded value.
#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    /// Kept, at this weight.
    Keep(usize),
    /// Not kept, and no reason to drop the last one.
    Skip,
    /// Not kept, and the last one is out of date.
    Discard,
    /// Not kept, though the next load's will be: it has outlasted the `replica_lag` that it began in.
    Void,
}

/// Leaves each slot done. `has_other_items` says that the body also returned items that it was not asked for.
pub async fn commit<S: AnySlot>(
    mut slots: Vec<S>,
    values: Vec<AnyValue>,
    load: &Load,
    has_other_items: bool,
) {
    let engine = slots[0].call.engine.clone();
    // One of the others may be this item in another spelling, so its absence is not believed.
    let is_doubtful =
        |call: &Call, value: &AnyValue| has_other_items && call.policy.is_absent(value);
    let admit = |(slot, value): (&S, _)| {
        let call = &*slot.call;
        serve::sample(call, 0, 0, Some(load.ended.since(load.began)));
        let (mut cached, mut admission) = admit(call, value, load);
        // Its own scopes count from when its flight began, which may be long before the body did.
        if let Some(began) = slot
            .flight()
            .map(|it| it.snapshot())
            .filter(|&it| !call.is_current(it))
        {
            cached.checked = began;
        }
        if is_doubtful(call, &cached.value) {
            call.function().warn_of_other_items();
            admission = Admission::Discard;
        }
        if matches!(admission, Admission::Keep(_)) {
            reloads::note_load(call, &cached, load.began);
        }
        (cached, admission)
    };
    let admitted: Vec<_> = slots.iter().zip(values).map(admit).collect();
    let mut committed = vec![Committed::Unavailable; slots.len()];
    if slots.iter().any(|slot| slot.call.redis().is_some()) {
        Box::pin(commit_in_redis(
            &engine,
            &mut slots,
            &admitted,
            &mut committed,
        ))
        .await;
    }

    for ((mut slot, (mut cached, admission)), committed) in
        slots.into_iter().zip(admitted).zip(committed)
    {
        let (guard, call) = (slot.take_guard(), &*slot.call);
        let good_until = match committed {
            // Redis has checked the dependencies only of a value that it has stored.
            Committed::Accepted { id: None, .. } if !cached.dependencies.is_empty() => {
                call.good_until(cached.confirmed)
            }
            Committed::Accepted { at, id } => {
                cached.id = id;
                call.good_until(at)
            }
            Committed::Fenced { locked_at } => call.good_until(locked_at),
            Committed::Unavailable => call.trusted_until(cached.confirmed),
        };
        match admission {
            _ if matches!(committed, Committed::Fenced { .. }) => {}
            Admission::Keep(weight) => copies::keep(call, &cached, weight, guard.rank()),
            Admission::Skip => drop(copies::with_copy(call, |copy| copy.note_skip(load.ended))),
            Admission::Discard | Admission::Void => copies::discard(call, &cached, guard.rank()),
        }
        // Callers went on joining while Redis was told, and the value may not have lasted until then.
        let good_until = good_until.min(cached.expiry.stale.max(load.ended));
        // What it was made from may have ended while its body ran.
        let good_until = good_until.min(cached.expiry.cap);
        let is_shared = !is_doubtful(call, &cached.value);
        let answer = Answer::value(cached, Source::Load);
        match is_shared {
            true => outcome::publish(call, guard, &answer, good_until),
            false => guard.fail(),
        }
        slot.step(Event::Answered(answer));
    }
}

async fn commit_in_redis(
    engine: &Engine,
    slots: &mut [impl AnySlot],
    admitted: &[(CachedValue, Admission)],
    results: &mut [Committed],
) {
    let Some(redis) = &engine.redis else { return };
    let (mut indices, mut commits, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (slot, (cached, admission))) in slots.iter_mut().zip(admitted).enumerate() {
        if slot.call.mode == Mode::Forced
            && slot.call.redis().is_some()
            && *admission != Admission::Skip
        {
            replaced.push(slot.call.invalidation(Change::Replace));
        }
        if let Some(lock) = slot.lock.take() {
            indices.push(index);
            commits.push(Commit {
                lock,
                write: write(&slot.call, cached, *admission),
                superseded: superseded(&slot.call),
            });
        }
    }
    let replaced = PendingInvalidation::new(engine, replaced);
    let is_intact = |commit: usize| {
        let (call, cached) = (&slots[indices[commit]].call, &admitted[indices[commit]].0);
        call.is_unchanged(cached.checked, &cached.dependencies)
    };
    if !commits.is_empty() {
        let committed = redis.commit(commits, &is_intact).await;
        indices
            .iter()
            .zip(committed)
            .for_each(|(&index, committed)| results[index] = committed);
    }
    // Every process drops its copy of what a forced load replaced, this one too. If the new value did
    // not reach Redis, the old one is deleted when Redis is back, and the new one stays here until then.
    let replaced = replaced.take();
    if replaced.is_empty() {
        return;
    }
    if results.contains(&Committed::Unavailable) {
        drop(redis.invalidate(replaced, true));
    } else {
        let fenced = results
            .iter()
            .any(|it| matches!(it, Committed::Fenced { .. }));
        let _queued_on_error = engine.announce(replaced, fenced, Author::here()).await;
    }
}

/// The value of the old type could otherwise be migrated once this one has gone. A forced load also replaces what
/// builds that cannot decode its slot keep beside it.
fn superseded(call: &Call) -> Superseded {
    let old = call.old_variant.filter(|&old| old != call.variant);
    let own = (call.mode == Mode::Forced).then_some(call.variant);
    Superseded::Variants(old.into_iter().chain(own).collect())
}

/// Gives a value its expiry, and decides whether it is kept.
pub fn admit(call: &Call, value: AnyValue, load: &Load) -> (CachedValue, Admission) {
    let (policy, mut inputs) = (&call.policy, load.inputs);
    // XFetch would never refresh a value whose load took no time.
    let mut load_time = load.ended.since(load.began).max(Duration::from_micros(1));
    // Made while Redis is away, it is trusted no longer than the values that it was made from.
    let confirmed = load
        .began
        .min(inputs.trusted_until - call.function().trust(call.address));
    let mut cached = CachedValue {
        expiry: Expiry::simple(load.ended, load.ended, load_time),
        value,
        id: None,
        confirmed,
        checked: load.snapshot,
        dependencies: load.dependencies.clone(),
    };
    let tags = run_hook(&policy.tags_from, &cached.value)
        .map(|tags| tag_scopes(&call.engine, &tags, usize::MAX));
    if let Some(tags) = &tags {
        let tags = tags.as_deref().unwrap_or(&[ANY_SCOPE]);
        cached.dependencies = Dependencies::new([tags, load.dependencies.scopes()].concat());
    }

    let lag_cap = lag::cap(call, &cached.dependencies, load.began).filter(|_| !load.is_set);
    if let Some(cap) = lag_cap {
        // An early refresh would be within the lag too.
        (inputs.cap, load_time) = (inputs.cap.min(cap), Duration::from_micros(1));
    }

    let admission =
        if call.mode == Mode::Bypass || run_hook(&policy.cache_if, &cached.value) == Some(false) {
            Admission::Skip
        } else {
            let expiry = policy.expiry(&cached.value, load.ended, load_time, fastrand::f64());
            match tags
                .transpose()
                .and_then(|_| copies::weigh(call, &cached.value))
            {
                Ok(weight) => {
                    cached.expiry = inputs.limit(expiry);
                    if cached.expiry.kept > load.ended {
                        Admission::Keep(weight)
                    } else if lag_cap.is_some() {
                        Admission::Void
                    } else {
                        Admission::Discard
                    }
                }
                Err(refusal) => {
                    call.function()
                        .warn(refusal, format_args!("the value is not cached: {refusal}"));
                    Admission::Discard
                }
            }
        };
    if !matches!(admission, Admission::Keep(_)) {
        // A caller that is itself a load must learn what this one was made from, and its cap.
        cached.expiry.cap = policy.cap(&cached.value, load.ended);
        cached.expiry = inputs.limit(cached.expiry);
    }
    (cached, admission)
}

/// What to tell Redis about a value.
pub fn write(call: &Call, cached: &CachedValue, admission: Admission) -> Write {
    let error = cached.value.as_negative_error();
    let codec = if error.is_some() {
        &call.errors.negative_codec
    } else {
        &call.instance.codec
    };
    match (admission, codec) {
        (Admission::Skip, _) => Write::Skip,
        (Admission::Void, _) => Write::Void,
        // Other processes could not tell that it was made from a value that may have been invalidated.
        (Admission::Keep(_), Some(codec)) if !cached.expiry.unverified => {
            match codec.encode(error.as_ref().unwrap_or(&cached.value)) {
                Ok(envelope) => {
                    let (is_error, dependencies) = (error.is_some(), cached.dependencies.clone());
                    let binding =
                        || Encoded::binding(call.address, call.variant, is_error, &dependencies);
                    let envelope = call.engine.packer.pack(envelope, binding);
                    Write::Store(
                        Encoded {
                            envelope,
                            is_error,
                            dependencies,
                        },
                        cached.expiry,
                    )
                }
                Err(unshareable) => {
                    call.function().counters.add(Count::Unshared);
                    call.function().warn(
                        unshareable.refusal,
                        format_args!("the value stays out of Redis: {unshareable}"),
                    );
                    Write::Discard
                }
            }
        }
        _ => Write::Discard,
    }
}

/// Carries out invalidations if it is dropped, so that a write that is cancelled leaves no old value.
pub struct PendingInvalidation<'a>(&'a Engine, Vec<Invalidation>);

impl<'a> PendingInvalidation<'a> {
    pub fn new(engine: &'a Engine, invalidations: Vec<Invalidation>) -> Self {
        Self(engine, invalidations)
    }

    /// Leaves them to the caller.
    pub fn take(mut self) -> Vec<Invalidation> {
        std::mem::take(&mut self.1)
    }
}

impl Drop for PendingInvalidation<'_> {
    fn drop(&mut self) {
        if !self.1.is_empty() {
            drop(self.0.invalidate(std::mem::take(&mut self.1)));
        }
    }
}

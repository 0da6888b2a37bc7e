use std::time::Duration;

use super::{Action, Busy, Event, Found, Holds, LockAttempt, Machine, Need, Sharing};
use crate::base::clock::Time;
use crate::base::digest::Token;
use crate::encoding::codec::Unreadable;
use crate::engine::answer::{Answer, CallFailure};
use crate::model::expiry::Expiry;
use crate::model::invalidation::{Dependencies, Snapshot};
use crate::model::observation::Source;
use crate::model::value::{AnyValue, CachedValue};
use crate::redis::Holder;

const PATIENCE: Duration = Duration::from_secs(30);

fn at(seconds: u64) -> Time {
    Time::default() + Duration::from_secs(seconds)
}

/// Fresh for 10 s from `loaded`, stale until 20 s, and a fallback until 30 s.
fn value(loaded: u64) -> CachedValue {
    CachedValue {
        value: AnyValue::new(loaded),
        expiry: Expiry {
            loaded: at(loaded),
            fresh: at(loaded + 10),
            stale: at(loaded + 20),
            fallback: at(loaded + 30),
            kept: at(loaded + 30),
            cap: Time::MAX,
            load_time: Duration::from_millis(400),
            beta: 0.0,
            negative: false,
            expired: false,
            unverified: false,
        },
        id: None,
        confirmed: at(loaded),
        checked: Snapshot(0),
        dependencies: Dependencies::default(),
    }
}

fn recalled(copy: Option<CachedValue>, now: u64) -> Event {
    let (suits, now) = (true, at(now));
    Event::Recalled { copy, suits, now }
}

fn in_redis(value: Result<CachedValue, Unreadable>, now: u64) -> Found {
    Found {
        id: Token(1),
        value,
        failing: false,
        is_due: false,
        now: at(now),
    }
}

fn busy(token: u64, loads_ended: u64, now: u64) -> Event {
    let lease_left = Duration::from_secs(2);
    let holder = Holder {
        token: Token(token),
        loads_ended,
        lease_left,
    };
    Event::Busy(Busy {
        holder,
        wakeups: 0,
        now: at(now),
        patience: PATIENCE,
    })
}

/// Takes each step, and checks what the key needs after it.
fn walk(machine: &mut Machine, steps: impl IntoIterator<Item = (Event, Need)>) {
    for (index, (event, need)) in steps.into_iter().enumerate() {
        machine.step(event);
        assert_eq!(machine.need(), need, "after step {index}");
    }
}

/// A key that memory and a plain read have nothing for.
fn missing(sharing: Sharing) -> Machine {
    let mut machine = Machine::new(None, sharing);
    walk(
        &mut machine,
        [(Event::Led, Need::Copy), (recalled(None, 0), Need::Read)],
    );
    machine.step(Event::NotFound);
    machine
}

/// A refresh of `value(0)` that is about to ask for the lock.
fn refresh() -> Machine {
    let mut machine = Machine::new(Some(value(0)), Sharing::OwnCall);
    walk(
        &mut machine,
        [
            (Event::Led, Need::Copy),
            (recalled(Some(value(0)), 15), Need::Lock),
        ],
    );
    machine
}

/// When the answer was loaded, and where it came from.
fn answer(machine: Machine) -> (Time, Source) {
    let answer = machine.into_answer().expect("it is done");
    (
        answer.result.ok().expect("it has a value").expiry.loaded,
        answer.source,
    )
}

#[test]
fn a_miss_takes_the_flight_then_the_lock_and_gives_both_up_with_its_answer() {
    let mut machine = missing(Sharing::OwnCall);
    assert_eq!(
        (machine.need(), machine.holds()),
        (Need::Lock, Holds::Flight)
    );
    machine.step(Event::Granted(None));
    assert_eq!((machine.need(), machine.holds()), (Need::Load, Holds::Lock));
    machine.step(Event::Answered(Answer::value(value(1), Source::Load)));
    assert_eq!(
        (machine.need(), machine.holds()),
        (Need::Nothing, Holds::Nothing)
    );
}

#[test]
fn a_copy_past_its_stale_window_is_only_a_last_value() {
    for (now, need) in [(19, Need::Nothing), (20, Need::Read)] {
        let mut machine = Machine::new(None, Sharing::OwnCall);
        walk(
            &mut machine,
            [
                (Event::Led, Need::Copy),
                (recalled(Some(value(0)), now), need),
            ],
        );
        assert_eq!(machine.last().is_some(), need == Need::Read);
    }
}

#[test]
fn a_fallback_in_redis_is_served_only_while_loads_fail() {
    for (failing, now, need) in [
        (false, 25, Need::Lock),
        (true, 25, Need::Nothing),
        (true, 30, Need::Lock),
    ] {
        let found = Found {
            failing,
            ..in_redis(Ok(value(0)), now)
        };
        walk(
            &mut missing(Sharing::OwnCall),
            [(Event::Found(found), need)],
        );
    }
}

#[test]
fn a_due_value_from_redis_goes_to_the_waiters_before_it_is_refreshed() {
    let mut machine = missing(Sharing::OwnCall);
    let found = Found {
        is_due: true,
        ..in_redis(Ok(value(0)), 15)
    };
    assert!(
        matches!(machine.step(Event::Found(found)), Action::HandOut(_, Source::Redis, end) if end == at(20))
    );
    assert!(machine.is_refresh() && machine.need() == Need::Flight);
}

#[test]
fn a_value_of_another_type_moves_the_key_to_the_next_slot_until_none_is_left() {
    let mut machine = missing(Sharing::OwnCall);
    for slot in 1..=LockAttempt::VARIANT_SLOTS {
        machine.step(Event::Found(in_redis(Err(Unreadable::OtherType), 0)));
        assert_eq!(
            machine.attempt.variant_slot,
            slot.min(LockAttempt::VARIANT_SLOTS - 1)
        );
        assert_eq!(
            machine.attempt.reject.is_some(),
            slot == LockAttempt::VARIANT_SLOTS
        );
    }
}

#[test]
fn a_refresh_waits_for_nobody_and_answers_with_its_last_value() {
    for event in [busy(1, 0, 15), Event::NotNow] {
        let mut machine = refresh();
        assert!(matches!(machine.step(event), Action::PostponeRefresh(_)));
        assert_eq!(answer(machine), (at(0), Source::Memory));
    }
    let mut machine = Machine::new(Some(value(0)), Sharing::OwnCall);
    machine.step(Event::Followed);
    assert_eq!(answer(machine), (at(0), Source::Memory));
}

#[test]
fn a_refresh_takes_only_a_newer_value() {
    let mut machine = refresh();
    let found = |loaded| Event::Found(in_redis(Ok(value(loaded)), 15));
    walk(
        &mut machine,
        [(found(0), Need::Lock), (found(14), Need::Nothing)],
    );
    assert_eq!(answer(machine), (at(14), Source::Redis));
}

#[test]
fn a_key_queues_for_a_permit_without_its_lock_and_then_looks_again() {
    let mut machine = missing(Sharing::OwnCall);
    walk(
        &mut machine,
        [
            (Event::Granted(None), Need::Load),
            (Event::NotNow, Need::Permit),
        ],
    );
    assert_eq!(machine.holds(), Holds::Flight);
    walk(
        &mut machine,
        [
            (Event::Recheck, Need::Copy),
            (recalled(None, 0), Need::Lock),
        ],
    );
}

#[test]
fn a_key_for_a_later_run_holds_nothing_meanwhile() {
    let mut machine = missing(Sharing::OwnCall);
    walk(
        &mut machine,
        [
            (Event::Granted(None), Need::Load),
            (Event::NoRoom, Need::Room),
        ],
    );
    assert_eq!(machine.holds(), Holds::Nothing);
    walk(&mut machine, [(Event::Room, Need::Flight)]);
}

#[test]
fn a_key_loads_beside_other_processes_after_two_of_their_loads_gave_it_nothing() {
    let mut machine = missing(Sharing::OwnCall);
    for (holder, need) in [(5, Need::Others), (6, Need::Others), (7, Need::Lock)] {
        assert!(!machine.attempt.bypasses());
        walk(&mut machine, [(busy(holder, holder, 0), need)]);
        walk(
            &mut machine,
            [
                (Event::Recheck, Need::Copy),
                (recalled(None, 0), Need::Lock),
            ],
        );
    }
    assert!(machine.attempt.bypasses());
}

#[test]
fn loads_that_ended_while_its_caller_was_busy_count_as_one() {
    let mut machine = missing(Sharing::OwnCall);
    walk(
        &mut machine,
        [
            (busy(5, 5, 0), Need::Others),
            (Event::Recheck, Need::Copy),
            (recalled(None, 0), Need::Lock),
            (busy(9, 9, 0), Need::Others),
        ],
    );
}

#[test]
fn patience_with_a_lock_starts_afresh_for_each_holder() {
    let mut machine = missing(Sharing::OwnCall);
    for (holder, now, steal_from) in [
        (1, 0, None),
        (2, 29, None),
        (2, 58, None),
        (2, 59, Some(Token(2))),
    ] {
        machine.step(busy(holder, 0, now));
        assert_eq!(machine.attempt.steal_from, steal_from);
        walk(
            &mut machine,
            [
                (Event::Recheck, Need::Copy),
                (recalled(None, now), Need::Lock),
            ],
        );
    }
}

#[test]
fn a_key_that_leaves_a_gathered_run_is_not_gathered_again() {
    for (event, need) in [
        (Event::RestartUnshared, Need::Flight),
        (busy(1, 0, 0), Need::Others),
    ] {
        let mut machine = missing(Sharing::Gathered);
        assert_eq!(machine.need(), Need::Gathering);
        walk(&mut machine, [(Event::Gathered, Need::Lock), (event, need)]);
        assert_eq!(machine.sharing(), Sharing::OwnCall);
    }
}

#[test]
fn a_key_in_a_cycle_loads_alone_and_without_the_lock() {
    let mut machine = Machine::new(None, Sharing::Gathered);
    let steps = [
        (Event::Followed, Need::Others),
        (Event::Cycle, Need::Flight),
        (Event::RestartUnshared, Need::Flight),
    ];
    walk(&mut machine, steps);
    assert!(machine.sharing() == Sharing::Alone && machine.attempt.bypasses());
}

#[test]
fn a_key_that_is_blocked_in_a_cycle_looks_again_and_then_ignores_the_lock() {
    let mut machine = missing(Sharing::OwnCall);
    walk(
        &mut machine,
        [(busy(1, 0, 0), Need::Others), (Event::Cycle, Need::Copy)],
    );
    assert!(machine.attempt.bypasses());
}

#[test]
fn a_blocked_key_asks_again_when_the_lease_ends_and_within_half_its_patience() {
    let mut machine = missing(Sharing::OwnCall);
    for (polls, (now, lease, until)) in (1..).zip([(0, 2, 2), (2, 60, 17), (17, 60, 30)]) {
        let holder = Holder {
            token: Token(1),
            loads_ended: 0,
            lease_left: Duration::from_secs(lease),
        };
        machine.step(Event::Busy(Busy {
            holder,
            wakeups: 0,
            now: at(now),
            patience: PATIENCE,
        }));
        let wait = machine.attempt.wait.unwrap();
        assert_eq!((wait.until, wait.polls), (at(until), polls));
        walk(
            &mut machine,
            [
                (Event::Recheck, Need::Copy),
                (recalled(None, now), Need::Lock),
            ],
        );
    }
}

#[test]
fn loads_that_ended_while_a_key_was_queued_do_not_count_as_waited_for() {
    let mut machine = missing(Sharing::OwnCall);
    let look_again = || {
        [
            (Event::Recheck, Need::Copy),
            (recalled(None, 0), Need::Lock),
        ]
    };
    for ended in [5, 6] {
        walk(&mut machine, [(busy(ended, ended, 0), Need::Others)]);
        walk(&mut machine, look_again());
    }
    walk(
        &mut machine,
        [
            (Event::Granted(None), Need::Load),
            (Event::NotNow, Need::Permit),
        ],
    );
    walk(&mut machine, look_again());
    walk(&mut machine, [(busy(7, 7, 0), Need::Others)]);
}

#[test]
fn a_key_that_was_handed_too_old_a_value_remembers_that() {
    let mut machine = Machine::new(None, Sharing::OwnCall);
    for needs_younger in [true, false] {
        machine.step(Event::Outdated { needs_younger });
        assert!(machine.needs_younger);
    }
}

#[test]
fn a_failed_key_fails_its_call_before_any_other_key_goes_on() {
    let mut machine = missing(Sharing::OwnCall);
    let result = Err((CallFailure::Own(None), Dependencies::default()));
    machine.step(Event::Answered(Answer {
        result,
        source: Source::Load,
    }));
    assert!(machine.need() < Need::Flight);
}

#[test]
fn a_value_that_is_due_for_a_refresh_is_no_hit_to_audit() {
    let mut machine = Machine::new(None, Sharing::OwnCall);
    walk(
        &mut machine,
        [
            (Event::Led, Need::Copy),
            (recalled(Some(value(0)), 5), Need::Nothing),
        ],
    );
    assert!(machine.hit().is_some());
    let mut machine = refresh();
    walk(&mut machine, [(Event::NotNow, Need::Nothing)]);
    assert!(machine.hit().is_none());
}

fn any_event(random: &mut fastrand::Rng) -> Event {
    let (now, loaded) = (random.u64(..40), random.u64(..10));
    match random.u8(..17) {
        0 => Event::Led,
        1 => Event::Followed,
        2 => Event::Outdated {
            needs_younger: random.bool(),
        },
        3 => recalled(random.bool().then(|| value(loaded)), now),
        4 => Event::NotFound,
        5 => Event::Found(Found {
            is_due: random.bool(),
            ..in_redis(Ok(value(loaded)), now)
        }),
        6 => Event::Gathered,
        7 => Event::Granted(None),
        8 => busy(loaded, loaded, now),
        9 => Event::Recheck,
        10 => Event::NoRoom,
        11 => Event::Room,
        12 => Event::NotNow,
        13 => Event::Cycle,
        14 => Event::StopSharing,
        15 => Event::RestartUnshared,
        _ => Event::Answered(Answer {
            result: Err((CallFailure::Own(None), Dependencies::default())),
            source: Source::Load,
        }),
    }
}

#[test]
fn in_any_order_of_events_no_key_waits_with_a_lock_and_an_answer_is_final() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let sharing = [Sharing::OwnCall, Sharing::Gathered][random.usize(..2)];
        let mut machine = Machine::new(random.bool().then(|| value(0)), sharing);
        for _ in 0..30 {
            let (before, held) = (machine.need(), machine.holds());
            let action = machine.step(any_event(&mut random));
            let need = machine.need();
            assert_eq!(machine.holds() == Holds::Lock, need == Need::Load);
            assert!(!matches!(action, Action::HandOut(..)) || held >= Holds::Flight);
            assert!(!machine.is_refresh() || !machine.is_blocked() && !machine.is_queued());
            assert!(!matches!(before, Need::Failure | Need::Nothing) || need == before);
        }
    }
}

//! Loads that are cancelled, parked, panic or never end.

use std::pin::pin;

use stampede::{Cache, cached, testing};
use tokio::time::timeout;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn when_the_loading_task_is_aborted_one_waiter_takes_over() {
    under(Policy::FOREGROUND, async |policy, origin| {
        let leader = start(policy.read(origin)).await;
        let crowd = Crowd::of(100, |_| timed(policy.read(origin)));
        pass(ms(50)).await;
        leader.abort();
        assert_eq!(crowd.answers().await, vec![(Ok(2), ms(50) + LOAD); 100]);
        assert_eq!((origin.loads(), origin.peak(), in_flight()), (2, 1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_background_load_goes_on_when_its_caller_is_aborted() {
    under(Policy::BACKGROUND, async |policy, origin| {
        let leader = start(policy.read(origin)).await;
        let crowd = Crowd::of(100, |_| timed(policy.read(origin)));
        pass(ms(50)).await;
        leader.abort();
        assert_eq!(crowd.answers().await, vec![(Ok(1), LOAD); 100]);
        assert_eq!((origin.loads(), in_flight()), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_aborted_as_its_turn_comes_passes_it_on() {
    under(Policy::FOREGROUND, async |policy, origin| {
        let leader = start(policy.read(origin)).await;
        let heir = start(policy.read(origin)).await;
        let last = start(timed(policy.read(origin))).await;
        leader.abort();
        heir.abort();
        assert_eq!(last.await.unwrap(), (Ok(2), LOAD));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_callers_have_all_left_is_not_in_flight() {
    under(Policy::FOREGROUND, async |policy, origin| {
        let crowd = Crowd::of(10, |_| timeout(ms(50), policy.read(origin)));
        settle().await;
        assert_eq!(in_flight(), 1);
        assert!(crowd.answers().await.iter().all(Result::is_err));
        assert_eq!((in_flight(), origin.running()), (0, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_a_background_load_fills_a_key_whose_callers_all_give_up() {
    under(Policy::ALL, async |policy, origin| {
        origin.set_latency(ms(300));
        for _ in 0..4 {
            let _ = timeout(ms(100), policy.read(origin)).await;
        }
        let seen = (policy.entry().peek().await, origin.loads());
        if Policy::BACKGROUND.contains(&policy) {
            assert_eq!(seen, (Some(1), 1));
        } else {
            assert_eq!(seen, (None, 4));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn others_go_on_after_patience_when_the_loading_future_is_parked() {
    under(Policy::FOREGROUND, async |policy, origin| {
        let mut parked = pin!(policy.read(origin));
        assert!(timeout(ms(0), &mut parked).await.is_err());
        let crowd = Crowd::of(100, |_| timed(policy.read(origin)));
        assert_eq!(crowd.answers().await, vec![(Ok(2), PATIENCE + LOAD); 100]);

        // The older load ends last, and must not replace the newer one's value.
        assert_eq!(parked.await, Ok(1));
        assert_eq!((policy.read(origin).await, in_flight()), (Ok(2), 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn others_go_on_after_patience_when_the_waiter_whose_turn_it_is_is_parked() {
    under(Policy::FOREGROUND, async |policy, origin| {
        let leader = start(policy.read(origin)).await;
        let mut parked = pin!(policy.read(origin));
        assert!(timeout(ms(0), &mut parked).await.is_err());
        leader.abort();
        assert_eq!(timed(policy.read(origin)).await, (Ok(2), PATIENCE + LOAD));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_delays_its_waiters_by_patience() {
    under(Policy::ALL, async |policy, origin| {
        origin.turn(Mood::Hung);
        start(policy.read(origin)).await;
        origin.turn(Mood::Up);
        let crowd = Crowd::of(100, |_| timed(policy.read(origin)));
        assert_eq!(crowd.answers().await, vec![(Ok(2), PATIENCE + LOAD); 100]);
        assert_eq!((origin.loads(), in_flight()), (2, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_comes_after_patience_loads_at_once() {
    under(Policy::ALL, async |policy, origin| {
        let _cache = testing::fresh_from(Cache::builder().patience(secs(2))).unwrap();
        origin.turn(Mood::Hung);
        start(policy.read(origin)).await;
        origin.turn(Mood::Up);
        pass(secs(2)).await;
        assert_eq!(timed(policy.read(origin)).await, (Ok(2), LOAD));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_replaced_leader_that_is_cancelled_starts_no_further_load() {
    under(Policy::FOREGROUND, async |policy, origin| {
        origin.turn(Mood::Hung);
        let replaced = start(policy.read(origin)).await;
        origin.turn(Mood::Up);
        let crowd = Crowd::of(10, |_| policy.read(origin));
        pass(PATIENCE + ms(1)).await;
        replaced.abort();
        assert_eq!(crowd.answers().await, vec![Ok(2); 10]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_load_slower_than_patience_is_still_kept() {
    under(Policy::ALL, async |policy, origin| {
        let slow = PATIENCE * 3 / 2;
        origin.set_latency(slow);
        let first = start(policy.read(origin)).await;
        let second = start(policy.read(origin)).await;
        assert_eq!(timed(policy.read(origin)).await, (Ok(1), slow));
        assert_eq!(first.await.unwrap(), Ok(1));
        assert_eq!((policy.read(origin).await, origin.loads()), (Ok(1), 2));
        second.abort();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_calls_its_own_key_goes_on_after_patience() {
    #[cached(ttl = "1m", skip(again))]
    async fn circular(again: bool) -> u32 {
        if again { circular(false).await + 1 } else { 0 }
    }

    let _cache = testing::fresh();
    assert_eq!(timed(circular(true)).await, (1, PATIENCE));
}

#[tokio::test(start_paused = true)]
async fn one_caller_sees_a_panic_and_the_rest_get_a_value() {
    under(Policy::ALL, async |policy, origin| {
        origin.turn(Mood::Panicking);
        let leader = start(policy.read(origin)).await;
        origin.turn(Mood::Up);
        let crowd = Crowd::of(50, |_| timed(policy.read(origin)));

        let panic = leader.await.unwrap_err().into_panic();
        assert_eq!(panic.downcast_ref::<String>().unwrap(), "load 1 panicked");
        assert_eq!(crowd.answers().await, vec![(Ok(2), 2 * LOAD); 50]);
        assert_eq!((origin.peak(), in_flight()), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_caller_sees_the_panic_of_a_background_refresh() {
    under(Policy::REFRESHED_IN_TASK, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        origin.turn(Mood::Panicking);
        assert_eq!(
            Crowd::of(50, |_| policy.read(origin)).answers().await,
            vec![Ok(1); 50]
        );
        pass(secs(1)).await;
        assert_eq!((origin.loads(), in_flight()), (2, 0));

        origin.turn(Mood::Up);
        assert_eq!(policy.read(origin).await, Ok(1));
        pass(LOAD).await;
        assert_eq!(policy.read(origin).await, Ok(3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_key_goes_on_refreshing_when_the_caller_who_began_to_is_cancelled() {
    under(Policy::REFRESHED_BY_CALLER, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        assert!(timeout(ms(50), policy.read(origin)).await.is_err());
        assert_eq!(timed(policy.read(origin)).await, (Ok(3), LOAD));
    })
    .await;
}

//! An invalidation, of any width, against a load that began before it.

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Width {
    Key,
    Tag,
    Function,
    Cache,
}

/// Runs `test` for each policy and each width.
async fn under_each_width(policies: &[Policy], test: impl AsyncFn(Policy, &Origin, Width)) {
    for width in [Width::Key, Width::Tag, Width::Function, Width::Cache] {
        println!("invalidating the {width:?}");
        under(policies, async |policy, origin| {
            test(policy, origin, width).await
        })
        .await;
    }
}

async fn invalidate(policy: Policy, width: Width) {
    let result = match width {
        Width::Key => policy.entry().invalidate().await,
        Width::Tag => stampede::cache().invalidate_tag("rows").await,
        Width::Function => policy.entry().clear_function().await,
        Width::Cache => stampede::cache().clear().await,
    };
    result.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_older_load_answers_its_own_caller_and_is_not_stored() {
    under_each_width(Policy::ALL, async |policy, origin, width| {
        let before = start(policy.read(origin)).await;
        pass(LOAD - ms(1)).await;
        invalidate(policy, width).await;
        assert_eq!(before.await.unwrap(), Ok(1));
        assert_eq!(policy.entry().peek().await, None);
        assert_eq!(policy.read(origin).await, Ok(2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn later_callers_share_a_new_load_whichever_ends_first() {
    for latency in [ms(10), secs(1)] {
        under_each_width(Policy::ALL, async |policy, origin, width| {
            start(policy.read(origin)).await;
            invalidate(policy, width).await;
            origin.set_latency(latency);
            let after = Crowd::of(10, |_| timed(policy.read(origin)));
            assert_eq!(after.answers().await, vec![(Ok(2), latency); 10]);
            pass(LOAD).await;
            assert_eq!((policy.read(origin).await, in_flight()), (Ok(2), 0));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_refresh_nor_the_value_that_it_was_for_is_served() {
    under_each_width(Policy::REFRESHED, async |policy, origin, width| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        start(policy.read(origin)).await;
        invalidate(policy, width).await;
        assert_eq!(policy.entry().peek().await, None);
        pass(LOAD).await;
        assert_eq!(timed(policy.read(origin)).await, (Ok(3), LOAD));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_who_inherits_an_invalidated_load_joins_the_new_one() {
    under_each_width(Policy::FOREGROUND, async |policy, origin, width| {
        let leader = start(policy.read(origin)).await;
        let waiter = start(policy.read(origin)).await;
        invalidate(policy, width).await;
        start(policy.read(origin)).await;
        leader.abort();
        assert_eq!((waiter.await.unwrap(), origin.loads()), (Ok(2), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn set_wins_over_a_load_that_began_before_it() {
    under(Policy::ALL, async |policy, origin| {
        start(policy.read(origin)).await;
        policy.entry().set(42).await.unwrap();
        assert_eq!(timed(policy.read(origin)).await, (Ok(42), ms(0)));
        pass(LOAD).await;
        assert_eq!(policy.read(origin).await, Ok(42));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_before_expire_does_not_count_as_fresh() {
    under(Policy::ALL, async |policy, origin| {
        start(policy.read(origin)).await;
        policy.entry().expire().await.unwrap();
        pass(LOAD).await;
        policy.read(origin).await.unwrap();
        pass(LOAD).await;
        assert_eq!(policy.read(origin).await, Ok(2));
    })
    .await;
}

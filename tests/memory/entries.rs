//! `Entry`, while no load is under way.

use stampede::{cached, testing};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn invalidate_drops_its_own_key_and_no_other() {
    under(Policy::ALL, async |policy, origin| {
        policy.read(origin).await.unwrap();
        policy.read_key(origin, 1).await.unwrap();
        policy.entry().invalidate().await.unwrap();
        assert_eq!(policy.entry().peek().await, None);
        assert_eq!(timed(policy.read(origin)).await, (Ok(3), LOAD));
        assert_eq!(policy.read_key(origin, 1).await, Ok(2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_invalidate_a_failed_load_gives_its_error_and_never_the_old_value() {
    under(Policy::ALL, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        policy.entry().invalidate().await.unwrap();
        origin.turn(Mood::Down);
        assert_eq!(policy.read(origin).await, Err(Down(2)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn changes_to_an_absent_key_do_not_touch_its_later_value() {
    under(Policy::ALL, async |policy, origin| {
        policy.entry().invalidate().await.unwrap();
        policy.entry().expire().await.unwrap();
        policy.read(origin).await.unwrap();
        assert_eq!(policy.read(origin).await, Ok(1));
        settle().await;
        assert_eq!(origin.loads(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_entry_does_nothing_until_awaited_and_can_be_used_again() {
    under(&[Policy::Lock], async |policy, origin| {
        let entry = policy.entry();
        for load in 1..=3 {
            assert_eq!(policy.read(origin).await, Ok(load));
            drop(entry.invalidate());
            assert_eq!(entry.peek().await, Some(load));
            entry.invalidate().await.unwrap();
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_expire_only_stale_serves_the_old_value_while_it_loads() {
    under(Policy::ALL, async |policy, origin| {
        policy.read(origin).await.unwrap();
        policy.entry().expire().await.unwrap();
        start(policy.read(origin)).await;
        let expected = match policy {
            Policy::Stale | Policy::StaleInTask => (Ok(1), ms(0)),
            _ => (Ok(2), LOAD),
        };
        assert_eq!(timed(policy.read(origin)).await, expected);
        pass(LOAD).await;
        assert_eq!((policy.read(origin).await, origin.loads()), (Ok(2), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_stale_window_runs_from_the_expire() {
    under(&[Policy::Stale], async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(secs(1)).await;
        policy.entry().expire().await.unwrap();
        pass(TTL - ms(1)).await;
        assert_eq!(policy.entry().peek().await, Some(1));
        pass(ms(1)).await;
        assert_eq!(policy.entry().peek().await, None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn expire_never_lengthens_a_life() {
    under(&[Policy::Stale], async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.end() - secs(1)).await;
        policy.entry().expire().await.unwrap();
        pass(secs(1)).await;
        assert_eq!(policy.entry().peek().await, None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_second_expire_does_not_bring_back_a_value_whose_window_has_ended() {
    under(&[Policy::Stale], async |policy, origin| {
        policy.read(origin).await.unwrap();
        policy.entry().expire().await.unwrap();
        pass(TTL).await;
        assert_eq!(policy.entry().peek().await, None);
        policy.entry().expire().await.unwrap();
        assert_eq!(policy.entry().peek().await, None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_expired_value_still_stands_in_for_an_error() {
    #[cached(ttl = "1m", stale_if_error = "1m", skip(origin), entry = row_entry)]
    async fn row(origin: &Origin) -> Result<u32, Down> {
        origin.try_read().await
    }

    let (_cache, origin) = (testing::fresh(), &Origin::new());
    row(origin).await.unwrap();
    row_entry().expire().await.unwrap();
    origin.turn(Mood::Down);
    assert_eq!(timed(row(origin)).await, (Ok(1), LOAD));
}

#[tokio::test(start_paused = true)]
async fn peek_neither_loads_nor_refreshes_nor_waits() {
    under(Policy::ALL, async |policy, origin| {
        assert_eq!((policy.entry().peek().await, origin.loads()), (None, 0));
        start(policy.read(origin)).await;
        assert_eq!(timed(policy.entry().peek()).await, (None, ms(0)));
        pass(LOAD + policy.end() - ms(1)).await;
        assert_eq!(policy.entry().peek().await, Some(1));
        settle().await;
        assert_eq!(origin.loads(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn set_stores_a_value_with_a_whole_life_of_its_own() {
    under(Policy::ALL, async |policy, origin| {
        policy.entry().set(41).await.unwrap();
        assert_eq!(policy.read(origin).await, Ok(41));
        pass(secs(3)).await;
        policy.entry().set(42).await.unwrap();
        pass(policy.end() - ms(1)).await;
        assert_eq!(policy.entry().peek().await, Some(42));
        pass(ms(1)).await;
        assert_eq!(policy.read(origin).await, Ok(1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_set_obeys_the_functions_rules_and_tags() {
    #[cached(ttl = "100s", cache_if = |v| *v != Some(0), tags("rows"), entry = row_entry)]
    async fn row() -> Option<u32> {
        Some(1)
    }

    let cache = testing::fresh();
    row_entry().set(None).await.unwrap();
    assert_eq!(row().await, None);
    pass(secs(10)).await;
    assert_eq!(row().await, Some(1));

    // The value is refused, and the one before it is out of date all the same.
    row_entry().set(Some(0)).await.unwrap();
    assert_eq!(row_entry().peek().await, None);

    row_entry().set(Some(2)).await.unwrap();
    cache.invalidate_tag("rows").await.unwrap();
    assert_eq!(row_entry().peek().await, None);
}

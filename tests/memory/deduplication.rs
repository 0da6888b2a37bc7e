//! One load per key, and no waiting between keys.

use std::sync::Arc;

use stampede::{cached, testing};
use tokio::sync::Barrier;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_thousand_callers_of_a_cold_key_share_one_load() {
    under(Policy::ALL, async |policy, origin| {
        let crowd = Crowd::of(1000, |_| timed(policy.read(origin)));
        assert_eq!(crowd.answers().await, vec![(Ok(1), LOAD); 1000]);
        assert_eq!((origin.loads(), in_flight()), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_late_caller_waits_only_for_the_rest_of_the_load() {
    under(Policy::ALL, async |policy, origin| {
        start(policy.read(origin)).await;
        pass(ms(70)).await;
        assert_eq!(timed(policy.read(origin)).await, (Ok(1), ms(30)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn callers_within_one_task_share_a_load() {
    under(Policy::ALL, async |policy, origin| {
        let both = tokio::join!(policy.read(origin), policy.read(origin));
        assert_eq!(both, (Ok(1), Ok(1)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_keys_load_at_once() {
    #[cached(ttl = "1m", skip(barrier))]
    async fn meet(barrier: Arc<Barrier>, key: u32) -> u32 {
        barrier.wait().await;
        key
    }

    #[cached(ttl = "1m", strategy = "stale", skip(barrier))]
    async fn meet_in_task(barrier: Arc<Barrier>, key: u32) -> u32 {
        barrier.wait().await;
        key
    }

    let _cache = testing::fresh();
    let barrier = Arc::new(Barrier::new(2000));
    let here = Crowd::of(1000, |key| meet(barrier.clone(), key));
    let in_tasks = Crowd::of(1000, |key| meet_in_task(barrier.clone(), key));
    for crowd in [here, in_tasks] {
        let answers = tokio::time::timeout(ms(1), crowd.answers()).await;
        assert_eq!(answers, Ok((0..1000).collect()));
    }
}

#[tokio::test(start_paused = true)]
async fn recursion_two_hundred_deep_finishes_with_one_load_per_key() {
    #[cached(ttl = "1m")]
    async fn fibonacci(n: u32) -> u64 {
        match n {
            0 | 1 => n.into(),
            _ => fibonacci(n - 1).await.wrapping_add(fibonacci(n - 2).await),
        }
    }

    #[cached(ttl = "1m", background = true)]
    async fn depth(n: u32) -> u32 {
        if n == 0 { 0 } else { depth(n - 1).await + 1 }
    }

    let _cache = testing::fresh();
    let (expected, _) = (0..200).fold((0u64, 1u64), |(a, b), _| (b, a.wrapping_add(b)));
    assert_eq!(timed(fibonacci(200)).await, (expected, ms(0)));
    assert_eq!(timed(depth(200)).await, (200, ms(0)));
    assert_eq!(
        (counts("fibonacci").loads, counts("depth").loads),
        (201, 201)
    );
}

#[tokio::test(start_paused = true)]
async fn without_redis_every_tier_uses_memory() {
    #[cached(ttl = "1m", tier = "memory", skip(origin))]
    async fn local(origin: &Origin) -> u32 {
        origin.read().await
    }

    #[cached(ttl = "1m", tier = "redis", skip(origin))]
    async fn shared(origin: &Origin) -> u32 {
        origin.read().await
    }

    let (_cache, origin) = (testing::fresh(), &Origin::new());
    for _ in 0..2 {
        assert_eq!(tokio::join!(local(origin), local(origin)), (1, 1));
        assert_eq!(tokio::join!(shared(origin), shared(origin)), (2, 2));
    }
}

//! What the callers of a failed load get.

use std::collections::HashSet;
use std::io;
use std::rc::Rc;

use stampede::{ErrorKind, cached, testing};

use crate::support::*;

#[cached(ttl = "1m", skip(origin))]
async fn unshared(origin: Origin) -> io::Result<u32> {
    origin.read_io().await
}

#[cached(ttl = "1m", background = true, skip(origin))]
async fn unshared_in_task(origin: Origin) -> io::Result<u32> {
    origin.read_io().await
}

async fn read_unshared(origin: Origin, background: bool) -> Result<u32, String> {
    let result = match background {
        false => unshared(origin).await,
        true => unshared_in_task(origin).await,
    };
    result.map_err(|error| error.to_string())
}

/// How many loads began together, each time that any did.
fn rounds(origin: &Origin) -> Vec<usize> {
    origin
        .starts()
        .chunk_by(PartialEq::eq)
        .map(<[_]>::len)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn an_error_is_never_stored() {
    under(Policy::ALL, async |policy, origin| {
        origin.turn(Mood::Down);
        assert_eq!(policy.read(origin).await, Err(Down(1)));
        assert_eq!(policy.read(origin).await, Err(Down(2)));
        assert_eq!(policy.entry().peek().await, None);
        origin.turn(Mood::Up);
        assert_eq!(timed(policy.read(origin)).await, (Ok(3), LOAD));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn waiters_get_clones_of_an_error_that_has_them() {
    under(Policy::ALL, async |policy, origin| {
        origin.turn(Mood::Down);
        let crowd = Crowd::of(100, |_| timed(policy.read(origin)));
        assert_eq!(crowd.answers().await, vec![(Err(Down(1)), LOAD); 100]);
        assert_eq!((origin.loads(), in_flight()), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn without_clones_each_waiter_gets_its_own_error_in_rounds_that_double_up_to_32() {
    for background in [false, true] {
        let (_cache, origin) = (testing::fresh(), Origin::new());
        origin.turn(Mood::Down);
        let crowd = Crowd::of(100, |_| read_unshared(origin.clone(), background));
        let (answers, time) = timed(crowd.answers()).await;

        let errors: HashSet<_> = answers.into_iter().map(Result::unwrap_err).collect();
        assert_eq!(errors.len(), 100);
        assert_eq!(rounds(&origin), [1, 2, 4, 8, 16, 32, 32, 5]);
        assert_eq!((time, in_flight()), (8 * LOAD, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_success_after_failures_serves_all_who_still_wait() {
    for background in [false, true] {
        let (_cache, origin) = (testing::fresh(), Origin::new());
        origin.turn(Mood::Down);
        let crowd = Crowd::of(100, |_| read_unshared(origin.clone(), background));
        pass(LOAD).await;
        origin.turn(Mood::Up);

        let answers = crowd.answers().await;
        assert_eq!(answers.iter().filter(|answer| answer.is_err()).count(), 3);
        assert_eq!(rounds(&origin), [1, 2, 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_stampede_after_a_failed_one_is_one_load_again() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    origin.turn(Mood::Down);
    Crowd::of(100, |_| unshared(origin.clone())).answers().await;
    origin.turn(Mood::Up);
    Crowd::of(100, |_| unshared(origin.clone())).answers().await;
    assert_eq!(origin.loads(), 101);
}

#[tokio::test(start_paused = true)]
async fn share_errors_gives_waiters_the_message_and_the_loader_the_error_itself() {
    #[cached(ttl = "1m", share_errors = true, skip(origin))]
    async fn row(origin: Origin) -> anyhow::Result<u32> {
        Ok(origin.try_read().await?)
    }

    let (_cache, origin) = (testing::fresh(), Origin::new());
    origin.turn(Mood::Down);
    let answers = Crowd::of(100, |_| row(origin.clone())).answers().await;
    let mut errors = answers.into_iter().map(Result::unwrap_err);
    assert_eq!(errors.next().unwrap().downcast_ref(), Some(&Down(1)));
    for error in errors {
        let error = error.downcast::<stampede::Error>().unwrap();
        assert_eq!(
            (error.kind(), &*error.to_string()),
            (ErrorKind::Load, "load 1 failed")
        );
    }
    assert_eq!(origin.loads(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_not_send_leaves_the_call_send() {
    #[cached(ttl = "1m", skip(origin))]
    async fn row(origin: Origin) -> Result<u32, Rc<Down>> {
        origin.try_read().await.map_err(Rc::new)
    }

    let (_cache, origin) = (testing::fresh(), Origin::new());
    origin.turn(Mood::Down);
    let crowd = Crowd::of(3, |_| {
        let origin = origin.clone();
        async { row(origin).await.map_err(|error| error.0) }
    });
    assert_eq!(crowd.answers().await, [Err(1), Err(2), Err(3)]);
}

#[tokio::test]
async fn a_body_that_uses_up_its_tasks_budget_and_fails_gives_its_error() {
    #[stampede::cached(ttl = "1h")]
    async fn busy(steps: u32) -> std::io::Result<()> {
        for _ in 0..steps {
            tokio::task::consume_budget().await;
        }
        Err(std::io::Error::other("down"))
    }

    let _cache = testing::fresh();
    for steps in 0..300 {
        tokio::task::yield_now().await;
        assert_eq!(busy(steps).await.unwrap_err().to_string(), "down");
    }
}

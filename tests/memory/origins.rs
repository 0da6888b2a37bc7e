//! An origin in trouble, and the limits that protect it.

use std::io;
use std::time::Duration;

use stampede::{ErrorKind, Errors, Function, Rules, cached, testing};

use crate::support::{Crowd, Down, LOAD, Mood, Origin, ms, pass, secs, start, timed};

fn function(name: &str, rules: Rules<u32>) -> Function<u32, u32> {
    stampede::cache().function(name, rules).build().unwrap()
}

async fn get(
    rows: Function<u32, u32>,
    key: u32,
    errors: Errors<io::Error>,
    origin: Origin,
) -> Result<u32, Option<ErrorKind>> {
    let result = rows.key(&key).get_with(errors, || origin.read_io()).await;
    result.map_err(|error| Some(error.get_ref()?.downcast_ref::<stampede::Error>()?.kind()))
}

fn bank() -> stampede::Origin {
    stampede::Origin::new("bank")
}

#[tokio::test(start_paused = true)]
async fn an_origins_concurrency_holds_over_all_its_functions() {
    let (cache, origin) = (testing::fresh(), Origin::new());
    let functions =
        ["a", "b"].map(|name| function(name, Rules::new(secs(60)).origin(&bank().concurrency(4))));
    let calls = Crowd::of(40, |key| {
        get(
            functions[key as usize % 2].clone(),
            key,
            Errors::new(),
            origin.clone(),
        )
    });
    pass(ms(1)).await;
    let stats = &cache.stats().origins[0];
    assert_eq!(
        (&*stats.name, stats.running, stats.waiting),
        ("bank", 4, 36)
    );
    let (_, took) = timed(calls.answers()).await;
    assert_eq!(
        (origin.loads(), origin.peak(), took + ms(1)),
        (40, 4, 10 * LOAD)
    );
}

#[tokio::test(start_paused = true)]
async fn a_rate_spaces_loads_and_is_used_in_full() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let rows = function(
        "row",
        Rules::new(secs(60)).origin(&bank().rate(200, secs(1))),
    );
    let (_, took) = timed(
        Crowd::of(600, |key| {
            get(rows.clone(), key, Errors::new(), origin.clone())
        })
        .answers(),
    )
    .await;
    assert!(
        origin
            .starts()
            .windows(201)
            .all(|starts| starts[200] - starts[0] >= secs(1))
    );
    assert!(took <= secs(3).div_f64(0.95) + LOAD, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn no_window_of_the_period_has_more_starts_than_the_rate() {
    for (rate, period) in [
        (600, secs(60)),
        (100, secs(1)),
        (5000, secs(3600)),
        (3, secs(1)),
    ] {
        let (_cache, origin) = (testing::fresh(), Origin::instant());
        let rows = function(
            "row",
            Rules::new(secs(60)).origin(&bank().rate(rate, period)),
        );
        for key in 0..2 * rate + 1 {
            get(rows.clone(), key, Errors::new(), origin.clone())
                .await
                .unwrap();
        }
        let starts = origin.starts();
        let spans = starts
            .windows(rate as usize + 1)
            .map(|it| it[rate as usize] - it[0]);
        for span in spans {
            assert!(
                period <= span && span.mul_f64(0.95) <= period,
                "{rate} in {span:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_lasts_an_hour_at_most() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let rows = function("row", Rules::new(secs(60)).origin(&bank()));
    let errors = || Errors::new().retry_after(|_| Some(secs(9_999_999_999)));
    origin.turn(Mood::Down);
    get(rows.clone(), 1, errors(), origin.clone())
        .await
        .unwrap_err();
    origin.turn(Mood::Up);
    for (wait, answer) in [(3599, Err(Some(ErrorKind::Overloaded))), (1, Ok(2))] {
        pass(secs(wait)).await;
        assert_eq!(get(rows.clone(), 1, errors(), origin.clone()).await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn nested_calls_on_one_origin_neither_deadlock_nor_pass_its_limit() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let [outer, inner] = ["outer", "inner"].map(|name| {
        function(
            name,
            Rules::new(secs(60))
                .origin(&bank().concurrency(2))
                .max_concurrency(1),
        )
    });
    // The odd callers lead the flights of inner keys, and queue behind the outer bodies that need them.
    let call = |caller: u32| {
        let (outer, inner, origin) = (outer.clone(), inner.clone(), origin.clone());
        async move {
            let inner = |key| get(inner.clone(), key, Errors::new(), origin.clone());
            if caller % 2 == 1 {
                return inner(caller).await;
            }
            let body = async || {
                tokio::time::sleep(ms(5)).await;
                let (a, b) = tokio::join!(inner(19 - caller), inner(100 + caller));
                a.and(b)
            };
            outer.key(&caller).get(body).await
        }
    };
    let (answers, took) = timed(Crowd::of(20, call).answers()).await;
    assert!(answers.iter().all(Result::is_ok));
    assert_eq!((origin.loads(), origin.peak()), (20, 1));
    assert!(took < 21 * LOAD + ms(100), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn max_wait_bounds_every_wait_but_that_for_the_callers_own_body() {
    let (cache, origin) = (testing::fresh(), Origin::instant());
    let rows = function(
        "row",
        Rules::new(secs(1))
            .stale_if_error(secs(60))
            .origin(&bank().concurrency(1)),
    );
    let call = |key| {
        timed(get(
            rows.clone(),
            key,
            Errors::new().max_wait(secs(2)),
            origin.clone(),
        ))
    };
    call(3).await.0.unwrap();
    pass(secs(1)).await;
    origin.set_latency(secs(5));

    let loading = start(call(1)).await;
    let overloaded = (Err(Some(ErrorKind::Overloaded)), secs(2));
    assert_eq!(
        tokio::join!(call(1), call(2), call(3)),
        (overloaded, overloaded, (Ok(1), secs(2)))
    );
    assert_eq!(loading.await.unwrap(), (Ok(2), secs(5)));
    assert_eq!((origin.loads(), cache.stats().origins[0].refusals), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn after_retry_after_no_body_of_the_origin_starts_until_the_time_is_up() {
    for has_origin in [false, true] {
        let (cache, origin) = (testing::fresh(), Origin::instant());
        let rules = || Rules::new(secs(1)).stale_if_error(secs(600));
        let rules = || {
            if has_origin {
                rules().origin(&bank())
            } else {
                rules()
            }
        };
        let (rows, others) = (function("row", rules()), function("other", rules()));
        let call = |key| {
            timed(get(
                rows.clone(),
                key,
                Errors::new().retry_after(|_| Some(secs(60))),
                origin.clone(),
            ))
        };
        call(1).await.0.unwrap();
        pass(secs(1)).await;
        origin.turn(Mood::Down);
        assert_eq!(call(2).await, (Err(None), ms(0)));
        origin.turn(Mood::Up);

        assert_eq!(call(1).await, (Ok(1), ms(0)));
        assert_eq!(call(3).await, (Err(Some(ErrorKind::Overloaded)), ms(0)));
        let stats = &cache.stats().origins[0];
        assert_eq!(
            (origin.loads(), stats.pauses, stats.paused_for),
            (2, 1, secs(60))
        );
        // A caller who cannot be given an error waits.
        let (_, waited) = timed(get(others, 1, Errors::new(), origin.clone())).await;
        assert_eq!(waited, if has_origin { secs(60) } else { ms(0) });
        pass(secs(60)).await;
        assert_eq!(call(3).await.0, Ok(4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_with_a_last_value_waits_one_timeout_at_most_for_an_origin_that_hangs() {
    #[cached(
        ttl = "1m",
        timeout = "2s",
        max_concurrency = 10,
        stale_if_error = "1h",
        skip(origin)
    )]
    async fn rate(origin: Origin, _key: u32) -> io::Result<u32> {
        origin.read_io().await
    }
    let (_cache, origin) = (testing::fresh(), Origin::instant());
    Crowd::of(1000, |key| rate(origin.clone(), key))
        .answers()
        .await;
    pass(secs(60)).await;
    origin.turn(Mood::Hung);
    let call = |caller: u32| {
        let origin = origin.clone();
        async move {
            tokio::time::sleep(ms(5) * caller).await;
            timed(rate(origin, caller % 1000)).await
        }
    };
    for (result, took) in Crowd::of(2000, call).answers().await {
        assert!(
            result.is_ok() && took <= secs(2),
            "{result:?} after {took:?}"
        );
    }
    assert_eq!(origin.peak(), 10);
}

#[tokio::test(start_paused = true)]
async fn every_waiter_for_a_load_that_times_out_gets_a_timeout_error_of_its_own_at_once() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let rows = function("row", Rules::new(secs(60)));
    origin.turn(Mood::Hung);
    let (answers, took) = timed(
        Crowd::of(5000, |_| {
            get(
                rows.clone(),
                1,
                Errors::new().timeout(secs(1)),
                origin.clone(),
            )
        })
        .answers(),
    )
    .await;
    assert!(
        answers
            .iter()
            .all(|answer| *answer == Err(Some(ErrorKind::Timeout)))
    );
    assert_eq!((took, origin.loads()), (secs(1), 1));
}

#[cached(ttl = "1h", refresh_if = rejected, skip(origin, rejected), entry = token_entry)]
async fn token(origin: Origin, rejected: bool) -> u32 {
    origin.read().await
}

#[tokio::test(start_paused = true)]
async fn forced_calls_share_a_load_that_began_after_they_came() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    token(origin.clone(), false).await;
    let tokens = Crowd::of(50, |_| token(origin.clone(), true))
        .answers()
        .await;
    assert_eq!(
        (tokens[0], &tokens[1..], origin.loads()),
        (2, &[3; 49][..], 3)
    );
}

#[tokio::test(start_paused = true)]
async fn callers_who_hold_one_rejected_token_cause_one_login_with_invalidate_if() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let rejected = token(origin.clone(), false).await;
    let retry = |caller: u32| {
        let origin = origin.clone();
        async move {
            tokio::time::sleep(ms(4) * caller).await;
            let invalidated = token_entry()
                .invalidate_if(|token| *token == rejected)
                .await
                .unwrap();
            (invalidated, token(origin, false).await)
        }
    };
    let answers = Crowd::of(50, retry).answers().await;
    assert_eq!(
        (answers[0], &answers[1..], origin.loads()),
        ((true, 2), &[(false, 2); 49][..], 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_negative_error_replaces_the_last_value_and_lives_for_the_negative_ttl() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let rows = function("row", Rules::new(secs(10)).stale_if_error(secs(600)));
    let get = async || {
        let errors = Errors::new().negative_in_memory_if(|error: &Down| error.0 == 2);
        rows.key(&1).get_with(errors, || origin.try_read()).await
    };
    get().await.unwrap();
    pass(secs(10)).await;
    origin.turn(Mood::Down);
    assert_eq!(tokio::join!(get(), get()), (Err(Down(2)), Err(Down(2))));
    pass(ms(999)).await;
    assert_eq!(
        (get().await, rows.key(&1).entry().peek().await),
        (Err(Down(2)), None)
    );
    pass(ms(1)).await;
    assert_eq!(get().await, Err(Down(3)));
}

#[tokio::test(start_paused = true)]
async fn a_load_is_offered_the_last_value_for_one_further_ttl_unless_it_was_invalidated() {
    let _cache = testing::fresh();
    let rows = function("row", Rules::new(secs(10)).keep_previous());
    let next = async |after: Duration| {
        pass(after).await;
        let load = async || Ok::<_, ()>(stampede::previous::<u32>().unwrap_or(0) + 1);
        rows.key(&1).get(load).await.unwrap()
    };
    assert_eq!(
        [
            next(ms(0)).await,
            next(secs(10)).await,
            next(secs(19)).await
        ],
        [1, 2, 3]
    );
    assert_eq!([next(secs(20)).await, next(secs(10)).await], [1, 2]);
    rows.key(&1).entry().invalidate().await.unwrap();
    assert_eq!(next(ms(0)).await, 1);
    // It is no fallback.
    pass(secs(10)).await;
    assert_eq!(rows.key(&1).get(async || Err(())).await, Err(()));
}

#[tokio::test(start_paused = true)]
async fn of_two_declarations_of_one_origin_the_lower_limit_holds() {
    let (_cache, origin) = (testing::fresh(), Origin::new());
    let rules = |limit| Rules::new(secs(60)).origin(&bank().concurrency(limit));
    let (high, low) = (function("high", rules(8)), function("low", rules(2)));
    // The lower limit is neither the first to be seen nor the last.
    let calls = Crowd::of(20, |key| {
        let function = if key == 1 { &low } else { &high };
        get(function.clone(), key, Errors::new(), origin.clone())
    });
    calls.answers().await;
    assert_eq!(origin.peak(), 2);
}

#[tokio::test(start_paused = true)]
async fn idle_origins_are_forgotten_once_there_are_many_and_busy_ones_are_kept() {
    let (cache, origin) = (testing::fresh(), Origin::instant());
    let call = |key: u32, limited: stampede::Origin, origin: Origin| {
        get(
            function("row", Rules::new(secs(60)).origin(&limited)),
            key,
            Errors::new(),
            origin,
        )
    };
    let hourly = || bank().rate(1, secs(3600));
    call(0, hourly(), origin.clone()).await.unwrap();
    for key in 1..5000 {
        let tenant = stampede::Origin::named(format!("tenant {key}")).concurrency(1);
        call(key, tenant, origin.clone()).await.unwrap();
    }
    assert!(cache.stats().origins.len() <= 2000);
    assert!(timed(call(5000, hourly(), origin)).await.1 > secs(3500));
}

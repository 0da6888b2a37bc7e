//! `Cache::stats`: counts, times and how they are shown.

use std::time::Duration;

use serde_json::json;
use stampede::{Cache, cached, testing};

use crate::support::*;

#[cached(
    ttl = "10s",
    strategy = "stale",
    name = "user",
    label = "user {id}",
    skip(origin)
)]
async fn user(origin: Origin, id: u32) -> Result<Option<u32>, Down> {
    let load = origin.try_read().await?;
    Ok((id != 0).then_some(load))
}

/// Makes each count come out different.
async fn play() {
    let origin = Origin::new();
    let calls = |size, id| {
        let origin = origin.clone();
        Crowd::of(size, move |_| user(origin.clone(), id)).answers()
    };
    calls(10, 1).await;
    calls(20, 1).await;
    calls(1, 0).await;
    calls(3, 0).await;
    pass(secs(10)).await;
    calls(7, 1).await;
    settle().await;
    origin.turn(Mood::Down);
    calls(5, 2).await;
    calls(1, 2).await;
}

#[track_caller]
fn assert_near(time: Duration, expected: Duration) {
    assert!(
        time.abs_diff(expected) <= expected / 100,
        "{time:?}, not {expected:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn counts_equal_what_happened() {
    let _cache = testing::fresh();
    play().await;
    let user = counts("user");
    assert_eq!(
        (user.calls, user.memory_hits, user.redis_hits, user.shared),
        (47, 30, 0, 13)
    );
    assert_eq!((user.stale_hits, user.negative_hits), (7, 3));
    assert_eq!(
        (user.loads, user.refreshes, user.errors, user.in_flight),
        (5, 1, 2, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn every_call_is_counted_once_under_each_strategy() {
    under(Policy::ALL, async |policy, origin| {
        for mood in [Mood::Down, Mood::Up, Mood::Up, Mood::Down] {
            origin.turn(mood);
            Crowd::of(10, |_| policy.read(origin)).answers().await;
            pass(LOAD + policy.due()).await;
        }
        let counts = &stampede::cache().stats().functions[0];
        assert_eq!((counts.calls, counts.loads, counts.errors), (40, 4, 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_an_error_and_a_cancellation_is_not() {
    under(&[Policy::Lock], async |policy, origin| {
        start(policy.read(origin)).await.abort();
        origin.turn(Mood::Panicking);
        start(policy.read(origin)).await.await.unwrap_err();
        assert_eq!((counts("lock").loads, counts("lock").errors), (2, 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn functions_are_listed_by_name_and_found_by_the_end_of_their_path() {
    let (cache, origin) = (testing::fresh(), Origin::new());
    user(origin.clone(), 1).await.unwrap();
    Policy::Lock.read(&origin).await.unwrap();

    let stats = cache.stats();
    let names: Vec<_> = stats.functions.iter().map(|it| &*it.name).collect();
    assert_eq!(names, ["memory::support::policy::lock", "user"]);
    for (name, found) in [
        (names[0], true),
        ("policy::lock", true),
        ("lock", true),
        ("ock", false),
    ] {
        assert_eq!(stats.function(name).is_some(), found, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn percentiles_of_load_and_wait_times_are_within_one_percent() {
    let _cache = testing::fresh();
    for id in 1..=100 {
        let origin = Origin::taking(ms(20) * id);
        start(user(origin.clone(), id)).await;
        pass(ms(10) * id).await;
        user(origin, id).await.unwrap();
    }
    let user = counts("user");
    for (times, step) in [(user.load_time, ms(20)), (user.wait_time, ms(10))] {
        for (time, steps) in [
            (times.p50, 50),
            (times.p90, 90),
            (times.p99, 99),
            (times.max, 100),
        ] {
            assert_near(time, step * steps);
        }
    }
}

#[test]
fn an_unused_cache_prints_two_lines() {
    let table = Cache::default().stats().to_string();
    assert_eq!(
        table,
        "memory: 0.0 of 128.0 MiB, entries: 0\nredis: not configured\n"
    );
}

#[tokio::test(start_paused = true)]
async fn the_table_has_a_row_for_each_function_and_hot_key() {
    let cache = testing::fresh();
    play().await;
    let table = cache.stats().to_string();
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(
        lines[3..5],
        [
            "function  calls  memory  redis  shared  stale  negative  loads  errors  load p50  load p99  wait p50  wait p99",
            "user         47      30      0      13      7         3      5       2   100.4ms   100.4ms   100.4ms   100.4ms",
        ]
    );
    assert_eq!(
        lines[6..8],
        [
            "function  unchanged  changed  invalidations  sets  audited  outdated",
            "user              0        1              0     0        0         0"
        ]
    );
    assert!(
        lines[9].starts_with("hottest key  function  calls/s"),
        "{table}"
    );
    assert!(lines[10].starts_with("user 1       user"), "{table}");
    assert!(lines[10].ends_with("73.0%  100.0ms"), "{table}");
    assert_eq!(lines.len(), 13, "{table}");
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_serializes_with_times_in_milliseconds() {
    let cache = testing::fresh();
    play().await;
    let stats = cache.stats();
    let json = serde_json::to_value(&stats).unwrap();

    let times =
        json!({ "p50_ms": 100.351, "p90_ms": 100.351, "p99_ms": 100.351, "max_ms": 100.351 });
    let user = json!({
        "name": "user", "calls": 47, "memory_hits": 30, "redis_hits": 0, "shared": 13,
        "refused": 0,
        "stale_hits": 7, "negative_hits": 3, "loads": 5, "refreshes": 1, "errors": 2,
        "unreadable": 0, "migrations": 0, "audited": 0, "outdated": 0, "unchanged": 0, "changed": 1, "invalidations": 0, "sets": 0,
        "unshared": 0, "in_flight": 0, "load_time": times, "wait_time": times,
    });
    assert_eq!(json["functions"], json!([user]));
    let hottest = json!({
        "function": "user", "label": "user 1", "load_time_ms": 100.0,
        "calls_per_second": stats.hottest[0].calls_per_second,
        "hit_rate": stats.hottest[0].hit_rate,
    });
    assert_eq!(json["hottest"][0], hottest);
    let memory =
        json!({ "bytes": stats.memory.bytes, "limit": 128 << 20, "entries": stats.memory.entries });
    assert_eq!(json["memory"], memory);
    assert_eq!(json["redis"], json!({ "state": "not_configured" }));
}

#[tokio::test(start_paused = true)]
async fn no_argument_or_tag_shows_in_statistics_logs_errors_or_debug_output() {
    #[cached(ttl = "1m", timeout = "1s", skip(origin), tags("key:{secret}"), entry = login_entry)]
    async fn login(origin: &Origin, secret: &str) -> Result<u32, stampede::Error> {
        Ok(origin.read().await)
    }

    let (cache, trace, origin) = (testing::fresh(), Trace::start(), &Origin::new());
    let (secret, too_long) = ("hunter2", "hunter2".repeat(1000));
    tokio::try_join!(
        login(origin, secret),
        login(origin, secret),
        login(origin, &too_long)
    )
    .unwrap();
    cache.invalidate_tag("key:hunter2").await.unwrap();
    origin.turn(Mood::Hung);
    let errors = [
        login(origin, secret).await.unwrap_err(),
        cache.invalidate_tag(&too_long).await.unwrap_err(),
    ];

    let (stats, records) = (cache.stats(), trace.take());
    assert_eq!((stats.hottest.len(), records.len()), (1, 7));
    let (json, entry) = (json!(stats), login_entry(secret));
    let shown = format!("{stats} {stats:?} {json} {records:?} {errors:?} {entry:?} {cache:?}");
    assert!(!shown.contains(secret), "{shown}");
}

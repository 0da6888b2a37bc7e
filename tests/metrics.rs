//! The `metrics` feature, read from a real Prometheus exporter. The recorder is the process's, so
//! each test has function names and a namespace of its own.

use std::sync::LazyLock;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use stampede::testing::{self, Guard};
use stampede::{Cache, Rules, cached};
use test_support::{PATIENT, Server, block_until};
use tokio::time::sleep;

const LOAD: Duration = Duration::from_millis(250);

static EXPORTER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

fn cache(namespace: &str) -> Guard {
    LazyLock::force(&EXPORTER);
    testing::fresh_from(Cache::builder().namespace(namespace)).unwrap()
}

/// Counts are published twice a second, in real time.
#[track_caller]
fn assert_exported(lines: &[&str]) {
    for line in lines {
        block_until(line, || {
            EXPORTER.render().lines().any(|exported| exported == *line)
        });
    }
}

async fn call(cache: &Cache, function: &str, key: u32) {
    let function = cache
        .function(function, Rules::new(Duration::from_secs(600)))
        .build()
        .unwrap();
    function
        .key(&key)
        .get(|| async { Ok::<_, ()>(key) })
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn counters_and_histograms_equal_what_happened() {
    #[cached(ttl = "10s", strategy = "stale", name = "user")]
    async fn user(id: u32) -> Result<Option<u32>, ()> {
        sleep(LOAD).await;
        if id == 2 {
            Err(())
        } else {
            Ok((id == 1).then_some(id))
        }
    }

    let _cache = cache("counts");
    tokio::try_join!(user(1), user(1), user(1)).unwrap();
    for id in [1, 1, 1, 0, 0, 0] {
        user(id).await.unwrap();
    }
    sleep(Duration::from_secs(10)).await;
    tokio::try_join!(user(1), user(1), user(1)).unwrap();
    user(2).await.unwrap_err();
    sleep(LOAD).await;

    assert_exported(&[
        r#"stampede_calls_total{function="user",source="memory"} 8"#,
        r#"stampede_calls_total{function="user",source="redis"} 0"#,
        r#"stampede_calls_total{function="user",source="shared"} 2"#,
        r#"stampede_calls_total{function="user",source="load"} 3"#,
        r#"stampede_stale_hits_total{function="user"} 3"#,
        r#"stampede_negative_hits_total{function="user"} 2"#,
        r#"stampede_loads_total{function="user"} 4"#,
        r#"stampede_refreshes_total{function="user"} 1"#,
        r#"stampede_load_errors_total{function="user"} 1"#,
        r#"stampede_load_duration_seconds_count{function="user"} 4"#,
        r#"stampede_load_duration_seconds_sum{function="user"} 1"#,
        r#"stampede_wait_duration_seconds_count{function="user"} 2"#,
        r#"stampede_wait_duration_seconds_sum{function="user"} 0.5"#,
    ]);
    let text = EXPORTER.render();
    for name in text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(
            text.contains(&format!("# HELP {name} ")),
            "{name} has no description"
        );
    }
}

#[tokio::test]
async fn counts_add_up_over_time_and_over_caches() {
    let (first, second) = (cache("first"), cache("second"));
    call(&first, "summed", 1).await;
    assert_exported(&[r#"stampede_loads_total{function="summed"} 1"#]);
    call(&first, "summed", 2).await;
    call(&second, "summed", 1).await;
    assert_exported(&[r#"stampede_loads_total{function="summed"} 3"#]);
}

#[tokio::test]
async fn the_last_counts_of_a_cache_that_is_dropped_are_published() {
    let cache = cache("brief");
    call(&cache, "brief", 1).await;
    assert_exported(&[r#"stampede_loads_total{function="brief"} 1"#]);
    call(&cache, "brief", 2).await;
    drop(cache);
    assert_exported(&[r#"stampede_loads_total{function="brief"} 2"#]);
}

#[tokio::test]
async fn gauges_follow_memory() {
    let cache = cache("gauged");
    for key in 0..3 {
        call(&cache, "gauged", key).await;
    }
    let bytes = cache.stats().memory.bytes;
    assert_exported(&[
        r#"stampede_memory_entries{namespace="gauged"} 3"#,
        &format!(r#"stampede_memory_bytes{{namespace="gauged"}} {bytes}"#),
    ]);
    cache.clear().await.unwrap();
    assert_exported(&[r#"stampede_memory_bytes{namespace="gauged"} 0"#]);
}

#[tokio::test]
async fn an_origins_running_and_waiting_loads_are_exported() {
    let cache = cache("limited");
    let rules = Rules::<u32>::new(Duration::from_secs(600));
    let origin = stampede::Origin::new("bank").concurrency(1);
    let function = cache.function("held", rules.origin(&origin));
    let function = function.build().unwrap();
    let never = std::future::pending::<Result<u32, ()>>;
    let load = async |key: u32| function.key(&key).get(never).await;
    let loads = async { tokio::join!(load(1), load(2), load(3)) };
    tokio::pin!(loads);
    tokio::time::timeout(LOAD, &mut loads).await.unwrap_err();
    assert_exported(&[
        r#"stampede_origin_running{namespace="limited",origin="bank"} 1"#,
        r#"stampede_origin_waiting{namespace="limited",origin="bank"} 2"#,
        r#"stampede_origin_refusals_total{namespace="limited",origin="bank"} 0"#,
        r#"stampede_origin_pauses_total{namespace="limited",origin="bank"} 0"#,
    ]);
}

#[tokio::test]
async fn a_gauge_follows_redis() {
    LazyLock::force(&EXPORTER);
    let mut server = Server::start();
    let builder = Cache::builder().redis(server.url()).namespace("watched");
    let cache = builder.redis_timeout(PATIENT).build().unwrap();
    call(&cache, "watched", 1).await;
    assert_exported(&[r#"stampede_redis_up{namespace="watched"} 1"#]);
    server.kill();
    assert_exported(&[r#"stampede_redis_up{namespace="watched"} 0"#]);
}

#[tokio::test]
async fn series_do_not_grow_with_keys_and_show_no_argument_tag_or_label() {
    #[cached(ttl = "10m", name = "login", tags("key:{secret}"), label = "{secret}")]
    async fn login(secret: String) -> bool {
        secret.is_empty()
    }

    let _cache = cache("secrets");
    let series = || EXPORTER.render().matches(r#"function="login""#).count();
    login("hunter2".to_owned()).await;
    assert_exported(&[r#"stampede_load_errors_total{function="login"} 0"#]);
    let before = series();

    for number in 0..1000 {
        login(format!("hunter2-{number}")).await;
    }
    assert_exported(&[r#"stampede_loads_total{function="login"} 1001"#]);
    assert_eq!(series(), before);
    assert!(!EXPORTER.render().contains("hunter2"));
}

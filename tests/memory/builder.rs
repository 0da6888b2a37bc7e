//! Settings and URLs as people type them. A cache is used only if its address is that of the
//! test's own listener.

use std::io::ErrorKind::WouldBlock;
use std::net::TcpListener;
use std::time::Duration;

use stampede::stats::RedisState;
use stampede::{Cache, CacheBuilder, ErrorKind};
use test_support::eventually;

const PASSWORD: &str = "hunter2";

struct Listener(TcpListener);

impl Listener {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    /// Fills in `HOST`, which includes the port, and `PASSWORD`.
    fn url(&self, pattern: &str) -> String {
        let host = self.0.local_addr().unwrap().to_string();
        pattern.replace("HOST", &host).replace("PASSWORD", PASSWORD)
    }

    fn builder(&self, pattern: &str) -> CacheBuilder {
        Cache::builder().namespace("shop").redis(self.url(pattern))
    }
}

#[track_caller]
fn assert_refused(builder: CacheBuilder, words: &[&str]) {
    let shown = format!("{builder:?}");
    let error = builder.build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    for word in words {
        assert!(error.to_string().contains(word), "no {word} in: {error}");
    }
    let shown = format!("{shown} {error} {error:?}");
    assert!(!shown.contains(PASSWORD), "{shown}");
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let builder = Cache::builder;
    assert_refused(builder().memory_limit(0), &["`memory_limit`"]);
    assert_refused(
        builder().namespace("n".repeat(257)),
        &["`namespace`", "256"],
    );
    for time in [Duration::ZERO, Duration::from_micros(999)] {
        assert_refused(builder().redis_timeout(time), &["`redis_timeout`"]);
        assert_refused(builder().lease(time), &["`lease`"]);
        assert_refused(builder().patience(time), &["`patience`"]);
    }
}

#[test]
fn the_least_settings_are_accepted() {
    let time = Duration::from_millis(1);
    let builder = Cache::builder().memory_limit(1).offline_ttl(Duration::ZERO);
    let cache = builder
        .redis_timeout(time)
        .lease(time)
        .patience(time)
        .build();
    assert_eq!(cache.unwrap().stats().memory.limit, 1);
}

#[test]
fn redis_needs_a_namespace() {
    let builder = Listener::new().builder("redis://:PASSWORD@HOST");
    for blank in ["", " \n"] {
        assert_refused(builder.clone().namespace(blank), &["`namespace`"]);
    }
}

#[test]
fn a_bad_url_is_an_error_that_says_what_is_wrong_and_hides_the_password() {
    let listener = Listener::new();
    let cases = [
        ("", "empty"),
        (" \"\" ", "empty"),
        ("redis://", "redis://[user:password@]host"),
        ("redis://:PASSWORD@", "redis://[user:password@]host"),
        ("http://user:PASSWORD@HOST", "must start with"),
        ("postgres://user:PASSWORD@HOST/shop", "must start with"),
        ("REDIS_URL=redis://:PASSWORD@HOST", "must start with"),
        ("PASSWORD://HOST", "must start with"),
        ("redis://:PASSWORD@HOST99999", "number for port"),
        ("redis://:PASSWORD@HOST/shop", "number for port and db"),
        ("redis://HOST:PASSWORD", "number for port"),
        ("redis://HOST/PASSWORD", "number for port and db"),
        ("redis://:PASSWORD/1@HOST", "%2F"),
        ("redis://user:PASSWORD#1@HOST", "%23"),
        ("redis://user:PASSWORD?@HOST", "%3F"),
        ("redis://:PASSWORD@HOST,HOST", "`redis_cluster`"),
        ("redis://HOST,password=PASSWORD", "leave out the scheme"),
        ("HOST,HOST,password=PASSWORD", "several servers"),
        ("HOST,password=1,PASSWORD", "no `=`"),
        ("HOST,password=1,sslHost=PASSWORD", "no effect"),
        ("redis://HOST?auth_token=PASSWORD", "no effect"),
        ("redis://:PASSWORD/1@HOST", "`redis_password`"),
        ("redis://PASSWORD@HOST", "redis://:password@host"),
        ("redis://HOST?password=1&PASSWORD", "no effect"),
        ("redis://HOST?password=1#PASSWORD", "%23"),
        ("redis://HOST?password=1@PASSWORD", "%40"),
        ("redis://HOST?pasword=PASSWORD", "`pasword`"),
        ("redis://HOST?ssl=PASSWORD", "`true` or `false`"),
        ("redis://HOST?db=PASSWORD", "number for port and db"),
        ("redis://HOST/1?db=2", "two different settings for db"),
        ("redis://:PASSWORD@HOST?password=1", "settings for password"),
        ("rediss://HOST?ssl=false", "two different settings for TLS"),
        ("redis://HOST#insecure", "rediss://"),
        ("redis-cli -u redis://:PASSWORD@HOST", "must start with"),
        ("redis:/:PASSWORD@HOST", "URL"),
    ];
    for (pattern, advice) in cases {
        println!("{pattern}");
        assert_refused(listener.builder(pattern), &["`redis`", advice]);
    }
}

#[test]
fn an_unexpanded_variable_is_not_taken_for_a_host() {
    for url in ["${REDIS_URL}", "$REDIS_URL", "redis://${HOST}:6379"] {
        assert_refused(Cache::builder().namespace("shop").redis(url), &["`redis`"]);
    }
}

#[test]
fn a_space_before_the_port_is_named() {
    let builder = Cache::builder().namespace("shop");
    assert_refused(builder.redis("redis://127.0.0.1: 1"), &["a space"]);
}

#[tokio::test]
async fn each_usual_form_of_url_reaches_its_server_and_only_once_the_cache_is_used() {
    let patterns = [
        "redis://HOST",
        "redis://HOST/",
        "redis://HOST/3",
        "REDIS://HOST",
        "valkey://HOST",
        "HOST",
        " redis://HOST\n",
        "\"redis://HOST\"",
        "'redis://HOST'",
        "redis://:PASSWORD@HOST",
        "redis://user:PASSWORD@HOST/0",
        "redis://user:PASSWORD%2F%23@HOST",
        "redis://user:PASSWORD@,1@HOST",
        "redis://HOST?db=2&password=PASSWORD,1",
        "HOST,password=PASSWORD,ssl=False,abortConnect=False",
    ];
    let build = |pattern| {
        let listener = Listener::new();
        (listener.builder(pattern).build().expect(pattern), listener)
    };
    // While one cache connects, each later one has had the time to, and must not have.
    for (pattern, (cache, listener)) in patterns.into_iter().zip(patterns.map(build)) {
        assert_eq!(cache.stats().redis, RedisState::Connecting);
        assert_eq!(
            listener.0.accept().unwrap_err().kind(),
            WouldBlock,
            "{pattern}"
        );

        let user = cache.clone();
        let ready = tokio::spawn(async move { user.ready().await });
        eventually(pattern, async || listener.0.accept().is_ok()).await;
        let shown = format!("{:?} {cache:?} {:?}", ready.await.unwrap(), cache.stats());
        assert!(
            shown.starts_with("Err") && !shown.contains(PASSWORD),
            "{shown}"
        );
        cache.shutdown().await;
    }
}

#[test]
fn a_socket_is_given_as_a_url_or_a_path() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/absent.sock");
    for url in [
        path.to_owned(),
        format!("unix:{path}"),
        format!("unix://{path}?pass={PASSWORD}&db=2"),
        format!("redis+unix://{path}"),
    ] {
        let cache = Cache::builder()
            .namespace("shop")
            .redis(&url)
            .build()
            .expect(&url);
        assert!(!format!("{cache:?}").contains(PASSWORD));
    }
}

#[tokio::test]
async fn a_cache_without_redis_is_ready_at_once_and_works_after_shutdown() {
    let cache = stampede::testing::fresh();
    assert_eq!(cache.ready().await, Ok(()));
    cache.shutdown().await;
    assert_eq!(cache.clear().await, Ok(()));
    assert_eq!(cache.stats().redis, RedisState::NotConfigured);
}

#[cfg(feature = "redis-tests")]
#[test]
fn bad_settings_of_cluster_sentinel_and_tls_are_named_too() {
    let listener = Listener::new();
    let builder = || Cache::builder().namespace("shop");
    let [good, bad] =
        ["redis://:PASSWORD@HOST", "http://:PASSWORD@HOST"].map(|it| listener.url(it));
    let (none, mixed) = ([""; 0], [&good, &bad]);

    assert_refused(
        builder().redis_cluster(none),
        &["`redis_cluster`", "at least one"],
    );
    assert_refused(
        builder().redis_cluster(mixed),
        &["`redis_cluster`", "must start"],
    );
    let other_login = listener.url("redis://:other@HOST");
    assert_refused(
        builder().redis_cluster([&good, &other_login]),
        &["`redis_cluster`"],
    );

    assert_refused(
        builder().redis_sentinel(none, "main"),
        &["`redis_sentinel`"],
    );
    assert_refused(
        builder().redis_sentinel(mixed, "main"),
        &["`redis_sentinel`"],
    );
    let nameless = builder().redis_sentinel([&good], " ");
    assert_refused(
        nameless.sentinel_primary_login(None, PASSWORD),
        &["name of the master"],
    );

    let encrypted = || listener.builder("rediss://:PASSWORD@HOST");
    assert_refused(
        encrypted().tls_ca("certs/ca.pem"),
        &["`tls_ca`", "not its path"],
    );
    assert_refused(
        encrypted().tls_client("client.pem", PASSWORD),
        &["`tls_client`"],
    );
    let insecure = listener.builder("rediss://:PASSWORD@HOST#insecure");
    assert_refused(insecure.tls_ca("-----BEGIN"), &["`#insecure`", "`tls_ca`"]);
    assert_refused(builder().redis(&good).tls_ca("-----BEGIN"), &["rediss://"]);
}

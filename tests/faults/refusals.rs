//! Redis answering, but not doing as asked.

use std::time::{Duration, Instant};

use stampede::stats::RedisState;
use test_support::{SOON, Server, eventually, free_port, logs};

use crate::support::{Node, documented_acl, on, until_sharing};

fn as_user(server: &Server, password: &str) -> stampede::CacheBuilder {
    on(format!(
        "redis://shop:{password}@127.0.0.1:{}",
        server.port()
    ))
    .namespace("shop")
}

#[tokio::test]
async fn while_redis_loads_its_data_calls_go_on_without_it() {
    let mut server = Server::with("key-load-delay 2000\nrdbcompression no");
    let mut fill = redis::cmd("MSET");
    // A server that is loading answers after each 2 MB.
    for key in 0..2000 {
        fill.arg(key).arg("x".repeat(20_000));
    }
    fill.exec(&mut server.connect()).unwrap();
    server.command("SAVE");
    server.restart();

    let node = Node::new(on(server.url()));
    node.stampede(1, 50, 10).await;
    assert_eq!(node.loads(), 1);
    assert!(
        node.until_down().await.contains("loading"),
        "{:?}",
        node.state()
    );
    until_sharing(&node, &Node::new(on(server.url()))).await;
}

#[tokio::test]
async fn a_full_redis_still_serves_and_invalidates_and_fails_no_call() {
    logs("");
    let server = Server::start();
    let builder = || on(server.url()).namespace("full");
    let (first, second) = (Node::ready(builder()).await, Node::ready(builder()).await);
    first.get(1).await;
    server.command("CONFIG SET maxmemory 1");

    assert!(!second.loads_for(1).await);
    for key in 2..10 {
        first.stampede(key, 10, 10).await;
        assert!(!first.loads_for(key).await);
    }
    assert_eq!(first.loads(), 9);
    first.entry(1).invalidate().await.unwrap();
    eventually("the copy is dropped", async || {
        second.entry(1).peek().await.is_none()
    })
    .await;

    eventually("the refusal is reported", async || matches!(first.state(), RedisState::Refusing(cause) if cause.contains("maxmemory"))).await;
    assert_eq!(
        logs("\"full\"")
            .iter()
            .filter(|line| line.contains("WARN"))
            .count(),
        1
    );
    server.command("CONFIG SET maxmemory 0");
    until_sharing(&first, &second).await;
}

#[tokio::test]
async fn when_redis_fills_up_during_a_load_its_waiters_do_not_sit_out_the_lease() {
    let server = Server::start();
    let (holder, waiter) = (
        Node::ready(on(server.url())).await,
        Node::ready(on(server.url())).await,
    );
    let (began, load) = (Instant::now(), holder.begin_load(1).await);
    let key = server.keys().into_iter().find(|key| key.contains("slow"));
    let record = || server.query::<Vec<String>>(&format!("HVALS {}", key.as_ref().unwrap()));
    let uncontended = record();
    let fill = async {
        eventually("the waiter is noted", async || record() != uncontended).await;
        server.command("CONFIG SET maxmemory 1");
        load.await
    };
    tokio::join!(waiter.get(1), fill);
    assert!(began.elapsed() < SOON);
    assert_eq!((holder.loads(), waiter.loads()), (1, 1));
}

#[tokio::test]
async fn a_cache_that_starts_on_a_full_and_empty_redis_works() {
    let server = Server::with("maxmemory 1");
    let node = Node::new(on(server.url()));
    // Redis 8 refuses a subscription while it is full.
    eventually("the cache has a session", async || {
        node.get(0).await;
        !matches!(node.state(), RedisState::Connecting | RedisState::Down(_))
    })
    .await;
    assert!(node.loads_for(1).await);
    assert!(!node.loads_for(1).await);

    server.command("CONFIG SET maxmemory 0");
    node.until_connected().await;
}

#[tokio::test]
async fn a_primary_that_turns_read_only_is_left_until_it_takes_writes_again() {
    let server = Server::start();
    let (first, second) = (
        Node::ready(on(server.url())).await,
        Node::ready(on(server.url())).await,
    );
    first.get(1).await;
    server.command(&format!("REPLICAOF 127.0.0.1 {}", free_port()));

    first.stampede(2, 10, 10).await;
    assert_eq!(first.loads(), 2);
    first.entry(1).invalidate().await.unwrap_err();
    assert!(
        first.loads_for(1).await,
        "the old value is still in Redis, and must not be read"
    );
    eventually("the cause is known", async || {
        first.until_down().await.contains("read only")
    })
    .await;

    server.command("REPLICAOF NO ONE");
    until_sharing(&first, &second).await;
    assert!(second.loads_for(1).await);
}

#[tokio::test]
async fn a_redis_that_evicts_our_keys_at_random_never_brings_an_invalidated_value_back() {
    let server = Server::with("maxmemory-policy allkeys-random");
    let node = Node::ready(on(server.url())).await;
    let rules = stampede::Rules::new(Duration::from_secs(3600));
    let rows = node
        .cache
        .function::<_, (u32, String)>("row", rules)
        .tier(stampede::Tier::Redis)
        .build()
        .unwrap();
    let info: String = server.query("INFO memory");
    let used: u64 = info
        .lines()
        .find_map(|line| line.strip_prefix("used_memory:"))
        .unwrap()
        .parse()
        .unwrap();
    server.command(&format!("CONFIG SET maxmemory {}", used + 600_000));

    for round in 0..5 {
        for key in 0..200 {
            let load = || async { Ok::<_, ()>((round, "x".repeat(8000))) };
            assert_eq!(rows.key(&key).tag("rows").get(load).await.unwrap().0, round);
        }
        node.cache.invalidate_tag("rows").await.unwrap();
    }
    assert!(
        !server
            .query::<String>("INFO stats")
            .contains("evicted_keys:0\r")
    );
}

#[tokio::test]
async fn a_wrong_password_is_named_by_ready_and_shown_nowhere() {
    logs("");
    let server = Server::start();
    server.command(documented_acl());
    let node = Node::new(as_user(&server, "hunter2"));

    node.stampede(1, 10, 10).await;
    assert_eq!(node.loads(), 1);
    let error = node.cache.ready().await.unwrap_err().to_string();
    assert!(error.to_lowercase().contains("password"), "{error}");
    let shown = format!(
        "{error} {:?} {} {:?}",
        node.cache,
        node.cache.stats(),
        as_user(&server, "hunter2")
    );
    assert!(!shown.contains("hunter2") && logs("hunter2").is_empty());
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_everything() {
    let server = Server::start();
    server.command(documented_acl());
    let builder = || as_user(&server, "password").lease(Duration::from_millis(300));
    let (first, second) = (Node::ready(builder()).await, Node::ready(builder()).await);

    until_sharing(&first, &second).await;
    tokio::join!(first.slow(1, 700), second.slow(1, 700));
    for _ in 0..3 {
        first.uncopied(1).await;
    }
    first.entry(1).set(2).await.unwrap();
    first.entry(1).expire().await.unwrap();
    first.cache.invalidate_tag("all").await.unwrap();
    first.cache.clear().await.unwrap();
    assert_eq!(server.query::<Vec<redis::Value>>("ACL LOG"), []);
}

#[tokio::test]
async fn without_pub_sub_locks_work_waiters_poll_and_copies_end_with_offline_ttl() {
    const OFFLINE_TTL: Duration = Duration::from_millis(500);
    logs("");
    for (index, denial) in ["resetchannels", "-subscribe", "-publish"]
        .into_iter()
        .enumerate()
    {
        let server = Server::start();
        server.command(&format!(
            "{} allkeys allchannels {denial}",
            documented_acl()
        ));
        let namespace = format!("deaf-{index}");
        let builder = || {
            as_user(&server, "password")
                .namespace(&namespace)
                .offline_ttl(OFFLINE_TTL)
        };
        let (first, second) = (Node::new(builder()), Node::new(builder()));

        tokio::join!(first.stampede(1, 20, 300), second.stampede(1, 20, 300));
        assert_eq!(first.loads() + second.loads(), 1, "{denial}");
        let error = first.cache.ready().await.unwrap_err().to_string();
        assert!(error.contains("without pub/sub"), "{denial}: {error}");

        first.entry(1).invalidate().await.unwrap();
        tokio::time::sleep(OFFLINE_TTL).await;
        assert!(second.loads_for(1).await, "{denial}");
        assert_eq!(
            logs(&namespace).len(),
            2,
            "one warning per cache: {:#?}",
            logs(&namespace)
        );
    }
}

#[tokio::test]
async fn pub_sub_is_taken_up_once_it_is_allowed() {
    let server = Server::start();
    server.command(&format!("{} resetchannels", documented_acl()));
    let node = Node::new(as_user(&server, "password"));
    node.cache.ready().await.unwrap_err();
    server.command("ACL SETUSER shop allchannels");
    node.until_connected().await;
}

#[tokio::test]
async fn a_redis_that_wants_more_replicas_is_asked_again_on_the_same_connections() {
    let server = Server::start();
    let (first, second) = (
        Node::ready(on(server.url())).await,
        Node::ready(on(server.url())).await,
    );
    let mut redis = server.connect();
    let mut connections = || {
        let info: redis::InfoDict = redis::cmd("INFO").query(&mut redis).unwrap();
        info.get::<u64>("total_connections_received").unwrap()
    };
    server.command("CONFIG SET min-replicas-to-write 1");
    let before = connections();

    first.entry(1).invalidate().await.unwrap_err();
    assert!(first.until_down().await.contains("NOREPLICAS"));
    for _ in 0..5 {
        first.cache.ready().await.unwrap_err();
    }
    assert_eq!(connections(), before);
    server.command("CONFIG SET min-replicas-to-write 0");
    until_sharing(&first, &second).await;
}

//! Redis refusing connections, or silent.

use std::time::{Duration, Instant};

use stampede::stats::RedisState;
use test_support::{Proxy, SOON, Server, eventually, logs};
use tokio::task::JoinSet;

use crate::support::{Node, on, until_sharing};

const TIMEOUT: Duration = Duration::from_secs(1);

#[tokio::test]
async fn with_redis_down_from_the_start_calls_work_and_share_one_load_until_it_comes_up() {
    let mut server = Server::start();
    server.kill();
    let (first, second) = (Node::new(on(server.url())), Node::new(on(server.url())));

    first.stampede(1, 100, 50).await;
    assert_eq!(first.loads(), 1);
    assert!(!first.loads_for(1).await);
    let error = first.cache.ready().await.unwrap_err().to_string();
    assert!(
        error.contains("refused") && error.contains(&server.port().to_string()),
        "{error}"
    );

    server.restart();
    until_sharing(&first, &second).await;
}

#[tokio::test]
async fn a_redis_that_is_silent_from_the_start_delays_only_the_first_calls() {
    let server = Server::start();
    server.process().freeze();
    let node = Node::new(on(server.url()).redis_timeout(TIMEOUT));

    let began = Instant::now();
    node.stampede(1, 100, 0).await;
    assert!(
        began.elapsed() >= TIMEOUT,
        "the first calls wait for the connection"
    );
    for key in 2..50 {
        node.get(key).await;
    }
    // A timeout for each call would make 49.
    assert!(began.elapsed() < SOON);
    assert_eq!(node.loads(), 49);
}

#[tokio::test]
async fn a_redis_that_falls_silent_costs_one_timeout_however_many_calls_are_queued() {
    let server = Server::start();
    let node = Node::ready(on(server.url()).redis_timeout(TIMEOUT)).await;
    node.uncopied(0).await;
    server.process().freeze();

    let began = Instant::now();
    let call = |key| {
        let node = node.clone();
        async move { node.uncopied(key).await + node.slow(key, 0).await }
    };
    (0..1000).map(call).collect::<JoinSet<_>>().join_all().await;
    for key in 1000..1050 {
        node.get(key).await;
    }
    // A timeout for each of the later calls alone would make 50.
    assert!(began.elapsed() < SOON, "{:?}", began.elapsed());
    assert!(node.until_down().await.contains("no answer"));

    server.process().thaw();
    until_sharing(&node, &Node::new(on(server.url()))).await;
}

#[tokio::test]
async fn a_waiter_for_another_process_loads_for_itself_when_redis_dies() {
    let mut server = Server::start();
    let (holder, waiter) = (
        Node::ready(on(server.url())).await,
        Node::ready(on(server.url())).await,
    );
    let holding = tokio::spawn({
        let holder = holder.clone();
        async move { holder.slow(1, 3_600_000).await }
    });
    eventually("the holder loads", async || holder.loads() == 1).await;

    let kill = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(waiter.loads(), 0);
        server.kill();
    };
    let waited = tokio::time::timeout(SOON, async { tokio::join!(waiter.get(1), kill) });
    waited.await.unwrap();
    assert_eq!(waiter.loads(), 1);
    holding.abort();
}

#[tokio::test]
async fn a_load_that_redis_does_not_outlive_is_still_returned_and_kept() {
    let mut server = Server::start();
    let node = Node::ready(on(server.url())).await;
    let load = node.begin_load(1).await;
    server.kill();
    assert_eq!(load.await, 2);
    assert!(!node.loads_for(1).await);
}

#[tokio::test]
async fn an_outage_is_logged_once_with_its_cause_and_so_is_its_end() {
    logs("");
    let mut server = Server::start();
    let node = Node::ready(on(server.url()).namespace("logged-outage")).await;
    server.kill();
    node.until_down().await;
    for key in 0..5 {
        node.get(key).await;
        node.cache.ready().await.unwrap_err();
    }
    server.restart();
    node.until_connected().await;

    let lines = logs("logged-outage");
    assert_eq!(lines.len(), 3, "{lines:#?}");
    assert!(
        lines[1].contains("WARN") && lines[1].contains("Redis is out of reach ("),
        "{lines:#?}"
    );
    assert!(
        lines[2].contains("INFO") && lines[2].contains("Redis is connected"),
        "{lines:#?}"
    );
}

#[tokio::test]
async fn a_burst_that_takes_longer_than_the_timeout_is_no_outage() {
    const KEYS: u64 = 2000;
    let server = Server::start();
    let proxy = Proxy::start(server.port(), 1);
    let node = Node::ready(on(proxy.url()).redis_timeout(TIMEOUT)).await;
    // A miss sends more than 500 bytes, so the link sets the least time on any machine.
    proxy.bandwidth(Some(KEYS * 500 / 2 / TIMEOUT.as_secs()));

    let began = Instant::now();
    let call = |key| {
        let node = node.clone();
        async move { node.get(key).await }
    };
    (0..KEYS).map(call).collect::<JoinSet<_>>().join_all().await;
    assert!(
        began.elapsed() > 2 * TIMEOUT,
        "the burst is too small to prove anything"
    );

    let other = Node::ready(on(server.url())).await;
    for key in (0..KEYS).step_by(10) {
        other.get(key).await;
    }
    assert_eq!((node.state(), other.loads()), (RedisState::Connected, 0));
}

#[tokio::test]
async fn a_runtime_that_is_busy_for_longer_than_the_timeout_is_no_outage() {
    let server = Server::start();
    let proxy = Proxy::start(server.port(), 1);
    let (writer, node) = (
        Node::ready(on(server.url())).await,
        Node::ready(on(proxy.url()).redis_timeout(TIMEOUT)).await,
    );
    for key in 0..2 {
        writer.get(key).await;
        writer.uncopied(key).await;
    }
    node.uncopied(0).await;
    proxy.delay(Duration::from_millis(20));

    let hog = async { std::thread::sleep(2 * TIMEOUT) };
    tokio::join!(biased; node.get(1), node.uncopied(1), hog);
    assert_eq!((node.state(), node.loads()), (RedisState::Connected, 0));
}

#[tokio::test]
async fn offline_ttl_ends_every_copy_but_not_all_at_once() {
    const OFFLINE_TTL: Duration = Duration::from_secs(4);
    let mut server = Server::start();
    let node = Node::ready(on(server.url()).offline_ttl(OFFLINE_TTL)).await;
    for key in 0..100 {
        node.get(key).await;
    }
    server.kill();
    let cut_off = Instant::now();

    let mut left: Vec<u64> = (0..100).collect();
    // Each copy ended between two looks at it, however far apart a busy machine puts them.
    let (mut ends, mut last_round) = (Vec::new(), Duration::ZERO);
    while !left.is_empty() {
        let round = cut_off.elapsed();
        for key in std::mem::take(&mut left) {
            let asked = cut_off.elapsed();
            match node.entry(key).peek().await {
                Some(_) => {
                    assert!(asked < OFFLINE_TTL);
                    left.push(key);
                }
                None => ends.push(last_round..cut_off.elapsed()),
            }
        }
        last_round = round;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(ends[89].end - ends[10].start > OFFLINE_TTL / 5, "{ends:?}");
}

#[tokio::test]
async fn while_redis_is_well_copies_outlive_offline_ttl() {
    let server = Server::start();
    let builder = on(server.url()).heartbeat(Duration::from_millis(50));
    let node = Node::ready(builder.offline_ttl(Duration::from_millis(2500))).await;
    node.get(1).await;
    tokio::time::sleep(Duration::from_millis(2500)).await;
    node.get(1).await;
    assert_eq!(node.cache.stats().function("slow").unwrap().memory_hits, 1);
}

#[tokio::test]
async fn a_lock_that_redis_grants_after_its_claim_timed_out_holds_nobody_up() {
    let server = Server::start();
    let builder = || {
        on(server.url())
            .redis_timeout(TIMEOUT)
            .lease(Duration::from_secs(3600))
            .patience(Duration::from_secs(3600))
    };
    let node = Node::ready(builder()).await;
    node.get(0).await;
    server.process().freeze();
    node.get(1).await;
    server.process().thaw();
    node.until_connected().await;
    tokio::time::timeout(Duration::from_secs(15), node.get(1))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_steady_stream_of_invalidations_does_not_keep_a_cache_from_reconnecting() {
    let server = Server::start();
    let proxy = Proxy::start(server.port(), 1);
    let node = Node::ready(on(proxy.url())).await;
    proxy.delay(Duration::from_millis(50));
    proxy.cut();
    node.until_down().await;

    let stream = async {
        for key in 0.. {
            let _queued = node.entry(key).invalidate().await;
        }
    };
    tokio::select! {
        () = stream => unreachable!(),
        () = node.until_connected() => assert_eq!(node.state(), RedisState::Connected),
    }
}

#[tokio::test]
async fn the_warning_of_an_outage_gives_its_cost_and_the_remedies() {
    logs("");
    let mut server = Server::start();
    let builder = on(server.url()).namespace("costly-outage");
    let node = Node::ready(builder.offline_ttl(Duration::from_secs(40))).await;
    for key in 0..300 {
        node.get(key).await;
    }
    server.kill();
    node.until_down().await;
    let warning = logs("costly-outage").pop().unwrap();
    let cost = "over 20s, this process's 300 copies will cost up to 10 loads a second";
    assert!(
        warning.contains(cost) && warning.contains("raise `offline_ttl` or give the origin limits"),
        "{warning}"
    );
}

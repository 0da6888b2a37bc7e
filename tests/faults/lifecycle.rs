//! A cache's life, from before any runtime to after the last.

use std::time::{Duration, Instant};

use stampede::stats::RedisState;
use stampede::{Errors, Rules, Strategy};
use test_support::{SOON, Server, Worker, block_until, eventually, worker_input};
use tokio::runtime::{Builder, Runtime};

use crate::support::{Node, on, until_sharing};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Not counting the one that asks.
fn clients(server: &Server) -> usize {
    server.query::<String>("CLIENT LIST").lines().count() - 1
}

#[test]
fn building_a_cache_needs_no_runtime_and_connects_to_nothing() {
    let server = Server::start();
    let node = Node::new(on(server.url()));
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(
        (clients(&server), node.state()),
        (0, RedisState::Connecting)
    );
}

#[test]
fn connections_and_subscriptions_outlive_one_runtime_after_another() {
    let server = Server::start();
    let (first, second) = (Node::new(on(server.url())), Node::new(on(server.url())));
    for key in 0..3 {
        runtime().block_on(first.get(key));
        runtime().block_on(first.uncopied(key));
        assert!(!runtime().block_on(second.loads_for(key)));
        runtime().block_on(second.uncopied(key));
        runtime().block_on(until_sharing(&first, &second));
    }
    assert_eq!(
        second.loads(),
        3,
        "only the invalidated keys were loaded again"
    );
}

#[test]
fn a_lock_is_renewed_while_its_holders_runtime_stands_still() {
    const LEASE: Duration = Duration::from_secs(2);
    let server = Server::start();
    let [holder, waiter] = [(); 2].map(|()| Node::new(on(server.url()).lease(LEASE)));
    let idle = runtime();
    let holding = idle.block_on(holder.begin_load(1));

    std::thread::scope(|threads| {
        threads.spawn(|| runtime().block_on(waiter.get(1)));
        std::thread::sleep(LEASE * 3 / 2);
        idle.block_on(holding);
    });
    assert_eq!(waiter.loads(), 0);
}

#[test]
fn a_runtime_that_ends_during_a_load_frees_its_lock() {
    let server = Server::start();
    let [holder, waiter] =
        [(); 2].map(|()| Node::new(on(server.url()).lease(Duration::from_secs(3600))));
    let doomed = runtime();
    doomed.spawn({
        let holder = holder.clone();
        async move { holder.slow(1, 3_600_000).await }
    });
    doomed.block_on(eventually("the holder loads", async || holder.loads() == 1));
    drop(doomed);
    runtime()
        .block_on(async { tokio::time::timeout(SOON, waiter.get(1)).await })
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_last_clone_closes_every_connection() {
    let server = Server::start();
    let node = Node::ready(on(server.url())).await;
    let clone = node.clone();
    drop(node);
    clone.get(1).await;
    for _ in 0..5 {
        clone.uncopied(1).await;
    }
    assert!(clients(&server) >= 2);
    drop(clone);
    block_until("the connections are closed", || clients(&server) == 0);
}

#[tokio::test]
async fn shutdown_releases_locks_and_disconnects_and_calls_still_work() {
    let server = Server::start();
    let builder = || on(server.url()).lease(Duration::from_secs(3600));
    let holder = Node::ready(builder()).await;
    let holding = tokio::spawn({
        let holder = holder.clone();
        async move { holder.slow(1, 3_600_000).await }
    });
    eventually("the holder loads", async || holder.loads() == 1).await;

    holder.cache.shutdown().await;
    assert_eq!(holder.state(), RedisState::ShutDown);
    eventually("the connections are closed", async || clients(&server) == 0).await;
    assert!(holder.loads_for(2).await && !holder.loads_for(2).await);
    holder.cache.ready().await.unwrap_err();
    holder.cache.shutdown().await;

    let next = Node::new(builder());
    tokio::time::timeout(SOON, next.get(1)).await.unwrap();
    holding.abort();
}

#[tokio::test]
async fn shutdown_finishes_an_invalidation_whose_caller_has_left() {
    let server = Server::start();
    let node = Node::ready(on(server.url())).await;
    node.get(1).await;
    server.process().freeze();
    let entry = node.entry(1);
    tokio::time::timeout(Duration::from_millis(1), entry.invalidate())
        .await
        .unwrap_err();

    let thaw = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        server.process().thaw();
    };
    let shutdown = async {
        node.cache.shutdown().await;
        Instant::now()
    };
    let began = Instant::now();
    let (ended, ()) = tokio::join!(shutdown, thaw);
    assert!(
        ended - began >= Duration::from_millis(300),
        "it did not wait"
    );
    assert!(!server.keys().iter().any(|key| key.contains("slow")));
}

#[tokio::test]
async fn shutdown_of_a_cache_that_cannot_reach_redis_returns() {
    let mut server = Server::start();
    server.kill();
    let node = Node::new(on(server.url()));
    node.entry(1).invalidate().await.unwrap_err();
    tokio::time::timeout(SOON, node.cache.shutdown())
        .await
        .unwrap();
}

#[test]
fn runtimes_that_come_and_go_leave_no_file_open() {
    // The count is of a whole process, so no other test may run in it.
    let Some(url) = worker_input() else {
        let server = Server::start();
        return assert_eq!(Worker::start(&server.url()).hear("leaked"), "0");
    };
    let node = Node::new(on(url));
    let use_a_runtime = || {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        for _ in 0..5 {
            runtime.block_on(node.uncopied(1));
        }
    };
    let open_files = || std::fs::read_dir("/dev/fd").unwrap().count();
    use_a_runtime();
    let before = open_files();
    (0..50).for_each(|_| use_a_runtime());
    assert_eq!(node.loads(), 1);
    println!("leaked {}", open_files().saturating_sub(before));
}

/// Starts a refresh that takes `length`, shuts down, and returns what the next run then finds.
fn refresh_then_shut_down(length: Duration) -> Option<u32> {
    const HOUR: Duration = Duration::from_secs(3600);
    let server = Server::start();
    let run = || {
        let cache = on(server.url()).lease(Duration::from_secs(2)).build();
        let cache = cache.unwrap();
        let rules = Rules::new(HOUR).strategy(Strategy::Stale { window: None });
        let function = cache.function::<u8, u32>("report", rules).build().unwrap();
        (cache, function)
    };
    runtime().block_on(async {
        let (cache, report) = run();
        cache.ready().await.unwrap();
        report.key(&0).entry().set(1).await.unwrap();
        report.key(&0).entry().expire().await.unwrap();
        let load = move || async move {
            tokio::time::sleep(length).await;
            Ok::<_, ()>(2)
        };
        let stale = report.key(&0).get_in_background(Errors::new(), load);
        assert_eq!(stale.await, Ok(1));
        tokio::time::timeout(Duration::from_secs(40), cache.shutdown())
            .await
            .unwrap();
    });
    let (_cache, report) = run();
    runtime().block_on(report.key(&0).entry().peek())
}

#[test]
fn shutdown_waits_for_a_refresh_and_stores_its_value() {
    assert_eq!(refresh_then_shut_down(Duration::from_millis(200)), Some(2));
}

#[test]
fn shutdown_gives_up_on_a_refresh_that_hangs() {
    assert_eq!(refresh_then_shut_down(Duration::from_secs(3600)), Some(1));
}

#[tokio::test]
async fn a_program_that_exits_on_a_failed_load_leaves_no_lock() {
    const HOUR: Duration = Duration::from_secs(3600);
    let run = async |url, result: Result<u32, ()>| {
        let node = Node::ready(on(url).lease(HOUR).patience(HOUR)).await;
        let report = node.cache.function::<u8, u32>("report", Rules::new(HOUR));
        let report = report.build().unwrap();
        let load = || async {
            println!("loading");
            result
        };
        if report.key(&0).get(load).await.is_err() {
            std::process::exit(1);
        }
    };
    if let Some(url) = worker_input() {
        return run(url, Err(())).await;
    }
    let server = Server::start();
    for _ in 0..10 {
        let mut worker = Worker::start(&server.url());
        worker.hear("loading");
        block_until("it exits", || !worker.process.is_running());
        tokio::time::timeout(SOON, run(server.url(), Ok(1)))
            .await
            .unwrap();
        server.command("FLUSHALL");
    }
}

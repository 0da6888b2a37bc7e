//! Redis is healthy, but far away or behind a narrow link.

use std::time::{Duration, Instant};

use stampede::{Function, Rules, Tier};
use test_support::{Proxy, Server, eventually};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::rows::{COLD, COPIED, HOUR, Origin, Rows, impatient, warm_keys};
use crate::support::on;

/// Eight times the default, so that the faults that are measured against it dwarf a machine's stalls.
const TIMEOUT: Duration = Duration::from_secs(2);

async fn stays_warm_when_redis_answers_after(latency: Duration) {
    // Shorter than the trouble, so copies last only if the log is followed meanwhile.
    const OFFLINE_TTL: Duration = Duration::from_secs(6);
    let (server, origin) = (Server::start(), Origin::default());
    let proxy = Proxy::start(server.port(), 0);
    let reader = Rows::ready(impatient(proxy.url()).offline_ttl(OFFLINE_TTL), &origin).await;
    let writer = Rows::ready(on(server.url()), &origin).await;
    reader.warm(&COPIED, warm_keys()).await;

    proxy.latency(latency);
    let mut states = vec![true];
    let trouble = async {
        let began = Instant::now();
        for key in (COLD..).take_while(|_| began.elapsed() < OFFLINE_TTL) {
            states.push(reader.is_connected());
            reader.get(Tier::Both, key).await;
            states.push(reader.is_connected());
            sleep(Duration::from_millis(100)).await;
        }
        origin.write(0);
        writer.invalidate(Tier::Memory, 0).await.unwrap();
        reader.until_up_to_date(&[Tier::Memory], 0..1).await;
    };
    reader.read_during(trouble).await;
    states.dedup();
    assert_eq!(states, [true, false], "the state changes once");

    proxy.latency(Duration::ZERO);
    reader.until_connected().await;
    reader.old_values(&COPIED, warm_keys()).await;
    assert_eq!(origin.loads(1..warm_keys().end), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn when_redis_answers_just_too_late_no_warm_key_loads_and_the_state_does_not_flap() {
    stays_warm_when_redis_answers_after(Duration::from_millis(300)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn when_redis_answers_far_too_late_no_warm_key_loads_and_the_state_does_not_flap() {
    stays_warm_when_redis_answers_after(Duration::from_millis(600)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn misses_do_not_queue_up_behind_a_redis_that_answers_just_in_time() {
    const MISSES: u64 = 750;
    let (server, origin) = (Server::start(), Origin::default());
    let proxy = Proxy::start(server.port(), 0);
    let reader = Rows::ready(on(proxy.url()).redis_timeout(TIMEOUT), &origin).await;
    reader.warm(&[Tier::Both], COLD..COLD + 1).await;

    proxy.latency(TIMEOUT / 2);
    let (mut calls, mut pace) = (JoinSet::new(), interval(Duration::from_millis(2)));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for key in 0..MISSES {
        pace.tick().await;
        let (reader, began) = (reader.clone(), Instant::now());
        calls.spawn(async move {
            reader.get(Tier::Both, key).await;
            began.elapsed()
        });
    }
    let longest = calls.join_all().await.into_iter().max().unwrap();
    assert!(longest < 3 * TIMEOUT, "a call took {longest:?}");

    // Every value reached Redis, so no call got its answer by going round it.
    proxy.latency(Duration::ZERO);
    reader.cache.shutdown().await;
    let other = Rows::ready(on(server.url()), &origin).await;
    other.old_values(&[Tier::Both], 0..MISSES).await;
    assert_eq!(origin.loads(0..MISSES), MISSES as usize);
}

#[derive(Clone, Copy)]
enum Transfer {
    Read,
    Write,
}

/// Moves `count` values of `size` bytes at once, over a link that needs 3 s for them.
async fn small_requests_pass_large_values(transfer: Transfer, count: u64, size: usize) {
    let (server, origin) = (Server::start(), Origin::default());
    let proxy = Proxy::start(server.port(), 0);
    let node = Rows::ready(on(proxy.url()).redis_timeout(TIMEOUT), &origin).await;
    let other = Rows::ready(on(server.url()), &origin).await;
    node.warm(&COPIED, warm_keys()).await;
    node.warm(&[Tier::Redis], 0..1).await;

    let documents = |rows: &Rows| -> Function<u64, String> {
        let function = rows.cache.function("document", Rules::new(HOUR));
        function.build().unwrap()
    };
    // A body writes its own letter, so a value shows who loaded it.
    let get_all = async |rows: &Rows, letter: &'static str| {
        let get = |key| {
            let documents = documents(rows);
            let load = move || async move { Ok::<_, ()>(letter.repeat(size)) };
            async move { documents.key(&key).get(load).await.unwrap() }
        };
        let values = (0..count).map(get).collect::<JoinSet<_>>().join_all().await;
        let is_first = |value: &&String| **value == "a".repeat(size);
        assert_eq!(values.iter().filter(is_first).count() as u64, count);
    };
    if let Transfer::Read = transfer {
        get_all(&other, "a").await;
    }

    proxy.bandwidth(Some(count * size as u64 / 3));
    let large = async {
        match transfer {
            Transfer::Read => get_all(&node, "b").await,
            Transfer::Write => {
                get_all(&node, "a").await;
                get_all(&other, "b").await;
            }
        }
    };
    let small = async {
        loop {
            let began = Instant::now();
            node.get(Tier::Redis, 0).await;
            assert!(began.elapsed() < TIMEOUT && node.is_connected());
            sleep(Duration::from_millis(20)).await;
        }
    };
    let began = Instant::now();
    tokio::select! {
        () = node.read_during(large) => {}
        () = small => {}
    }
    assert!(began.elapsed() > TIMEOUT, "the link is not narrow");
    assert_eq!(origin.loads(warm_keys()), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_large_replies_is_no_outage_and_holds_up_no_small_request() {
    small_requests_pass_large_values(Transfer::Read, 12, 1 << 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_takes_longer_than_the_timeout_to_arrive_is_no_outage() {
    small_requests_pass_large_values(Transfer::Read, 1, 8 << 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_large_writes_is_no_outage_and_holds_up_no_small_request() {
    small_requests_pass_large_values(Transfer::Write, 12, 1 << 20).await;
}

/// Misses that have their locks, and whose values will take 20 s to cross the link.
struct Uploads {
    misses: JoinSet<()>,
    gate: watch::Sender<bool>,
}

impl Uploads {
    async fn prepare(rows: &Rows, proxy: &Proxy) -> Self {
        const COUNT: u64 = 300;
        let documents = rows
            .cache
            .function::<u64, String>("document", Rules::new(HOUR));
        let (documents, gate) = (documents.build().unwrap(), watch::Sender::new(false));
        let miss = |key| {
            let (documents, gate) = (documents.clone(), gate.clone());
            let load = async move || {
                gate.subscribe().wait_for(|open| *open).await.unwrap();
                Ok::<_, ()>("x".repeat(20_000))
            };
            async move { drop(documents.key(&key).get(load).await) }
        };
        let misses = (0..COUNT).map(miss).collect();
        eventually("every load has begun", async || {
            gate.receiver_count() as u64 == COUNT
        })
        .await;
        proxy.bandwidth(Some(300_000));
        Self { misses, gate }
    }

    fn start(self) -> JoinSet<()> {
        self.gate.send_replace(true);
        self.misses
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalidation_behind_a_queue_that_moves_is_no_outage() {
    let (server, origin) = (Server::start(), Origin::default());
    let proxy = Proxy::start(server.port(), 0);
    let rows = Rows::ready(on(proxy.url()).redis_timeout(TIMEOUT), &origin).await;
    let mut misses = Uploads::prepare(&rows, &proxy).await.start();
    for _ in 0..10 {
        misses.join_next().await;
    }
    let began = Instant::now();
    let widen = async {
        sleep(TIMEOUT * 5 / 4).await;
        proxy.bandwidth(None);
    };
    let invalidate = async {
        rows.invalidate(Tier::Both, 0).await.unwrap();
        began.elapsed()
    };
    let (took, ()) = tokio::join!(invalidate, widen);
    assert!(took > TIMEOUT, "the link is not narrow");
    assert!(rows.is_connected());
}

/// Has the queue form once `moment` has come.
async fn a_long_queue_opens_the_breaker(moment: impl AsyncFnOnce(&Server, &Proxy)) {
    let (server, origin) = (Server::start(), Origin::default());
    let proxy = Proxy::start(server.port(), 0);
    let builder = on(proxy.url()).redis_timeout(TIMEOUT).lease(3 * TIMEOUT);
    let rows = Rows::ready(builder, &origin).await;
    rows.warm(&COPIED, warm_keys()).await;
    let uploads = Uploads::prepare(&rows, &proxy).await;
    moment(&server, &proxy).await;
    let mut misses = uploads.start();
    eventually("the breaker opens", async || !rows.is_connected()).await;
    while misses.try_join_next().is_some() {}
    assert!(
        misses.len() > 50,
        "the queue had drained to {}",
        misses.len()
    );
    proxy.bandwidth(None);
    proxy.latency(Duration::ZERO);
    misses.join_all().await;
    rows.until_connected().await;
    rows.old_values(&COPIED, warm_keys()).await;
    assert_eq!(origin.loads(warm_keys()), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_that_would_let_leases_lapse_keeps_further_calls_out_of_it() {
    a_long_queue_opens_the_breaker(async |_, _| {}).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_does_one_that_forms_between_two_requests_of_a_heartbeat() {
    a_long_queue_opens_the_breaker(async |server, proxy| {
        // The heartbeat that makes a new log goes on to read the marker, once it has its reply.
        proxy.latency(TIMEOUT / 3);
        server.command("DEL test:{log}");
        eventually("there is a new log", async || {
            server.query("EXISTS test:{log}")
        })
        .await;
    })
    .await;
}

//! Four processes at 200 calls a second each, for 10 s, on a `ttl` of 1 s and a load of 200 ms.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stampede::{Cache, cached};
use test_support::Server;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::support::workers;

const RUN: Duration = Duration::from_secs(10);
const LOAD: Duration = Duration::from_millis(200);

/// When a load began and ended. The processes share a host, and so its wall clock.
type Span = (SystemTime, SystemTime);

#[derive(Clone)]
struct Caller {
    cache: Cache,
    /// The loads that this one call has run or set off.
    loads: Arc<Mutex<Vec<Span>>>,
}

impl Caller {
    async fn load(&self) -> u32 {
        let began = SystemTime::now();
        tokio::time::sleep(LOAD).await;
        self.loads.lock().unwrap().push((began, SystemTime::now()));
        0
    }
}

#[cached(ttl = "1s", skip(caller), cache = caller.cache)]
async fn lock(caller: Caller) -> u32 {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "stale", skip(caller), cache = caller.cache)]
async fn stale(caller: Caller) -> u32 {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "stale", background = false, skip(caller), cache = caller.cache)]
async fn stale_in_caller(caller: Caller) -> u32 {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "xfetch", background = true, skip(caller), cache = caller.cache)]
async fn xfetch(caller: Caller) -> u32 {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "xfetch", skip(caller), cache = caller.cache)]
async fn xfetch_in_caller(caller: Caller) -> u32 {
    caller.load().await
}

/// The counts of calls leave out each process's first, which finds the key cold.
#[derive(Default, Deserialize, Serialize)]
struct Report {
    loads: Vec<Span>,
    calls: usize,
    /// Calls that had no answer when they were first polled.
    pending: usize,
    /// Calls that ran no load, and yet took half as long as one.
    waited: usize,
}

async fn drive<F>(cache: &Cache, call: fn(Caller) -> F) -> Report
where
    F: Future<Output = u32> + Send + 'static,
{
    let mut callers = Vec::new();
    let mut new_caller = || {
        let caller = Caller {
            cache: cache.clone(),
            loads: Arc::default(),
        };
        callers.push(caller.clone());
        caller
    };
    let end = Instant::now() + RUN;
    call(new_caller()).await;

    let (mut ticks, mut calls) = (
        tokio::time::interval(Duration::from_millis(5)),
        JoinSet::new(),
    );
    while ticks.tick().await < end {
        let caller = new_caller();
        calls.spawn(async move {
            let (began, mut answer) = (Instant::now(), pin!(call(caller.clone())));
            tokio::select! {
                biased;
                _ = &mut answer => return (false, false),
                () = async {} => answer.await,
            };
            let loaded = !caller.loads.lock().unwrap().is_empty();
            (true, !loaded && began.elapsed() > LOAD / 2)
        });
    }

    let mut report = Report::default();
    for (pending, waited) in calls.join_all().await {
        report.calls += 1;
        report.pending += usize::from(pending);
        report.waited += usize::from(waited);
    }
    // The last refresh in the background.
    tokio::time::sleep(2 * LOAD).await;
    for caller in callers {
        report.loads.append(&mut caller.loads.lock().unwrap());
    }
    report
}

#[test]
fn loads_are_few_and_never_overlap_and_only_under_lock_do_callers_wait_for_another() {
    // One run serves all the strategies, because each takes 10 s.
    workers::serve(async |cache| {
        tokio::join!(
            drive(&cache, lock),
            drive(&cache, stale),
            drive(&cache, stale_in_caller),
            drive(&cache, xfetch),
            drive(&cache, xfetch_in_caller),
        )
    });
    let reports: Vec<[Report; 5]> = workers::run(&Server::start(), 4);

    let expectations = [
        ("lock", 10),
        ("stale", 10),
        ("stale in the caller", 10),
        ("xfetch", 16),
        ("xfetch in the caller", 16),
    ];
    for (index, (strategy, most_loads)) in expectations.into_iter().enumerate() {
        let reports = || reports.iter().map(|process| &process[index]);
        let total = |count: fn(&Report) -> usize| reports().map(count).sum::<usize>();
        let mut loads: Vec<_> = reports().flat_map(|report| &report.loads).collect();
        let (calls, pending, waited) = (
            total(|report| report.calls),
            total(|report| report.pending),
            total(|report| report.waited),
        );
        let count = loads.len();
        println!("{strategy}: {count} loads, {calls} calls, {pending} pending, {waited} waited");

        loads.sort();
        assert!(
            loads.windows(2).all(|pair| pair[0].1 <= pair[1].0),
            "{strategy}"
        );
        assert!((6..=most_loads).contains(&count), "{strategy}");
        match strategy {
            "lock" => assert!(waited > calls / 50),
            "stale" | "xfetch" => assert_eq!(pending, 0, "{strategy}"),
            // A caller that finds the refresh taken has asked Redis, which a busy machine can slow.
            _ => assert!(waited <= calls / 200, "{strategy}"),
        }
    }
}

//! Four processes at 200 calls a second each, for 10 s, on a `ttl` of 1 s and a load of 200 ms.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stampede::{Cache, cached};
use test_support::{SOON, Server};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::support::workers;

const RUN: Duration = Duration::from_secs(10);
const TTL: Duration = Duration::from_secs(1);
const LOAD: Duration = Duration::from_millis(200);

/// On a machine that is too busy for this many values in one run, the run goes on.
const FEWEST_LOADS: usize = 6;

/// When a load began and ended. The processes share a host, and so its wall clock.
type Span = (SystemTime, SystemTime);

#[derive(Clone)]
struct Caller {
    cache: Cache,
    /// The loads that this one call has run or set off.
    loads: Arc<Mutex<Vec<Span>>>,
}

impl Caller {
    /// The value is when it ended.
    async fn load(&self) -> SystemTime {
        let began = SystemTime::now();
        tokio::time::sleep(LOAD).await;
        let ended = SystemTime::now();
        self.loads.lock().unwrap().push((began, ended));
        ended
    }
}

#[cached(ttl = "1s", skip(caller), cache = caller.cache)]
async fn lock(caller: Caller) -> SystemTime {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "stale", skip(caller), cache = caller.cache)]
async fn stale(caller: Caller) -> SystemTime {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "stale", background = false, skip(caller), cache = caller.cache)]
async fn stale_in_caller(caller: Caller) -> SystemTime {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "xfetch", background = true, skip(caller), cache = caller.cache)]
async fn xfetch(caller: Caller) -> SystemTime {
    caller.load().await
}

#[cached(ttl = "1s", strategy = "xfetch", skip(caller), cache = caller.cache)]
async fn xfetch_in_caller(caller: Caller) -> SystemTime {
    caller.load().await
}

/// The counts of calls leave out each process's first, which finds the key cold.
#[derive(Default, Deserialize, Serialize)]
struct Report {
    loads: Vec<Span>,
    calls: usize,
    /// Calls that ran no load, and yet took half as long as one.
    waited: usize,
    /// Calls that had no answer when they were first polled, although the last value had life left.
    pending_with_a_value: usize,
    /// Those of them that also count as `waited`.
    waited_with_a_value: usize,
    values: usize,
    /// The values whose life ended before this process had the next.
    lapses: usize,
}

/// A call that had no answer when it was first polled.
struct Pending {
    last_value: SystemTime,
    had_lapsed: bool,
    waited: bool,
}

/// `life` is how long the strategy serves a value.
async fn drive<F>(cache: &Cache, call: fn(Caller) -> F, life: Duration) -> Report
where
    F: Future<Output = SystemTime> + Send + 'static,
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
    let values = Arc::new(Mutex::new(BTreeSet::from([call(new_caller()).await])));
    let goes_on =
        |now| now < end || values.lock().unwrap().len() < FEWEST_LOADS && now < end + SOON;

    let (mut ticks, mut calls) = (
        tokio::time::interval(Duration::from_millis(5)),
        JoinSet::new(),
    );
    while goes_on(ticks.tick().await) {
        let (caller, values) = (new_caller(), values.clone());
        calls.spawn(async move {
            let last_value = *values.lock().unwrap().last().unwrap();
            let (began, mut answer) = (Instant::now(), pin!(call(caller.clone())));
            let (value, pending) = tokio::select! {
                biased;
                value = &mut answer => (value, None),
                () = async {} => {
                    // A copy ends early by the round trip that brought it.
                    let had_lapsed = SystemTime::now() + LOAD / 2 > last_value + life;
                    let value = answer.await;
                    let loaded = !caller.loads.lock().unwrap().is_empty();
                    let waited = !loaded && began.elapsed() > LOAD / 2;
                    (value, Some(Pending { last_value, had_lapsed, waited }))
                }
            };
            values.lock().unwrap().insert(value);
            pending
        });
    }

    let calls = calls.join_all().await;
    let (mut report, mut lapses) = (Report::default(), BTreeSet::new());
    for call in calls.iter().flatten() {
        report.waited += usize::from(call.waited);
        if call.had_lapsed {
            lapses.insert(call.last_value);
        } else {
            report.pending_with_a_value += 1;
            report.waited_with_a_value += usize::from(call.waited);
        }
    }
    (report.calls, report.lapses) = (calls.len(), lapses.len());
    report.values = values.lock().unwrap().len();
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
            drive(&cache, lock, TTL),
            drive(&cache, stale, 2 * TTL),
            drive(&cache, stale_in_caller, 2 * TTL),
            drive(&cache, xfetch, TTL),
            drive(&cache, xfetch_in_caller, TTL),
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
        let (calls, waited) = (total(|it| it.calls), total(|it| it.waited));
        let (values, lapses) = (total(|it| it.values), total(|it| it.lapses));
        let count = loads.len();
        println!(
            "{strategy}: {count} loads, {calls} calls, {waited} waited, {lapses} of {values} values lapsed"
        );

        loads.sort();
        assert!(
            loads.windows(2).all(|pair| pair[0].1 <= pair[1].0),
            "{strategy}"
        );
        // The processes may not start together, so the loads can span more than one run.
        let span = loads[count - 1].0.duration_since(loads[0].0).unwrap();
        let most_loads = (most_loads as f64 * span.max(RUN).div_duration_f64(RUN)).ceil() as usize;
        assert!((FEWEST_LOADS..=most_loads).contains(&count), "{strategy}");
        if strategy == "lock" {
            assert!(waited > calls / 50);
            continue;
        }
        // A stall can outlast a value. Without refreshes ahead of time, all but the last would lapse.
        assert!(lapses <= values / 2, "{strategy}");
        match strategy {
            "stale" | "xfetch" => assert_eq!(total(|it| it.pending_with_a_value), 0, "{strategy}"),
            // A caller that finds the refresh taken has asked Redis, which a busy machine can slow.
            _ => assert!(
                total(|it| it.waited_with_a_value) <= calls / 200,
                "{strategy}"
            ),
        }
    }
}

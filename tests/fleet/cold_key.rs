//! Eight processes that have just started, with a hundred callers each, on a key that nobody has.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use stampede::{Cache, cached};
use test_support::Server;

use crate::support::workers;

static LOADS: AtomicU32 = AtomicU32::new(0);

/// A waiting process asks again once a second, in three commands, in case a message was lost.
const POLLS_A_SECOND: u64 = 7 * 3;

async fn load() -> u32 {
    LOADS.fetch_add(1, SeqCst);
    tokio::time::sleep(Duration::from_millis(200)).await;
    std::process::id()
}

fn assert_one_load<F: Future<Output = u32> + Send + 'static>(call: fn(Cache) -> F) {
    workers::serve(async |cache| {
        let began = Instant::now();
        let values = workers::crowd(100, || call(cache.clone())).await;
        ((LOADS.load(SeqCst), values), began.elapsed())
    });

    let server = Server::start();
    let reports: Vec<((u32, Vec<u32>), Duration)> = workers::run(&server, 8);
    let (reports, times): (Vec<_>, Vec<_>) = reports.into_iter().unzip();
    let (loads, values): (Vec<_>, Vec<_>) = reports.into_iter().unzip();
    // Connecting and subscribing are counted too.
    let commands = server.commands();
    let took = times.into_iter().max().unwrap();
    println!("{commands} commands in {took:?}");

    assert_eq!(loads.iter().sum::<u32>(), 1);
    assert_eq!(values.concat(), [values[0][0]; 800]);
    let most = 300 + POLLS_A_SECOND * took.as_secs();
    assert!(commands <= most, "{commands} commands in {took:?}");
}

#[test]
fn lock_loads_once_in_at_most_300_commands() {
    #[cached(ttl = "1h", skip(cache), cache = cache)]
    async fn loader(cache: Cache) -> u32 {
        load().await
    }
    assert_one_load(loader);
}

#[test]
fn stale_loads_once_in_at_most_300_commands() {
    #[cached(ttl = "1h", strategy = "stale", skip(cache), cache = cache)]
    async fn loader(cache: Cache) -> u32 {
        load().await
    }
    assert_one_load(loader);
}

#[test]
fn xfetch_loads_once_in_at_most_300_commands() {
    #[cached(ttl = "1h", strategy = "xfetch", skip(cache), cache = cache)]
    async fn loader(cache: Cache) -> u32 {
        load().await
    }
    assert_one_load(loader);
}

//! Eight processes with a hundred callers each, on an origin that fails after 200 ms.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use stampede::{Cache, cached};
use test_support::{SOON, Server};

use crate::support::{Down, workers};

static LOADS: AtomicU32 = AtomicU32::new(0);

async fn fail<E>(error: E) -> Result<u32, E> {
    LOADS.fetch_add(1, SeqCst);
    tokio::time::sleep(Duration::from_millis(200)).await;
    Err(error)
}

/// Returns the number of loads.
fn assert_all_fail_soon<F, E: Send>(call: fn(Cache) -> F) -> u32
where
    F: Future<Output = Result<u32, E>> + Send + 'static,
{
    workers::serve(async |cache| {
        let began = Instant::now();
        let results = workers::crowd(100, || call(cache.clone())).await;
        let errors = results.iter().filter(|result| result.is_err()).count();
        (LOADS.load(SeqCst), errors, began.elapsed())
    });

    let reports: Vec<(u32, usize, Duration)> = workers::run(&Server::start(), 8);
    println!("loads, errors and time by process: {reports:?}");
    for &(_, errors, took) in &reports {
        assert_eq!(errors, 100);
        // One after another, the loads of a single process would take 20 s.
        assert!(took < SOON, "{took:?}");
    }
    reports.iter().map(|(loads, ..)| loads).sum()
}

#[test]
fn a_clone_error_answers_everyone_soon_from_at_most_16_loads() {
    #[cached(ttl = "1h", skip(cache), cache = cache)]
    async fn row(cache: Cache) -> Result<u32, Down> {
        fail(Down).await
    }
    assert!(assert_all_fail_soon(row) <= 16);
}

#[test]
fn a_shared_error_answers_everyone_soon_from_at_most_16_loads() {
    #[cached(ttl = "1h", share_errors = true, skip(cache), cache = cache)]
    async fn row(cache: Cache) -> io::Result<u32> {
        fail(io::Error::other("down")).await
    }
    assert!(assert_all_fail_soon(row) <= 16);
}

#[test]
fn an_error_that_cannot_be_shared_gives_everyone_their_own_soon() {
    #[cached(ttl = "1h", skip(cache), cache = cache)]
    async fn row(cache: Cache) -> io::Result<u32> {
        fail(io::Error::other("down")).await
    }
    assert_eq!(assert_all_fail_soon(row), 800);
}

//! A cache belongs to no runtime.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use stampede::{Cache, Error, ErrorKind, cached};
use test_support::{block_until, eventually};
use tokio::runtime::{Builder, Runtime};

use crate::support::*;

#[cached(ttl = "1h", strategy = "stale", cache = cache, skip(cache, origin), entry = row_entry)]
async fn row(cache: &Cache, origin: &Origin) -> u32 {
    origin.read().await
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// An executor that knows nothing of tokio.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = std::pin::pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Starts a load that never ends, on a runtime that is then left idle.
fn hang(cache: &Cache, origin: &Origin) -> Runtime {
    let (runtime, loads) = (runtime(), origin.loads());
    origin.turn(Mood::Hung);
    let (own_cache, own_origin) = (cache.clone(), origin.clone());
    runtime.spawn(async move { row(&own_cache, &own_origin).await });
    runtime.block_on(eventually("it loads", async || origin.loads() > loads));
    origin.turn(Mood::Up);
    runtime
}

#[test]
fn values_and_refreshes_carry_on_from_one_runtime_to_the_next() {
    let (cache, origin) = (&Cache::default(), &Origin::taking(ms(1)));
    for load in 1..=3 {
        runtime().block_on(async {
            assert_eq!(row(cache, origin).await, load);
            row_entry(cache).expire().await.unwrap();
            eventually("it is refreshed", async || {
                row(cache, origin).await == load + 1
            })
            .await;
        });
    }
}

#[test]
fn a_refresh_that_ends_with_its_runtime_is_begun_again_on_the_next() {
    let cache = &Cache::builder().patience(secs(3600)).build().unwrap();
    let origin = &Origin::instant();
    runtime().block_on(async {
        row(cache, origin).await;
        row_entry(cache).expire().await.unwrap();
    });
    drop(hang(cache, origin));
    runtime().block_on(eventually("it is refreshed", async || {
        row(cache, origin).await == 3
    }));
}

#[test]
fn a_waiter_takes_over_when_the_runtime_of_the_load_ends() {
    let cache = &Cache::builder().patience(secs(3600)).build().unwrap();
    let origin = &Origin::instant();
    let doomed = hang(cache, origin);

    let mut waiter = Box::pin(row(cache, origin));
    assert!(
        waiter
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    drop(doomed);
    let answer = runtime().block_on(async { tokio::time::timeout(secs(30), waiter).await });
    assert_eq!(answer, Ok(2));
}

#[test]
fn loads_and_background_refreshes_work_without_tokio() {
    let (cache, origin) = (&Cache::default(), &Origin::instant());
    assert_eq!(
        [block_on(row(cache, origin)), block_on(row(cache, origin))],
        [1, 1]
    );
    block_on(row_entry(cache).expire()).unwrap();
    block_until("it is refreshed", || block_on(row(cache, origin)) == 2);
    block_on(cache.clear()).unwrap();
    assert_eq!(block_on(row(cache, origin)), 3);
}

#[test]
fn patience_works_without_tokio() {
    let cache = &Cache::builder().patience(ms(50)).build().unwrap();
    let origin = &Origin::instant();
    let _idle = hang(cache, origin);
    assert_eq!(block_on(row(cache, origin)), 2);
}

#[test]
fn timeouts_work_without_tokio_and_without_its_timers() {
    #[cached(ttl = "1h", timeout = "10ms", cache = Cache::default())]
    async fn endless() -> Result<u32, Error> {
        std::future::pending().await
    }

    let timerless = Builder::new_current_thread().build().unwrap();
    for result in [block_on(endless()), timerless.block_on(endless())] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Timeout);
    }
}

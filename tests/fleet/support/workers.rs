//! Running part of a test in several real processes that start together.

use serde::Serialize;
use serde::de::DeserializeOwned;
use stampede::Cache;
use test_support::{Server, Worker, worker_input};

use super::{HOUR, builder};

/// In a worker, runs `work` with a cache that has yet to connect, reports its result and exits.
/// In the test itself, does nothing.
///
/// The cache has no heartbeat, whose commands would count how long the machine took.
pub fn serve<R: Serialize>(work: impl AsyncFnOnce(Cache) -> R) {
    let Some(url) = worker_input() else { return };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let cache = builder(&url).heartbeat(HOUR).build().unwrap();
    println!("ready:");
    await_order();
    let report = runtime.unwrap().block_on(work(cache));
    println!("report: {}", serde_json::to_string(&report).unwrap());
    // Others may still wait for this process's last write.
    await_order();
    std::process::exit(0);
}

/// Starts the workers, lets them go once all are up, and returns their reports.
pub fn run<R: DeserializeOwned>(server: &Server, processes: usize) -> Vec<R> {
    let mut workers: Vec<_> = (0..processes)
        .map(|_| Worker::start(&server.url()))
        .collect();
    for worker in &mut workers {
        worker.hear("ready:");
    }
    for worker in &mut workers {
        worker.tell("go");
    }
    let report = |worker: &mut Worker| serde_json::from_str(&worker.hear("report:")).unwrap();
    workers.iter_mut().map(report).collect()
}

/// Blocks until the test tells this worker something, and returns that.
pub fn await_order() -> String {
    let line = std::io::stdin().lines().next();
    line.expect("the test is running").unwrap()
}

/// Makes this many calls at once, each in a task of its own.
pub async fn crowd<F>(callers: usize, call: impl Fn() -> F) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let tasks: tokio::task::JoinSet<_> = (0..callers).map(|_| call()).collect();
    tasks.join_all().await
}

mod origin;
mod policy;
mod trace;

use std::time::Duration;

use stampede::stats::FunctionStats;
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub use self::origin::{Down, LOAD, Mood, Origin};
pub use self::policy::{Policy, TTL, under};
pub use self::trace::Trace;

/// The default of `CacheBuilder::patience`.
pub const PATIENCE: Duration = secs(30);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Lets the other tasks run as far as they can before the paused clock moves.
pub async fn settle() {
    // One yield runs only a batch of the tasks that are ready.
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
}

/// Lets this much time pass, with all that is due at its end.
pub async fn pass(time: Duration) {
    tokio::time::sleep(time).await;
    settle().await;
}

/// Spawns the call, and returns once it waits.
pub async fn start<T: Send + 'static>(
    call: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let task = tokio::spawn(call);
    settle().await;
    task
}

pub async fn timed<T>(call: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (call.await, began.elapsed())
}

/// Callers that run at once, each in its own task.
pub struct Crowd<T>(Vec<JoinHandle<T>>);

impl<T: Send + 'static> Crowd<T> {
    pub fn of<F>(size: u32, call: impl FnMut(u32) -> F) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        Self((0..size).map(call).map(tokio::spawn).collect())
    }

    pub async fn answers(self) -> Vec<T> {
        let mut answers = Vec::new();
        for caller in self.0 {
            answers.push(caller.await.unwrap());
        }
        answers
    }
}

#[track_caller]
pub fn counts(function: &str) -> FunctionStats {
    let stats = stampede::cache().stats();
    stats.function(function).expect("it was called").clone()
}

pub fn in_flight() -> usize {
    let functions = stampede::cache().stats().functions;
    functions.iter().map(|function| function.in_flight).sum()
}

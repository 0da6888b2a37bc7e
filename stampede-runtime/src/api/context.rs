//! Cached calls inside other futures: which load they count for, and how they were answered.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::cache::Cache;
use crate::base::sync::locked;
use crate::encoding::key::Key;
use crate::engine::context::{Context, current, within};
use crate::model::observation::Observation;
use crate::model::value::Value;

/// Runs `future`, and tells how each of its outermost cached calls was answered. A batch has one
/// observation for each item.
///
/// ```
/// #[stampede::cached(ttl = "5m")]
/// async fn price(product: u64) -> u64 {
///     product * 100
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// price(7).await;
/// let (_, seen) = stampede::observe(price(7)).await;
/// assert_eq!(seen[0].source, stampede::Source::Memory);
/// # }
/// ```
pub async fn observe<F: Future>(future: F) -> (F::Output, Vec<Observation>) {
    let (seen, mut context) = (Arc::<Mutex<_>>::default(), inherited());
    context.observers.push(seen.clone());
    let output = within(Arc::new(context), future).await;
    (output, std::mem::take(&mut *locked(seen.lock())))
}

/// Runs `future` so that the value that is being loaded does not depend on its cached calls.
pub async fn detached<F: Future>(future: F) -> F::Output {
    let mut context = inherited();
    context.collector = None;
    within(Arc::new(context), future).await
}

/// Carries the running load into a future that its body spawns, so that the value depends on that
/// future's cached calls too. Call it in the body, and wait for the task there.
pub fn attached<F: Future>(future: F) -> impl Future<Output = F::Output> {
    within(current().unwrap_or_default(), future)
}

/// Runs `future` so that each of its cached calls, at any depth, acts as under `refresh_if`: it gets a value
/// whose load began after the call, and that replaces the entry.
pub async fn refreshed<F: Future>(future: F) -> F::Output {
    let mut context = inherited();
    context.refreshes = true;
    within(Arc::new(context), future).await
}

/// In a body: whether this load may be within [`replica_lag`](crate::CacheBuilder::replica_lag) of an invalidation of its
/// key, its tags or its function, and so should read the primary. If the process cannot know, it is `true`.
///
/// It is `false` outside a body, and if there is no lag.
pub fn after_write() -> bool {
    current().is_some_and(|context| context.is_after_write)
}

/// The last value of the key that is being loaded. Call it first thing in the body.
pub fn previous<V: Value>() -> Option<V> {
    current()?.previous.clone()?.take()
}

/// Adds which cache it is to a key for [`confirm_key`].
pub fn with_cache(mut key: Key, cache: &Cache) -> Key {
    key.address(&Arc::as_ptr(&cache.0).addr());
    key
}

/// Begins a background body whose key may depend on the task. If the engine is only trying the body out
/// in another task, this reports what `key` gives there, and yields.
pub async fn confirm_key(key: impl FnOnce() -> Key) {
    let Some(check) = current().and_then(|context| context.key_check.clone()) else {
        return;
    };
    // An expression that needs a task-local may panic without it.
    let key = catch_unwind(AssertUnwindSafe(key)).ok();
    check.get_or_init(|| Some(key?.bytes().ok()?.to_vec()));
    let mut yielded = false;
    std::future::poll_fn(|_| {
        if std::mem::replace(&mut yielded, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
}

fn inherited() -> Context {
    current().map(Arc::unwrap_or_clone).unwrap_or_default()
}

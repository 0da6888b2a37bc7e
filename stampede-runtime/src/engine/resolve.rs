//! The path of the keys that memory could not simply answer. A single call is a list of one.
//!
//! ```text
//! flight -> memory again -> Redis: a value, the lock, or wait -> permit -> body -> commit
//! ```
//!
//! A caller first loads every key that it can, and only then waits for those that others are
//! loading. It holds no lock while it waits, so lists that overlap cannot deadlock.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::answer::CallFailure;
use super::body::{Body, InCaller, OwnedBody, Turns, Values};
use super::call::{Call, Mode};
use super::caller::Caller;
use super::machine::Need;
use super::slot::Slot;
use super::stages::{audit, gather, give_up, join, load, permit, refresh, remote, serve, wait};

/// A longer list is resolved in parts of this many keys, or of `batch_size` if that is larger.
const PART: usize = 1000;

/// Answers calls whose body runs in the caller's task.
pub(crate) fn in_caller(calls: Vec<Arc<Call>>) -> Box<dyn InCaller> {
    Box::new(Turns::new(|body| Box::pin(answer(calls, body))))
}

/// Answers calls whose body runs in tasks of its own, and outlives them.
pub(crate) fn in_tasks(calls: Vec<Arc<Call>>, body: OwnedBody) -> BoxFuture<'static, Values> {
    Box::pin(answer(calls, Body::Owned(Arc::new(body))))
}

/// Does what the keys need, the earliest step first, until all are answered or one has failed.
async fn resolve(slots: &mut [Slot], caller: &mut Caller, body: &Body) {
    let mut queued_for = None;
    loop {
        match slots.iter().map(Slot::need).min().unwrap_or(Need::Nothing) {
            Need::Failure | Need::Nothing => return,
            Need::Flight => {
                refresh::detach(slots, body, resolve_refresh).await;
                join::join(slots.iter_mut(), caller, queued_for.is_some());
            }
            Need::Copy => join::recall(slots.iter_mut()),
            Need::Read => remote::read(slots).await,
            Need::Lock => remote::lock(load::next_run(slots, Need::Lock), caller).await,
            _ if caller.must_fall_back() => Box::pin(give_up::give_up(slots, caller, None)).await,
            Need::Gathering => Box::pin(gather::gather(&mut slots[0], caller, body)).await,
            Need::Load => load::load_own(slots, queued_for.take(), caller, body).await,
            Need::Permit => queued_for = Box::pin(permit::queue(slots, caller)).await,
            Need::Room => load::resume_postponed(slots),
            Need::Others => Box::pin(wait::wait(slots, caller, &mut queued_for)).await,
        }
    }
}

fn resolve_refresh<'a>(
    slots: &'a mut [Slot],
    caller: &'a mut Caller,
    body: &'a Body,
) -> BoxFuture<'a, ()> {
    Box::pin(resolve(slots, caller, body))
}

/// A value for each call, or the first failure.
async fn answer(calls: Vec<Arc<Call>>, body: Body) -> Values {
    let Some(first) = calls.first() else {
        return Ok(Vec::new());
    };
    let (part, mut caller) = (first.policy.batch_size.max(PART), Caller::new(first));
    calls.iter().for_each(|call| serve::note_call(call));
    if let Some(redis) = first
        .engine
        .redis
        .as_ref()
        .filter(|_| first.mode != Mode::Bypass)
    {
        redis.first_attempt().await;
    }

    let mut calls = calls.into_iter();
    let result = loop {
        let mut slots: Vec<_> = calls.by_ref().take(part).map(Slot::new).collect();
        resolve(&mut slots, &mut caller, &body).await;
        let hits: Vec<_> = slots.iter().filter_map(audit::pick).collect();
        let result = serve::serve(slots, &mut caller.values);
        if result.is_ok() && !hits.is_empty() {
            Box::pin(audit::audit(hits, &caller, &body)).await;
        }
        if result.is_err() || calls.len() == 0 {
            break result;
        }
        caller.has_fallen_back = false;
        tokio::task::yield_now().await;
    };
    // The error of a body in the caller's task may not be `Send`, so it must be returned in this poll.
    let must_return = matches!(result, Err(CallFailure::Own(None)));
    if let Some(nested) = caller.nested.take().filter(|_| !must_return) {
        nested.end(result.is_err()).await;
    }
    result.map(|()| caller.values)
}

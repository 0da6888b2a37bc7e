//! How the engine runs a body whose type it does not know.
//!
//! A body that runs in its caller's task may borrow, and need not be `Send`, so the engine cannot hold
//! it. The engine asks for a run, and the caller's future, which polls both, carries it out. A nested
//! call therefore adds only a few small frames to the stack, and none of the engine's.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;
use tokio::task::coop::unconstrained;
use tracing::{Instrument, Span};

pub(crate) use super::answer::{CallFailure, OwnError};
use super::context::{self, Context};
use super::limiter::Permit;
use crate::base::driver;
use crate::base::sync::locked;
use crate::encoding::key::Key;
use crate::model::value::AnyValue;

/// A value, with its item if it is a batch's.
pub(crate) type ItemValue = (Option<AnyValue>, AnyValue);

pub(crate) type BodyResult = Result<Loaded, BodyError>;

/// What a call gets.
pub(crate) type Values = Result<Vec<ItemValue>, CallFailure>;

#[derive(Default)]
pub(crate) struct Loaded {
    /// One for each key.
    pub values: Vec<AnyValue>,
    /// These go to the body's own caller as they are, before its other values: the original of a plain
    /// function's value, which saves a clone, or the items that a batch was not asked for.
    pub for_caller: Vec<ItemValue>,
}

/// What the engine may know of an error.
#[derive(Default)]
pub(crate) struct BodyError {
    /// `None` if the body ran in its caller's task, which keeps the error.
    pub own: Option<OwnError>,
    /// A form of it that the waiters can have.
    pub shared: Option<Arc<dyn Any + Send + Sync>>,
    pub retry_after: Option<Duration>,
}

/// One run of the body.
pub(super) struct BodyRun {
    /// For a batch, the items to load.
    pub items: Vec<AnyValue>,
    pub context: Arc<Context>,
    pub span: Span,
    /// A panic of the body is taken for an error.
    pub catches_panics: bool,
    /// It is held until the body has been dropped.
    pub _permit: Option<Arc<Permit>>,
}

#[derive(Clone)]
pub(super) enum Body {
    InCaller(Arc<Mutex<Handoff>>),
    /// Loads run in tasks of their own.
    Owned(Arc<OwnedBody>),
    /// The same body, inside the task of a refresh, with that task's span.
    InRefresh(Arc<OwnedBody>, Span),
}

type Start = Box<dyn Fn(Vec<AnyValue>) -> BoxFuture<'static, BodyResult> + Send + Sync>;

/// A body that is `Send + 'static`.
pub(crate) struct OwnedBody {
    start: Start,
    /// A run with no items that has been begun to see its key. A plain function has no other.
    tried: Mutex<Option<BoxFuture<'static, BodyResult>>>,
    /// What the `key(..)` expressions gave in the caller's task, if they may depend on the task.
    key: Option<Vec<u8>>,
    can_move: OnceCell<bool>,
}

#[derive(Default)]
pub(super) enum Handoff {
    #[default]
    Idle,
    Requested(Box<BodyRun>),
    Running,
    Finished(BodyResult),
}

/// What a caller's future is asked to do with its body.
pub(crate) enum Step<'a, 'b> {
    /// Make the future for these items.
    Start(&'a [AnyValue]),
    Poll(&'a mut task::Context<'b>, &'a [AnyValue]),
    Drop,
}

/// The engine's part of a call whose body runs in the caller's task.
///
/// It is a trait so that the compiler's proof that a caller is `Send` does not walk the engine's types.
pub(crate) trait InCaller: Send {
    /// Polls the engine and the body in turn. If the body fails and its caller is to get that error,
    /// this is ready in the same poll, so that no error of the user's is held across an `await`.
    fn poll(&mut self, task: &mut task::Context<'_>, body: &mut Stepper<'_>) -> Poll<Values>;
}

type Stepper<'a> = dyn FnMut(Step<'_, '_>) -> Option<BodyResult> + 'a;

pub(super) struct Turns {
    // First, so that the permit is free before the next leader asks for it.
    run: Option<Box<BodyRun>>,
    engine: BoxFuture<'static, Values>,
    handoff: Arc<Mutex<Handoff>>,
}

impl Body {
    pub async fn run(&self, mut run: Box<BodyRun>) -> BodyResult {
        let handoff = match self {
            Self::InCaller(handoff) => handoff,
            Self::Owned(body) | Self::InRefresh(body, _) => {
                let future = body.future(std::mem::take(&mut run.items));
                let future =
                    context::within(run.context.clone(), future).instrument(run.span.clone());
                return match run.catches_panics {
                    true => AssertUnwindSafe(future)
                        .catch_unwind()
                        .await
                        .unwrap_or_else(|_| Err(BodyError::default())),
                    false => future.await,
                };
            }
        };
        struct Reset<'a>(&'a Mutex<Handoff>);
        impl Drop for Reset<'_> {
            fn drop(&mut self) {
                swap(self.0, Handoff::Idle);
            }
        }
        let _reset = Reset(handoff);
        swap(handoff, Handoff::Requested(run));
        // No waker is needed: the caller's future polls this again as soon as the body is done.
        poll_fn(|_| match &mut *locked(handoff.lock()) {
            Handoff::Finished(result) => {
                Poll::Ready(std::mem::replace(result, Ok(Loaded::default())))
            }
            _ => Poll::Pending,
        })
        .await
    }

    /// The body, if its loads are to run in tasks of their own.
    pub async fn for_task(&self) -> Option<&Arc<OwnedBody>> {
        let Self::Owned(body) = self else { return None };
        (body.key.is_none()
            || *body
                .can_move
                .get_or_init(|| Box::pin(body.keeps_its_key()))
                .await)
            .then_some(body)
    }
}

impl OwnedBody {
    pub fn new(start: Start, key: Option<&Key>) -> Self {
        Self {
            start,
            tried: Mutex::default(),
            key: key.and_then(|key| Some(key.bytes().ok()?.to_vec())),
            can_move: OnceCell::new(),
        }
    }

    fn future(&self, items: Vec<AnyValue>) -> BoxFuture<'static, BodyResult> {
        let tried = locked(self.tried.lock()).take();
        tried
            .filter(|_| items.is_empty())
            .unwrap_or_else(|| (self.start)(items))
    }

    /// Whether the key comes out the same in another task, as one that reads a task-local does not.
    /// The body reports it there, and stops before the user's code.
    async fn keeps_its_key(self: &Arc<Self>) -> bool {
        let (seen, body) = (Arc::new(OnceLock::new()), self.clone());
        let context = Arc::new(Context {
            key_check: Some(seen.clone()),
            ..Context::default()
        });
        let check = driver::spawn_here(async move {
            let (mut future, _entered) = (body.future(Vec::new()), context.enter());
            let _pending = (&mut future).now_or_never();
            *locked(body.tried.lock()) = Some(future);
        });
        matches!(check.await, Ok(Ok(()))) && seen.get() == Some(&self.key)
    }
}

impl InCaller for Turns {
    fn poll(&mut self, task: &mut task::Context<'_>, body: &mut Stepper<'_>) -> Poll<Values> {
        loop {
            let mut has_failed = false;
            if let Some(run) = &self.run {
                let result = {
                    let _entered = (run.context.enter(), run.span.enter());
                    match run.catches_panics {
                        true => poll_catching(body, Step::Poll(task, &run.items)),
                        false => body(Step::Poll(task, &run.items)),
                    }
                };
                has_failed = matches!(result, Some(Err(_)));
                result
                    .into_iter()
                    .for_each(|result| self.finish_run(result, body));
            }
            if let Some(poll) = self.poll_engine(task, body, has_failed) {
                return poll;
            }
        }
    }
}

impl Turns {
    pub fn new(engine: impl FnOnce(Body) -> BoxFuture<'static, Values>) -> Self {
        let handoff = Arc::<Mutex<Handoff>>::default();
        Self {
            run: None,
            engine: engine(Body::InCaller(handoff.clone())),
            handoff,
        }
    }

    #[inline(never)]
    fn finish_run(&mut self, result: BodyResult, body: &mut Stepper<'_>) {
        body(Step::Drop);
        self.run = None;
        swap(&self.handoff, Handoff::Finished(result));
    }

    /// `None` if a run has begun.
    #[inline(never)]
    fn poll_engine(
        &mut self,
        task: &mut task::Context<'_>,
        body: &mut Stepper<'_>,
        has_failed: bool,
    ) -> Option<Poll<Values>> {
        // Tokio's budget must not make it yield between a failed run and the return of the error.
        let poll = match has_failed {
            true => unconstrained(&mut self.engine).poll_unpin(task),
            false => self.engine.poll_unpin(task),
        };
        let mut handoff = locked(self.handoff.lock());
        let is_running = matches!(*handoff, Handoff::Running);
        let requested = matches!(*handoff, Handoff::Requested(_))
            .then(|| std::mem::replace(&mut *handoff, Handoff::Running));
        drop(handoff);
        if self.run.is_some() && !is_running {
            // It has timed out, or was in a cycle.
            body(Step::Drop);
            self.run = None;
        }
        let Some(Handoff::Requested(run)) = requested else {
            return Some(poll);
        };
        let _entered = run.context.enter();
        body(Step::Start(&run.items));
        self.run = Some(run);
        None
    }
}

#[inline(never)]
fn poll_catching(body: &mut Stepper<'_>, step: Step<'_, '_>) -> Option<BodyResult> {
    catch_unwind(AssertUnwindSafe(|| body(step)))
        .unwrap_or_else(|_| Some(Err(BodyError::default())))
}

/// The old state is dropped after the lock is released.
fn swap(handoff: &Mutex<Handoff>, state: Handoff) {
    let old = std::mem::replace(&mut *locked(handoff.lock()), state);
    drop(old);
}

//! The typed side of running a body. This is all of the engine that is compiled again for each function.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use super::errors::Errors;
use crate::base::sync::locked;
use crate::encoding::key::Key;
use crate::engine::body::{
    BodyError, BodyResult, CallFailure, InCaller, ItemValue, Loaded, OwnError, OwnedBody, Step,
};
use crate::engine::call::Call;
use crate::engine::resolve;
use crate::model::value::AnyValue;

/// The future of a call whose body runs in tasks of its own.
pub type SendFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Gives the engine a body's result. It is also given the items that the body was.
type Erase<R, E> = fn(Result<R, E>, &[AnyValue], &Errors<E>) -> Result<Loaded, E>;

/// The parts of a call that know its types.
type Typed<T, R, O, E> = (Shape<T, R, O, E>, Errors<E>);

/// How the results of one kind of function become the engine's, and back.
pub struct Shape<T, R, O, E> {
    /// Tells an output's error from its value.
    pub(super) split: fn(T) -> Result<R, E>,
    pub(super) erase: Erase<R, E>,
    pub(super) finish: fn(Vec<ItemValue>, &Errors<E>) -> Result<O, E>,
}

/// The future of a call whose body runs in the caller's task. `S` makes an `F` for some items.
///
/// Cancel safe: another caller takes over the load.
pub struct Run<F: Future, S, R, O, E> {
    // The compiler's proof that nested calls are `Send` has a limited depth. Through this field it
    // reaches `F` in fewer steps than through the boxes.
    _send_if: PhantomData<F>,
    running: Option<Pin<Box<F>>>,
    start: S,
    engine: Box<dyn InCaller>,
    typed: Box<Typed<F::Output, R, O, E>>,
}

/// Makes the future of a body for some items.
pub trait Start<F> {
    /// A plain function is given none, and is started once at most.
    fn start(&mut self, items: &[AnyValue]) -> Pin<Box<F>>;
}

impl<T, R, O, E> Shape<T, R, O, E> {
    /// Answers the calls. If it falls to this caller to load, the body runs in its task, one run at a time.
    pub(super) fn in_caller<F: Future<Output = T>, S>(
        self,
        calls: Vec<Arc<Call>>,
        errors: Errors<E>,
        start: S,
    ) -> Run<F, S, R, O, E> {
        Run {
            _send_if: PhantomData,
            running: None,
            start,
            engine: resolve::in_caller(calls),
            typed: Box::new((self, errors)),
        }
    }

    /// Answers the calls. If it falls to this caller to load, the body runs in a task of its own, which outlives
    /// the caller, and the caller waits for it only if it has no value to return.
    ///
    /// With `key`, the body must begin with [`confirm_key`](super::context::confirm_key), and runs in
    /// the caller's task after all if it does not get the same key in another.
    pub(super) fn in_tasks<F>(
        self,
        calls: Vec<Arc<Call>>,
        errors: Errors<E>,
        start: impl Start<F> + Send + 'static,
        key: Option<&Key>,
    ) -> SendFuture<Result<O, E>>
    where
        F: Future<Output = T> + Send + 'static,
        (T, R, O): 'static,
        E: Send + 'static,
    {
        let (shared, start) = (Arc::new((self, errors)), Mutex::new(start));
        let in_task = shared.clone();
        let start = move |items: Vec<AnyValue>| -> SendFuture<BodyResult> {
            let (future, shared) = (locked(start.lock()).start(&items), in_task.clone());
            Box::pin(async move {
                let (output, (shape, errors), mut own) = (future.await, &*shared, None);
                let result = shape.to_engine(output, &items, errors, &mut own);
                result.map_err(|error| BodyError {
                    own: own.map(OwnError::new),
                    ..error
                })
            })
        };
        let values = resolve::in_tasks(calls, OwnedBody::new(Box::new(start), key));
        Box::pin(async move {
            let (values, (shape, errors)) = (values.await, &*shared);
            let error = |failure: CallFailure| {
                let own = failure.take_own();
                errors.error(failure, own)
            };
            (shape.finish)(values.map_err(error)?, errors)
        })
    }

    /// Kept out of the closure that polls the body, whose frame is on the stack once for each nested call.
    #[inline(never)]
    fn to_engine(
        &self,
        output: T,
        items: &[AnyValue],
        errors: &Errors<E>,
        own: &mut Option<E>,
    ) -> BodyResult {
        (self.erase)((self.split)(output), items, errors)
            .map_err(|error| errors.describe(own.insert(error)))
    }
}

impl<F: Future, S, R, O, E> Run<F, S, R, O, E> {
    /// For a caller to hold in this order. The proof then reaches `F` a step sooner, and has dealt with the
    /// errors before it is deep.
    pub fn with_types(self) -> (PhantomData<Errors<E>>, PhantomData<F>, Self) {
        (PhantomData, PhantomData, self)
    }
}

impl<F: Future, S, R, O, E> Unpin for Run<F, S, R, O, E> {}

impl<F: Future, S: Start<F>, R, O, E> Future for Run<F, S, R, O, E> {
    type Output = Result<O, E>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<O, E>> {
        let (
            Run {
                running,
                start,
                engine,
                typed,
                ..
            },
            mut own,
        ) = (self.get_mut(), None);
        let (shape, errors) = &**typed;
        let mut step = |step: Step<'_, '_>| match step {
            Step::Start(items) => running.replace(start.start(items)).and(None),
            Step::Poll(task, items) => {
                let Poll::Ready(output) = running.as_mut()?.as_mut().poll(task) else {
                    return None;
                };
                Some(shape.to_engine(output, items, errors, &mut own))
            }
            Step::Drop => running.take().and(None),
        };
        engine.poll(task, &mut step).map(|values| {
            let values = values.map_err(|failure| errors.error(failure, own))?;
            (shape.finish)(values, errors)
        })
    }
}

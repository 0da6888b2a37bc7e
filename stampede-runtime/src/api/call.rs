//! A call of a plain function, and the look in memory that every call begins with.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;

use super::body::{Run, SendFuture, Shape, Start};
use super::errors::Errors;
use super::rules::Rules;
use crate::encoding::key::Key;
use crate::engine::body::Loaded;
use crate::engine::call::{Call, Mode};
use crate::engine::function::Instance;
use crate::engine::{Engine, hit};
use crate::model::value::{AnyValue, Value};

/// A call that needs more than memory, before its rules are known.
pub struct Miss<V>(Arc<Call>, PhantomData<fn() -> V>);

/// A call that memory could not simply answer.
pub struct PendingCall<V>(pub(super) Arc<Call>, PhantomData<fn() -> V>);

/// The future of a call of a plain function, whose body is `F`.
pub type PlainRun<F, V, E> = Run<F, Option<Pin<Box<F>>>, V, V, E>;

/// Returns the value if memory has one that needs nothing done about it.
#[inline]
pub(crate) fn lookup<V: Value>(
    engine: &Arc<Engine>,
    instance: &Arc<Instance>,
    key: &Key,
    mode: Mode,
    rules: Option<&Rules<V>>,
) -> Result<V, Miss<V>> {
    let mut found = None;
    let mut take = |value: &AnyValue| {
        found = value.with(V::clone);
        found.is_some()
    };
    match hit::lookup(
        engine,
        instance,
        key,
        mode,
        rules.map(|rules| &rules.policy),
        &mut take,
    ) {
        Ok(()) => Ok(found.expect("a hit has taken its value")),
        Err(call) => Err(Miss(call, PhantomData)),
    }
}

impl<V> Miss<V> {
    /// Adds what a hit does not need to know.
    pub fn call(
        mut self,
        rules: Rules<V>,
        tags: Vec<String>,
        label: Option<String>,
    ) -> PendingCall<V> {
        Call::edit(&mut self.0).complete(rules.policy, tags, label);
        PendingCall(self.0, PhantomData)
    }
}

impl<V: Value> PendingCall<V> {
    /// Answers the call, with `body` in the caller's task.
    pub fn run<F: Future, E>(
        self,
        errors: Errors<E>,
        body: F,
        split: fn(F::Output) -> Result<V, E>,
    ) -> PlainRun<F, V, E> {
        self.shape(split)
            .in_caller(errors.attach(vec![self.0]), errors, Some(Box::pin(body)))
    }

    /// Answers the call, with `body` in a task of its own.
    pub fn run_in_background<F, E>(
        self,
        errors: Errors<E>,
        body: F,
        split: fn(F::Output) -> Result<V, E>,
        key: Option<&Key>,
    ) -> SendFuture<Result<V, E>>
    where
        F: Future + Send + 'static,
        E: Send + 'static,
    {
        self.shape(split).in_tasks(
            errors.attach(vec![self.0]),
            errors,
            Some(Box::pin(body)),
            key,
        )
    }

    fn shape<T, E>(&self, split: fn(T) -> Result<V, E>) -> Shape<T, V, V, E> {
        let erase = match self.0.is_bypassed() {
            true => |result, _: &[_], errors: &_| erase::<V, E>(result, errors, false),
            false => |result, _: &[_], errors: &_| erase::<V, E>(result, errors, true),
        };
        Shape {
            split,
            erase,
            finish: |mut values, errors| {
                let value = errors.unless_negative(values.swap_remove(0).1)?;
                Ok(value.take().expect("a function has one type of value"))
            },
        }
    }
}

/// If the cache may keep the value, it gets a clone and the caller the original.
fn erase<V: Value, E>(
    result: Result<V, E>,
    errors: &Errors<E>,
    may_keep: bool,
) -> Result<Loaded, E> {
    let (value, for_caller) = match result {
        Ok(value) if may_keep => (
            AnyValue::to_keep(&value),
            vec![(None, AnyValue::new(value))],
        ),
        Ok(value) => (AnyValue::new(value), Vec::new()),
        Err(error) => (errors.to_negative(error)?, Vec::new()),
    };
    Ok(Loaded {
        values: vec![value],
        for_caller,
    })
}

impl<F> Start<F> for Option<Pin<Box<F>>> {
    fn start(&mut self, _: &[AnyValue]) -> Pin<Box<F>> {
        self.take().expect("a plain call loads at most once")
    }
}

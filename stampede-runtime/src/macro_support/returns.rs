//! Splits a declared return type into the value that is stored and the error that is not.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::Deref;

use super::types::Types;

/// A declared return type, as a value `V` or an error `E`.
pub trait ReturnValue<V, E> {
    fn split(self) -> Result<V, E>;
    fn join(result: Result<V, E>) -> Self;
}

impl<V, E> ReturnValue<V, E> for Result<V, E> {
    #[inline]
    fn split(self) -> Self {
        self
    }

    #[inline]
    fn join(result: Self) -> Self {
        result
    }
}

impl<V> ReturnValue<V, Infallible> for V {
    #[inline]
    fn split(self) -> Result<V, Infallible> {
        Ok(self)
    }

    #[inline]
    fn join(result: Result<V, Infallible>) -> V {
        let Ok(value) = result;
        value
    }
}

/// The probe for `Result`.
pub struct Returns<R>(Plain<R>);

pub struct Plain<R>(PhantomData<fn() -> R>);

impl<R> Returns<R> {
    /// The one value of this type.
    pub const PROBE: Self = Self(Plain(PhantomData));
}

impl<V, E> Returns<Result<V, E>> {
    /// The value is the `Ok`, and the error the `Err`.
    pub fn types(&self) -> Unchecked<Result<V, E>, V, E> {
        Unchecked(Refused(Types::NEW))
    }
}

impl<R> Deref for Returns<R> {
    type Target = Plain<R>;

    fn deref(&self) -> &Plain<R> {
        &self.0
    }
}

impl<R> Plain<R> {
    pub fn types(&self) -> Unchecked<R, R, Infallible> {
        Unchecked(Refused(Types::NEW))
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached: a value needs `Clone + Send + Sync + 'static`",
    label = "every caller gets a clone of this value, on any thread",
    note = "add `#[derive(Clone)]`, or return an `Arc<_>` of it",
    note = "if the type is from another crate, as a `Response` is, return the data that it is made from, and make it in the caller",
    note = "inside it, use `Arc` in place of `Rc`, and a lock or an atomic in place of a cell"
)]
pub trait Cacheable {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Cacheable for T {}

/// The probe for a value that can be cached.
pub struct Unchecked<R, V, E>(Refused<R, V, E>);

pub struct Refused<R, V, E>(Types<R, V, E>);

impl<R, V: Clone + Send + Sync, E> Unchecked<R, V, E> {
    pub fn checked(&self) -> Types<R, V, E> {
        self.0.0
    }
}

impl<R, V, E> Deref for Unchecked<R, V, E> {
    type Target = Refused<R, V, E>;

    fn deref(&self) -> &Refused<R, V, E> {
        &self.0
    }
}

impl<R, V, E> Refused<R, V, E> {
    /// A call to this never compiles. It returns a type that cannot be inferred, so that rustc
    /// reports the missing bound here and not again at each call into the engine.
    pub fn checked<Unknown>(&self) -> Unknown
    where
        V: Cacheable,
    {
        unreachable!("method lookup comes here only if `V` is not `Cacheable`")
    }
}

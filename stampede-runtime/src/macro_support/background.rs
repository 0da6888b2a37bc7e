//! What a load needs to run in a task of its own.

use std::borrow::Borrow;
use std::sync::Arc;

use super::returns::ReturnValue;
use super::types::Types;
pub use crate::api::body::SendFuture;
use crate::api::call::PendingCall;
use crate::api::errors::Errors;
use crate::encoding::key::Key;

/// A copy of what an argument borrowed.
pub struct Owned<T: ?Sized>(Arc<dyn Borrow<T> + Send + Sync>);

impl<T: ?Sized> Clone for Owned<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> Owned<T> {
    /// Lends the copy out, under the type that the argument had.
    pub fn get(&self) -> &T {
        (*self.0).borrow()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be copied for use after the call: it needs `Clone + Send + Sync + 'static`",
    label = "a background load, or a closure among the options, keeps its own copy of this",
    note = "add `#[derive(Clone)]`, or take an `&Arc<_>` of it",
    note = "or set `background = false`, and the caller runs the body on its own arguments"
)]
pub trait Ownable {
    fn own(&self) -> Owned<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync + 'static> + Sync + ?Sized> Ownable for T {
    fn own(&self) -> Owned<T> {
        Owned(Arc::new(self.to_owned()))
    }
}

/// Copies an argument of type `&T`.
pub fn owned<T: Ownable + ?Sized>(borrowed: &T) -> Owned<T> {
    borrowed.own()
}

/// Copies an argument of type `Option<&T>`.
pub fn owned_option<T: Ownable + ?Sized>(borrowed: Option<&T>) -> Option<Owned<T>> {
    borrowed.map(T::own)
}

// rustc has its own message for a future that is not `Send`, which names the value at fault, and
// then quotes the line of the bound. So the fix stands on that line.

/// Boxes the body of a function that recurses.
pub fn send_future<F>(body: F) -> SendFuture<F::Output>
where
    F: Future + Send + 'static, // or set `background = false`
{
    Box::pin(body)
}

impl<R: ReturnValue<V, E>, V: Clone + Send + Sync + 'static, E> Types<R, V, E> {
    pub fn in_background<F>(
        self,
        call: PendingCall<V>,
        errors: Errors<E>,
        key: Option<&Key>,
        body: F,
    ) -> SendFuture<Result<V, E>>
    where
        F: Future<Output = R>,
        F: Send + 'static, // or set `background = false`
        E: Send + 'static, // or set `background = false`
    {
        call.run_in_background(errors, body, R::split, key)
    }
}

//! What the engine may do with a function's error type, which needs no bounds of its own.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::encoding::codec::Codec;
use crate::engine::body::{BodyError, CallFailure};
use crate::engine::call::{Call, ErrorPolicy};
use crate::model::error::{Error, ErrorKind};
use crate::model::value::AnyValue;

type SharedError = Arc<dyn Any + Send + Sync>;
type ErrorHook<E, T> = Option<Arc<dyn Fn(&E) -> Option<T> + Send + Sync>>;

/// What a load's errors mean, how they reach the callers who wait for it, and how long anyone waits.
///
/// The attribute works this out from its options and the error's type. With closures you say it.
#[must_use]
pub struct Errors<E> {
    policy: ErrorPolicy,
    share: Option<fn(&E) -> SharedError>,
    from_shared: Option<fn(&SharedError) -> Option<E>>,
    from_cache: Option<fn(Error) -> E>,
    retry_after: ErrorHook<E, Duration>,
    to_negative: ErrorHook<E, AnyValue>,
    from_negative: Option<fn(AnyValue) -> Option<E>>,
}

impl<E> Errors<E> {
    /// Errors are not shared: after a failure the waiters try for themselves, in rounds of 2, 4,
    /// and so on up to 32, until one succeeds.
    pub fn new() -> Self {
        Self {
            policy: ErrorPolicy::default(),
            share: None,
            from_shared: None,
            from_cache: None,
            retry_after: None,
            to_negative: None,
            from_negative: None,
        }
    }

    /// Waiters get a clone of the error.
    pub fn cloned(mut self) -> Self
    where
        E: Clone + Send + Sync + 'static,
    {
        self.policy.shared_type = Some(TypeId::of::<E>());
        self.share = Some(|error| Arc::new(error.clone()));
        self.from_shared = Some(|error| error.downcast_ref().cloned());
        self
    }

    /// Waiters get an error of [`ErrorKind::Load`] that holds the failure's message.
    pub fn shared_as_message(mut self) -> Self
    where
        E: fmt::Display + From<Error>,
    {
        self.policy.shared_type = Some(TypeId::of::<Error>());
        self.share = Some(|error| Arc::new(Error::new(ErrorKind::Load, error)));
        self.from_shared = Some(|error| error.downcast_ref::<Error>().cloned().map(E::from));
        self.refusable()
    }

    /// The load is dropped after `limit`, and it and its waiters fail with [`ErrorKind::Timeout`].
    pub fn timeout(mut self, limit: Duration) -> Self
    where
        E: From<Error>,
    {
        self.policy.timeout = Some(limit);
        self.refusable()
    }

    /// The most that the caller waits for anything but its own load. It then gets the `stale_if_error`
    /// value, or else [`ErrorKind::Overloaded`].
    pub fn max_wait(mut self, limit: Duration) -> Self
    where
        E: From<Error>,
    {
        self.policy.max_wait = Some(limit);
        self.refusable()
    }

    /// If `pause` gives a time for an error, no load of the origin starts for that long, in any process.
    /// Callers get the `stale_if_error` value, or else [`ErrorKind::Overloaded`] at once.
    pub fn retry_after(
        mut self,
        pause: impl Fn(&E) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self
    where
        E: From<Error>,
    {
        self.policy.pauses = true;
        self.retry_after = Some(Arc::new(pause));
        self.refusable()
    }

    /// While another function's error has paused the origin, the caller gets [`ErrorKind::Overloaded`]
    /// and does not wait. Every method that needs `E: From<Error>` implies this.
    pub fn refusable(mut self) -> Self
    where
        E: From<Error>,
    {
        self.policy.converts = true;
        self.from_cache = Some(E::from);
        self
    }

    /// Errors that pass `test` mean "no such thing". Such an error replaces the last value, and is stored
    /// for the `negative_ttl`. A call for several keys stores none.
    pub fn negative_if(self, test: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self
    where
        E: Clone + Send + Sync + Serialize + DeserializeOwned + PartialEq + 'static,
    {
        self.negative_with(test, Some(Codec::message_pack()))
    }

    /// As [`negative_if`](Self::negative_if), for an error without serde. It stays in its process.
    pub fn negative_in_memory_if(self, test: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self
    where
        E: Clone + Send + Sync + 'static,
    {
        self.negative_with(test, None)
    }

    pub(crate) fn negative_with(
        mut self,
        test: impl Fn(&E) -> bool + Send + Sync + 'static,
        codec: Option<Codec<E>>,
    ) -> Self
    where
        E: Clone + Send + Sync + 'static,
    {
        self.policy.negative_type = Some(TypeId::of::<E>());
        self.policy.negative_codec = codec.map(|codec| Arc::new(codec) as _);
        self.to_negative = Some(Arc::new(move |error| {
            test(error)
                .then(|| AnyValue::negative_error(TypeId::of::<E>(), AnyValue::new(error.clone())))
        }));
        self.from_negative = Some(AnyValue::take);
        self
    }

    pub(super) fn attach(&self, calls: Vec<Arc<Call>>) -> Vec<Arc<Call>> {
        self.policy.attach(calls)
    }

    /// An error that means "no such thing", as a value. Any other stays an error.
    pub(super) fn to_negative(&self, error: E) -> Result<AnyValue, E> {
        self.to_negative
            .as_ref()
            .and_then(|erase| erase(&error))
            .ok_or(error)
    }

    pub(super) fn unless_negative(&self, value: AnyValue) -> Result<AnyValue, E> {
        let Some(error) = value.as_negative_error() else {
            return Ok(value);
        };
        let error = self.from_negative.and_then(|take| take(error));
        Err(error.expect("the engine checks the type of a negative error"))
    }

    pub(super) fn describe(&self, error: &E) -> BodyError {
        BodyError {
            own: None,
            shared: self.share.map(|share| share(error)),
            retry_after: self.retry_after.as_ref().and_then(|pause| pause(error)),
        }
    }

    /// The engine's failure as the caller's error. `own` is that of its own body, if that failed.
    pub(super) fn error(&self, failure: CallFailure, own: Option<E>) -> E {
        let error = match failure {
            CallFailure::Own(_) => own,
            CallFailure::Shared(error) => self.from_shared.and_then(|convert| convert(&error)),
            CallFailure::Cache(error) => self.from_cache.map(|convert| convert(error)),
        };
        error.expect("the engine gives a caller only errors that it can have")
    }
}

impl<E> Default for Errors<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> fmt::Debug for Errors<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Errors")
            .field("shared", &self.share.is_some())
            .field("timeout", &self.policy.timeout)
            .field("max_wait", &self.policy.max_wait)
            .finish_non_exhaustive()
    }
}

//! What the engine may do with a function's error type, which needs no bounds of its own.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Error, ErrorKind};

/// An error on its way from the load that failed to the callers that waited for it.
pub(crate) type Failure = Arc<dyn Any + Send + Sync>;

/// How a load's errors reach the callers who wait for it, and whether the load has a time limit.
///
/// The attribute works this out from the error's type. With closures you say it.
#[must_use]
pub struct Errors<E> {
    sharing: Option<Sharing<E>>,
    pub(crate) timeout: Option<Timeout<E>>,
}

struct Sharing<E> {
    pack: fn(&E) -> Failure,
    unpack: fn(&Failure) -> Option<E>,
}

pub(crate) struct Timeout<E> {
    pub limit: Duration,
    pub error: fn(Error) -> E,
}

impl<E> Errors<E> {
    /// Errors are not shared: after a failure the waiters try for themselves, in rounds of 2, 4,
    /// and so on up to 32, until one succeeds.
    pub fn new() -> Self {
        Self {
            sharing: None,
            timeout: None,
        }
    }

    /// Waiters get a clone of the error.
    pub fn cloned(self) -> Self
    where
        E: Clone + Send + Sync + 'static,
    {
        let sharing = Sharing {
            pack: |error: &E| Arc::new(error.clone()),
            unpack: |failure| failure.downcast_ref().cloned(),
        };
        Self {
            sharing: Some(sharing),
            ..self
        }
    }

    /// Waiters get an error of [`ErrorKind::Load`] that holds the failure's message.
    pub fn shared_as_message(self) -> Self
    where
        E: fmt::Display + From<Error>,
    {
        let sharing = Sharing {
            pack: |error: &E| Arc::new(Error::new(ErrorKind::Load, error)),
            unpack: |failure| failure.downcast_ref::<Error>().cloned().map(E::from),
        };
        Self {
            sharing: Some(sharing),
            ..self
        }
    }

    /// The load is dropped after `limit`, and fails with [`ErrorKind::Timeout`].
    pub fn timeout(self, limit: Duration) -> Self
    where
        E: From<Error>,
    {
        Self {
            timeout: Some(Timeout {
                limit,
                error: E::from,
            }),
            ..self
        }
    }

    pub(crate) fn pack(&self, error: &E) -> Option<Failure> {
        self.sharing.as_ref().map(|sharing| (sharing.pack)(error))
    }

    /// `None` if the load that failed had another error type, as two closures on one key may.
    pub(crate) fn unpack(&self, failure: &Failure) -> Option<E> {
        (self.sharing.as_ref()?.unpack)(failure)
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
            .field("shared", &self.sharing.is_some())
            .field(
                "timeout",
                &self.timeout.as_ref().map(|timeout| timeout.limit),
            )
            .finish()
    }
}

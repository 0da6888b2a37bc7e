//! How a key's way through the engine ends, for its caller and for those who waited.

use std::any::Any;
use std::sync::{Arc, Mutex};

use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::local::Rank;
use crate::model::error::Error;
use crate::model::invalidation::{Dependencies, Snapshot};
use crate::model::observation::Source;
use crate::model::value::CachedValue;

#[derive(Clone)]
pub(super) struct Answer {
    /// A failure comes with what its load had read.
    pub result: Result<CachedValue, (CallFailure, Dependencies)>,
    pub source: Source,
}

/// Why a call has no value.
#[derive(Clone)]
pub(crate) enum CallFailure {
    /// Its own body failed. With `None`, that ran in its caller's task, which keeps the error.
    Own(Option<OwnError>),
    /// The load that it waited for failed with this.
    Shared(Arc<dyn Any + Send + Sync>),
    /// The cache timed out or refused it.
    Cache(Error),
}

/// The error of a body that ran in a task of its own. It can be taken once.
#[derive(Clone)]
pub(crate) struct OwnError(Arc<Mutex<Option<Box<dyn Any + Send>>>>);

/// What a flight's leader hands to its waiters.
pub(super) struct Outcome {
    pub answer: Answer,
    /// It suits the callers that arrived up to this time.
    pub good_until: Time,
    /// A dependency was invalidated after this, so it suits only the callers that arrived before.
    pub voided_after: Option<Snapshot>,
    /// Its leader's.
    pub rank: Rank,
}

impl Answer {
    pub fn value(cached: CachedValue, source: Source) -> Self {
        let result = Ok(cached);
        Self { result, source }
    }
}

impl OwnError {
    pub fn new(error: impl Any + Send) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(error)))))
    }
}

impl CallFailure {
    /// The error of its own body, if that ran in another task.
    pub fn take_own<E: Any>(&self) -> Option<E> {
        let Self::Own(Some(own)) = self else {
            return None;
        };
        Some(*locked(own.0.lock()).take()?.downcast().ok()?)
    }
}

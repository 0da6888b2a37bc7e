//! How a key's way through the engine ends, for its caller and for those who waited.

use std::any::Any;
use std::sync::Arc;

use crate::base::clock::Time;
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
    /// Its own body failed, and its caller has the error.
    Own,
    /// The load that it waited for failed with this.
    Shared(Arc<dyn Any + Send + Sync>),
    /// The cache timed out or refused it.
    Cache(Error),
}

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

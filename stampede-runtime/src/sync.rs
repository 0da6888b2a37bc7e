//! Taking a lock without spreading a panic.

use std::sync::{LockResult, PoisonError};

/// The guard of a lock, poisoned or not.
///
/// The only foreign code that runs under our locks is a value's `Drop`, and one that panics must
/// not fail every later call.
pub(crate) fn locked<G>(result: LockResult<G>) -> G {
    result.unwrap_or_else(PoisonError::into_inner)
}

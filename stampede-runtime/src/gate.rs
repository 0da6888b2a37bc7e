//! `max_concurrency`: how many bodies of one function run at once.
//!
//! A call made from inside a body runs on that body's permit, so recursion cannot deadlock.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

tokio::task_local! {
    static ENTERED: Entered;
}

/// The gates whose permits the running body, and the bodies that called it, hold.
#[derive(Clone, Default)]
pub(crate) struct Entered(Vec<Arc<Semaphore>>);

pub(crate) struct Gate(Arc<Semaphore>);

/// The right to run a body. The default one is for a function without a gate.
#[derive(Default)]
pub(crate) struct Permit {
    _held: Option<OwnedSemaphorePermit>,
}

impl Gate {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Semaphore::new(
            limit.clamp(1, Semaphore::MAX_PERMITS),
        )))
    }

    pub fn is_entered(&self, entered: &Entered) -> bool {
        entered.0.iter().any(|gate| Arc::ptr_eq(gate, &self.0))
    }

    /// Fails while anyone is queued, which is how a refresh yields to callers without a value.
    pub fn try_enter(&self) -> Option<Permit> {
        self.0
            .clone()
            .try_acquire_owned()
            .ok()
            .map(|permit| Permit {
                _held: Some(permit),
            })
    }

    pub async fn enter(&self) -> Permit {
        Permit {
            _held: self.0.clone().acquire_owned().await.ok(),
        }
    }
}

impl Entered {
    pub fn current() -> Self {
        ENTERED.try_with(Self::clone).unwrap_or_default()
    }

    pub fn and(mut self, gate: Option<&Gate>) -> Self {
        if let Some(gate) = gate.filter(|gate| !gate.is_entered(&self)) {
            self.0.push(gate.0.clone());
        }
        self
    }

    /// Makes these gates the current ones while `body` runs.
    pub fn scope<F: Future>(self, body: F) -> impl Future<Output = F::Output> {
        ENTERED.scope(self, body)
    }
}

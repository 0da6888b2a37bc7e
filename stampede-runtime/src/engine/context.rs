//! What a cached call can learn of the load, or the `observe`, that it is made in.
//!
//! The context is in a thread-local variable while the future that it belongs to is polled.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};

use super::nesting::RunningLoad;
use crate::base::clock::Time;
use crate::base::digest::Digest;
use crate::base::sync::locked;
use crate::local::Scopes;
use crate::model::expiry::Expiry;
use crate::model::invalidation::{Dependencies, MAX_DEPENDENCIES};
use crate::model::observation::{Observation, Source};
use crate::model::value::{AnyValue, CachedValue};

thread_local! {
    static CURRENT: RefCell<Option<Arc<Context>>> = const { RefCell::new(None) };
    /// Whether `CURRENT` is set. It has no destructor, so reading it is one instruction.
    static ACTIVE: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub collector: Option<Arc<Collector>>,
    pub observers: Vec<Arc<Mutex<Vec<Observation>>>>,
    pub(super) load: Option<Arc<RunningLoad>>,
    /// The last value of the key that is being loaded.
    pub previous: Option<AnyValue>,
    /// The load may be within `replica_lag` of a write.
    pub is_after_write: bool,
    /// Every call, at any depth, is forced.
    pub refreshes: bool,
    /// The load, or one that waits for it, has a `timeout` or a `max_wait`.
    pub has_deadline: bool,
    /// In an audit: the inner keys that it has audited too.
    pub audited: Option<Arc<Mutex<foldhash::HashSet<Digest>>>>,
    /// Set while a body is asked what its key comes out as in another task.
    pub key_check: Option<Arc<OnceLock<Option<Vec<u8>>>>>,
}

/// Gathers what a running load has read from its cache.
pub(crate) struct Collector {
    /// The id of the cache's engine. Calls on another cache are no dependencies.
    cache: usize,
    collected: Mutex<Collected>,
}

#[derive(Default)]
struct Collected {
    scopes: foldhash::HashSet<Digest>,
    inputs: Inputs,
}

/// What the values that a load has read mean for the life of its own.
#[derive(Clone, Copy)]
pub(super) struct Inputs {
    /// One of the values had been expired.
    expired: bool,
    /// The earliest end among the values that may have missed an invalidation.
    unverified_until: Option<Time>,
    /// When the first of them stops being trusted, if invalidations cannot be heard until then.
    pub trusted_until: Time,
    /// The earliest of their caps.
    pub cap: Time,
}

/// Restores the outer context when it is dropped.
pub(super) struct Entered(Option<Arc<Context>>);

#[inline]
pub(super) fn is_active() -> bool {
    ACTIVE.get()
}

pub(crate) fn current() -> Option<Arc<Context>> {
    is_active().then(|| CURRENT.with_borrow(Clone::clone))?
}

/// Polls `future` in this context.
pub(crate) async fn within<F: Future>(context: Arc<Context>, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|task| {
        let _entered = context.enter();
        future.as_mut().poll(task)
    })
    .await
}

impl Context {
    pub(super) fn enter(self: &Arc<Self>) -> Entered {
        ACTIVE.set(true);
        Entered(CURRENT.replace(Some(self.clone())))
    }

    pub(super) fn collector(&self, cache: usize) -> Option<&Collector> {
        self.collector.as_deref().filter(|it| it.cache == cache)
    }

    /// `expiry` is `None` for an error.
    pub(super) fn observe(
        &self,
        function: &str,
        source: Source,
        expiry: Option<&Expiry>,
        now: Time,
    ) {
        for observer in &self.observers {
            locked(observer.lock()).push(Observation {
                function: function.to_owned(),
                source,
                age: expiry.map(|it| now.since(it.loaded)).unwrap_or_default(),
                fresh_for: expiry.map(|it| it.fresh.since(now)).unwrap_or_default(),
                stale: expiry.is_some_and(|it| it.is_stale(now)),
            });
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        ACTIVE.set(self.0.is_some());
        CURRENT.replace(self.0.take());
    }
}

impl Collector {
    pub(super) fn new(cache: usize) -> Self {
        Self {
            cache,
            collected: Mutex::default(),
        }
    }

    pub(super) fn add_scopes(&self, scopes: Scopes<'_>) {
        let collected = &mut locked(self.collected.lock()).scopes;
        // Past the limit they are widened, so there is no need to hold more.
        if collected.len() <= MAX_DEPENDENCIES {
            collected.extend([scopes.address, scopes.function]);
            collected.extend(scopes.tags.iter().chain(scopes.dependencies));
        }
    }

    /// A function's own `ttl_from` is asked again for the new value, so `keeps_cap` is for an inherited one.
    pub(super) fn add_previous(&self, previous: &CachedValue, keeps_cap: bool) {
        let mut collected = locked(self.collected.lock());
        collected.scopes.extend(previous.dependencies.scopes());
        if keeps_cap {
            collected.inputs.cap = previous.expiry.cap;
        }
    }

    pub(super) fn add_value(&self, expiry: &Expiry, trusted_until: Time, now: Time) {
        let inputs = &mut locked(self.collected.lock()).inputs;
        inputs.expired |= expiry.expired && now >= expiry.fresh;
        inputs.trusted_until = inputs.trusted_until.min(trusted_until);
        inputs.cap = inputs.cap.min(expiry.cap);
        if expiry.unverified {
            let end = inputs.unverified_until.unwrap_or(Time::MAX);
            inputs.unverified_until = Some(end.min(expiry.kept));
        }
    }

    pub(super) fn finish(&self) -> (Dependencies, Inputs) {
        let mut collected = locked(self.collected.lock());
        let scopes = collected.scopes.drain().collect();
        (Dependencies::new(scopes), collected.inputs)
    }
}

impl Inputs {
    /// Whether none of them is known to be old, or may have missed an invalidation.
    pub fn are_current(&self) -> bool {
        !self.expired && self.unverified_until.is_none()
    }

    /// What is left of the expiry of a value that was made from these.
    pub fn limit(&self, expiry: Expiry) -> Expiry {
        let expiry = Expiry {
            cap: expiry.cap.min(self.cap),
            ..expiry.capped_at(self.cap)
        };
        let expiry = if self.expired {
            expiry.expired_at(expiry.loaded)
        } else {
            expiry
        };
        self.unverified_until
            .map_or(expiry, |end| expiry.unverified_until(end))
    }
}

impl Default for Inputs {
    fn default() -> Self {
        Self {
            expired: false,
            unverified_until: None,
            trusted_until: Time::MAX,
            cap: Time::MAX,
        }
    }
}

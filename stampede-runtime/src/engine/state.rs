//! The parts of one cache, and what concerns all of them: invalidations, statistics and shutdown.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tracing::Instrument;

use super::difference::Difference;
use super::digests::Digests;
use super::fleet::catalogue::Catalogue;
use super::fleet::overrides::Overrides;
use super::function::{FunctionState, Instance};
use super::identity::Identity;
use super::limiter::{Limit, Origins};
use super::registry::Registry;
use crate::base::clock::Time;
use crate::base::digest::Digest;
use crate::base::sync::locked;
use crate::encoding::codec::Packer;
use crate::local::{Invalidations, Memory};
use crate::model::error::{Error, ErrorKind};
use crate::model::invalidation::{self, Author, Change, Invalidation};
use crate::model::observation::RedisState;
use crate::model::origin::Limits;
use crate::model::refusal::{MAX_TAG, Refusal};
use crate::model::settings::Settings;
use crate::redis::Redis;
use crate::stats::{MemoryStats, Sketches, Stats};

/// The longest that `shutdown` waits for refreshes.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Engine {
    pub settings: Settings,
    /// The scope of every key.
    pub namespace: Digest,
    pub registry: Registry,
    pub redis: Option<Arc<Redis>>,
    pub(super) invalidations: Arc<Invalidations>,
    pub(super) memory: Memory,
    pub(super) origins: Origins,
    pub(super) sketches: Sketches,
    pub(super) catalogue: Catalogue,
    pub(super) overrides: Overrides,
    pub(super) started: Time,
    pub(super) digests: Digests,
    pub packer: Packer,
    /// What audits have found, if every hit is audited.
    pub(super) differences: Mutex<Vec<Arc<Difference>>>,
    pub(super) tag_invalidations: AtomicU64,
    pub(super) open_writes: AtomicU64,
    /// Each background refresh holds a receiver.
    pub(super) refreshes: watch::Sender<()>,
}

impl Engine {
    pub fn now(&self) -> Time {
        self.settings.clock.now()
    }

    /// Tells it from the other caches in the process.
    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(super) fn origin(&self, name: &str, limits: Limits) -> Arc<Limit> {
        self.origins.get(name, limits, || {
            let digest = invalidation::origin_digest(self.namespace, name);
            Limit::new(limits, &self.settings, self.redis.clone().zip(Some(digest)))
        })
    }

    /// The functions that this process has used and, if `name` is not one of them, those of the fleet.
    pub async fn function_names(&self, name: &str) -> Vec<String> {
        let here = self.registry.functions();
        let mut names: Vec<_> = here.iter().map(|it| it.name.to_string()).collect();
        if let Some(redis) = self
            .redis
            .as_ref()
            .filter(|_| !names.iter().any(|it| it == name))
        {
            let entries = redis.catalogue(self.catalogue.week()).await;
            names.extend(entries.into_iter().map(|it| it.function));
        }
        names
    }

    #[inline]
    pub fn instance(&self, identity: &Identity) -> &Arc<Instance> {
        self.registry
            .instance(identity.index, || self.new_instance(identity))
    }

    pub fn new_instance(&self, identity: &Identity) -> Instance {
        let function = self.function(&identity.name);
        self.overrides.apply_to(&function);
        if function.enrol(identity) {
            // Another instance may already have read this one's values from Redis.
            self.invalidations
                .apply(Change::Invalidate, function.scope, self.now(), None);
        }
        Instance::new(self.registry.number(&function), function, identity)
    }

    pub fn function(&self, name: &str) -> Arc<FunctionState> {
        let new = || FunctionState::new(name, self.function_scope(name), &self.settings);
        self.registry.function(name, new)
    }

    pub fn function_scope(&self, name: &str) -> Digest {
        invalidation::function_scope(self.namespace, name)
    }

    pub fn tag_scope(&self, tag: &str) -> Result<Digest, Refusal> {
        if tag.len() > MAX_TAG {
            return Err(Refusal::TagTooLong);
        }
        Ok(invalidation::tag_scope(self.namespace, tag))
    }

    pub fn count_tag_invalidation(&self) {
        self.tag_invalidations.fetch_add(1, Relaxed);
    }

    /// For the end of a test: each difference that no invalidation has followed, as a sentence.
    pub fn outdated_hits(&self) -> Vec<String> {
        let mut differences = std::mem::take(&mut *locked(self.differences.lock()));
        differences.retain(|it| it.judge(&self.invalidations, true));
        differences.iter().map(ToString::to_string).collect()
    }

    /// Carries out invalidations here, then in Redis and every other process. It goes ahead whether
    /// or not its result is awaited.
    pub fn invalidate(
        &self,
        invalidations: Vec<Invalidation>,
    ) -> impl Future<Output = Result<(), Error>> {
        self.announce(invalidations, true, Author::here())
    }

    /// As `invalidate`. `delete` is `false` if the entries in Redis have been changed already.
    pub(super) fn announce(
        &self,
        invalidations: Vec<Invalidation>,
        delete: bool,
        author: Author,
    ) -> impl Future<Output = Result<(), Error>> {
        let apply = |invalidations: &[Invalidation], author| {
            let now = self.now();
            invalidations
                .iter()
                .for_each(|it| self.invalidations.apply(it.change, it.scope, now, author));
        };
        apply(&invalidations, Some(author));
        let redis = self.redis.as_ref().filter(|_| !invalidations.is_empty());
        let sent = redis.map(|redis| redis.invalidate(invalidations.clone(), delete));
        let span = match invalidations.len() {
            0 => tracing::Span::none(),
            targets => tracing::debug_span!(target: "stampede", "invalidate", targets),
        };
        async move {
            let Some(sent) = sent else { return Ok(()) };
            // A read that was sent meanwhile may still bring the old value.
            sent.instrument(span)
                .await
                .inspect_err(|_| apply(&invalidations, None))
        }
    }

    pub async fn catch_up(&self) -> Result<(), Error> {
        let Some(redis) = &self.redis else {
            return Ok(());
        };
        redis.first_attempt().await;
        let failure = |cause| {
            Error::new(
                ErrorKind::Redis,
                format_args!("this process may lack invalidations: {cause}"),
            )
        };
        if !redis.catch_up().await {
            return Err(failure(match redis.state() {
                RedisState::Connected => "Redis did not answer in time".to_owned(),
                state => format!("Redis is {state}"),
            }));
        }
        let functions = redis.last_gap().map(|at| (at, self.registry.functions()));
        match functions {
            Some((at, functions))
                if functions
                    .iter()
                    .any(|it| self.now() < at + it.offline_ttl()) =>
            {
                Err(failure(
                    "Redis has lost some, and the copies from before that last up to `offline_ttl`"
                        .to_owned(),
                ))
            }
            _ => Ok(()),
        }
    }

    pub async fn shutdown(&self) {
        let deadline = self.now() + self.settings.patience.min(SHUTDOWN_WAIT);
        self.settings
            .clock
            .until(deadline, self.refreshes.closed())
            .await;
        if let Some(redis) = &self.redis {
            redis.shutdown().await;
        }
        self.publish_metrics();
    }

    pub fn stats(&self) -> Stats {
        Stats {
            functions: self
                .registry
                .functions()
                .iter()
                .map(|it| it.stats())
                .collect(),
            origins: self.origins.stats(),
            overrides: self.overrides.stats(self.now()),
            hottest: self.sketches.hottest(),
            tag_invalidations: self.tag_invalidations.load(Relaxed),
            memory: self.memory_stats(),
            redis: self.redis_state(),
        }
    }

    pub(super) fn memory_stats(&self) -> MemoryStats {
        let (bytes, entries) = self.memory.usage();
        MemoryStats {
            bytes,
            limit: self.settings.memory_limit,
            entries,
        }
    }

    pub(super) fn redis_state(&self) -> RedisState {
        self.redis
            .as_deref()
            .map_or(RedisState::NotConfigured, Redis::state)
    }

    pub(super) fn publish_metrics(&self) {
        #[cfg(feature = "metrics")]
        {
            self.registry
                .functions()
                .iter()
                .for_each(|it| it.counters.publish());
            let origins = self.origins.stats();
            crate::stats::publish(
                &self.settings.namespace,
                self.memory_stats(),
                &self.redis_state(),
                &origins,
                self.tag_invalidations.load(Relaxed),
            );
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.publish_metrics();
    }
}

//! What the stages need to know about one key that memory could not simply answer.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use tracing::Span;

use super::codec::AnyCodec;
use super::context::{self, Collector, Context};
use super::function::{FunctionState, Instance};
use super::limiter::{Applicable, Limit};
use super::state::Engine;
use crate::base::clock::Time;
use crate::base::digest::Digest;
use crate::encoding::key::{Key, KeyProblem};
use crate::local::{MapKey, Rank, Scopes};
use crate::model::error::{Error, ErrorKind};
use crate::model::expiry::Expiry;
use crate::model::invalidation::{ANY_SCOPE, Change, Dependencies, Invalidation, Snapshot};
use crate::model::origin::Limits;
use crate::model::policy::{Policy, Tier};
use crate::model::refusal::{MAX_TAGS, Refusal};
use crate::model::value::{AnyValue, CachedValue};
use crate::redis::{EntryKey, Redis};

/// Longer labels are cut, so that the sketch of hot keys has a bounded size.
const MAX_LABEL: usize = 200;

/// What one call asks of the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Use the entry, and load it if need be.
    Read,
    /// Load now and replace the entry.
    Forced,
    /// Run the body and touch no cache.
    Bypass,
}

/// What a call is to do besides serving a copy.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Due {
    Refresh,
    Audit,
}

/// [`Errors`](crate::Errors), whatever their type.
#[derive(Clone, Default)]
pub(crate) struct ErrorPolicy {
    pub timeout: Option<Duration>,
    pub max_wait: Option<Duration>,
    /// The type of the shared errors that this caller can take for its own.
    pub shared_type: Option<TypeId>,
    /// It can make its own error from one of the cache's.
    pub converts: bool,
    /// Its errors can pause the origin.
    pub pauses: bool,
    /// The type of the errors that it stores as negative values, and their codec if they are shared.
    pub negative_type: Option<TypeId>,
    pub negative_codec: Option<Arc<dyn AnyCodec>>,
}

impl ErrorPolicy {
    pub fn attach(&self, mut calls: Vec<Arc<Call>>) -> Vec<Arc<Call>> {
        for call in calls.iter_mut().map(Call::edit) {
            // One error cannot be the answer for each of several items.
            let negative_type = self.negative_type.filter(|_| call.item.is_none());
            call.errors = Self {
                negative_type,
                ..self.clone()
            };
        }
        calls
    }
}

pub(crate) struct Call {
    pub(super) engine: Arc<Engine>,
    pub(super) instance: Arc<Instance>,
    pub(super) policy: Policy,
    pub(super) errors: ErrorPolicy,
    /// A call that is past a limit bypasses the cache, and its key then means nothing.
    pub(super) mode: Mode,
    pub(super) refusal: Option<Refusal>,
    /// Its key is exact only within this process.
    local_only: bool,
    pub(super) key: MapKey,
    pub address: Digest,
    pub(super) variant: Digest,
    /// That of a build which returned the type in `migrate_from`.
    pub(super) old_variant: Option<Digest>,
    pub(super) tags: Vec<Digest>,
    pub(super) label: Option<Arc<str>>,
    /// A value from memory that this call is to serve, and what else is due.
    pub(super) due: Option<Box<(CachedValue, Due)>>,
    /// What a batch's body is given to load it.
    pub item: Option<AnyValue>,
    /// Calls that have the same key here may share a run of the body. With it, the hash of its item.
    pub(super) gathering: Option<(MapKey, u64)>,
    /// That of the load or the `observe` that the call was made in.
    pub(super) context: Option<Arc<Context>>,
    pub(super) arrived: Time,
    pub(super) snapshot: Snapshot,
    /// For a forced call: it takes only the result of a load with a later rank.
    pub(super) rank: Option<Rank>,
}

impl Call {
    /// It has no rules until [`complete`](Self::complete).
    #[inline(never)]
    pub fn new(
        engine: &Arc<Engine>,
        instance: &Arc<Instance>,
        key: &Key,
        mode: Mode,
        due: Option<Box<(CachedValue, Due)>>,
    ) -> Arc<Self> {
        let (arguments, hashed) = key.parts().unwrap_or_default();
        match key.problem() {
            Some(KeyProblem::LocalOnly(_))
                if engine.redis.is_none() || instance.tier == Tier::Memory => {}
            problem => problem
                .into_iter()
                .for_each(|it| instance.function.warn_of_key(it)),
        }
        let refusal = key.bytes().err();
        if engine.redis.is_some() && key.problem().is_none() {
            engine.catalogue.note_key(instance, arguments);
        }
        Arc::new(Self {
            engine: engine.clone(),
            instance: instance.clone(),
            policy: Policy::default(),
            errors: ErrorPolicy::default(),
            mode: if engine.settings.disabled || refusal.is_some() {
                Mode::Bypass
            } else {
                mode
            },
            refusal,
            local_only: key.local_only().is_some(),
            key: MapKey::new(instance.number, key),
            address: instance.function.address(arguments),
            variant: refine(instance.variant, hashed),
            old_variant: instance
                .migration
                .as_ref()
                .map(|&(_, variant)| refine(variant, hashed)),
            tags: Vec::new(),
            label: None,
            due,
            item: None,
            gathering: None,
            context: context::current(),
            arrived: engine.now(),
            snapshot: engine.invalidations.snapshot(),
            rank: (mode == Mode::Forced).then(Rank::next),
        })
    }

    pub fn is_bypassed(&self) -> bool {
        self.mode == Mode::Bypass
    }

    /// A call is shared only once the stages have it.
    pub fn edit(call: &mut Arc<Self>) -> &mut Self {
        Arc::get_mut(call).expect("the call is not shared yet")
    }

    /// Adds what a hit does not need to know.
    pub fn complete(&mut self, policy: Policy, tags: Vec<String>, label: Option<String>) {
        let function = &self.instance.function;
        policy
            .offline_ttl
            .into_iter()
            .for_each(|ttl| function.set_offline_ttl(ttl));
        self.policy = policy;
        self.label = label.map(|label| {
            let end = (0..=MAX_LABEL.min(label.len())).rfind(|&end| label.is_char_boundary(end));
            label[..end.unwrap_or(0)].into()
        });
        match tag_scopes(&self.engine, &tags, MAX_TAGS) {
            Ok(tags) => {
                // With its tags in its variant, an entry in Redis has exactly its reader's tags.
                let with_tags = |variant| {
                    tags.iter()
                        .fold(variant, |variant, tag| refine(variant, &tag.0))
                };
                (self.variant, self.old_variant) =
                    (with_tags(self.variant), self.old_variant.map(with_tags));
                self.tags = tags;
            }
            Err(refusal) => {
                function.warn(refusal, format_args!("the call is not cached: {refusal}"));
                // An outer value must not miss an invalidation of any of them.
                self.tags = vec![ANY_SCOPE];
                (self.refusal, self.mode, self.due) = (Some(refusal), Mode::Bypass, None);
            }
        }
    }

    /// Lets it share a run of the body with other calls whose other arguments give this key.
    pub fn gather(&mut self, others: &Key, item_hash: u64) {
        let group = others
            .bytes()
            .is_ok()
            .then(|| MapKey::new(self.instance.number, others));
        self.gathering = group.zip(Some(item_hash));
    }

    pub(super) fn function(&self) -> &FunctionState {
        &self.instance.function
    }

    pub(super) fn now(&self) -> Time {
        self.engine.now()
    }

    pub(super) fn scopes<'a>(&'a self, dependencies: &'a Dependencies) -> Scopes<'a> {
        Scopes {
            address: self.address,
            function: self.function().scope,
            tags: &self.tags,
            dependencies: dependencies.scopes(),
        }
    }

    /// Whether nothing has touched its scopes or these dependencies.
    pub(super) fn is_unchanged(&self, since: Snapshot, dependencies: &Dependencies) -> bool {
        let effect = (self.engine.invalidations).effect(since, self.scopes(dependencies));
        effect.is_unchanged()
    }

    /// Whether a flight that began at this snapshot is still of use.
    pub(super) fn is_current(&self, since: Snapshot) -> bool {
        self.mode == Mode::Bypass || self.is_unchanged(since, &Dependencies::default())
    }

    /// That of the load that it was made in, if that is to depend on it.
    pub(super) fn collector(&self) -> Option<&Collector> {
        self.collector_in(self.context.as_ref()?)
    }

    pub(super) fn collector_in<'a>(&self, context: &'a Context) -> Option<&'a Collector> {
        context
            .collector(self.engine.id())
            .filter(|_| self.policy.propagates)
    }

    /// Whether it was made under `refreshed`.
    pub(super) fn refreshes_inputs(&self) -> bool {
        self.context
            .as_ref()
            .is_some_and(|context| context.refreshes)
    }

    /// What operators' overrides leave of a value's expiry.
    pub(super) fn overridden(
        &self,
        expiry: Expiry,
        dependencies: &Dependencies,
        arrived: Time,
    ) -> Option<Expiry> {
        self.engine
            .overrides
            .limit(expiry, self.scopes(dependencies), arrived)
    }

    pub(super) fn note_wait(&self) {
        self.function()
            .counters
            .note_wait(self.now().since(self.arrived));
    }

    /// `None` if its body needs no permit. The first `max_concurrency` that a name is used with stays.
    pub(super) fn limits(&self) -> Option<Applicable> {
        let function = self.policy.max_concurrency.map(|limit| {
            let concurrency = Some(limit.clamp(1, u32::MAX as usize) as u32);
            let create = || {
                Limit::new(
                    Limits {
                        concurrency,
                        rate: None,
                    },
                    &self.engine.settings,
                    None,
                )
            };
            self.function().limit.get_or_init(create).clone()
        });
        let origin = self.origin_name().map(|name| {
            let limits = self.policy.origin.as_ref().map(|origin| origin.limits);
            self.engine.origin(name, limits.unwrap_or_default())
        });
        (function.is_some() || origin.is_some()).then_some(Applicable { function, origin })
    }

    pub(super) fn pause_origin(&self, pause: Duration) {
        self.limits()
            .and_then(|it| it.origin)
            .inspect(|origin| origin.pause(pause));
    }

    pub(super) fn wait_error(&self) -> Error {
        let (name, limit) = (
            &self.function().name,
            self.errors.max_wait.unwrap_or_default(),
        );
        Error::new(
            ErrorKind::Overloaded,
            format_args!("`{name}` waited for {limit:?}, its `max_wait`"),
        )
    }

    pub(super) fn timeout_error(&self) -> Error {
        let (name, limit) = (
            &self.function().name,
            self.errors.timeout.unwrap_or_default(),
        );
        Error::new(
            ErrorKind::Timeout,
            format_args!("`{name}` timed out after {limit:?}"),
        )
    }

    pub(super) fn pause_error(&self) -> Error {
        let name = self.origin_name().unwrap_or_default();
        Error::new(
            ErrorKind::Overloaded,
            format_args!("the origin `{name}` has asked for a pause"),
        )
    }

    /// A function that can be paused and names no origin is an origin by itself, with no limits.
    fn origin_name(&self) -> Option<&str> {
        let named = self.policy.origin.as_ref().map(|origin| &*origin.name);
        named.or(self.errors.pauses.then_some(&self.function().name))
    }

    /// The span of a load. One in a task of its own is linked to the caller's, not nested in it.
    pub(super) fn span(&self, refresh: bool, own_task: bool) -> Span {
        let (function, key) = (
            &*self.function().name,
            tracing::field::display(self.address),
        );
        // `tracing-opentelemetry` takes a span's status from the last field.
        macro_rules! span {
            ($($start:tt)*) => {
                tracing::info_span!(target: "stampede", $($start)*, function, key, otel.status_code = tracing::field::Empty)
            };
        }
        let span = match (refresh, own_task) {
            (false, false) => return span!("load"),
            (true, false) => return span!("refresh"),
            (false, true) => span!(parent: None, "load"),
            (true, true) => span!(parent: None, "refresh"),
        };
        span.follows_from(Span::current());
        span
    }

    pub(super) fn invalidation(&self, change: Change) -> Invalidation {
        Invalidation {
            change,
            scope: self.address,
            function: Some(self.function().name.clone()),
        }
    }

    /// Redis, if this call's values go there.
    pub(super) fn redis(&self) -> Option<&Redis> {
        let instance = &self.instance;
        let shares = instance.tier != Tier::Memory
            && instance.codec.is_some()
            && self.mode != Mode::Bypass
            && !(self.local_only || instance.function.is_contested());
        self.engine.redis.as_deref().filter(|_| shares)
    }

    pub(super) fn keeps_copies(&self) -> bool {
        self.mode != Mode::Bypass && (self.instance.tier != Tier::Redis || self.redis().is_none())
    }

    pub(super) fn entry_key(&self, slot: u8) -> EntryKey<'_> {
        EntryKey {
            function: &self.function().name,
            address: self.address,
            variant: self.variant,
            slot,
            function_scope: self.function().scope,
            tags: &self.tags,
            strict: self.instance.tier == Tier::Redis,
            largest: &self.instance.largest_value,
        }
    }

    /// When a value that was confirmed at that time may have missed an invalidation for too long.
    pub(super) fn trusted_until(&self, confirmed: Time) -> Time {
        confirmed.max(self.engine.invalidations.heard_at()) + self.function().trust(self.address)
    }

    /// The last arrival that a result confirmed at this time suits. Where copies are kept, a result is as
    /// good as a copy.
    pub(super) fn good_until(&self, confirmed: Time) -> Time {
        if self.keeps_copies() {
            self.trusted_until(confirmed)
        } else {
            confirmed
        }
    }
}

fn refine(variant: Digest, detail: &[u8]) -> Digest {
    if detail.is_empty() {
        variant
    } else {
        Digest::of(&[&variant.0, detail])
    }
}

/// In ascending order.
pub(super) fn tag_scopes(
    engine: &Engine,
    tags: &[String],
    most: usize,
) -> Result<Vec<Digest>, Refusal> {
    if tags.len() > most {
        return Err(Refusal::TooManyTags);
    }
    let mut scopes = tags
        .iter()
        .map(|tag| engine.tag_scope(tag))
        .collect::<Result<Vec<_>, _>>()?;
    scopes.sort_unstable();
    scopes.dedup();
    Ok(scopes)
}

//! The overrides in force. Each lapses by this process's clock, so it ends even while Redis is away.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};

use crate::base::clock::{FOREVER, Time};
use crate::base::digest::Digest;
use crate::base::sync::locked;
use crate::engine::function::FunctionState;
use crate::engine::registry::Registry;
use crate::local::Scopes;
use crate::model::control::Override;
use crate::model::expiry::Expiry;
use crate::model::invalidation::{ANY_SCOPE, function_scope, namespace_scope};

#[derive(Default)]
pub(crate) struct Overrides {
    /// Locked while functions are changed, so that one which is new meanwhile is not missed.
    active: RwLock<Vec<Active>>,
    has_any: AtomicBool,
    /// The `control` text that they were read from.
    text: Mutex<Vec<u8>>,
}

#[derive(Clone)]
struct Active {
    rule: Override,
    /// Its function's.
    scope: Digest,
    ends: Time,
    /// By Redis's clock. It tells an override that was set again from one that was read again.
    redis_ends: u64,
}

impl Overrides {
    pub fn apply_to(&self, function: &FunctionState) {
        let overrides = locked(self.active.read());
        function.set_overridden(!overrides.is_empty());
    }

    /// What the overrides of a value's function, and of those that it was made from, leave of its expiry.
    /// A pause hides only what was loaded before the call arrived.
    pub fn limit(&self, expiry: Expiry, scopes: Scopes<'_>, arrived: Time) -> Option<Expiry> {
        if !self.has_any.load(SeqCst) {
            return Some(expiry);
        }
        let reaches = |it: &&Active| {
            it.scope == scopes.function
                || scopes.dependencies == [ANY_SCOPE]
                || scopes.dependencies.binary_search(&it.scope).is_ok()
        };
        locked(self.active.read())
            .iter()
            .filter(reaches)
            .try_fold(expiry, |expiry, it| match it.rule.ttl {
                Some(ttl) => Some(expiry.fresh_until(expiry.loaded + ttl.min(FOREVER))),
                None => (arrived < expiry.loaded).then_some(expiry),
            })
    }

    pub fn stats(&self, now: Time) -> Vec<Override> {
        let current = |it: &Active| Override {
            remaining: it.ends.since(now),
            ..it.rule.clone()
        };
        locked(self.active.read()).iter().map(current).collect()
    }

    /// Notes the text, and returns whether it has changed.
    pub fn is_news(&self, text: &[u8]) -> bool {
        std::mem::replace(&mut *locked(self.text.lock()), text.to_vec()) != text
    }

    pub fn set(
        &self,
        rules: Vec<Override>,
        redis_now: u64,
        now: Time,
        registry: &Registry,
        namespace: &str,
    ) {
        let active = |rule: Override| Active {
            scope: function_scope(namespace_scope(namespace), &rule.function),
            ends: now + rule.remaining.min(FOREVER),
            redis_ends: redis_now + rule.remaining.as_millis() as u64,
            rule,
        };
        self.change(registry, namespace, |overrides| {
            *overrides = rules.into_iter().map(active).collect()
        });
    }

    pub fn end_lapsed(&self, now: Time, registry: &Registry, namespace: &str) {
        self.change(registry, namespace, |overrides| {
            overrides.retain(|it| it.ends > now)
        });
    }

    fn change(&self, registry: &Registry, namespace: &str, change: impl FnOnce(&mut Vec<Active>)) {
        let mut overrides = locked(self.active.write());
        let before = overrides.clone();
        change(&mut overrides);
        let same_kind = |a: &Active, b: &Active| {
            a.rule.function == b.rule.function && a.rule.ttl.is_some() == b.rule.ttl.is_some()
        };
        let mut begun = overrides.clone();
        begun.retain(|new| {
            !before
                .iter()
                .any(|old| same_kind(old, new) && old.redis_ends == new.redis_ends)
        });
        let mut ended = before;
        ended.retain(|old| !overrides.iter().any(|new| same_kind(old, new)));
        if !(begun.is_empty() && ended.is_empty()) {
            self.has_any.store(!overrides.is_empty(), SeqCst);
            // Any function's values may be made from those of another.
            (registry.functions().iter())
                .for_each(|function| function.set_overridden(!overrides.is_empty()));
        }
        drop(overrides);

        for Active { rule, .. } in begun {
            tracing::warn!(target: "stampede", namespace, function = rule.function, "{rule}, by an operator");
        }
        for Active { rule, .. } in ended {
            let kind = rule.ttl.map_or("pause", |_| "lower ttl");
            tracing::info!(target: "stampede", namespace, function = rule.function, "an operator's {kind} has ended");
        }
    }
}

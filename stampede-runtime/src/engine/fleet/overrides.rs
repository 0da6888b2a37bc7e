//! The overrides in force. Each lapses by this process's clock, so it ends even while Redis is away.

use std::sync::Mutex;
use std::time::Duration;

use crate::base::clock::{FOREVER, Time};
use crate::base::sync::locked;
use crate::engine::function::FunctionState;
use crate::engine::registry::Registry;
use crate::model::control::Override;

#[derive(Default)]
pub(crate) struct Overrides {
    /// Locked while functions are changed, so that one which is new meanwhile is not missed.
    active: Mutex<Vec<Active>>,
    /// The `control` text that they were read from.
    text: Mutex<Vec<u8>>,
}

#[derive(Clone)]
struct Active {
    rule: Override,
    ends: Time,
    /// By Redis's clock. It tells an override that was set again from one that was read again.
    redis_ends: u64,
}

impl Overrides {
    pub fn apply_to(&self, function: &FunctionState) {
        apply(&locked(self.active.lock()), function);
    }

    pub fn stats(&self, now: Time) -> Vec<Override> {
        let current = |it: &Active| Override {
            remaining: it.ends.since(now),
            ..it.rule.clone()
        };
        locked(self.active.lock()).iter().map(current).collect()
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
        let mut overrides = locked(self.active.lock());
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
            (registry.functions().iter()).for_each(|function| apply(&overrides, function));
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

fn apply(overrides: &[Active], function: &FunctionState) {
    let its = overrides
        .iter()
        .filter(|it| *it.rule.function == *function.name);
    let ttls: Vec<Option<Duration>> = its.map(|it| it.rule.ttl).collect();
    function.set_override(
        ttls.contains(&None),
        ttls.into_iter().flatten().min().map(|ttl| ttl.min(FOREVER)),
    );
}

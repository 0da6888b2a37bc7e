//! The look in memory, which is all that most calls do. It is synchronous, and on a hit it
//! allocates nothing, digests nothing and writes nothing that another core reads.

use std::marker::PhantomData;
use std::sync::Arc;

use smallvec::smallvec;

use super::{Call, Context};
use crate::cache::Core;
use crate::digest::Digest;
use crate::erased::Value;
use crate::gate::Entered;
use crate::identity::Identity;
use crate::instance::{Family, Instance};
use crate::key::Key;
use crate::life::Verdict;
use crate::memory::{AnyItem, Held, Status, WholeKey};
use crate::policy::Policy;
use crate::refusal::{MAX_TAGS, Refusal};
use crate::stats::{Count, Sample};
use crate::{Cache, Rules};

/// What one call asks of the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Use the entry, and load it if need be.
    Read,
    /// Load now and replace the entry.
    Refresh,
    /// Run the body and touch no cache.
    Bypass,
}

/// A call that needs more than memory, before its rules are known.
pub struct Miss<V>(Box<Context>, PhantomData<fn() -> V>);

/// Returns the value if memory has one that needs nothing done about it.
#[inline]
pub fn lookup<V: Value>(
    cache: &Cache,
    identity: &'static Identity,
    key: &Key,
    mode: Mode,
) -> Result<V, Miss<V>> {
    lookup_in(cache, cache.instance(identity), key, mode)
}

#[inline]
pub(crate) fn lookup_in<V: Value>(
    cache: &Cache,
    instance: &Arc<Instance>,
    key: &Key,
    mode: Mode,
) -> Result<V, Miss<V>> {
    let core = &*cache.0;
    let mut due = None;
    if mode == Mode::Read
        && let Ok(key) = key.whole()
    {
        let generation = core.fences.generation();
        let hit = instance.shelf.of::<V>().read(key, |item| {
            let servable =
                item.status.is_sure(generation) || examine(core, &instance.family, item, &mut due);
            servable.then(|| {
                count_hit(core, &instance.family, &item.status);
                item.value.clone()
            })
        });
        if let Some(Some(value)) = hit {
            return Ok(value);
        }
    }
    Err(Miss::new(cache, instance, key, mode, due))
}

/// The full check. `false` sends the call on, with `due` set if it is to refresh the item.
#[inline(never)]
fn examine(core: &Core, family: &Family, item: &dyn AnyItem, due: &mut Option<Box<Held>>) -> bool {
    let status = item.status();
    let generation = core.fences.generation();
    // Trust first: a reconnection breaks the stamp before it renews trust.
    let trusted = core.trusted_until(status.confirmed, status.stamp.address());
    let Some(life) = status.stamp.apply_to(status.life) else {
        return false;
    };
    let now = core.now();
    if now >= trusted {
        return false;
    }
    match life.verdict(now, fastrand::f64) {
        Verdict::Fresh => {
            let until = life.untroubled_until().min(trusted);
            status.vouch(generation, core.settings.clock.coarse_bound(now, until));
            return true;
        }
        Verdict::Refresh => {}
        // Once a load has failed, callers stop waiting for the retries.
        Verdict::Fallback if status.is_failing() => {}
        Verdict::Fallback | Verdict::Gone => return false,
    }
    if status.claim_attempt(now) {
        *due = Some(Box::new(item.to_held(life)));
        return false;
    }
    if now >= life.fresh {
        family.tally.add(Count::Stale);
    }
    true
}

#[inline]
fn count_hit(core: &Core, family: &Arc<Family>, status: &Status) {
    status.touch();
    family.tally.add_hit(status.negative, |calls| {
        core.sketches.record(Sample {
            family,
            address: status.stamp.address(),
            label: status.label.as_ref(),
            calls,
            hits: calls,
            load_time: Some(status.life.delta),
        })
    });
}

impl<V> Miss<V> {
    pub(crate) fn new(
        cache: &Cache,
        instance: &Arc<Instance>,
        key: &Key,
        mode: Mode,
        due: Option<Box<Held>>,
    ) -> Self {
        Self(Context::new(cache, instance, key, mode, due), PhantomData)
    }

    /// Adds what a hit does not need to know.
    pub fn call(mut self, rules: Rules<V>, tags: Vec<String>, label: Option<String>) -> Call<V> {
        self.0.complete(rules.policy, tags, label);
        Call(self.0, PhantomData)
    }
}

impl Context {
    #[inline(never)]
    fn new(
        cache: &Cache,
        instance: &Arc<Instance>,
        key: &Key,
        mode: Mode,
        due: Option<Box<Held>>,
    ) -> Box<Self> {
        let core = &*cache.0;
        let (address, variant) = key.parts().unwrap_or_default();
        Box::new(Self {
            cache: cache.clone(),
            instance: instance.clone(),
            policy: Policy::default(),
            mode: if core.settings.disabled {
                Mode::Bypass
            } else {
                mode
            },
            refusal: key.bytes().err(),
            key: key.whole().map(WholeKey::to_boxed).unwrap_or_default(),
            address: instance.family.address(address),
            variant: refine(instance.variant, variant),
            scopes: smallvec![core.scope, instance.family.scope],
            label: None,
            due,
            entered: Entered::current(),
            arrived: core.now(),
            in_refresh_task: false,
        })
    }

    fn complete(&mut self, policy: Policy, tags: Vec<String>, label: Option<String>) {
        self.policy = policy;
        self.label = label.map(|label| label[..label.floor_char_boundary(MAX_LABEL)].into());
        match tag_scopes(self.core(), &tags) {
            Ok(tags) => {
                // With its tags in its variant, an entry in Redis has exactly its reader's tags.
                self.variant = tags
                    .iter()
                    .fold(self.variant, |variant, tag| refine(variant, &tag.0));
                self.scopes.extend(tags);
            }
            Err(refusal) => self.refusal = Some(refusal),
        }
    }
}

/// Longer labels are cut, so that the sketch of hot keys has a bounded size.
const MAX_LABEL: usize = 200;

fn refine(variant: Digest, detail: &[u8]) -> Digest {
    if detail.is_empty() {
        variant
    } else {
        Digest::of(&[&variant.0, detail])
    }
}

fn tag_scopes(core: &Core, tags: &[String]) -> Result<Vec<Digest>, Refusal> {
    if tags.len() > MAX_TAGS {
        return Err(Refusal::TooManyTags);
    }
    let mut scopes = tags
        .iter()
        .map(|tag| core.tag_scope(tag))
        .collect::<Result<Vec<_>, _>>()?;
    scopes.sort_unstable();
    scopes.dedup();
    Ok(scopes)
}

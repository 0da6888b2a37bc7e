//! Carries a function's types to the engine's calls, since generated code cannot name them.

use std::any::type_name;
use std::fmt::Display;
use std::marker::PhantomData;
use std::time::Duration;

use super::returns::ReturnValue;
use crate::api::cache::Cache;
use crate::api::call::{self, Miss, PendingCall, PlainRun};
use crate::api::entry::Entry;
use crate::api::errors::Errors;
use crate::api::rules::Rules;
use crate::encoding::key::Key;
use crate::engine::call::Mode;
use crate::engine::identity::{Definition, Identity};

type Marker<R, V, E> = fn() -> (R, V, E);

/// A function that is declared to return `R`, which holds a value `V` or an error `E`.
pub struct Types<R, V, E>(PhantomData<Marker<R, V, E>>);

impl<R, V, E> Clone for Types<R, V, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V, E> Copy for Types<R, V, E> {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` could be a `Result`, whose `Err` would be stored",
    label = "a type parameter",
    note = "return `Result<_, _>`, or say which values to store, as in `cache_if = |_| true`"
)]
pub trait KnownType {}

// The attribute cannot see the parameters of the `impl` around it. But almost every concrete type
// is `Unpin`, and a parameter is not unless it is declared so.
#[diagnostic::do_not_recommend]
impl<T: Unpin> KnownType for T {}

impl<R, V, E> Types<R, V, E> {
    pub(super) const NEW: Self = Self(PhantomData);

    pub fn require_known_type(self)
    where
        V: KnownType,
    {
    }

    pub fn rules(self, ttl: Duration) -> Rules<V>
    where
        V: 'static,
    {
        let rules = Rules::new(ttl);
        // A `Result` behind a parameter that passed for known. Its `Err` cannot be told from its
        // `Ok`, so neither is stored, unless the user's own `cache_if` replaces this one.
        let hidden = type_name::<V>().starts_with("core::result::Result<")
            && type_name::<V>() == type_name::<R>();
        if hidden {
            rules.cache_if(|_| false)
        } else {
            rules
        }
    }
}

impl<R: ReturnValue<V, E>, V, E> Types<R, V, E> {
    #[inline]
    pub fn hit(self, value: V) -> R {
        R::join(Ok(value))
    }

    #[inline]
    pub fn join(self, result: Result<V, E>) -> R {
        R::join(result)
    }
}

impl<R, V: Clone + Send + Sync + 'static, E> Types<R, V, E> {
    pub fn definition(self, place: &'static str, function: &'static str) -> Definition {
        Definition::new::<V>(place, function)
    }

    pub fn previous(self) -> Option<V> {
        crate::api::context::previous()
    }

    pub fn entry(
        self,
        cache: &Cache,
        identity: &'static Identity,
        key: &Key,
        rules: Rules<V>,
        tags: Vec<String>,
    ) -> Entry<R> {
        Entry::<R>::new::<V>(cache, identity, key, rules, tags)
    }
}

impl<R: ReturnValue<V, E>, V: Clone + Send + Sync + 'static, E> Types<R, V, E> {
    pub fn in_foreground<F: Future<Output = R>>(
        self,
        call: PendingCall<V>,
        errors: Errors<E>,
        body: F,
    ) -> PlainRun<F, V, E> {
        call.run(errors, body, R::split)
    }
}

/// Returns the value if memory has one that needs nothing done about it.
///
/// `rules` are needed if a value's times can differ between calls, or with `propagate = false`.
#[inline]
pub fn lookup<V: Clone + Send + Sync + 'static>(
    cache: &Cache,
    identity: &'static Identity,
    key: &Key,
    mode: Mode,
    rules: Option<&Rules<V>>,
) -> Result<V, Miss<V>> {
    call::lookup(&cache.0, cache.0.instance(identity), key, mode, rules)
}

/// The result of a `tags_from` closure, without its borrow of the value.
pub fn tag_names(tags: impl IntoIterator<Item: Display>) -> Vec<String> {
    tags.into_iter().map(|tag| tag.to_string()).collect()
}

/// Calls the lookup, which gives the function's result or the future of its load.
#[inline(always)]
pub fn attempt<R, F>(lookup: impl FnOnce() -> Result<R, F>) -> Result<R, F> {
    lookup()
}

/// An expression of type `R`, for a branch that is there only to guide inference.
pub fn never<R>() -> R {
    unreachable!("called only under `if false`")
}

//! The lists that a batch takes, the maps that it returns, and the way from one to the other.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::background::SendFuture;
use super::types::Types;
use crate::api::batch::{Batch, Item};
use crate::api::errors::Errors;
use crate::api::rules::Rules;
use crate::encoding::key::Key;
use crate::model::value::Value;

/// The argument that holds the items.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold the items of a batch",
    label = "the body gets a shorter list of this type",
    note = "take a slice, a `Vec`, a `HashSet` or a `BTreeSet`"
)]
pub trait ItemList {
    /// What it holds.
    type Item;
    /// The collection itself, or for a slice a `Vec`.
    type Owned;

    /// A list of these items.
    fn from_items(items: Vec<Self::Item>) -> Self::Owned;
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty => $owned:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> ItemList for $list {
            type Item = I;
            type Owned = $owned;

            fn from_items(items: Vec<I>) -> $owned {
                items.into_iter().collect()
            }
        }
    )*};
}

lists! {
    [I] [I] => Vec<I>;
    [I] Vec<I> => Self;
    [I: Ord] BTreeSet<I> => Self;
    [I: Eq + Hash, S: BuildHasher + Default] HashSet<I, S> => Self;
}

/// The declared return type of a batch.
#[diagnostic::on_unimplemented(
    message = "a batch cannot return `{Self}`",
    label = "each value is stored under its item",
    note = "return a `HashMap` or a `BTreeMap` from item to value, in a `Result` or not"
)]
pub trait BatchReturn {
    /// The map from item to value.
    type Map: IntoIterator;
    /// `Infallible` without a `Result`.
    type Error;
    /// The return type of the function over one item.
    type Single;

    /// An empty map with room for this many items.
    fn map(capacity: usize) -> Self::Map;
    /// The map or the error.
    fn split(self) -> Result<Self::Map, Self::Error>;
    /// The reverse of `split`.
    fn join(result: Result<Self::Map, Self::Error>) -> Self;
}

macro_rules! maps {
    ($([$($generics:tt)*] $map:ty = $new:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> BatchReturn for $map {
            type Map = Self;
            type Error = Infallible;
            type Single = Option<V>;

            fn map(capacity: usize) -> Self {
                $new(capacity)
            }

            fn split(self) -> Result<Self, Infallible> {
                Ok(self)
            }

            fn join(Ok(map): Result<Self, Infallible>) -> Self {
                map
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generics)*, E> BatchReturn for Result<$map, E> {
            type Map = $map;
            type Error = E;
            type Single = Result<Option<V>, E>;

            fn map(capacity: usize) -> $map {
                $new(capacity)
            }

            fn split(self) -> Self {
                self
            }

            fn join(result: Self) -> Self {
                result
            }
        }
    )*};
}

maps! {
    [I, V] BTreeMap<I, V> = |_| BTreeMap::new();
    [I, V, S: Default] HashMap<I, V, S> = |capacity| HashMap::with_capacity_and_hasher(capacity, S::default());
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be given to each run of the body: it needs `Clone`",
    label = "the body of a batch may run several times in one call",
    note = "take it by `&`, or add `#[derive(Clone)]`"
)]
pub trait Reusable: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> Reusable for T {}

#[diagnostic::on_unimplemented(
    message = "this is no map whose key is `{I}`, the type of the batch's items",
    label = "each value is stored under its item",
    note = "return a map whose key is `{I}`"
)]
pub trait KeyedBy<I> {}

#[diagnostic::do_not_recommend]
impl<I, V, R: BatchReturn<Map: IntoIterator<Item = (I, V)>>> KeyedBy<I> for R {}

/// The probe for a batch whose map is keyed by its items.
pub struct MapProbe<I, R>(OtherKey<I, R>);

pub struct OtherKey<I, R>(PhantomData<fn(I, R)>);

impl<I, R> MapProbe<I, R> {
    /// The one value of this type.
    pub const PROBE: Self = Self(OtherKey(PhantomData));
}

impl<I, R: KeyedBy<I>> MapProbe<I, R> {
    /// Gives back what it is given.
    pub fn checked<T>(&self, value: T) -> T {
        value
    }
}

impl<I, R> Deref for MapProbe<I, R> {
    type Target = OtherKey<I, R>;

    fn deref(&self) -> &OtherKey<I, R> {
        &self.0
    }
}

impl<I, R> OtherKey<I, R> {
    /// A call to this never compiles. Its result cannot be inferred, so that rustc reports nothing further.
    pub fn checked<T, Unknown>(&self, _: T) -> Unknown
    where
        R: KeyedBy<I>,
    {
        unreachable!("method lookup comes here only if the map has another key")
    }
}

/// An argument for one run of the body.
pub fn reuse<T: Reusable>(argument: &T) -> T {
    argument.clone()
}

/// A `&mut` argument that the runs of the body use one after another.
pub fn in_turns<T>(argument: T) -> Arc<Mutex<T>> {
    Arc::new(Mutex::new(argument))
}

/// In place of the map, for the function over one item.
pub struct OneValue<V>(pub Option<V>);

impl<I, V> Extend<(I, V)> for OneValue<V> {
    fn extend<T: IntoIterator<Item = (I, V)>>(&mut self, found: T) {
        self.0 = found.into_iter().next().map(|(_, value)| value);
    }
}

impl<R, V: Value, E> Types<R, Option<V>, E> {
    /// The same rules, for closures that get one value. [`Rules::for_items`] is the way back.
    pub fn item_rules(self, stored: Rules<Option<V>>) -> Rules<V> {
        let mut rules = Rules::new(stored.policy.ttl);
        rules.policy = stored.policy;
        rules
    }

    pub fn batch_in_foreground<I, M, F>(
        self,
        batch: Batch<I, V, M>,
        errors: Errors<E>,
        body: impl FnMut(Vec<I>) -> F,
    ) -> Pin<Box<impl Future<Output = Result<M, E>>>>
    where
        I: Item,
        M: Extend<(I, V)>,
        F: Future<Output: BatchReturn<Map: IntoIterator<Item = (I, V)>, Error = E>>,
    {
        Box::pin(batch.run(errors, body, BatchReturn::split))
    }

    pub fn batch_in_background<I, M, B, F>(
        self,
        batch: Batch<I, V, M>,
        errors: Errors<E>,
        key: Option<&Key>,
        body: B,
    ) -> SendFuture<Result<M, E>>
    where
        I: Item,
        M: Extend<(I, V)> + Send + 'static,
        F: Future<Output: BatchReturn<Map: IntoIterator<Item = (I, V)>, Error = E>>,
        B: Fn(Vec<I>) -> F,
        B: Send + 'static, // or set `background = false`
        F: Send + 'static, // or set `background = false`
        E: Send + 'static, // or set `background = false`
    {
        batch.run_in_background(errors, body, BatchReturn::split, key)
    }
}

//! A commit and its invalidations as one step.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::cache::Cache;
use super::entry::{Address, Entry, ValueEntry};
use crate::engine::call::Call;
use crate::engine::write::OpenWrite;
use crate::model::invalidation::{ANY_SCOPE, Change, Invalidation};
use crate::model::value::{AnyValue, Value};
use crate::stats::Count;

/// What a commit will change. [`Cache::write`] gives you one, and `run` carries it out.
///
/// ```
/// #[stampede::cached(ttl = "5m", entry = stock_entry)]
/// async fn stock(product: u64) -> u32 {
///     12
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// let commit = async { std::io::Result::Ok(()) }; // such as `transaction.commit()`
/// stampede::cache().write().set(stock_entry(7), 11).tag("shelves").run(commit).await?;
/// assert_eq!(stock(7).await, 11);
/// # Ok(())
/// # }
/// ```
///
/// It is a `Write<WithValues>` once it has a value to [`set`](Self::set).
#[must_use = "a write does nothing until its `run` is awaited"]
pub struct Write<S = ()> {
    /// Its own cache comes first. An entry may belong to another.
    targets: Vec<(Cache, Vec<Invalidation>)>,
    values: Vec<(Arc<Call>, AnyValue)>,
    state: PhantomData<S>,
}

/// Marks a [`Write`] that has values to store, and so must learn whether its commit succeeded.
#[derive(Debug)]
pub enum WithValues {}

/// An entry whose stored value is `V`: the `T` of a function that returns `Result<T, E>`, or else what it returns.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not store a `{V}`",
    note = "`set` takes an entry, and the value without a `Result` around it; for an `Address`, use `entry`"
)]
pub trait Stores<V>: AsRef<Address> {
    /// `None` if the value is of another type after all.
    #[doc(hidden)]
    fn slot(&self) -> Option<EntrySlot>;
}

#[doc(hidden)]
pub struct EntrySlot(Arc<Call>);

impl<V: Value> Stores<V> for ValueEntry<V> {
    fn slot(&self) -> Option<EntrySlot> {
        self.call_for::<V>().map(EntrySlot)
    }
}

impl<V: Value> Stores<V> for Entry<V> {
    fn slot(&self) -> Option<EntrySlot> {
        self.call_for::<V>().map(EntrySlot)
    }
}

impl<T: Value, E> Stores<T> for Entry<Result<T, E>> {
    fn slot(&self) -> Option<EntrySlot> {
        self.call_for::<T>().map(EntrySlot)
    }
}

impl<V, S: Stores<V>> Stores<V> for &S {
    fn slot(&self) -> Option<EntrySlot> {
        S::slot(self)
    }
}

impl<S> Write<S> {
    /// Adds a key to invalidate. It takes an entry, an address, or a reference to either.
    pub fn entry(self, entry: impl AsRef<Address>) -> Self {
        self.address(entry.as_ref(), Count::Invalidation)
    }

    fn address(mut self, address: &Address, count: Count) -> Self {
        address.count(count);
        let known = self
            .targets
            .iter()
            .position(|(cache, _)| cache.is(address.cache()));
        let index = known.unwrap_or_else(|| {
            self.targets.push((address.cache().clone(), Vec::new()));
            self.targets.len() - 1
        });
        let invalidation = address.invalidation(Change::Invalidate);
        self.targets[index]
            .1
            .push(invalidation.unwrap_or_else(|_| uncached()));
        self
    }

    /// As [`entry`](Self::entry) for each.
    pub fn entries(self, entries: impl IntoIterator<Item = impl AsRef<Address>>) -> Self {
        entries.into_iter().fold(self, Self::entry)
    }

    /// Adds a tag to invalidate.
    pub fn tag(mut self, tag: impl AsRef<str>) -> Self {
        let (cache, targets) = &mut self.targets[0];
        cache.0.count_tag_invalidation();
        let scope = cache.0.tag_scope(tag.as_ref());
        targets.push(scope.map_or_else(|_| uncached(), Invalidation::of_scope));
        self
    }

    /// As [`tag`](Self::tag) for each.
    pub fn tags(self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        tags.into_iter().fold(self, Self::tag)
    }

    /// As [`entry`](Self::entry), and `value` is then stored if the commit gives `Ok` and nothing else has
    /// invalidated the key since the write began.
    pub fn set<V: Value>(self, entry: impl Stores<V>, value: V) -> Write<WithValues> {
        let slot = entry.slot();
        let Self {
            targets,
            mut values,
            ..
        } = self.address(entry.as_ref(), Count::Set);
        values.extend(slot.map(|EntrySlot(call)| (call, AnyValue::to_keep(&value))));
        Write {
            targets,
            values,
            state: PhantomData,
        }
    }

    /// As [`set`](Self::set) for each entry and its value.
    pub fn set_all<V: Value>(
        self,
        pairs: impl IntoIterator<Item = (impl Stores<V>, V)>,
    ) -> Write<WithValues> {
        let Self {
            targets, values, ..
        } = self;
        let write = Write {
            targets,
            values,
            state: PhantomData,
        };
        pairs
            .into_iter()
            .fold(write, |write, (entry, value)| write.set(entry, value))
    }

    async fn run_with<F: Future>(self, commit: F, succeeded: fn(&F::Output) -> bool) -> F::Output {
        let open = |(cache, targets): (Cache, _)| OpenWrite::new(cache.0, targets);
        let mut writes: Vec<_> = self.targets.into_iter().map(open).collect();
        for write in &mut writes {
            Box::pin(write.record()).await;
        }
        let output = commit.await;
        let values = if succeeded(&output) {
            &self.values[..]
        } else {
            &[]
        };
        for write in writes {
            Box::pin(write.finish(values)).await;
        }
        output
    }
}

impl Write {
    pub(super) fn new(cache: Cache) -> Self {
        Self {
            targets: vec![(cache, Vec::new())],
            values: Vec::new(),
            state: PhantomData,
        }
    }

    /// Records the targets in Redis, runs `commit`, invalidates them, and returns what `commit` gave.
    ///
    /// If the caller is cancelled, panics or is killed, they are invalidated all the same, within two leases.
    /// Trouble in Redis never fails the write: the invalidations are then queued, as those of
    /// [`invalidate`](Address::invalidate) are.
    pub async fn run<F: IntoFuture>(self, commit: F) -> F::Output {
        self.run_with(commit.into_future(), |_| false).await
    }
}

impl Write<WithValues> {
    /// As `run` without values. If `commit` gives an `Err`, the values' keys are only invalidated.
    ///
    /// # Errors
    ///
    /// That of `commit`, and no other.
    pub async fn run<T, E>(self, commit: impl IntoFuture<Output = Result<T, E>>) -> Result<T, E> {
        self.run_with(commit.into_future(), Result::is_ok).await
    }
}

impl<S> fmt::Debug for Write<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets: usize = self.targets.iter().map(|(_, targets)| targets.len()).sum();
        f.debug_struct("Write")
            .field("targets", &targets)
            .finish_non_exhaustive()
    }
}

/// Stands for a key or a tag that is past its limit. It has no value of its own, but others may be made from it.
fn uncached() -> Invalidation {
    Invalidation::of_scope(ANY_SCOPE)
}

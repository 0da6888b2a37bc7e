//! Batches: one entry for each item of a list, and one run of the body for those that are missing.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::TryFutureExt;
use serde::Serialize;

use super::body::{SendFuture, Shape, Start};
use super::call::PendingCall;
use super::closure::Function;
use super::errors::Errors;
use crate::encoding::key::Key;
use crate::engine::body::{ItemValue, Loaded};
use crate::engine::call::Call;
use crate::model::value::{AnyValue, Value};

/// How many items are looked up in memory before other tasks get a turn.
const ITEMS_PER_YIELD: usize = 1024;

/// Whether a list's lookups are to [`yield_now`](tokio::task::yield_now) before the item at `index`.
#[inline]
pub fn should_yield(index: usize) -> bool {
    index % ITEMS_PER_YIELD == ITEMS_PER_YIELD - 1
}

/// What the engine needs of a batch's item.
pub trait Item: Value + Eq + Hash {}

impl<I: Value + Eq + Hash> Item for I {}

/// The items of one call, sorted into those that memory had and those that it had not. Each item's
/// stored value is an `Option<V>`. `M` is the map that is returned.
pub struct Batch<I, V, M> {
    found: M,
    missing: HashSet<I, foldhash::fast::RandomState>,
    calls: Vec<Arc<Call>>,
    value: PhantomData<fn() -> V>,
}

impl<I: Item, V: Value, M: Extend<(I, V)>> Batch<I, V, M> {
    /// The results are added to `found`.
    pub fn new(found: M) -> Self {
        Self {
            found,
            missing: HashSet::default(),
            calls: Vec::new(),
            value: Default::default(),
        }
    }

    /// Adds an item that memory has.
    #[inline]
    pub fn hit(&mut self, item: &I, value: Option<V>) {
        self.found.extend(value.map(|value| (item.clone(), value)));
    }

    /// Adds an item that memory has not. A repeated one is left out.
    pub fn miss(&mut self, item: &I, call: PendingCall<Option<V>>) {
        if self.missing.insert(item.clone()) {
            let mut call = call.0;
            Call::edit(&mut call).item = Some(AnyValue::new(item.clone()));
            self.calls.push(call);
        }
    }

    /// If just one item is missing, lets it share a run of the body with the other calls that miss at
    /// about this time and whose other arguments give this key.
    pub fn gather(&mut self, other_arguments: &Key) {
        if let ([call], Some(item)) = (&mut self.calls[..], self.missing.iter().next()) {
            let hash = foldhash::fast::FixedState::default().hash_one(item);
            Call::edit(call).gather(other_arguments, hash);
        }
    }

    /// The map, if memory had every item.
    pub fn complete(self) -> Result<M, Self> {
        if self.calls.is_empty() {
            Ok(self.found)
        } else {
            Err(self)
        }
    }

    /// Answers the call, with `body` in the caller's task.
    ///
    /// Cancel safe: other callers take over its loads.
    pub fn run<F: Future, R, E>(
        self,
        errors: Errors<E>,
        body: impl FnMut(Vec<I>) -> F,
        split: fn(F::Output) -> Result<R, E>,
    ) -> impl Future<Output = Result<M, E>>
    where
        R: IntoIterator<Item = (I, V)>,
    {
        let run = shape::<_, I, V, R, E>(split).in_caller(
            errors.attach(self.calls),
            errors,
            ForItems(body, PhantomData),
        );
        run.map_ok(|values| add(self.found, values))
    }

    /// Answers the call, with `body` in tasks of its own.
    pub fn run_in_background<F, R, E>(
        self,
        errors: Errors<E>,
        body: impl Fn(Vec<I>) -> F + Send + 'static,
        split: fn(F::Output) -> Result<R, E>,
        key: Option<&Key>,
    ) -> SendFuture<Result<M, E>>
    where
        F: Future + Send + 'static,
        R: IntoIterator<Item = (I, V)> + 'static,
        E: Send + 'static,
        M: Send + 'static,
    {
        let run = shape::<_, I, V, R, E>(split).in_tasks(
            errors.attach(self.calls),
            errors,
            ForItems(body, PhantomData),
            key,
        );
        Box::pin(run.map_ok(|values| add(self.found, values)))
    }
}

/// A batch's body.
struct ForItems<B, I>(B, PhantomData<fn(I)>);

impl<B: FnMut(Vec<I>) -> F, I: Item, F> Start<F> for ForItems<B, I> {
    fn start(&mut self, items: &[AnyValue]) -> Pin<Box<F>> {
        Box::pin((self.0)(
            items
                .iter()
                .map(|item| item.with(I::clone).expect(ONE_TYPE))
                .collect(),
        ))
    }
}

const ONE_TYPE: &str = "a batch has one type of item";

fn shape<T, I: Item, V: Value, R: IntoIterator<Item = (I, V)>, E>(
    split: fn(T) -> Result<R, E>,
) -> Shape<T, R, Vec<ItemValue>, E> {
    Shape {
        split,
        erase: |result, items, _| Ok(by_item(items, result?)),
        finish: |values, _| Ok(values),
    }
}

/// A value for each item that was asked for, and apart from those any others that were returned.
fn by_item<I: Item, V: Value>(
    items: &[AnyValue],
    returned: impl IntoIterator<Item = (I, V)>,
) -> Loaded {
    let erase = |(item, value): (I, V)| (item, AnyValue::to_keep(&Some(value)));
    let mut returned: HashMap<_, _, foldhash::fast::RandomState> =
        returned.into_iter().map(erase).collect();
    let mut has_absence = false;
    let value = |item: &AnyValue| {
        let value = item.with(|item: &I| returned.remove(item)).expect(ONE_TYPE);
        has_absence |= value.is_none();
        value.unwrap_or_else(|| AnyValue::new(None::<V>))
    };
    let values = items.iter().map(value).collect();
    // Any other item matters only as another spelling of one that was left out.
    returned.retain(|_, _| has_absence);
    Loaded {
        values,
        for_caller: returned
            .into_iter()
            .map(|(item, value)| (Some(AnyValue::new(item)), value))
            .collect(),
    }
}

fn add<I: Item, V: Value, M: Extend<(I, V)>>(mut found: M, values: Vec<ItemValue>) -> M {
    let present = |(item, value): ItemValue| Some((item?.take()?, value.take::<Option<V>>()??));
    found.extend(values.into_iter().filter_map(present));
    found
}

type TagsOf<'f, K> = Box<dyn Fn(&K) -> Vec<String> + Send + Sync + 'f>;

type LabelOf<'f, K> = Box<dyn Fn(&K) -> String + Send + Sync + 'f>;

type MapBatch<K, V> = Batch<K, V, HashMap<K, V>>;

/// One call of a [`Function`] for a list of keys, being put together.
#[must_use]
pub struct BatchRequest<'f, K, V> {
    function: &'f Function<K, Option<V>>,
    keys: Vec<K>,
    tags: Option<TagsOf<'f, K>>,
    label: Option<LabelOf<'f, K>>,
    refresh: bool,
    bypass: bool,
    gathers: bool,
}

impl<K, V> Function<K, Option<V>> {
    /// Begins a call for several keys. Each has the entry that [`key`](Self::key) gives it, and one that
    /// the load leaves out is stored as a negative `None`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let rules = stampede::Rules::new(Duration::from_secs(300));
    /// let prices = stampede::cache().function::<u64, Option<u32>>("price", rules).build()?;
    ///
    /// let query = async |ids: Vec<u64>| Ok::<_, std::io::Error>(ids.into_iter().map(|id| (id, 100)));
    /// assert_eq!(prices.keys([1, 2, 3]).get(query).await?.len(), 3);
    /// # Ok(())
    /// # }
    /// ```
    pub fn keys(&self, keys: impl IntoIterator<Item = K>) -> BatchRequest<'_, K, V> {
        BatchRequest {
            function: self,
            keys: keys.into_iter().collect(),
            tags: None,
            label: None,
            refresh: false,
            bypass: false,
            gathers: false,
        }
    }
}

impl<'f, K, V> BatchRequest<'f, K, V>
where
    K: Serialize + Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Gives each key its tags.
    pub fn tags<T: IntoIterator<Item: Into<String>>>(
        self,
        tags: impl Fn(&K) -> T + Send + Sync + 'f,
    ) -> Self {
        Self {
            tags: Some(Box::new(move |key| {
                tags(key).into_iter().map(Into::into).collect()
            })),
            ..self
        }
    }

    /// How each key is shown among the hottest in [`Cache::stats`](crate::Cache::stats).
    pub fn label<L: Into<String>>(self, label: impl Fn(&K) -> L + Send + Sync + 'f) -> Self {
        Self {
            label: Some(Box::new(move |key| label(key).into())),
            ..self
        }
    }

    /// If `refresh`, loads every key now and replaces its entry, with no gap for other readers.
    pub fn refresh_if(self, refresh: bool) -> Self {
        Self {
            refresh: self.refresh || refresh,
            ..self
        }
    }

    /// If `bypass`, loads every key and touches no cache.
    pub fn bypass_if(self, bypass: bool) -> Self {
        Self {
            bypass: self.bypass || bypass,
            ..self
        }
    }

    /// If just one key is missing, waits about a millisecond for other calls that do the same, and one of
    /// them loads all their keys. So every such call's `load` must work for any key.
    pub fn gather(self) -> Self {
        Self {
            gathers: true,
            ..self
        }
    }

    /// The values of the keys that have one. `load` gets the keys that nobody has or is loading, at most
    /// [`batch_size`](crate::Rules::batch_size) at a time.
    ///
    /// Cancel safe: other callers take over its loads.
    ///
    /// # Errors
    ///
    /// Those of this caller's `load`. None is stored.
    pub async fn get<F, R, E>(self, load: impl FnMut(Vec<K>) -> F) -> Result<HashMap<K, V>, E>
    where
        F: Future<Output = Result<R, E>>,
        R: IntoIterator<Item = (K, V)>,
    {
        self.get_with(Errors::new(), load).await
    }

    /// As [`get`](Self::get), with errors that are shared or time limits.
    ///
    /// # Errors
    ///
    /// Those of a load that this caller ran or waited for. None is stored.
    pub async fn get_with<F, R, E>(
        self,
        errors: Errors<E>,
        load: impl FnMut(Vec<K>) -> F,
    ) -> Result<HashMap<K, V>, E>
    where
        F: Future<Output = Result<R, E>>,
        R: IntoIterator<Item = (K, V)>,
    {
        match self.lookup().await {
            Ok(found) => Ok(found),
            Err(batch) => Box::pin(batch.run(errors, load, |result| result)).await,
        }
    }

    /// As [`get_with`](Self::get_with), but `load` runs in tasks of its own, so that nobody waits for a
    /// refresh and a load outlives its callers.
    ///
    /// # Errors
    ///
    /// As for [`get_with`](Self::get_with).
    pub async fn get_in_background<F, R, E>(
        self,
        errors: Errors<E>,
        load: impl Fn(Vec<K>) -> F + Send + 'static,
    ) -> Result<HashMap<K, V>, E>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
        R: IntoIterator<Item = (K, V)> + 'static,
        E: Send + 'static,
    {
        match self.lookup().await {
            Ok(found) => Ok(found),
            Err(batch) => {
                batch
                    .run_in_background(errors, load, |result| result, None)
                    .await
            }
        }
    }

    async fn lookup(self) -> Result<HashMap<K, V>, MapBatch<K, V>> {
        let mut batch = Batch::new(HashMap::with_capacity(self.keys.len()));
        for (index, key) in self.keys.iter().enumerate() {
            if should_yield(index) {
                tokio::task::yield_now().await;
            }
            let request = self.function.key(key).refresh_if(self.refresh);
            match request.bypass_if(self.bypass).look_in_memory() {
                Ok(value) => batch.hit(key, value),
                Err(miss) => {
                    let tags = self.tags.as_ref().map(|tags| tags(key)).unwrap_or_default();
                    let label = self.label.as_ref().map(|label| label(key));
                    let rules = self.function.rules.clone().none_is_negative();
                    batch.miss(key, miss.call(rules, tags, label));
                }
            }
        }
        if self.gathers {
            batch.gather(&Key::new());
        }
        batch.complete()
    }
}

impl<K, V> fmt::Debug for BatchRequest<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchRequest")
            .field("function", self.function)
            .field("keys", &self.keys.len())
            .finish()
    }
}

//! One key of one function, for those who write to the origin.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::cache::Cache;
use super::rules::Rules;
use crate::base::digest::Digest;
use crate::encoding::key::Key;
use crate::engine::call::{Call, Mode};
use crate::engine::entry;
use crate::engine::function::{FunctionState, Instance};
use crate::engine::identity::Identity;
use crate::model::error::{Error, ErrorKind};
use crate::model::invalidation::{Change, Invalidation};
use crate::model::refusal::Refusal;
use crate::model::value::{AnyValue, Value};
use crate::stats::Count;

/// One key of a function that returns `R`. The function that `entry = ..` emits gives you one.
///
/// It has [`invalidate`](Address::invalidate) and [`expire`](Address::expire), and `peek` and
/// `set`. Those two deal in the value that is stored: the `T` of a `Result<T, E>`, or else `R`.
///
/// ```
/// #[stampede::cached(ttl = "5m", entry = stock_entry)]
/// async fn stock(product: u64) -> Result<u32, std::io::Error> {
///     Ok(12)
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// assert_eq!(stock_entry(7).peek().await, None);
/// stock_entry(7).set(11).await?;
/// assert_eq!(stock(7).await?, 11);
/// stock_entry(7).invalidate().await?;
/// assert_eq!(stock(7).await?, 12);
/// # Ok(())
/// # }
/// ```
// Methods are looked up here before `Deref` is followed, which tells a `Result` by its type.
#[must_use = "an entry does nothing until one of its methods is awaited"]
pub struct Entry<R>(ValueEntry<R>);

/// One key of a function whose stored value is `V`.
#[must_use = "an entry does nothing until one of its methods is awaited"]
pub struct ValueEntry<V> {
    address: Address,
    call: Arc<Call>,
    /// That of `V`, or inside an `Entry<Result<T, E>>` that of `T`.
    stored_type: TypeId,
    value: PhantomData<fn(V) -> V>,
}

/// What invalidation acts on: a function and its arguments, in every process and every build.
#[derive(Clone)]
#[must_use = "an address does nothing until one of its methods is awaited"]
pub struct Address {
    cache: Cache,
    function: Arc<FunctionState>,
    digest: Result<Digest, Refusal>,
}

impl<R> Entry<R> {
    #[doc(hidden)]
    pub fn new<V: Value>(
        cache: &Cache,
        identity: &'static Identity,
        key: &Key,
        rules: Rules<V>,
        tags: Vec<String>,
    ) -> Self {
        Self(ValueEntry::new(
            cache,
            cache.0.instance(identity),
            key,
            rules,
            tags,
        ))
    }

    #[doc(hidden)]
    pub fn into_value_entry(self) -> ValueEntry<R> {
        self.0
    }
}

impl<T: Clone + Send + Sync + 'static, E> Entry<Result<T, E>> {
    /// As [`ValueEntry::peek`].
    pub async fn peek(&self) -> Option<T> {
        self.0.peek_as().await
    }

    /// As [`ValueEntry::set`].
    ///
    /// # Errors
    ///
    /// As for [`ValueEntry::set`].
    pub async fn set(&self, value: T) -> Result<(), Error> {
        self.0.set_as(value).await
    }

    /// As [`ValueEntry::invalidate_if`].
    ///
    /// # Errors
    ///
    /// As for [`Address::invalidate`].
    pub async fn invalidate_if(&self, test: impl Fn(&T) -> bool + Sync) -> Result<bool, Error> {
        self.0.invalidate_as_if(test).await
    }
}

impl<R> ValueEntry<R> {
    pub(crate) fn new<V: Value>(
        cache: &Cache,
        instance: &Arc<Instance>,
        key: &Key,
        rules: Rules<V>,
        tags: Vec<String>,
    ) -> Self {
        let mut call = Call::new(&cache.0, instance, key, Mode::Read, None);
        Call::edit(&mut call).complete(rules.policy, tags, None);
        Self {
            address: Address {
                cache: cache.clone(),
                function: instance.function.clone(),
                digest: key.bytes().map(|_| call.address),
            },
            call,
            stored_type: TypeId::of::<V>(),
            value: PhantomData,
        }
    }

    // `V` is another type than the stored one only where a parameter of an `impl` hid a `Result`.
    async fn peek_as<V: Value>(&self) -> Option<V> {
        entry::peek(&self.call)
            .await
            .filter(|_| self.stores::<V>())?
            .take()
    }

    async fn set_as<V: Value>(&self, value: V) -> Result<(), Error> {
        if self.stores::<V>() {
            self.count(Count::Set);
            entry::set(&self.call, AnyValue::to_keep(&value)).await
        } else {
            self.invalidate().await
        }
    }

    async fn invalidate_as_if<V: Value>(
        &self,
        test: impl Fn(&V) -> bool + Sync,
    ) -> Result<bool, Error> {
        let test = |value: &AnyValue| self.stores::<V>() && value.with(&test) == Some(true);
        let result = entry::invalidate_if(&self.call, &test).await;
        if result != Ok(false) {
            self.count(Count::Invalidation);
        }
        result
    }

    pub(super) fn call_for<V: 'static>(&self) -> Option<Arc<Call>> {
        self.stores::<V>().then(|| self.call.clone())
    }

    fn stores<V: 'static>(&self) -> bool {
        self.stored_type == TypeId::of::<V>()
    }
}

impl<V: Clone + Send + Sync + 'static> ValueEntry<V> {
    /// The value that a call would get without loading: a fresh one, or one in its stale window.
    pub async fn peek(&self) -> Option<V> {
        self.peek_as().await
    }

    /// Stores `value` as if it had just been loaded. Like an invalidation, this reaches every
    /// process and wins over every load that began before it.
    ///
    /// It only invalidates if another task or process has set or invalidated the key within the last second, since
    /// that writer may have committed later. So it does if it is cancelled, or the value is one that would not be stored.
    ///
    /// # Errors
    ///
    /// If Redis is out of reach, it does what [`Address::invalidate`] does, and returns its error.
    /// Or if the key or a tag is past its limit.
    pub async fn set(&self, value: V) -> Result<(), Error> {
        self.set_as(value).await
    }

    /// Invalidates only if the stored value passes `test`, and says whether it did. Of many callers who
    /// hold one rejected token, only the first invalidates, so they cause one login.
    ///
    /// # Errors
    ///
    /// As for [`Address::invalidate`].
    pub async fn invalidate_if(&self, test: impl Fn(&V) -> bool + Sync) -> Result<bool, Error> {
        self.invalidate_as_if(test).await
    }
}

impl Address {
    #[doc(hidden)]
    pub fn new(cache: &Cache, identity: &'static Identity, key: &Key) -> Self {
        let function = cache.0.function(&identity.name);
        let digest = key
            .parts()
            .map(|(arguments, _)| function.address(arguments));
        Self {
            cache: cache.clone(),
            function,
            digest,
        }
    }

    /// Drops the value in every process. It is never served again, not even as stale, and neither
    /// is the result of a load that is under way. Call it after your write has committed, or
    /// use [`Cache::write`], which also covers a crash between the two.
    ///
    /// Cancel safe: once polled, the invalidation goes ahead.
    ///
    /// # Errors
    ///
    /// If Redis is out of reach. This process has dropped its copy all the same, and sends the
    /// invalidation when Redis is back, before it reads from there again.
    pub async fn invalidate(&self) -> Result<(), Error> {
        self.change(Change::Invalidate).await
    }

    /// Ends the value's freshness only, so that `"stale"` serves it while it is refreshed.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate), which is what Redis is then sent.
    pub async fn expire(&self) -> Result<(), Error> {
        self.change(Change::Expire).await
    }

    /// Invalidates every key of this function, not only this one.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate).
    pub async fn clear_function(&self) -> Result<(), Error> {
        self.count(Count::Invalidation);
        self.cache.invalidate_scope(self.function.scope).await
    }

    pub(super) fn count(&self, count: Count) {
        self.function.counters.add(count);
    }

    async fn change(&self, change: Change) -> Result<(), Error> {
        self.count(Count::Invalidation);
        self.cache
            .0
            .invalidate(vec![self.invalidation(change)?])
            .await
    }

    pub(super) fn cache(&self) -> &Cache {
        &self.cache
    }

    pub(super) fn invalidation(&self, change: Change) -> Result<Invalidation, Error> {
        let scope = self
            .digest
            .map_err(|refusal| Error::new(ErrorKind::Limit, refusal))?;
        Ok(Invalidation {
            change,
            scope,
            function: Some(self.function.name.clone()),
        })
    }
}

#[diagnostic::on_unimplemented(
    message = "an `Address` can only be invalidated or expired",
    label = "this needs an `Entry`",
    note = "the entry function gives an `Address` because the `ttl`, a tag or another rule reads a skipped argument",
    note = "put that argument in the key, or call `invalidate()` in place of this"
)]
#[doc(hidden)]
pub trait NeedsEntry {}

// Without any implementation, rustc would advise the user to write one.
#[diagnostic::do_not_recommend]
impl NeedsEntry for std::convert::Infallible {}

impl Address {
    /// No call of it compiles. Its result cannot be inferred, so that rustc reports nothing further.
    #[doc(hidden)]
    pub fn set<V: NeedsEntry, Unknown>(&self, _: V) -> Unknown {
        unreachable!("no value is `Infallible`")
    }
}

/// As [`Address::invalidate`] for each, in as few round trips as can be. It takes entries, addresses, or
/// references to them.
///
/// # Errors
///
/// The first that [`Address::invalidate`] would return. The others are invalidated all the same.
pub fn invalidate_all(
    entries: impl IntoIterator<Item = impl AsRef<Address>>,
) -> impl Future<Output = Result<(), Error>> + Send {
    let (mut by_cache, mut result) = (Vec::<(Cache, Vec<_>)>::new(), Ok(()));
    for entry in entries {
        let address = entry.as_ref();
        address.count(Count::Invalidation);
        match (
            address.invalidation(Change::Invalidate),
            by_cache
                .iter_mut()
                .find(|(cache, _)| cache.is(&address.cache)),
        ) {
            (Ok(invalidation), Some((_, list))) => list.push(invalidation),
            (Ok(invalidation), None) => by_cache.push((address.cache.clone(), vec![invalidation])),
            (Err(error), _) => result = result.and(Err(error)),
        }
    }
    async move {
        let sent: Vec<_> = by_cache
            .iter_mut()
            .map(|(cache, list)| cache.0.invalidate(std::mem::take(list)))
            .collect();
        for sent in sent {
            result = result.and(sent.await);
        }
        result
    }
}

impl AsRef<Address> for Address {
    fn as_ref(&self) -> &Address {
        self
    }
}

impl<R> AsRef<Address> for Entry<R> {
    fn as_ref(&self) -> &Address {
        self
    }
}

impl<V> AsRef<Address> for ValueEntry<V> {
    fn as_ref(&self) -> &Address {
        self
    }
}

impl<R> Deref for Entry<R> {
    type Target = ValueEntry<R>;

    fn deref(&self) -> &ValueEntry<R> {
        &self.0
    }
}

impl<V> Deref for ValueEntry<V> {
    type Target = Address;

    fn deref(&self) -> &Address {
        &self.address
    }
}

impl<R> fmt::Debug for Entry<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl<V> fmt::Debug for ValueEntry<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.digest {
            Ok(digest) => write!(f, "{}:{digest}", self.function.name),
            Err(refusal) => write!(f, "{}: {refusal}", self.function.name),
        }
    }
}

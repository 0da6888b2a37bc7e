//! The engine without the attribute, for keys and rules that are known only at run time.

use std::any::TypeId;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::Cache;
use super::call::{Miss, PendingCall, lookup};
use super::entry::ValueEntry;
use super::errors::Errors;
use super::rules::Rules;
use crate::encoding::codec::{Codec, weight};
use crate::encoding::key::Key;
use crate::engine::call::Mode;
use crate::engine::function::{Instance, MAX_NAME};
use crate::engine::identity::Definition;
use crate::model::error::{Error, ErrorKind};
use crate::model::policy::Tier;
use crate::stats::Count;

/// Covariant, so that a key declared with `&'static str` in it takes any `&str`.
type KeyType<K> = PhantomData<fn() -> Box<K>>;

/// A cached function from `K` to `V`, whose body is a closure that each call brings.
///
/// `K` may be unsized, as `str` is. The same number in another type of integer is another key, so
/// give every declaration of one name the same `K`.
///
/// ```
/// use std::time::Duration;
/// use stampede::{Cache, Rules};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let rules = Rules::new(Duration::from_secs(300)).jitter(0.1).negative_if(Option::is_none);
/// let names = stampede::cache().function::<(u32, u64), Option<String>>("name", rules).build()?;
///
/// let load = || async { Ok::<_, std::io::Error>(Some("Ada".to_owned())) };
/// let name = names.key(&(7, 42)).tag("team:7").get(load).await?;
/// assert_eq!(name.as_deref(), Some("Ada"));
///
/// names.key(&(7, 42)).entry().invalidate().await?;
/// # Ok(())
/// # }
/// ```
pub struct Function<K: ?Sized, V> {
    cache: Cache,
    instance: Arc<Instance>,
    pub(super) rules: Rules<V>,
    key: KeyType<K>,
}

/// Declares a [`Function`]. Declarations with the same name, version, tier and type of value share
/// their entries, whatever their rules, so it is fine to declare one for each call.
#[derive(Debug)]
#[must_use]
pub struct FunctionBuilder<K: ?Sized, V> {
    cache: Cache,
    name: String,
    rules: Rules<V>,
    version: u64,
    tier: Tier,
    key: KeyType<K>,
}

/// One call of a [`Function`], being put together.
#[must_use]
pub struct Request<'f, V> {
    cache: &'f Cache,
    instance: &'f Arc<Instance>,
    rules: &'f Rules<V>,
    key: Key,
    tags: Vec<String>,
    label: Option<String>,
    mode: Mode,
}

impl<K: ?Sized, V> FunctionBuilder<K, V> {
    pub(crate) fn new(cache: Cache, name: String, rules: Rules<V>) -> Self {
        Self {
            cache,
            name,
            rules,
            version: 0,
            tier: Tier::Both,
            key: PhantomData,
        }
    }

    /// Raise it when the meaning of the values changes; old entries are then not read.
    pub fn version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// Where the values are kept.
    pub fn tier(self, tier: Tier) -> Self {
        Self { tier, ..self }
    }
}

impl<K: ?Sized, V: Clone + Send + Sync + 'static> FunctionBuilder<K, V> {
    /// Finishes the declaration.
    ///
    /// # Errors
    ///
    /// If a rule is out of range, the name is empty or over 1,024 bytes, or the cache already has
    /// 10,000 declared functions.
    pub fn build(self) -> Result<Function<K, V>, Error>
    where
        V: Serialize + DeserializeOwned + PartialEq,
    {
        self.declare(true, |definition| {
            definition.codec(Codec::<V>::message_pack())
        })
    }

    /// As [`build`](Self::build), under `migrate_from`: where Redis has a value only of the type `Old`, it is converted.
    /// The first declaration of a name decides this.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build).
    pub fn build_migrating_from<Old: Serialize + DeserializeOwned + 'static>(
        self,
        convert: fn(Old) -> V,
    ) -> Result<Function<K, V>, Error>
    where
        V: Serialize + DeserializeOwned + PartialEq,
    {
        self.declare(true, |definition| {
            definition.migrating_codec(Codec::<V>::message_pack(), convert)
        })
    }

    /// Finishes the declaration under [`Tier::Memory`], where the value needs no serde.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), or if the value owns heap memory and has no
    /// [`weight`](Rules::weight).
    pub fn build_in_memory(self) -> Result<Function<K, V>, Error> {
        if std::mem::needs_drop::<V>() && self.rules.policy.weight.is_none() {
            return Err(Error::config(
                "a value that owns heap memory needs `Rules::weight`; or, if it has serde's traits, use `.tier(Tier::Memory).build()`",
            ));
        }
        self.tier(Tier::Memory)
            .declare(false, |definition| definition.weigher(weight::by_size::<V>))
    }

    fn declare(
        self,
        has_codec: bool,
        complete: impl FnOnce(Definition) -> Definition,
    ) -> Result<Function<K, V>, Error> {
        let Self {
            cache,
            name,
            rules,
            version,
            tier,
            key,
        } = self;
        rules.policy.validate()?;
        if !(1..=MAX_NAME).contains(&name.len()) {
            let message = format!("a function's name must be 1 to {MAX_NAME} bytes long");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let instance = cache.0.registry.declare(
            (name.clone(), version, tier, TypeId::of::<V>(), has_codec),
            || {
                let definition = Definition::new::<V>("Cache::function", "")
                    .version(version)
                    .tier(tier);
                cache
                    .0
                    .new_instance(&complete(definition).identify(name, 0))
            },
        )?;
        Ok(Function {
            cache,
            instance,
            rules,
            key,
        })
    }
}

impl<K: ?Sized, V: Clone + Send + Sync + 'static> Function<K, V> {
    /// Begins a call for this key. Use a tuple for several arguments.
    pub fn key(&self, arguments: &K) -> Request<'_, V>
    where
        K: Serialize + Hash,
    {
        let mut key = Key::new();
        key.address(arguments);
        key.variant(arguments);
        Request {
            cache: &self.cache,
            instance: &self.instance,
            rules: &self.rules,
            key,
            tags: Vec::new(),
            label: None,
            mode: Mode::Read,
        }
    }

    /// Invalidates every key of this function, in every process.
    ///
    /// # Errors
    ///
    /// As for [`Address::invalidate`](crate::Address::invalidate).
    pub async fn clear(&self) -> Result<(), Error> {
        self.instance.function.counters.add(Count::Invalidation);
        self.cache
            .invalidate_scope(self.instance.function.scope)
            .await
    }
}

impl<V: Clone + Send + Sync + 'static> Request<'_, V> {
    /// Adds a tag. Give a key the same tags in every call, and before [`entry`](Self::entry).
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// How the key is shown among the hottest in [`Cache::stats`].
    pub fn label(self, label: impl Into<String>) -> Self {
        Self {
            label: Some(label.into()),
            ..self
        }
    }

    /// If `refresh`, loads now and replaces the entry, with no gap for other readers.
    pub fn refresh_if(self, refresh: bool) -> Self {
        if refresh && self.mode == Mode::Read {
            Self {
                mode: Mode::Forced,
                ..self
            }
        } else {
            self
        }
    }

    /// If `bypass`, runs the load and touches no cache.
    pub fn bypass_if(self, bypass: bool) -> Self {
        if bypass {
            Self {
                mode: Mode::Bypass,
                ..self
            }
        } else {
            self
        }
    }

    /// The key's entry, to invalidate, read or write it without loading.
    pub fn entry(self) -> ValueEntry<V> {
        ValueEntry::new(
            self.cache,
            self.instance,
            &self.key,
            self.rules.clone(),
            self.tags,
        )
    }

    /// The cached value, or else the result of `load`, which this caller runs if it is the one to.
    ///
    /// Cancel safe: another caller takes over the load.
    ///
    /// # Errors
    ///
    /// Those of this caller's `load`. None is stored.
    pub async fn get<E, F>(self, load: impl FnOnce() -> F) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        self.get_with(Errors::new(), load).await
    }

    /// As [`get`](Self::get), with errors that are shared or a time limit.
    ///
    /// # Errors
    ///
    /// Those of the load that this caller ran or waited for. None is stored.
    pub async fn get_with<E, F>(self, errors: Errors<E>, load: impl FnOnce() -> F) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        let call = match self.lookup() {
            Ok(value) => return Ok(value),
            Err(call) => call,
        };
        call.run(errors, async { load().await }, |result| result)
            .await
    }

    /// As [`get_with`](Self::get_with), but `load` runs in a task of its own, so that nobody waits
    /// for a refresh and a load outlives its callers.
    ///
    /// # Errors
    ///
    /// As for [`get_with`](Self::get_with).
    pub async fn get_in_background<E, F>(
        self,
        errors: Errors<E>,
        load: impl FnOnce() -> F + Send + 'static,
    ) -> Result<V, E>
    where
        E: Send + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        let call = match self.lookup() {
            Ok(value) => return Ok(value),
            Err(call) => call,
        };
        call.run_in_background(errors, async { load().await }, |result| result, None)
            .await
    }

    pub(super) fn look_in_memory(&self) -> Result<V, Miss<V>> {
        lookup(
            &self.cache.0,
            self.instance,
            &self.key,
            self.mode,
            Some(self.rules),
        )
    }

    fn lookup(self) -> Result<V, PendingCall<V>> {
        self.look_in_memory()
            .map_err(|miss| miss.call(self.rules.clone(), self.tags, self.label))
    }
}

impl<K: ?Sized, V> Clone for Function<K, V> {
    fn clone(&self) -> Self {
        Self {
            cache: self.cache.clone(),
            instance: self.instance.clone(),
            rules: self.rules.clone(),
            key: PhantomData,
        }
    }
}

impl<K: ?Sized, V> fmt::Debug for Function<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function")
            .field("name", &self.instance.function.name)
            .field("rules", &self.rules)
            .finish()
    }
}

impl<V> fmt::Debug for Request<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("function", &self.instance.function.name)
            .finish_non_exhaustive()
    }
}

//! The handle that users hold.

use std::fmt;
use std::sync::Arc;

use super::builder::CacheBuilder;
use super::closure::FunctionBuilder;
use super::default;
use super::rules::Rules;
use super::write::Write;
use crate::base::digest::Digest;
use crate::engine::Engine;
use crate::model::error::{Error, ErrorKind};
use crate::model::invalidation::Invalidation;
use crate::model::names::find_named;
use crate::stats::{Count, Stats};

/// A cache: memory, and Redis if it was given one. Cloning it is cheap, and clones share all.
///
/// It belongs to no runtime. Its tasks and connections end when the last clone is dropped.
#[derive(Clone)]
#[must_use = "functions use a cache only once it is installed, or named by `cache = ..`"]
pub struct Cache(pub(crate) Arc<Engine>);

impl Cache {
    /// Starts from the default settings, with no Redis.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    /// Makes this the process's default cache, which functions use unless they name another. Under
    /// [`testing`](crate::testing) it does nothing, and the test keeps its own.
    ///
    /// # Errors
    ///
    /// If a default is already in use, because one was installed or a cached function was called.
    pub fn install(&self) -> Result<(), Error> {
        default::install(self.clone())
    }

    /// Resolves once Redis answers and invalidations are heard, and at once without Redis.
    /// Calling it is optional.
    ///
    /// # Errors
    ///
    /// With the cause, if an attempt to connect fails. The cache goes on trying, and calls work.
    pub async fn ready(&self) -> Result<(), Error> {
        match &self.0.redis {
            Some(redis) => redis.ready().await,
            None => Ok(()),
        }
    }

    /// Begins a [`Write`]: a commit to the origin whose invalidations survive cancellation and crashes.
    pub fn write(&self) -> Write {
        Write::new(self.clone())
    }

    /// After `Ok`, every invalidation that had returned `Ok` in any process when this was called applies in this one.
    /// Calls that come together share a round trip, and without Redis there is none.
    ///
    /// # Errors
    ///
    /// If Redis does not answer within `redis_timeout`, or has lost invalidations that copies here may lack.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.0.catch_up().await
    }

    /// Invalidates every key that has this tag, in every process. The cost does not depend on
    /// their number.
    ///
    /// # Errors
    ///
    /// As for [`Address::invalidate`](crate::Address::invalidate), or if the tag is over 4,096 bytes.
    pub async fn invalidate_tag(&self, tag: impl AsRef<str>) -> Result<(), Error> {
        self.invalidate_tags([tag.as_ref()]).await
    }

    /// As [`invalidate_tag`](Self::invalidate_tag) for each, in as few round trips as can be.
    ///
    /// # Errors
    ///
    /// As for [`invalidate_tag`](Self::invalidate_tag). The other tags are invalidated all the same.
    pub fn invalidate_tags(
        &self,
        tags: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        let scopes: Vec<_> = tags
            .into_iter()
            .inspect(|_| self.0.count_tag_invalidation())
            .map(|tag| self.0.tag_scope(tag.as_ref()))
            .collect();
        async move {
            let sent = self
                .0
                .invalidate(
                    scopes
                        .iter()
                        .flatten()
                        .copied()
                        .map(Invalidation::of_scope)
                        .collect(),
                )
                .await;
            let refusal = scopes.iter().find_map(|scope| scope.err());
            refusal.map_or(sent, |refusal| Err(Error::new(ErrorKind::Limit, refusal)))
        }
    }

    /// Invalidates every key of the function that has this name in [`stats`](Self::stats): its
    /// `name`, or else its full path.
    ///
    /// # Errors
    ///
    /// As for [`Address::invalidate`](crate::Address::invalidate), or if neither this process nor its
    /// fleet has used a function of this name, and has used one whose name is within two typing
    /// errors of it or ends in it. Any other unknown name may be a function that is yet to be called.
    pub async fn clear_function(&self, name: impl AsRef<str>) -> Result<(), Error> {
        let name = name.as_ref();
        let functions = self.0.registry.functions();
        functions
            .iter()
            .filter(|it| *it.name == *name)
            .for_each(|it| it.counters.add(Count::Invalidation));
        // Another program may have a function of just this name.
        self.invalidate_scope(self.0.function_scope(name)).await?;
        let known = self.0.function_names(name).await;
        let distance = |known: &&String| strsim::osa_distance(name, known);
        let misspelt = || {
            known
                .iter()
                .min_by_key(distance)
                .filter(|it| distance(it) <= (name.len() / 4).min(2))
        };
        match find_named(&known, name, String::as_str).or_else(misspelt) {
            Some(meant) if meant != name => Err(Error::config(format_args!(
                "no function named `{name}` has been used: to clear `{meant}`, give that whole path"
            ))),
            _ => Ok(()),
        }
    }

    /// Invalidates the whole namespace, in every process.
    ///
    /// # Errors
    ///
    /// As for [`Address::invalidate`](crate::Address::invalidate).
    pub async fn clear(&self) -> Result<(), Error> {
        self.invalidate_scope(self.0.namespace).await
    }

    /// Deletes from Redis every value of the namespace that a tag, a clear or one of its inputs has invalidated, and
    /// returns how many. Nobody is served those, but they stay readable until they expire.
    ///
    /// It scans every primary in small steps, on a connection of its own. It also deletes what it cannot judge.
    ///
    /// # Errors
    ///
    /// If Redis is out of reach, or denies `SCAN`. What was deleted until then stays so.
    pub async fn sweep(&self) -> Result<u64, Error> {
        let Some(redis) = &self.0.redis else {
            return Ok(0);
        };
        Box::pin(redis.sweep()).await.map_err(|cause| {
            Error::new(
                ErrorKind::Redis,
                format_args!("the sweep did not finish: {cause}"),
            )
        })
    }

    /// Declares a function for use with closures, when its keys or rules are known only at run
    /// time. [`Function`](crate::Function) has an example.
    pub fn function<K: ?Sized, V>(
        &self,
        name: impl Into<String>,
        rules: Rules<V>,
    ) -> FunctionBuilder<K, V> {
        FunctionBuilder::new(self.clone(), name.into(), rules)
    }

    /// What the cache has done so far, and what it holds now.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Waits up to 5 s for background refreshes, finishes pending writes and invalidations, releases
    /// this process's locks and disconnects. Later calls work as they do while Redis is out of reach.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }

    pub(super) async fn invalidate_scope(&self, scope: Digest) -> Result<(), Error> {
        self.0.invalidate(vec![Invalidation::of_scope(scope)]).await
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// A cache without Redis, with the default settings.
impl Default for Cache {
    fn default() -> Self {
        Self::builder()
            .build()
            .expect("the default settings are valid")
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("settings", &self.0.settings)
            .finish_non_exhaustive()
    }
}

//! The attribute's documentation, which stands here so that its samples run as doctests.

/// Caches an `async fn`, and runs its body once per key however many callers ask at a time.
///
/// ```
/// use stampede::cached;
/// # struct Pool;
/// # impl Pool {
/// #     async fn name(&self, _: u32, id: u64) -> std::io::Result<Option<String>> {
/// #         Ok(Some(format!("user {id}")))
/// #     }
/// # }
///
/// #[cached(ttl = "5m", jitter = 0.1, skip(db), entry = name_entry, tags("team:{team}"))]
/// async fn name(db: &Pool, team: u32, id: u64) -> std::io::Result<Option<String>> {
///     db.name(team, id).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let db = Pool;
/// name(&db, 7, 42).await?; // the signature is as written
/// name_entry(7, 42).invalidate().await?; // one key
/// stampede::cache().invalidate_tag("team:7").await?; // every key with that tag
/// # Ok(())
/// # }
/// ```
///
/// It goes on free functions, methods and trait methods, also under `#[async_trait]` or
/// `#[async_recursion]` and beside `#[tracing::instrument]`.
///
/// Every argument that is not skipped is in the key, `self` included, and needs
/// `Serialize + Hash`. The value needs `Clone + Send + Sync + 'static` and, unless
/// `tier = "memory"`, `Serialize + DeserializeOwned + PartialEq`. Of a `Result` only the `Ok` is
/// stored, and the error needs no bounds.
///
/// # Options
///
/// A duration is a string such as `"250ms"`, `"1.5s"` or `"1h30m"`, or any expression of type
/// `Duration`. Expressions may use the arguments. In a closure, `v` is a reference to the value
/// and `e` to the error.
///
/// ## The common options
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `ttl = "5m"` | required | How long a value is fresh, from the end of its load. |
/// | `skip(db, self)` | | Arguments left out of the key. |
/// | `strategy = "stale"` | `"lock"` | At expiry, `"lock"` has one caller load while the rest wait. `"stale"` serves the old value during one refresh. `"xfetch"` refreshes shortly before. |
/// | `entry = user_entry` | | Also emits this function, over the arguments that the key and `cache` need. It returns an [`Entry`](crate::Entry), or an [`Address`](crate::Address) if a tag or a rule needs another argument. |
/// | `tags("team:{team}")` | | Format strings, which may name fields, or expressions that implement `Display`. |
///
/// ## How long a value lives
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `jitter = 0.1` | `0` | Lengthens each value's `ttl` by a random share of it, up to this. |
/// | `stale = "1m"` | `ttl` | How long past its freshness a value is served. It implies `strategy = "stale"`. |
/// | `beta = 1.0` | `1.0` | With `"xfetch"`: larger refreshes earlier. |
/// | `background = true` | only for `"stale"` | Loads run in their own task, on copies of the arguments. The body must be `Send + 'static`. |
/// | `negative_ttl = "30s"` | `ttl / 10` | The life of `None` and `Ok(None)`. With `"0s"` they are not stored. |
/// | `negative_if = \|v\| ..` | | Other values that mean "no such thing". |
/// | `negative_error = \|e\| ..` | | Errors that mean the same, and are stored for `negative_ttl`. Needs `E: Clone`, and the traits of a value to be shared in Redis. |
/// | `ttl_from = \|v\| ..` | | A `Duration` that neither jitter nor any stale window passes. |
/// | `cache_if = \|v\| ..` | | Values for which it is false are returned and not stored. |
/// | `offline_ttl = "1h"` | the cache's | How long values in memory are served while Redis is out of reach. |
///
/// ## The key
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `key(self.tenant)` | | Expressions added to the key. |
/// | `serde_only(lat, return)` | | Parts of the key without `Hash`, or a value without `PartialEq`, whose serialized form says everything. |
/// | `name = "user"` | the full path | The function's identity in Redis and in statistics. |
/// | `migrate_from = v1::User` | | Where Redis has a value only of this older type, it is converted with `From`. |
/// | `version = 2` | | Raise it when the body's meaning changes; old entries are then not read. |
/// | `label = "user {id}"` | the key's digest | How a key is shown among the hottest in statistics. |
///
/// ## Invalidation
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `tags_from = \|v\| ..` | | More tags, from the loaded value: any iterator of `Display`. |
/// | `propagate = false` | `true` | Cached functions that call this one keep their values when this one's are invalidated. |
/// | `bypass_if = preview` | | When true, runs the body and touches no cache. It wins over `refresh_if`. |
/// | `refresh_if = force` | | When true, loads now and replaces the entry. |
///
/// ## Batches
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `batch(id in ids)` | | One entry for each item of `ids`, which is a slice, a `Vec` or a set. The function returns a `HashMap` or a `BTreeMap` from item to value, and its body gets only the missing items. Other options see one item, as `id`. |
/// | `batch_size = 500` | 1,000 | The most items that one run of the body gets. |
/// | `single = user` | | Also emits a function over one item. Its misses that come together share one run of the body. |
///
/// ## The origin
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `timeout = "2s"` | none | Drops the body after this long. Needs `E: From<stampede::Error>`. |
/// | `stale_if_error = "1h"` | off | When a load fails, serves the last value for this long past its freshness. |
/// | `max_concurrency = 10` | unbounded | How many bodies of this function run at once in a process. |
/// | `origin = BANK` | | An [`Origin`](crate::Origin), whose limits hold for all functions that name it, in all processes together. |
/// | `max_wait = "2s"` | none | The most that a caller waits for anything but its own body. Needs `E: From<stampede::Error>`. |
/// | `retry_after = \|e\| ..` | | An `Option<Duration>`, for which no body of the origin starts in any process. Needs `E: From<stampede::Error>`. |
/// | `previous = old` | | The body sees `old: Option<T>`, the last value, as for an ETag. |
/// | `share_errors = true` | `false` | For errors that are not `Clone`: waiters get one made from the message. Needs `E: Display + From<stampede::Error>`. |
///
/// ## Storage and set-up
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `tier = "memory"` | `"both"` | `"memory"`: never in Redis. `"redis"`: no copy in process. |
/// | `weight = \|v\| ..` | an estimate | The bytes that a value counts against `memory_limit`. Required for a value that owns heap and has no `Serialize`. |
/// | `codec = "bincode"` | `"messagepack"` | The format in Redis. Needs the cargo feature `bincode`. |
/// | `cache = self.cache` | the installed cache | The [`Cache`](crate::Cache) for this call, or a reference or pointer to it. |
/// | `crate = my_stampede` | `::stampede` | The path of this crate, if the dependency is renamed. |
///
pub use stampede_macros::cached;

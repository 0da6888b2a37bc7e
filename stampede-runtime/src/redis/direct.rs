//! A connection for the `stampede` program, and for sweeps. It follows no log and is not listed as a process, so
//! looking at a fleet does not change it, and it works where a cache cannot connect.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, ToRedisArgs, Value};
use tokio::sync::Mutex;

use super::connection::Connection;
use super::connection::control::{WEEK_MS, catalogue_entries, catalogue_requests};
use super::format::{Frame, Stamped};
use super::store::KEYS_PER_SCRIPT;
use super::transport::{Class, Client, Failure, Health, Request, Script, Timeouts};
use super::{Encoded, Redis};
use crate::base::digest::Digest;
use crate::encoding::codec::{Packer, Unreadable, open_untyped};
use crate::model::control::CatalogueEntry;
use crate::model::invalidation::{
    ANY_SCOPE, Dependencies, function_scope, origin_digest, tag_scope,
};

/// An operator may be further from Redis than the service is, and would rather wait than retry.
pub(crate) const LEAST_TIMEOUT: Duration = Duration::from_secs(3);

/// Connects on first use, and again after a failure. Each error is the cause.
pub struct DirectConnection {
    connection: Arc<Connection>,
    client: Mutex<Option<Arc<Client>>>,
}

/// A script.
pub struct Lua(Script);

/// One command, for the node that holds its first key.
pub struct Command(pub(super) Request);

/// An entry's value, out of its frame and its envelope.
pub struct StoredValue {
    /// The codec's number and what it wrote, or else why that cannot be had.
    pub content: Result<(u8, Vec<u8>), &'static str>,
    /// It is a negative error.
    pub is_error: bool,
    /// How many scopes it depends on.
    pub dependencies: usize,
    scopes: Vec<Digest>,
    /// It has too many to list, so every invalidation ends it.
    pub depends_on_all: bool,
    /// One of those has been invalidated.
    pub invalidated: bool,
    /// Redis's time when one of those was first expired.
    pub expired_at: Option<u64>,
}

impl Lua {
    /// From its text.
    pub const fn new(source: &'static str) -> Self {
        Self(Script::new(source))
    }
}

impl Command {
    /// `name key`.
    pub fn new(name: &str, key: &str) -> Self {
        Self(Request::command(name, key))
    }

    /// Its keys must share a slot.
    pub fn script(script: &'static Lua, keys: &[String]) -> Self {
        Self(Request::script(&script.0, keys))
    }

    /// Appends arguments.
    pub fn arg(self, argument: impl ToRedisArgs) -> Self {
        Self(self.0.arg(argument))
    }
}

impl Redis {
    pub async fn sweep(&self) -> Result<u64, String> {
        self.direct().sweep(|_| {}).await
    }

    pub fn direct(&self) -> DirectConnection {
        DirectConnection {
            connection: self.connection.clone(),
            client: Mutex::default(),
        }
    }
}

impl DirectConnection {
    /// The replies, or the first failure.
    pub async fn send(&self, commands: Vec<Command>) -> Result<Vec<Value>, String> {
        let requests = commands.into_iter().map(|command| command.0).collect();
        let replies = self.client().await?.send(Class::Call, requests).await;
        let replies: Result<_, _> = replies.into_iter().collect();
        if replies.as_ref().is_err_and(Failure::is_unanswered) {
            self.client.lock().await.take();
        }
        replies.map_err(|failure| failure.to_string())
    }

    /// The catalogue as of Redis's time `now`.
    pub async fn catalogue(&self, now: u64) -> Result<Vec<CatalogueEntry>, String> {
        let requests = catalogue_requests(&self.connection.keys, now / WEEK_MS);
        let replies = self
            .send(requests.into_iter().map(Command).collect())
            .await?;
        Ok(catalogue_entries(replies.into_iter().map(Ok).collect()))
    }

    /// `None` if the value's frame is damaged. `key` and `field` say where it was found.
    pub(crate) async fn open(
        &self,
        packer: &Packer,
        key: &str,
        field: &str,
        mut bytes: Vec<u8>,
    ) -> Result<Option<StoredValue>, String> {
        let place = key
            .rsplit(':')
            .next()
            .and_then(Digest::parse)
            .zip(field.get(..32).and_then(Digest::parse));
        let Some((frame, (address, variant))) = Frame::unwrap(&mut bytes).zip(place) else {
            return Ok(None);
        };
        let versions = &frame.dependencies;
        let scopes = Dependencies::new(versions.iter().map(|it| it.scope).collect());
        let texts = self
            .dependencies(scopes.scopes().iter().copied().collect())
            .await?;
        let expiries: Option<Vec<_>> = versions
            .iter()
            .map(|it| it.check(texts.get(&it.scope)?))
            .collect();
        let envelope = packer.unpack(bytes, || {
            Encoded::binding(address, variant, frame.is_error, &scopes)
        });
        let content = match (&envelope, &packer.ciphers) {
            (Ok(envelope), _) => open_untyped(envelope)
                .map(|(codec, body)| (codec, body.to_vec()))
                .ok_or("it is damaged, so the next call loads"),
            (Err(Unreadable::OtherType), None) => {
                Err("it is encrypted: set STAMPEDE_ENCRYPTION_KEYS")
            }
            (Err(Unreadable::OtherType), Some(_)) => {
                Err("none of these keys decrypts it, or it was altered or moved")
            }
            (Err(Unreadable::Corrupt), None) => Err("it is damaged, so the next call loads"),
            (Err(Unreadable::Corrupt), Some(_)) => {
                Err("it is damaged or in the clear, so a process with these keys loads")
            }
        };
        Ok(Some(StoredValue {
            content,
            is_error: frame.is_error,
            dependencies: versions.len(),
            scopes: versions.iter().map(|it| it.scope).collect(),
            depends_on_all: versions.iter().any(|it| it.scope == ANY_SCOPE),
            invalidated: expiries.is_none(),
            expired_at: expiries.into_iter().flatten().flatten().min(),
        }))
    }

    /// Subscribes to the namespace's channel, and waits for a message of its own, which processes ignore.
    pub async fn hear_own_message(&self) -> Result<(), String> {
        let (keys, client) = (&self.connection.keys, self.client().await?);
        let node = client.node_for(&keys.log).expect("it has been discovered");
        let subscription = node.subscribe(&keys.channel).await?;
        subscription.ping().await?;
        self.send(vec![Command::new("PUBLISH", &keys.channel).arg("hello")])
            .await?;
        let heard = tokio::time::timeout(self.timeout(), subscription.next()).await;
        heard
            .ok()
            .flatten()
            .map(drop)
            .ok_or_else(|| "a message was sent and not heard".to_owned())
    }

    /// The key of the entry whose arguments have this encoding.
    pub fn entry_key(&self, function: &str, arguments: &[u8]) -> String {
        let scope = function_scope(self.connection.namespace, function);
        self.connection
            .keys
            .entry(function, Digest::of(&[&scope.0, arguments]))
    }

    /// Whether the namespace, the function and the tags of a value with this record are as they were when it was
    /// loaded. `None` if they may be, and the record does not name its tags.
    pub async fn is_current(&self, function: &str, record: &[u8]) -> Result<Option<bool>, String> {
        let namespace = self.connection.namespace;
        let Some(stamped) = Stamped::parse(record, namespace, function_scope(namespace, function))
        else {
            return Ok(Some(false));
        };
        let versions = self
            .versions(stamped.versions.iter().map(|it| it.0).collect())
            .await?;
        let holds = stamped
            .versions
            .iter()
            .all(|(scope, token)| versions.get(scope) == Some(&token.to_string()));
        Ok((stamped.is_complete || !holds).then_some(holds))
    }

    /// Whether the value was made from one of this function's.
    pub fn depends_on(&self, value: &StoredValue, function: &str) -> bool {
        value
            .scopes
            .contains(&function_scope(self.connection.namespace, function))
    }

    /// The key of an origin's permits.
    pub fn origin_key(&self, origin: &str) -> String {
        self.connection
            .keys
            .origin(origin_digest(self.connection.namespace, origin))
    }

    /// Whether an entry in Redis may have this tag, or depend on it.
    pub async fn has_tag(&self, tag: &str) -> Result<bool, String> {
        let scope = BTreeSet::from([tag_scope(self.connection.namespace, tag)]);
        Ok(self.versions(scope.clone()).await?.len() + self.dependencies(scope).await?.len() > 0)
    }

    pub(super) fn namespace(&self) -> &str {
        &self.connection.settings.namespace
    }

    /// The text of each version that exists.
    pub(super) async fn versions(
        &self,
        scopes: BTreeSet<Digest>,
    ) -> Result<BTreeMap<Digest, String>, String> {
        let keys = scopes.iter().map(|&it| self.connection.keys.version(it));
        let texts = self.strings(keys.collect()).await?;
        Ok(by_scope(scopes, texts))
    }

    /// Nil for a key that is missing or of another type.
    pub(super) async fn strings(&self, keys: Vec<String>) -> Result<Vec<Value>, String> {
        let get = |key: &String| Command::new("MGET", key);
        let replies = self.send(keys.iter().map(get).collect()).await?;
        Ok(replies
            .into_iter()
            .flat_map(|it| it.into_sequence().unwrap_or_default())
            .collect())
    }

    /// The same for the versions that dependent values are stored with.
    pub(super) async fn dependencies(
        &self,
        scopes: BTreeSet<Digest>,
    ) -> Result<BTreeMap<Digest, String>, String> {
        // The log comes first, since a proxy that ignores hash tags routes a script by its first key.
        static READ: Lua = Lua::new("return redis.call('MGET', (unpack or table.unpack)(KEYS, 2))");
        let (keys, list) = (&self.connection.keys, Vec::from_iter(&scopes));
        let read = |part: &[&Digest]| {
            let versions = part.iter().map(|&&scope| keys.dependency(scope));
            Command::script(
                &READ,
                &[keys.log.clone()]
                    .into_iter()
                    .chain(versions)
                    .collect::<Vec<_>>(),
            )
        };
        let replies = self
            .send(list.chunks(KEYS_PER_SCRIPT).map(read).collect())
            .await?;
        Ok(by_scope(
            scopes,
            replies
                .into_iter()
                .flat_map(|it| it.into_sequence().unwrap_or_default()),
        ))
    }

    fn timeout(&self) -> Duration {
        self.connection.settings.redis_timeout.max(LEAST_TIMEOUT)
    }

    pub(super) async fn client(&self) -> Result<Arc<Client>, String> {
        let mut client = self.client.lock().await;
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let timeouts = Timeouts {
            request: self.timeout(),
            connection: self.timeout(),
        };
        let connected = Client::new(self.connection.client.topology.clone(), timeouts, || {});
        connected.discover().await?;
        for node in connected.nodes() {
            node.update(|_| Some(Health::Up));
        }
        Ok(client.insert(Arc::new(connected)).clone())
    }
}

fn by_scope(
    scopes: BTreeSet<Digest>,
    texts: impl IntoIterator<Item = Value>,
) -> BTreeMap<Digest, String> {
    scopes
        .into_iter()
        .zip(texts)
        .filter_map(|(scope, text)| Some((scope, String::from_redis_value(text).ok()?)))
        .collect()
}

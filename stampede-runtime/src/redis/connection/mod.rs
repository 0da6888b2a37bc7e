//! A cache's tie to Redis: the nodes' health, and the invalidations on their way in and out.
//!
//! Calls use a node only while it is up. The log of invalidations is followed while its node recovers or is
//! slow too, so copies stay valid through both. One task, in `machine.rs`, does the work.

mod catch_up;
mod checkpoint;
pub(super) mod control;
mod heartbeat;
mod inbox;
mod listeners;
mod log;
mod machine;
mod outbox;
mod sender;
mod sharding;
mod state;
mod versions;
mod watcher;
mod writes;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use redis::FromRedisValue;
use tokio::sync::{Notify, watch};

use self::inbox::Inbox;
pub(crate) use self::listeners::Listener;
use self::listeners::Listeners;
use self::log::Log;
use self::outbox::{Outbox, Queued};
use self::sharding::Sharding;
use self::state::Status;
pub(super) use self::versions::KnownVersion;
use self::versions::Versions;
use self::writes::OpenRecord;
pub(crate) use self::writes::WriteRecord;
use super::Events;
use super::format::{ClockReading, Keys, Position, Reason};
use super::transport::{Class, Client, Health, Node, Reply, Request, Script, Timeouts, Topology};
use crate::base::clock::{AtomicTime, Time};
use crate::base::digest::{Digest, Token};
use crate::base::driver;
use crate::base::sync::locked;
use crate::model::error::{Error, ErrorKind};
use crate::model::invalidation::{Invalidation, namespace_scope};
use crate::model::observation::RedisState;
use crate::model::settings::Settings;

const FASTEST_HEARTBEAT: Duration = Duration::from_millis(20);

const FIRST_RETRY: Duration = Duration::from_millis(25);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Connection {
    pub settings: Settings,
    pub keys: Keys,
    pub namespace: Digest,
    /// Names this process in messages and in Redis.
    pub sender: Token,
    pub client: Client,
    pub listeners: Listeners,
    pub versions: Versions,
    pub sharding: Sharding,
    /// A recent reading of Redis's clock, if it has one clock.
    pub clock: Mutex<Option<ClockReading>>,
    /// Every invalidation before this time has been applied here, or a gap has been noted.
    pub heard_at: AtomicTime,
    pub last_gap: AtomicTime,
    this: Weak<Self>,
    events: Arc<dyn Events>,
    created: Time,
    started: OnceLock<Time>,
    closing: watch::Sender<bool>,
    /// Ends the pause before the next attempt to find the nodes.
    hurry: Notify,

    /// Locked before `status`, and before a node's health.
    outbox: Mutex<Outbox>,
    inbox: Mutex<Inbox>,
    log: Mutex<Log>,
    /// Held through a heartbeat, since the log can pass from one node's watcher to another's.
    following: tokio::sync::Mutex<()>,
    /// `log`'s applied position, for those who wait for it.
    applied: watch::Sender<Position>,
    /// That of this process's own last entry.
    appended: Mutex<Position>,
    /// How many heartbeats have begun, and the number of the last that has ended well.
    beats_begun: AtomicU64,
    last_good_beat: AtomicU64,
    open_records: Mutex<BTreeMap<Token, OpenRecord>>,
    /// When each marker was last known to have been made.
    markers: Mutex<foldhash::HashMap<String, u64>>,
    /// How often a node's doubt has ended.
    recoveries: AtomicU64,
    processes: AtomicU32,

    /// It is also sent whenever a node or the outbox changes.
    status: watch::Sender<Status>,
    discovery_failure: Mutex<Option<String>>,
    pub_sub_denial: Mutex<Option<String>>,
    /// What Redis last answered in place of doing as asked, and when.
    refusal: Mutex<Option<(String, Time)>>,
}

/// The pauses between attempts that fail.
#[derive(Default)]
struct Backoff {
    pause: Duration,
    ends: Time,
}

impl Connection {
    pub fn new(topology: Topology, settings: Settings, events: Arc<dyn Events>) -> Arc<Self> {
        let namespace = namespace_scope(&settings.namespace);
        let timeouts = Timeouts {
            request: settings.redis_timeout,
            // Long enough that a slow Redis keeps its connection, and with it the log.
            connection: (settings.redis_timeout * 4).max(Duration::from_secs(2)),
        };
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            this: this.clone(),
            client: Client::new(Arc::new(topology), timeouts, {
                let this = this.clone();
                move || this.upgrade().into_iter().for_each(|it| it.refresh(true))
            }),
            keys: Keys::new(&settings.namespace),
            created: settings.clock.now(),
            settings,
            namespace,
            sender: Token::random(),
            listeners: Listeners::new(),
            versions: Versions::default(),
            clock: Mutex::default(),
            heard_at: AtomicTime::new(Time::MIN),
            last_gap: AtomicTime::new(Time::MIN),
            events,
            started: OnceLock::new(),
            closing: watch::Sender::new(false),
            hurry: Notify::new(),
            outbox: Mutex::new(Outbox::new(namespace)),
            inbox: Mutex::default(),
            log: Mutex::default(),
            following: Default::default(),
            applied: watch::Sender::default(),
            appended: Mutex::default(),
            beats_begun: AtomicU64::new(0),
            last_good_beat: AtomicU64::new(0),
            open_records: Mutex::default(),
            markers: Mutex::default(),
            recoveries: AtomicU64::new(0),
            processes: AtomicU32::new(1),
            sharding: Sharding::default(),
            status: watch::Sender::default(),
            discovery_failure: Mutex::default(),
            pub_sub_denial: Mutex::default(),
            refusal: Mutex::default(),
        })
    }

    pub fn now(&self) -> Time {
        self.settings.clock.now()
    }

    /// The time between two heartbeats.
    pub fn period(&self) -> Duration {
        // Copies are trusted for half of `offline_ttl` at least, and must not lapse between two beats.
        let period = self.settings.heartbeat.min(self.settings.offline_ttl / 4);
        period.max(FASTEST_HEARTBEAT)
    }

    pub fn processes(&self) -> u32 {
        self.processes.load(Relaxed)
    }

    /// Whether calls may use some node. While they may not, none waits for Redis.
    pub fn is_usable(&self) -> bool {
        self.client.any_node(Node::is_up) && !*self.closing.borrow()
    }

    /// Whether the key's node answers, even if slowly.
    pub fn reaches(&self, key: &str) -> bool {
        let answers = |it: &Health| matches!(it, Health::Up | Health::Recovering | Health::Slow(_));
        self.client.node_for(key).is_some_and(|it| it.is(answers))
    }

    /// Whether messages can be sent and heard.
    pub fn has_pub_sub(&self) -> bool {
        locked(self.pub_sub_denial.lock()).is_none()
    }

    /// Sends a call's requests, and notes a refusal for the state.
    pub async fn request(&self, class: Class, requests: Vec<Request>) -> Vec<Reply> {
        let replies = self.client.send(class, requests).await;
        let mut failures = replies.iter().filter_map(|reply| reply.as_ref().err());
        if let Some(refusal) =
            failures.find(|it| !matches!(it.code(), "" | "WRONGTYPE" | "TRYAGAIN"))
        {
            *locked(self.refusal.lock()) = Some((refusal.to_string(), self.now()));
        }
        replies
    }

    /// Sends requests whose replies nobody waits for, before it returns.
    pub fn post(&self, requests: Vec<Request>) {
        if let Some(this) = self.this.upgrade() {
            driver::start(async move { drop(this.client.send(Class::Background, requests).await) });
        }
    }

    /// Sends a message that a script could not, as on servers where pub/sub is sharded.
    pub async fn publish(&self, messages: impl IntoIterator<Item = String>) -> Result<(), String> {
        let publish = |message| Request::command("PUBLISH", &self.keys.channel).arg(message);
        let requests: Vec<_> = messages.into_iter().map(publish).collect();
        if let Some(node) = self
            .log_node()
            .filter(|_| self.has_pub_sub() && !requests.is_empty())
        {
            let replies = self
                .client
                .send_to(&node, Class::Background, requests, 0)
                .await;
            replies.into_iter().try_for_each(|reply| reply.map(drop))?;
        }
        Ok(())
    }

    pub fn invalidate(
        self: &Arc<Self>,
        invalidations: Vec<Invalidation>,
        delete: bool,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.start();
        let receipt = self.enqueue(invalidations.into_iter().map(|invalidation| Queued {
            invalidation,
            delete,
            reason: Reason::New,
        }));
        let connection = self.clone();
        async move {
            let Ok(Err(cause)) = receipt.await else {
                return Ok(());
            };
            let next = match connection.state() {
                RedisState::ShutDown => "it is lost to the others",
                _ => "it will be sent when Redis is back",
            };
            let here = "the invalidation took effect in this process";
            let message = format!("{here} but did not reach Redis ({cause}); {next}");
            Err(Error::new(ErrorKind::Redis, message))
        }
    }

    pub fn close(&self) {
        self.closing.send_replace(true);
    }

    pub async fn closing(&self) {
        let _sender_lives = self.closing.subscribe().wait_for(|it| *it).await.is_ok();
    }

    pub async fn shutdown(self: &Arc<Self>) {
        self.close();
        self.start();
        self.until(|| self.state() == RedisState::ShutDown).await;
    }

    /// Starts to connect, unless that has been done. Returns when it was.
    fn start(self: &Arc<Self>) -> Time {
        *self.started.get_or_init(|| {
            driver::spawn(machine::run(self.clone()));
            self.now()
        })
    }

    /// A script on one key of the log's slot. A proxy routes by the first key, and a cluster may take only one.
    fn script_beside_log(&self, script: &'static Script, key: &str) -> Request {
        let keys = [&*self.keys.log, key];
        Request::script(script, &keys[usize::from(self.client.is_cluster())..])
    }

    /// A new sender for entries of the log. Its first half is this process's, so that it knows its own.
    fn new_sender(&self) -> Token {
        Token(self.sender.0 >> 32 << 32 | Token::random().0 >> 32)
    }

    pub fn log_node(&self) -> Option<Arc<Node>> {
        self.client.node_for(&self.keys.log)
    }

    fn log_health(&self) -> Option<Health> {
        Some(self.log_node()?.health())
    }

    fn hurry_heartbeat(&self) {
        self.log_node().inspect(|node| node.hurry.notify_one());
    }

    fn enqueue(&self, items: impl Iterator<Item = Queued>) -> outbox::Receipt {
        let mut outbox = locked(self.outbox.lock());
        let (receipt, widened) = outbox.push(items);
        if self.state() == RedisState::ShutDown {
            outbox.give_up(u64::MAX, &format!("it is {}", self.state()));
        }
        drop(outbox);
        if let Some(to) = widened {
            let namespace = &*self.settings.namespace;
            tracing::warn!(target: "stampede", namespace, "a million invalidations are waiting for Redis, so they are widened to {to}");
        }
        self.notify();
        receipt
    }

    /// Applies it in this process.
    fn apply(&self, &Invalidation { change, scope, .. }: &Invalidation, is_own: bool) {
        // First, so that a call which begins after the event cannot use the old version.
        self.versions.forget(scope);
        self.events.invalidated(change, scope, is_own);
        self.listeners.wake(scope);
    }

    fn note_gap(&self) {
        self.versions.forget_all();
        self.events.gap();
        // Calls wait for the first connection, so if that is prompt there is no copy from before it.
        let is_late = |started: &Time| *started + self.settings.redis_timeout < self.now();
        if self.heard_at.get() > Time::MIN || self.started.get().is_some_and(is_late) {
            self.last_gap.set(self.now());
        }
    }

    /// Takes the node for slow if `request` takes too long. Renewals wait in the same queue as a check, so
    /// behind a longer one leases would lapse.
    async fn watch_queue<T>(&self, node: &Node, request: impl Future<Output = T>) -> T {
        let limit = self.settings.redis_timeout.max(self.settings.lease / 3);
        let mut request = pin!(request);
        if let Ok(reply) = tokio::time::timeout(limit, &mut request).await {
            return reply;
        }
        node.slow_down(&format!("requests queue for more than {limit:?}"));
        request.await
    }
}

impl Backoff {
    /// It starts again from the shortest if the last attempt held for a while.
    fn next(&mut self, now: Time) -> Duration {
        self.pause = match now < self.ends + SLOWEST_RETRY {
            true => (self.pause * 2).clamp(FIRST_RETRY, SLOWEST_RETRY),
            false => FIRST_RETRY,
        };
        self.ends = now + self.pause;
        self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// The error is the cause.
pub(super) fn parse<T: FromRedisValue>(reply: Reply) -> Result<T, String> {
    T::from_redis_value(reply?).map_err(|error| error.to_string())
}

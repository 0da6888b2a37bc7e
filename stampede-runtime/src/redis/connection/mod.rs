//! The connection's state, which one task owns. `machine.rs` is that task.
//!
//! ```text
//! Connecting -> Recovering -> Up <-> Slow
//!                   ^          |      |
//!                   +------- Down <---+        any -> Closed
//! ```
//!
//! Calls use Redis only while it is `Up`. The log of invalidations is followed in `Recovering` and
//! `Slow` too, so copies stay valid through both.

mod checkpoints;
pub(super) mod control;
mod heartbeat;
mod inbox;
mod listeners;
mod log;
mod machine;
mod outbox;
mod pulse;
mod sender;
mod session;

use std::mem::discriminant;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use redis::FromRedisValue;
use tokio::sync::{Notify, watch};

pub(crate) use self::listeners::Listener;
use self::listeners::Listeners;
use self::log::Log;
use self::outbox::{Outbox, Queued};
pub(super) use self::session::Session;
use self::session::Versions;
use super::Events;
use super::format::{Keys, Position, Reason};
use super::transport::{Class, Failure, RawReply, Reply, Request, Topology};
use crate::base::clock::Time;
use crate::base::digest::{Digest, Token};
use crate::base::driver;
use crate::base::sync::locked;
use crate::model::error::{Error, ErrorKind};
use crate::model::invalidation::{Invalidation, namespace_scope};
use crate::model::observation::RedisState;
use crate::model::settings::Settings;

pub(crate) struct Connection {
    pub settings: Settings,
    pub keys: Keys,
    pub namespace: Digest,
    /// Names this process in messages and in Redis.
    pub sender: Token,
    pub listeners: Listeners,
    pub topology: Topology,
    events: Arc<dyn Events>,
    status: watch::Sender<Status>,
    /// Locked before `status`.
    outbox: Mutex<Outbox>,
    log: Mutex<Log>,
    /// `log`'s applied position, for those who wait for it.
    applied: watch::Sender<Position>,
    pub versions: Versions,
    processes: AtomicU32,
    /// What Redis last answered in place of doing as asked, and when.
    refusal: Mutex<Option<(String, Time)>>,
    outbox_filled: Notify,
    /// Ends the pause before the next heartbeat or attempt to connect.
    hurry: Notify,
    closing: watch::Sender<bool>,
    started: OnceLock<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Connecting,
    /// Redis answers in time, and is being sent the invalidations that it lacks.
    Recovering,
    Up,
    /// A request timed out, and no heartbeat has been answered in time since.
    Slow,
    Down,
    Closed,
}

struct Status {
    phase: Phase,
    session: Option<Arc<Session>>,
    /// As users see it.
    state: RedisState,
    /// How many attempts to connect have ended.
    attempts: u64,
}

impl Connection {
    pub fn new(topology: Topology, settings: Settings, events: Arc<dyn Events>) -> Self {
        let namespace = namespace_scope(&settings.namespace);
        Self {
            keys: Keys::new(&settings.namespace),
            settings,
            namespace,
            sender: Token::random(),
            listeners: Listeners::new(),
            topology,
            events,
            status: watch::Sender::new(Status {
                phase: Phase::Connecting,
                session: None,
                state: RedisState::Connecting,
                attempts: 0,
            }),
            outbox: Mutex::new(Outbox::new(namespace)),
            log: Mutex::default(),
            applied: watch::Sender::default(),
            versions: Versions::default(),
            processes: AtomicU32::new(1),
            refusal: Mutex::default(),
            outbox_filled: Notify::new(),
            hurry: Notify::new(),
            closing: watch::Sender::new(false),
            started: OnceLock::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.settings.clock.now()
    }

    pub fn state(&self) -> RedisState {
        self.status.borrow().state.clone()
    }

    pub fn processes(&self) -> u32 {
        self.processes.load(Relaxed)
    }

    /// The session, if calls may use it. While there is none, no call waits for Redis.
    pub fn session(&self) -> Option<Arc<Session>> {
        let status = self.status.borrow();
        status
            .session
            .clone()
            .filter(|_| status.phase == Phase::Up && !*self.closing.borrow())
    }

    /// The session, even if it is slow, for requests that nobody waits for.
    pub fn any_session(&self) -> Option<Arc<Session>> {
        self.status.borrow().session.clone()
    }

    /// Sends a call's requests, and lets their failures change the state.
    pub async fn request(
        &self,
        session: &Session,
        class: Class,
        requests: Vec<Request>,
    ) -> Vec<RawReply> {
        let replies = session.client.send_raw(class, requests).await;
        match replies.iter().find_map(|reply| reply.as_ref().err()) {
            Some(Failure::Timeout(cause)) if class == Class::Call => self.slow_down(cause),
            Some(failure @ Failure::Refused(cause)) if !failure.is_wrong_type() => {
                *locked(self.refusal.lock()) = Some((cause.clone(), self.now()));
            }
            _ => {}
        }
        replies
    }

    /// Whether every invalidation up to `position` has been applied here, or is within `redis_timeout`.
    pub async fn catch_up_to(&self, position: Position) -> bool {
        let reached = |applied: &Position| {
            applied.epoch == position.epoch && applied.number >= position.number
        };
        let mut applied = self.applied.subscribe();
        if reached(&applied.borrow()) {
            return true;
        }
        self.hurry.notify_one();
        let wait = async { applied.wait_for(reached).await.is_ok() };
        let deadline = self.now() + self.settings.redis_timeout;
        self.settings.clock.until(deadline, wait).await.is_some()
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

    pub async fn first_attempt(self: &Arc<Self>) {
        if self.status.borrow().attempts == 0 {
            let deadline = self.start() + self.settings.redis_timeout;
            let attempt = self.until(|status| status.attempts > 0);
            self.settings.clock.until(deadline, attempt).await;
        }
    }

    pub async fn ready(self: &Arc<Self>) -> Result<(), Error> {
        self.start();
        // An attempt that is under way may have begun before Redis came up; the next one has not.
        let enough = match self.status.borrow().attempts {
            0 => 1,
            attempts => attempts + 2,
        };
        if enough > 1 && self.session().is_none() {
            self.hurry.notify_one();
        }
        self.until(|status| {
            matches!(status.phase, Phase::Up | Phase::Closed) || status.attempts >= enough
        })
        .await;
        match self.state() {
            RedisState::Connected => Ok(()),
            state => Err(Error::new(
                ErrorKind::Redis,
                format_args!("Redis is {state}"),
            )),
        }
    }

    pub fn close(&self) {
        self.closing.send_replace(true);
    }

    pub async fn closing(&self) {
        let _sender_lives = self
            .closing
            .subscribe()
            .wait_for(|closing| *closing)
            .await
            .is_ok();
    }

    pub async fn shutdown(self: &Arc<Self>) {
        self.close();
        self.start();
        self.until(|status| status.phase == Phase::Closed).await;
    }

    /// Starts to connect, unless that has been done. Returns when it was.
    fn start(self: &Arc<Self>) -> Time {
        *self.started.get_or_init(|| {
            driver::spawn(machine::run(self.clone()));
            self.now()
        })
    }

    async fn until(&self, test: impl FnMut(&Status) -> bool) {
        let _sender_lives = self.status.subscribe().wait_for(test).await.is_ok();
    }

    fn phase(&self) -> Phase {
        self.status.borrow().phase
    }

    fn enqueue(&self, items: impl Iterator<Item = Queued>) -> outbox::Receipt {
        let mut outbox = locked(self.outbox.lock());
        let (receipt, widened) = outbox.push(items);
        if matches!(self.phase(), Phase::Slow | Phase::Down | Phase::Closed) {
            outbox.give_up(&format!("it is {}", self.state()));
        }
        drop(outbox);
        if let Some(to) = widened {
            let namespace = &*self.settings.namespace;
            tracing::warn!(target: "stampede", namespace, "a million invalidations are waiting for Redis, so they are widened to {to}");
        }
        self.outbox_filled.notify_one();
        receipt
    }

    /// Opens the circuit breaker.
    fn slow_down(&self, cause: &str) {
        self.transition(|phase, _| {
            matches!(phase, Phase::Up | Phase::Recovering)
                .then(|| (Phase::Slow, Some(RedisState::Down(cause.to_owned()))))
        });
        self.hurry.notify_one();
    }

    /// Changes the phase, and the state that users see, if `next` says so. A new kind of state is logged.
    fn transition(&self, next: impl FnOnce(Phase, &Outbox) -> Option<(Phase, Option<RedisState>)>) {
        let mut outbox = locked(self.outbox.lock());
        let (before, last) = (self.phase(), self.state());
        let Some((phase, state)) = next(before, &outbox) else {
            return;
        };
        let state = state.unwrap_or_else(|| last.clone());
        if (phase, &state) == (before, &last) && phase == Phase::Up {
            return;
        }
        let news = (discriminant(&last) != discriminant(&state)).then(|| state.clone());
        // Logged first, so that whoever sees the state also finds it in the log.
        let namespace = &*self.settings.namespace;
        match &news {
            None => {}
            Some(state @ (RedisState::Connected | RedisState::ShutDown)) => {
                tracing::info!(target: "stampede", namespace, "Redis is {state}");
            }
            Some(state) => tracing::warn!(target: "stampede", namespace, "Redis is {state}"),
        }
        self.status.send_modify(|status| {
            status.attempts += u64::from(phase != Phase::Recovering);
            (status.phase, status.state) = (phase, state);
            status
                .session
                .take_if(|_| matches!(phase, Phase::Down | Phase::Closed));
        });
        // Only now, or a sender who is told of the failure could still read the old value from Redis.
        if matches!(phase, Phase::Slow | Phase::Down | Phase::Closed) {
            outbox.give_up(&format!("it is {}", self.state()));
        }
        drop(outbox);
        if phase != before {
            self.listeners.wake_all();
        }
    }

    /// Applies it in this process.
    fn apply(&self, &Invalidation { change, scope, .. }: &Invalidation) {
        // First, so that a call which begins after the event cannot use the old version.
        self.versions.forget(scope);
        self.events.invalidated(change, scope);
        self.listeners.wake(scope);
    }
}

/// The error is the cause.
fn parse<T: FromRedisValue>(reply: Reply) -> Result<T, String> {
    let value = reply.map_err(|failure| failure.to_string())?;
    T::from_redis_value(value).map_err(|error| error.to_string())
}

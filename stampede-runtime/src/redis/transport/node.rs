//! One primary: its sockets and its health. A fault here keeps calls from this node's keys, and no others.
//!
//! ```text
//! Connecting -> Recovering -> Up <-> Slow
//!                   ^          |      |
//!                   +------- Down <---+
//! ```
//!
//! Requests make its health worse as they fail. Only its watcher, in `connection`, makes it better.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, watch};

use super::dial::{Dialer, ServerAddress};
use super::request::{Class, Failure, Reply, Request, Timeouts};
use super::socket::{Answers, Socket};
use super::subscription::Subscription;
use crate::base::sync::locked;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Connecting,
    /// It answers in time, and is being sent the invalidations that it lacks.
    Recovering,
    Up,
    /// A request timed out, and no check has been answered in time since.
    Slow(String),
    Down(String),
    /// It is no primary any more, or the cache has closed.
    Retired,
}

/// What all nodes of a client have in common.
pub(super) struct Context {
    pub dialer: Arc<Dialer>,
    pub timeouts: Timeouts,
    pub on_change: Box<dyn Fn() + Send + Sync>,
}

pub(crate) struct Node {
    pub(super) address: ServerAddress,
    context: Arc<Context>,
    health: watch::Sender<Health>,
    /// It may lack deletions that this process knows of.
    in_doubt: AtomicBool,
    /// The main one and that for large values. Each is opened when it is first needed.
    sockets: [Mutex<Option<Arc<Socket>>>; 2],
    /// Ends the pause before its next check.
    pub hurry: Notify,
}

impl Health {
    /// Why calls cannot use it, if it has failed.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Slow(cause) | Self::Down(cause) => Some(cause),
            _ => None,
        }
    }
}

impl Node {
    pub(super) fn new(context: &Arc<Context>, address: ServerAddress, health: Health) -> Arc<Self> {
        Arc::new(Self {
            address,
            context: context.clone(),
            in_doubt: AtomicBool::new(health != Health::Up),
            health: watch::Sender::new(health),
            sockets: Default::default(),
            hurry: Notify::new(),
        })
    }

    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    pub fn is(&self, test: impl FnOnce(&Health) -> bool) -> bool {
        test(&self.health.borrow())
    }

    pub fn is_up(&self) -> bool {
        self.is(|health| *health == Health::Up)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt.load(Relaxed)
    }

    /// Call it as the deletions that it may lack are queued.
    pub fn clear_doubt(&self) {
        self.in_doubt.store(false, Relaxed);
    }

    /// Changes its health if `next` says so. It does not tell the client's owner.
    pub fn update(&self, next: impl FnOnce(&Health) -> Option<Health>) -> bool {
        self.health.send_if_modified(|health| {
            let next = next(health).filter(|next| *health != Health::Retired && next != health);
            next.map(|next| *health = next).is_some()
        })
    }

    pub fn slow_down(&self, cause: &str) {
        let is_used = |it: &Health| matches!(it, Health::Up | Health::Recovering);
        if self.update(|health| is_used(health).then(|| Health::Slow(cause.to_owned()))) {
            (self.context.on_change)();
            self.hurry.notify_one();
        }
    }

    pub fn fail(&self, cause: &str) {
        self.in_doubt.store(true, Relaxed);
        if self.update(|_| Some(Health::Down(cause.to_owned()))) {
            (self.context.on_change)();
        }
    }

    /// Its sockets close once what was sent has been answered.
    pub(super) fn retire(&self) {
        self.update(|_| Some(Health::Retired));
        (self.sockets.iter()).for_each(|socket| drop(locked(socket.lock()).take()));
    }

    pub async fn until(&self, test: impl FnMut(&Health) -> bool) {
        let _sender_lives = self.health.subscribe().wait_for(test).await.is_ok();
    }

    /// Resolves when its main socket is dead, with the cause.
    pub async fn closed(&self) -> String {
        let socket = self.socket(Class::Call);
        socket.monitor().closed.wait().await.clone()
    }

    /// Resolves when a call would fail, with the cause.
    pub async fn silence(&self) -> String {
        let socket = self.socket(Class::Call);
        socket.monitor().failure(true).await.to_string()
    }

    /// Lets the next request open a main socket if that is dead, and says so. The server may then be another.
    pub fn reconnect(&self) -> bool {
        let [main, bulk] = &self.sockets;
        let cause = locked(main.lock())
            .as_ref()
            .and_then(|it| it.monitor().closed.get().cloned());
        if let Some(cause) = &cause {
            self.fail(cause);
            locked(main.lock()).take();
            locked(bulk.lock()).take();
        }
        cause.is_some()
    }

    pub async fn subscribe(&self, channel: &str) -> Result<Subscription, String> {
        let Context {
            dialer, timeouts, ..
        } = &*self.context;
        Subscription::open(dialer, &self.address, *timeouts, channel).await
    }

    /// It follows no redirection.
    pub async fn ask(&self, class: Class, request: Request) -> Reply {
        self.send(class, vec![request]).await.0.remove(0)
    }

    pub(super) async fn send(&self, class: Class, requests: Vec<Request>) -> Answers {
        let refusal = match (&*self.health.borrow(), class) {
            (Health::Up, _) => None,
            (Health::Retired, _) => Some("it is no longer used".to_owned()),
            (_, Class::Background) => None,
            (health, Class::Deletion) => health.cause().map(str::to_owned),
            (health, _) => Some(health.cause().unwrap_or("it is connecting").to_owned()),
        };
        if let Some(cause) = refusal {
            self.in_doubt.fetch_or(class == Class::Deletion, Relaxed);
            return (
                vec![Err(Failure::Disconnected(cause)); requests.len()],
                Vec::new(),
            );
        }
        let socket = self.socket(class);
        let (mut replies, redirected) = socket.send(class, requests).await;
        for failure in replies.iter_mut().filter_map(|reply| reply.as_mut().err()) {
            self.note_failure(class, failure, &socket);
        }
        (replies, redirected)
    }

    fn note_failure(&self, class: Class, failure: &mut Failure, socket: &Socket) {
        match (failure.code(), &*failure, class) {
            ("MOVED" | "ASK", ..) => {}
            // A new connection may reach another server, or have a new login.
            ("READONLY" | "MASTERDOWN" | "NOAUTH", ..) => {
                *failure = Failure::Disconnected(socket.monitor().close(&*failure));
                self.fail(&failure.to_string());
            }
            ("LOADING" | "CLUSTERDOWN", ..) => {
                *failure = Failure::Disconnected(format!("{}: {failure}", self.address));
                self.fail(&failure.to_string());
            }
            (_, Failure::Timeout(cause), Class::Call | Class::Deletion) => {
                self.in_doubt.fetch_or(class == Class::Deletion, Relaxed);
                self.slow_down(cause);
            }
            (_, _, Class::Deletion) => self.fail(&failure.to_string()),
            _ => {}
        }
    }

    fn socket(&self, class: Class) -> Arc<Socket> {
        let Context {
            dialer, timeouts, ..
        } = &*self.context;
        let mut socket = locked(self.sockets[usize::from(class == Class::Bulk)].lock());
        socket.take_if(|socket| class == Class::Bulk && socket.is_dead());
        let open = || Socket::open(dialer, &self.address, *timeouts);
        socket.get_or_insert_with(open).clone()
    }
}

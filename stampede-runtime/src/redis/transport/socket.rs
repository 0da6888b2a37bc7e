//! One multiplexed connection of redis-rs, from its login to its death.
//!
//! A task on the library's thread polls it. But a sender who finds it idle polls it too, so that the request
//! is written at once: that saves a hop between threads, and a lock's release leaves before its process exits.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Pipeline, RedisConnectionInfo, RedisError};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::coop::unconstrained;

use super::credentials::without_arguments;
use super::dial::{Dialer, ServerAddress};
use super::request::{Class, Failure, Reply, Request, Script, Timeouts, words};
use super::silence::Monitor;
use crate::base::driver;
use crate::base::sync::locked;

pub(super) const CLOSED: &str = "the connection was closed";

thread_local! {
    /// This thread is about to poll the connection, so its task need not be woken.
    static WILL_POLL: Cell<bool> = const { Cell::new(false) };
}

/// Dropping it closes the connection.
pub(super) struct Socket(Arc<Core>);

struct Core {
    monitor: Arc<Monitor>,
    /// `None` if it died before the login had succeeded.
    opened: SetOnce<Option<MultiplexedConnection>>,
    /// The future that does its I/O.
    io: Mutex<Option<BoxFuture<'static, ()>>>,
    task: AtomicWaker,
    /// The scripts whose source has been sent.
    scripts: Mutex<Vec<&'static Script>>,
}

/// The replies, and a copy of each request that was sent to the wrong node, with its index.
pub(super) type Answers = (Vec<Reply>, Vec<(usize, Request)>);

impl Socket {
    /// Begins to connect. Requests that are sent meanwhile wait for the login.
    pub fn open(dialer: &Arc<Dialer>, address: &ServerAddress, timeouts: Timeouts) -> Arc<Self> {
        let core = Arc::new(Core {
            monitor: Monitor::new(address, timeouts),
            opened: SetOnce::new(),
            io: Mutex::default(),
            task: AtomicWaker::new(),
            scripts: Mutex::default(),
        });
        let (socket, dialer) = (Self(core.clone()), dialer.clone());
        driver::spawn(async move {
            let Self(core) = &socket;
            let cause = tokio::select! {
                biased;
                _ = core.monitor.closed.wait() => return,
                // Reading comes first, so that bytes that have arrived are never taken for silence.
                () = poll_fn(|task| {
                    core.task.register(task.waker());
                    core.poll_io()
                }) => CLOSED.to_owned(),
                Err(cause) = core.connect(&dialer) => cause,
                cause = core.watch() => cause,
            };
            core.monitor.close(cause);
        });
        Arc::new(Self(core))
    }

    pub fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }

    pub fn is_dead(&self) -> bool {
        self.monitor().closed.initialized()
    }

    pub async fn ask(&self, class: Class, request: Request) -> Reply {
        self.send(class, vec![request]).await.0.remove(0)
    }

    /// Requests keep their order, unless the server has to be sent a script again.
    pub async fn send(&self, class: Class, requests: Vec<Request>) -> Answers {
        let (pipeline, scripts) = self.pack(requests);
        let mut replies = self.exchange(class, &pipeline).await;
        let (mut again, mut redirected) = (Vec::new(), Vec::new());
        for (index, (command, script)) in pipeline.cmd_iter().zip(scripts).enumerate() {
            let list = match replies[index].as_ref().map_err(Failure::code) {
                Err("NOSCRIPT") => &mut again,
                Err("MOVED" | "ASK") => &mut redirected,
                _ => continue,
            };
            let command = command.clone();
            list.push((index, Request { command, script }.with_source()));
        }
        if !again.is_empty() {
            let (indices, requests): (Vec<_>, _) = again.into_iter().unzip();
            let (more, moved) = Box::pin(self.send(class, requests)).await;
            (indices.iter().zip(more)).for_each(|(&index, reply)| replies[index] = reply);
            redirected.extend(
                moved
                    .into_iter()
                    .map(|(at, request)| (indices[at], request)),
            );
        }
        (replies, redirected)
    }

    fn pack(&self, requests: Vec<Request>) -> (Pipeline, Vec<Option<&'static Script>>) {
        let scripts = requests.iter().map(|request| request.script).collect();
        let mut pipeline = Pipeline::with_capacity(requests.len());
        for mut request in requests {
            if let Some(script) = request.script {
                let mut sent = locked(self.0.scripts.lock());
                if !sent.iter().any(|&sent| std::ptr::eq(sent, script)) {
                    sent.push(script);
                    request = request.with_source();
                }
            }
            pipeline.add_command(request.command);
        }
        (pipeline, scripts)
    }

    async fn exchange(&self, class: Class, pipeline: &Pipeline) -> Vec<Reply> {
        let (core, monitor) = (&self.0, self.monitor());
        let bytes = pipeline.cmd_iter().flat_map(words).map(<[u8]>::len);
        let owed = monitor.expect_reply(if class == Class::Bulk { bytes.sum() } else { 0 });
        let values = async {
            let mut connection = core.opened.wait().await.clone().ok_or(CLOSED)?;
            let mut values = pin!(connection.send_packed_commands(pipeline, 0, pipeline.len()));
            // Behind other requests, calls are left to the task, which writes many at a time.
            if owed.is_first || class == Class::Background {
                WILL_POLL.set(true);
                let early = unconstrained(&mut values).now_or_never();
                WILL_POLL.set(false);
                if unconstrained(poll_fn(|_| core.poll_io()))
                    .now_or_never()
                    .is_some()
                {
                    monitor.close(CLOSED);
                }
                if let Some(early) = early {
                    return early.map_err(explain);
                }
            }
            values.await.map_err(explain)
        };
        let failure = tokio::select! {
            biased;
            values = values => match values {
                Ok(values) => return values.into_iter().map(Failure::unless_error).collect(),
                Err(cause) => Failure::Disconnected(monitor.close(cause)),
            },
            // A request that is queued just as the connection ends gets no reply at all.
            failure = monitor.failure(class != Class::Background) => failure,
        };
        vec![Err(failure); pipeline.len()]
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.0.monitor.close(CLOSED);
        let _ = self.0.opened.set(None);
        // This fails the requests that wait for replies.
        locked(self.0.io.lock()).take();
    }
}

impl Core {
    /// Ready when the connection has ended.
    fn poll_io(self: &Arc<Self>) -> Poll<()> {
        let (mut io, waker) = (locked(self.io.lock()), Waker::from(self.clone()));
        let poll = |io: &mut BoxFuture<_>| io.poll_unpin(&mut Context::from_waker(&waker));
        let poll = io.as_mut().map_or(Poll::Pending, poll);
        poll.map(|()| *io = None)
    }

    /// Connects and logs in, and logs in again whenever the credentials are renewed.
    async fn connect(&self, dialer: &Dialer) -> Result<(), String> {
        let (stream, login, mut renewals) = dialer.dial(&self.monitor).await?;
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(Semaphore::MAX_PERMITS);
        // The login is ours, since redis-rs leaves the server's reason out of its error.
        let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
        let opened = MultiplexedConnection::new_with_config(&silent, stream, config).await;
        let (mut connection, io) = opened.map_err(explain)?;
        *locked(self.io.lock()) = Some(Box::pin(io));
        self.task.wake();

        let logged_in = connection.clone();
        let mut refusal = async |request: Request| {
            let reply = connection.send_packed_command(&request.command).await;
            let refusal = Failure::unless_error(reply.map_err(explain)?).err();
            let refusal = refusal.map(|it| without_arguments(&it.to_string()).to_owned());
            Ok::<_, String>(refusal.inspect(|_| dialer.login.rejected()))
        };
        // Nothing else is sent before these succeed: it would run as another user, or in database 0.
        let select =
            (dialer.database != 0).then(|| Request::keyless("SELECT").arg(dialer.database));
        for request in [login.map(|it| it.request()), select].into_iter().flatten() {
            if let Some(error) = self.monitor.step(refusal(request)).await? {
                return Err(format!("authentication or SELECT failed: {error}"));
            }
        }
        let _ = self.opened.set(Some(logged_in));
        while let Some(login) = renewals.next().await {
            if let Some(error) = refusal(login.request()).await? {
                tracing::warn!(target: "stampede", %error, "Redis refused the new credentials");
            }
        }
        Ok(())
    }

    /// Connecting has its own time limits.
    async fn watch(&self) -> String {
        loop {
            let cause = self.monitor.watch().await;
            if self.opened.initialized() {
                return cause;
            }
            self.opened.wait().await;
        }
    }
}

impl Wake for Core {
    fn wake(self: Arc<Self>) {
        if !WILL_POLL.get() {
            self.task.wake();
        }
    }
}

pub(super) fn explain(error: RedisError) -> String {
    match error.kind() {
        redis::ErrorKind::Parse => {
            "the reply is not in Redis's protocol: check the port, and `rediss://` for TLS"
                .to_owned()
        }
        _ => without_arguments(&error.to_string()).to_owned(),
    }
}

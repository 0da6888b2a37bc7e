//! One pipelined connection, and the detection of its silence.
//!
//! Senders write from their own thread. One task on the driver connects, reads the replies, writes
//! what senders left, and keeps the socket's only timer.

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{io, mem, ptr};

use redis::Value;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::{SetOnce, mpsc};
use tokio::task::coop::unconstrained;

use super::credentials::without_arguments;
use super::dial::{Dialer, ServerAddress, Stream, closed_by_server};
use super::pipeline::{CLOSED, InFlight, Pipeline};
use super::request::{Class, Failure, Reply, Request, Script, Timeouts};
use super::resp::{self, BUFFER_SIZE, Parser, RawReply};
use crate::base::clock::DriverInstant as Instant;
use crate::base::driver;
use crate::base::sync::locked;

/// The end of a large upload waits in buffers that we cannot see. It gets the time that this many
/// bytes take at 32 Mbit/s.
const MAX_UNSEEN_BYTES: usize = 8 << 20;
const UPLOAD_TIME_PER_BYTE: Duration = Duration::from_nanos(250);

/// Dropping it closes the connection, once what was sent has been answered.
pub(super) struct Socket(Arc<SocketCore>);

/// Who else hears of what happens on a socket.
pub(super) enum Role {
    Standalone,
    Main(Weak<dyn Router>),
    Bulk(Weak<dyn Router>),
    Subscriber(String, mpsc::UnboundedSender<Vec<u8>>),
}

pub(super) trait Router: Send + Sync {
    /// Completes a request that got an error reply, or sends it elsewhere.
    fn refused(self: Arc<Self>, by: &ServerAddress, request: InFlight, error: String);
    fn main_socket_died(&self, cause: &str);
}

struct SocketCore {
    address: ServerAddress,
    timeouts: Timeouts,
    opened: SetOnce<Result<(), String>>,
    state: Mutex<SocketState>,
}

struct SocketState {
    /// `None` until the login has succeeded, and after death.
    stream: Option<Box<dyn Stream>>,
    /// Encoded requests, of which the system has taken the first `written` bytes.
    out: Vec<u8>,
    written: usize,
    in_flight: VecDeque<InFlight>,
    /// The scripts whose source has been sent.
    scripts: Vec<&'static Script>,
    task: Waker,
    /// The last sign of life from the peer.
    progress: Instant,
    /// The last write found the system's buffer full.
    blocked: bool,
    /// Calls have timed out, and there has been no progress since.
    silent: bool,
    /// While the timer is set, a new request need not wake the task.
    timer_set: bool,
    dropped: bool,
    dead: Option<String>,
}

impl Socket {
    /// Begins to connect. Requests that are sent meanwhile wait for the login.
    pub fn open(
        dialer: &Arc<Dialer>,
        address: &ServerAddress,
        timeouts: Timeouts,
        role: Role,
    ) -> Self {
        let shared = Arc::new(SocketCore {
            address: address.clone(),
            timeouts,
            opened: SetOnce::new(),
            state: Mutex::new(SocketState {
                stream: None,
                out: Vec::new(),
                written: 0,
                in_flight: VecDeque::new(),
                scripts: Vec::new(),
                task: Waker::noop().clone(),
                progress: Instant::now(),
                blocked: false,
                silent: false,
                timer_set: false,
                dropped: false,
                dead: None,
            }),
        });
        driver::spawn(shared.clone().run(dialer.clone(), role));
        Self(shared)
    }

    pub async fn opened(&self) -> Result<(), String> {
        self.0.opened.wait().await.clone()
    }

    pub fn send(&self, requests: impl IntoIterator<Item = InFlight>) {
        self.0.send(requests);
    }

    /// Sends before it returns.
    pub fn ask(&self, class: Class, request: Request) -> impl Future<Output = Reply> + use<> {
        self.0.ask(class, request)
    }

    pub fn is_dead(&self) -> bool {
        self.0.state().dead.is_some()
    }

    pub fn kill(&self) {
        self.0.kill(CLOSED.to_owned());
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.dropped = true;
        state.task.wake_by_ref();
    }
}

impl SocketCore {
    fn state(&self) -> MutexGuard<'_, SocketState> {
        locked(self.state.lock())
    }

    fn ask(&self, class: Class, request: Request) -> impl Future<Output = Reply> + use<> {
        let pipeline = Pipeline::new(class, vec![request]);
        self.send(pipeline.start());
        async { pipeline.replies().await.remove(0) }
    }

    fn send(&self, requests: impl IntoIterator<Item = InFlight>) {
        let (now, mut state) = (Instant::now(), self.state());
        // Behind other requests, calls are left to the task, which writes many at a time.
        let mut write_now = state.in_flight.is_empty();
        let mut wake = !state.timer_set;
        let task_will_write = !state.out.is_empty();
        for mut request in requests {
            if let Some(cause) = &state.dead {
                request.complete(Err(Failure::Disconnected(cause.clone())));
                continue;
            }
            write_now |= request.class() == Class::Background;
            if state.silent {
                request.time_out(&self.silence());
            }
            state.enqueue(request, now);
        }
        if write_now {
            // The task meets the same error, and reports it.
            wake |= state.write().is_err();
        } else {
            wake |= !task_will_write;
        }
        if let Some(task) = wake.then(|| state.task.clone()) {
            drop(state);
            task.wake();
        }
    }

    fn silence(&self) -> String {
        let (address, limit) = (&self.address, self.timeouts.request);
        format!("{address}: no answer within {limit:?}")
    }

    fn kill(&self, cause: String) {
        let mut state = self.state();
        let cause = state.dead.get_or_insert(cause).clone();
        (state.stream, state.out) = (None, Vec::new());
        let in_flight = mem::take(&mut state.in_flight);
        state.task.wake_by_ref();
        drop(state);
        for mut request in in_flight {
            request.complete(Err(Failure::Disconnected(cause.clone())));
        }
        let _ = self.opened.set(Err(cause));
    }

    async fn run(self: Arc<Self>, dialer: Arc<Dialer>, role: Role) {
        // Reading comes first, so that bytes that have arrived are never taken for silence.
        let error = tokio::select! {
            biased;
            Err(error) = self.exchange(&dialer, &role) => error,
            error = self.watch() => error,
        };
        let cause = format!("{}: {error}", self.address);
        if let Role::Main(router) = &role
            && let Some(router) = router.upgrade()
        {
            router.main_socket_died(&cause);
        }
        self.kill(cause);
    }

    /// Ends only with an error.
    async fn exchange(&self, dialer: &Dialer, role: &Role) -> io::Result<()> {
        let progress = || self.state().note_progress();
        let mut renewals = dialer.login.renewals();
        let stream = dialer.dial(&self.address, self.timeouts.connection, progress);
        let stream = stream.await?;
        self.state().stream = Some(stream);
        let _ = self.opened.set(Ok(()));

        let log_in_again = async {
            while let Some(login) = renewals.next().await {
                if let Err(Failure::Refused(error)) = self.log_in_again(login, role).await? {
                    let error = without_arguments(&error);
                    tracing::warn!(target: "stampede", %error, "Redis refused the new credentials");
                    dialer.login.rejected();
                }
            }
            pending().await
        };
        let mut parser = Parser::default();
        tokio::select! {
            biased;
            ended = log_in_again => ended,
            ended = poll_fn(|cx| self.poll_io(cx, &mut parser, role)) => ended,
        }
    }

    /// The reply to `AUTH`, or an error if a subscription was lost over it.
    async fn log_in_again(&self, login: Request, role: &Role) -> io::Result<Reply> {
        let Role::Subscriber(channel, _) = role else {
            return Ok(self.ask(Class::Background, login).await);
        };
        // A subscribed connection accepts no `AUTH`. In one write, the three leave no gap.
        let [leave, join] = ["UNSUBSCRIBE", "SUBSCRIBE"].map(|it| Request::command(it, channel));
        let pipeline = Pipeline::new(Class::Background, vec![leave, login, join]);
        self.send(pipeline.start());
        let mut replies = pipeline.replies().await;
        let lost = |failure: Failure| io::Error::other(failure.to_string());
        replies.remove(2).map_err(lost)?;
        Ok(replies.remove(1))
    }

    fn poll_io(&self, cx: &mut Context, parser: &mut Parser, role: &Role) -> Poll<io::Result<()>> {
        // A few reads at a time, so that a large value does not hold up the driver's other tasks.
        for _ in 0..4 {
            let buffer = parser.buffer();
            let mut state = self.state();
            state.task.clone_from(cx.waker());
            let written = state.write();
            let Some(stream) = &mut state.stream else {
                return Poll::Pending;
            };
            // A server that hangs up may have said why, so a failed write is reported last.
            match pin!(stream.read_buf(buffer)).poll(cx)? {
                Poll::Pending => return written.map_or_else(|e| Err(e).into(), |()| Poll::Pending),
                Poll::Ready(0) => return Poll::Ready(Err(closed_by_server())),
                Poll::Ready(_) => state.note_progress(),
            }
            drop(state);
            while let Some(reply) = parser.next()? {
                self.deliver(reply, role)?;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn deliver(&self, reply: RawReply, role: &Role) -> io::Result<()> {
        if let (Role::Subscriber(_, messages), Ok(bytes)) = (role, &reply)
            && let Ok(Value::Array(mut parts)) = resp::decode(bytes)
            && let [Value::BulkString(kind), _, Value::BulkString(payload)] = &mut parts[..]
            && kind == b"message"
        {
            let _ = messages.send(mem::take(payload));
            return Ok(());
        }
        let Some(mut request) = self.state().in_flight.pop_front() else {
            // A server that has too many clients, or is in protected mode, says so unasked.
            let unasked = |_| "a reply to no request".to_owned();
            return Err(io::Error::other(
                reply.map_or_else(|e| e.to_string(), unasked),
            ));
        };
        match (reply, role) {
            (Err(Failure::Refused(error)), _)
                if error.starts_with("NOSCRIPT") && !request.with_source =>
            {
                request.with_source = true;
                self.send([request]);
            }
            (Err(Failure::Refused(error)), Role::Main(router) | Role::Bulk(router)) => {
                match router.upgrade() {
                    Some(router) => router.refused(&self.address, request, error),
                    None => request.complete(Err(Failure::Refused(error))),
                }
            }
            (reply, _) => request.complete(reply),
        }
        Ok(())
    }

    /// Times out calls while the socket is silent, and ends when the socket is to be closed.
    async fn watch(&self) -> io::Error {
        let Timeouts {
            request,
            connection,
        } = self.timeouts;
        // Timers fire late, and `request` is a promise.
        let request = request - request / 16;
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut suspected = None;
        poll_fn(|cx| {
            let mut state = self.state();
            state.task.clone_from(cx.waker());
            if state.dead.is_some() || state.dropped && state.in_flight.is_empty() {
                return Poll::Ready(io::Error::other(CLOSED));
            }
            loop {
                if state.timer_set {
                    ready!(timer.as_mut().poll(cx));
                }
                let Some(oldest) = state.in_flight.front() else {
                    state.timer_set = false;
                    return Poll::Pending;
                };
                let since = oldest.silent_since(state.progress);
                let limit = if state.silent { connection } else { request };
                let now = Instant::now();
                let silence = now.saturating_duration_since(since);
                let wait = if silence < limit {
                    limit - silence
                } else if suspected.replace((since, limit)) != Some((since, limit)) {
                    // This process may have been paused, so the socket gets one more look.
                    ((silence - limit) / 2).max(Duration::from_millis(1))
                } else if !state.silent {
                    state.silent = true;
                    let cause = self.silence();
                    state
                        .in_flight
                        .iter_mut()
                        .for_each(|it| it.time_out(&cause));
                    continue;
                } else if state.stream.is_some() {
                    return Poll::Ready(io::Error::other(format!("no answer within {limit:?}")));
                } else {
                    // Connecting has its own time limits.
                    request
                };
                // No later request or progress can then need the timer sooner.
                let wait = wait.min(request).min(Duration::from_secs(3600));
                timer.as_mut().reset((now + wait).into());
                state.timer_set = true;
            }
        })
        .await
    }
}

impl InFlight {
    fn silent_since(&self, progress: Instant) -> Instant {
        let size = match self.class() {
            Class::Bulk => self.request().encoded.len(),
            Class::Call | Class::Background => 0,
        };
        self.enqueued.max(progress) + UPLOAD_TIME_PER_BYTE * size.min(MAX_UNSEEN_BYTES) as u32
    }
}

impl SocketState {
    fn note_progress(&mut self) {
        (self.progress, self.silent) = (Instant::now(), false);
    }

    fn enqueue(&mut self, mut request: InFlight, now: Instant) {
        if request.asking {
            let asking = Pipeline::new(request.class(), vec![Request::keyless("ASKING")]);
            asking.start().for_each(|it| self.enqueue(it, now));
        }
        if let Some(script) = request.request().script
            && !self.scripts.iter().any(|&sent| ptr::eq(sent, script))
        {
            self.scripts.push(script);
            request.with_source = true;
        }
        resp::encode(&mut self.out, request.request(), request.with_source);
        request.enqueued = now;
        self.in_flight.push_back(request);
    }

    /// Writes as much as the system takes. The task is woken when it takes more.
    fn write(&mut self) -> io::Result<()> {
        let Some(stream) = &mut self.stream else {
            return Ok(());
        };
        if self.out.is_empty() && !self.blocked {
            return Ok(());
        }
        let written_before = self.written;
        let write = poll_fn(|cx| {
            while self.written < self.out.len() {
                match ready!(Pin::new(&mut *stream).poll_write(cx, &self.out[self.written..]))? {
                    0 => return Poll::Ready(Err(closed_by_server())),
                    written => self.written += written,
                }
            }
            Pin::new(&mut *stream).poll_flush(cx)
        });
        // Tokio's budget for the sender's task must not look like a full buffer.
        let flushed = pin!(unconstrained(write)).poll(&mut Context::from_waker(&self.task))?;
        // Room in a buffer that was full shows that the peer is reading.
        if self.blocked && (flushed.is_ready() || self.written > written_before) {
            self.note_progress();
        }
        self.blocked = flushed.is_pending();
        // Bytes are moved only when at least as many have been written.
        if self.written >= self.out.len() / 2 {
            self.out.drain(..mem::take(&mut self.written));
            self.out.shrink_to(BUFFER_SIZE.max(2 * self.out.len()));
        }
        Ok(())
    }
}

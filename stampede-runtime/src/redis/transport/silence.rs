//! Telling a silent server from one whose reply is long. redis-rs can only limit a whole request's time.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{Notify, SetOnce};

use super::dial::{ServerAddress, Stream};
use super::request::{Failure, Timeouts};
use crate::base::clock::{Clock, Time};
use crate::base::sync::locked;

/// The end of a large upload waits in buffers that we cannot see. It gets the time that this many
/// bytes take at 32 Mbit/s.
const MAX_UNSEEN_BYTES: usize = 8 << 20;
const UPLOAD_TIME_PER_BYTE: Duration = Duration::from_nanos(250);

/// What is known of the server behind one socket.
pub(super) struct Monitor {
    pub address: ServerAddress,
    pub timeouts: Timeouts,
    /// Why the socket is dead.
    pub closed: SetOnce<String>,
    state: Mutex<State>,
    became_busy: Notify,
    became_silent_or_closed: Notify,
}

#[derive(Default)]
struct State {
    owed: usize,
    /// The last sign of life, or when the server began to owe a reply.
    since: Time,
    upload_time: Duration,
    /// Calls have timed out, and there has been no sign of life since.
    is_silent: bool,
}

/// The server owes a reply for as long as this lives.
pub(super) struct OwedReply<'a> {
    monitor: &'a Monitor,
    pub is_first: bool,
}

/// A stream that tells its monitor of progress and of its end.
pub(super) struct Monitored {
    stream: Box<dyn Stream>,
    monitor: Arc<Monitor>,
    has_written: bool,
    was_full: bool,
}

impl Monitor {
    pub fn new(address: &ServerAddress, timeouts: Timeouts) -> Arc<Self> {
        Arc::new(Self {
            address: address.clone(),
            timeouts,
            closed: SetOnce::new(),
            state: Mutex::default(),
            became_busy: Notify::new(),
            became_silent_or_closed: Notify::new(),
        })
    }

    pub fn wrap(self: &Arc<Self>, stream: Box<dyn Stream>) -> Monitored {
        Monitored {
            stream,
            monitor: self.clone(),
            has_written: false,
            was_full: false,
        }
    }

    pub fn expect_reply(&self, upload: usize) -> OwedReply<'_> {
        let mut state = locked(self.state.lock());
        let is_first = state.owed == 0;
        if is_first && !state.is_silent {
            (state.since, state.upload_time) = (Clock::System.now(), Duration::ZERO);
            self.became_busy.notify_one();
        }
        let upload_time = UPLOAD_TIME_PER_BYTE * upload.min(MAX_UNSEEN_BYTES) as u32;
        (state.owed, state.upload_time) = (state.owed + 1, state.upload_time.max(upload_time));
        OwedReply {
            monitor: self,
            is_first,
        }
    }

    /// One step of connecting, which has a time limit of its own. The error is the cause.
    pub async fn step<T, E: ToString>(
        &self,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, String> {
        let limit = self.timeouts.connection;
        let done = tokio::time::timeout(limit, step).await;
        let done = done.map_err(|_| format!("no answer within {limit:?}"))?;
        self.note_progress();
        done.map_err(|error| error.to_string())
    }

    fn note_progress(&self) {
        let mut state = locked(self.state.lock());
        (state.since, state.is_silent) = (Clock::System.now(), false);
    }

    /// Returns the first cause that it was given.
    pub fn close(&self, cause: impl std::fmt::Display) -> String {
        let _ = self.closed.set(format!("{}: {cause}", self.address));
        self.became_silent_or_closed.notify_waiters();
        self.closed.get().cloned().unwrap_or_default()
    }

    /// Resolves when the socket is dead or, with `times_out`, silent. That needs [`watch`](Self::watch) to run.
    pub async fn failure(&self, times_out: bool) -> Failure {
        loop {
            let changed = self.became_silent_or_closed.notified();
            if let Some(cause) = self.closed.get() {
                return Failure::Disconnected(cause.clone());
            } else if times_out && locked(self.state.lock()).is_silent {
                let (address, limit) = (&self.address, self.timeouts.request);
                return Failure::Timeout(format!("{address}: no answer within {limit:?}"));
            }
            changed.await;
        }
    }

    /// Keeps the socket's only timer. It resolves when the socket is to be given up, with the cause.
    pub async fn watch(&self) -> String {
        let (clock, timeouts) = (Clock::System, self.timeouts);
        // Timers fire late, and `request` is a promise.
        let request = timeouts.request - timeouts.request / 16;
        let look = || {
            let state = locked(self.state.lock());
            let limit = if state.is_silent {
                timeouts.connection
            } else {
                request
            };
            let due = state.since + state.upload_time + limit;
            (due, state.is_silent, state.owed > 0)
        };
        loop {
            let (now, seen @ (due, is_silent, is_owed)) = (clock.now(), look());
            if now < due {
                // No later request or progress can then need the timer sooner.
                clock.sleep(due.since(now).min(request)).await;
            } else if !is_owed && !is_silent {
                self.became_busy.notified().await;
            } else {
                // This process may have been paused, so the socket gets one more look.
                let overdue = now.since(due) / 2;
                clock.sleep(overdue.max(Duration::from_millis(1))).await;
                match look() == seen {
                    true if is_silent => {
                        return format!("no answer within {:?}", timeouts.connection);
                    }
                    true => {
                        locked(self.state.lock()).is_silent = true;
                        self.became_silent_or_closed.notify_waiters();
                    }
                    false => {}
                }
            }
        }
    }
}

impl Drop for OwedReply<'_> {
    fn drop(&mut self) {
        locked(self.monitor.state.lock()).owed -= 1;
    }
}

impl Monitored {
    /// Room in a buffer that was full shows that the server is reading.
    fn note_write<T>(&mut self, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if std::mem::replace(&mut self.was_full, poll.is_pending()) && poll.is_ready() {
            self.monitor.note_progress();
        }
        poll
    }
}

impl AsyncRead for Monitored {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(task, buffer));
        match (&result, &buffer.filled()[before..]) {
            (Err(error), _) => drop(self.monitor.close(error)),
            (_, []) => drop(self.monitor.close("the server closed the connection")),
            // A server that has too many clients, or is in protected mode, says so unasked.
            (_, [b'-', error @ ..]) if !self.has_written => {
                self.monitor.close(String::from_utf8_lossy(error).trim());
            }
            _ => self.monitor.note_progress(),
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Monitored {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.has_written = true;
        let poll = Pin::new(&mut self.stream).poll_write(task, bytes);
        self.note_write(poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(task);
        self.note_write(poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

//! The operating system of the simulated processes: their clock, their sockets and their scheduler.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use stampede::__simulation::{Connecting, Environment, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::TcpStream;

use super::recorder;
use crate::history::ProcessId;
use crate::plan::Millis;

/// The payload of a panic that the plan asked for.
pub struct PlannedPanic;

thread_local! {
    static IS_KILLING: Cell<bool> = const { Cell::new(false) };
    static NOW: Cell<Millis> = const { Cell::new(0) };
    /// The process whose task is being polled. There is none while a dead one's tasks are dropped.
    static RUNNING: Cell<Option<ProcessId>> = const { Cell::new(None) };
    /// The connections of the process that is being killed.
    static ABANDONED: RefCell<Vec<TcpStream>> = const { RefCell::new(Vec::new()) };
    /// Each frozen process's index, with its tasks that are ready to run.
    static FROZEN: RefCell<Vec<(usize, Vec<Waker>)>> = const { RefCell::new(Vec::new()) };
}

pub fn reset() {
    let environment = Environment {
        now: clock,
        connect,
        supervise: |task| match running() {
            Some(process) => supervise(process, task),
            None => Box::pin(async {}),
        },
    };
    environment.install();
    NOW.set(0);
    FROZEN.take();
}

/// Runs `kill`, which drops processes, and then closes their connections in a set order. Their peers learn
/// of it when they next write to them.
pub fn killing(kill: impl FnOnce()) {
    IS_KILLING.set(true);
    kill();
    IS_KILLING.set(false);
    ABANDONED.take();
}

pub fn now() -> Millis {
    NOW.get()
}

pub fn set_time(now: Millis) {
    NOW.set(now);
}

pub fn running() -> Option<ProcessId> {
    RUNNING.get()
}

pub fn freeze(process: usize) {
    FROZEN.with_borrow_mut(|frozen| frozen.push((process, Vec::new())));
}

pub fn thaw(process: usize) {
    let thawed = FROZEN.with_borrow_mut(|frozen| {
        let place = frozen.iter().position(|(index, _)| *index == process)?;
        Some(frozen.remove(place).1)
    });
    thawed.into_iter().flatten().for_each(Waker::wake);
}

/// Starts a task in the process.
pub fn spawn(process: ProcessId, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(supervise(process, Box::pin(task)));
}

/// Runs `work` as the process.
pub fn enter<T>(process: ProcessId, work: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(Some(process));
    let output = work();
    RUNNING.set(outer);
    output
}

fn supervise(process: ProcessId, mut task: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
    Box::pin(poll_fn(move |context| {
        let is_frozen = FROZEN.with_borrow_mut(|frozen| {
            let entry = frozen.iter_mut().find(|(index, _)| *index == process.index);
            entry.map(|(_, ready)| ready.push(context.waker().clone()))
        });
        if is_frozen.is_some() {
            return Poll::Pending;
        }
        // Threads run tasks in no set order, so some go to the back of the queue.
        if fastrand::u8(..8) == 0 {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let poll = enter(process, || {
            catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(context)))
        });
        poll.unwrap_or_else(|panic| {
            note_panic(&*panic);
            Poll::Ready(())
        })
    }))
}

fn note_panic(panic: &(dyn Any + Send)) {
    if !panic.is::<PlannedPanic>() {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
        recorder::edit(|history| history.panics.push((now(), text.to_owned())));
    }
}

/// Each process's clock has a start of its own.
fn clock() -> Duration {
    Duration::from_millis(now() + running().map_or(0, |it| 1_234_567 * it.index as u64))
}

fn connect(host: String, port: u16) -> Connecting {
    Box::pin(async move {
        Ok(Box::new(Socket(Some(TcpStream::connect((host, port)).await?))) as Box<dyn Stream>)
    })
}

/// A connection on which a killed process sends nothing, whatever its destructors try.
struct Socket(Option<TcpStream>);

impl Socket {
    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.0.as_mut().expect("it is not dropped"))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Tokio drops a dead process's tasks in no set order, so closing now would not repeat.
        if IS_KILLING.get() {
            ABANDONED.with_borrow_mut(|streams| streams.extend(self.0.take()));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match IS_KILLING.get() {
            false => self.stream().poll_write(context, bytes),
            true => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}

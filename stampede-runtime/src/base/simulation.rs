//! What the simulator puts in place of the operating system. It is compiled only under
//! `--cfg stampede_simulation`.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

/// A simulated connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection that is being opened.
pub type Connecting = BoxFuture<'static, io::Result<Box<dyn Stream>>>;

/// Each function acts for the simulated process that calls it.
pub struct Environment {
    /// Reads the monotonic clock.
    pub now: fn() -> Duration,
    /// Connects to a host and a port.
    pub connect: fn(String, u16) -> Connecting,
    /// Makes a new task a part of the process.
    pub supervise: fn(BoxFuture<'static, ()>) -> BoxFuture<'static, ()>,
}

static ENVIRONMENT: OnceLock<Environment> = OnceLock::new();

impl Environment {
    /// Call it before building a cache. Only the first call counts.
    pub fn install(self) {
        ENVIRONMENT.get_or_init(|| self);
    }
}

pub(crate) fn environment() -> &'static Environment {
    ENVIRONMENT.get().expect("the simulator has installed one")
}

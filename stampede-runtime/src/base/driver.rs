//! The runtime that owns every cache's own connections, timers and upkeep.
//!
//! It has one thread, started on first use. Because nothing that a cache needs lives on a caller's
//! runtime, a cache outlives any of them, and a caller's busy runtime cannot delay a lock's
//! renewal. It runs a user's body only for a background load called outside any tokio runtime, and
//! a panic there ends only that task.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

#[cfg(not(stampede_simulation))]
pub(crate) fn handle() -> Cow<'static, Handle> {
    static DRIVER: std::sync::LazyLock<Handle> = std::sync::LazyLock::new(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.expect("the system refused stampede a runtime");
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("stampede".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))
            .expect("the system refused stampede a thread");
        handle
    });
    Cow::Borrowed(&DRIVER)
}

/// A simulated process has one runtime.
#[cfg(stampede_simulation)]
pub(crate) fn handle() -> Cow<'static, Handle> {
    Cow::Owned(Handle::current())
}

/// The caller's, or under an executor other than tokio, the library's own.
pub(crate) fn callers_runtime() -> Handle {
    Handle::try_current().unwrap_or_else(|_| handle().into_owned())
}

/// Starts a task on the caller's runtime. The receiver gets its output or its panic.
pub(crate) fn spawn_here<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> oneshot::Receiver<std::thread::Result<T>> {
    let (sender, output) = oneshot::channel();
    let task = AssertUnwindSafe(task).catch_unwind();
    let report = |output| {
        // A panic that nobody is left to hear of is the task's own.
        if let Err(Err(panic)) = sender.send(output) {
            std::panic::resume_unwind(panic);
        }
    };
    spawn_on(&callers_runtime(), task.map(report));
    output
}

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    spawn_on(&handle(), task);
}

/// As [`spawn`], but its first poll is made here, so that what it sends leaves before this returns.
#[cfg(feature = "redis")]
pub(crate) fn start(task: impl Future<Output = ()> + Send + 'static) {
    let mut task = Box::pin(task);
    if tokio::task::coop::unconstrained(&mut task)
        .now_or_never()
        .is_none()
    {
        spawn(task);
    }
}

/// Every task of the library starts here, so that the simulator can freeze it with its process.
pub(crate) fn spawn_on(runtime: &Handle, task: impl Future<Output = ()> + Send + 'static) {
    #[cfg(stampede_simulation)]
    let task = (super::simulation::environment().supervise)(Box::pin(task));
    runtime.spawn(task);
}

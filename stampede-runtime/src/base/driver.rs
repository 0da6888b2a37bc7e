//! The runtime that owns every cache's own connections, timers and upkeep.
//!
//! It has one thread, started on first use. Because nothing that a cache needs lives on a caller's
//! runtime, a cache outlives any of them, and a caller's busy runtime cannot delay a lock's
//! renewal. It runs a user's body only for a background load called outside any tokio runtime, and
//! a panic there ends only that task.

use std::borrow::Cow;

use tokio::runtime::Handle;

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

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    spawn_on(&handle(), task);
}

/// Every task of the library starts here, so that the simulator can freeze it with its process.
pub(crate) fn spawn_on(runtime: &Handle, task: impl Future<Output = ()> + Send + 'static) {
    #[cfg(stampede_simulation)]
    let task = (super::simulation::environment().supervise)(Box::pin(task));
    runtime.spawn(task);
}

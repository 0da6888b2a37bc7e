//! Real Redis servers, a faulty network and child processes, for tests and benchmarks.
//!
//! Everything listens on loopback, and stops when it is dropped or the test's process dies.

mod cluster;
mod logs;
mod process;
mod proxy;
mod sentinel;
mod server;
mod twemproxy;
mod wait;

pub use cluster::Cluster;
pub use logs::logs;
pub use process::{Process, Worker, pause_this_process, worker_input};
pub use proxy::Proxy;
pub use sentinel::Sentinels;
pub use server::{Server, free_port};
pub use twemproxy::Twemproxy;
pub use wait::{LONG_LEASE, PATIENT, SOON, block_until, eventually};

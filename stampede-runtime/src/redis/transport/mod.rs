//! Requests to Redis and their replies, over one server, a cluster or a sentinel's primary.
//!
//! redis-rs speaks the protocol and runs each connection. Nothing here knows what the cache stores. Sockets
//! and timers belong to the driver's runtime, so the futures can be awaited on any other. No error holds a password.

mod client;
mod cluster;
mod credentials;
mod dial;
mod node;
mod request;
mod sentinel;
mod silence;
mod socket;
mod subscription;
mod target;
#[cfg(feature = "tls")]
mod tls;
mod topology;
mod url;

pub(crate) use client::Client;
pub(crate) use credentials::CredentialSource;
pub use credentials::Credentials;
pub(crate) use node::{Health, Node};
pub(crate) use request::{Class, Failure, Reply, Request, Script, Timeouts};
pub(crate) use subscription::Subscription;
pub(crate) use target::{Servers, Target};
pub(crate) use topology::Topology;

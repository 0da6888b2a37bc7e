//! A model of Redis: one server or a cluster, with the commands that the library sends.
//!
//! It does no I/O and reads no clock. `tests/model.rs` holds it to a real server.

mod cluster;
mod keyspace;
mod node;
mod resp;
mod scripts;

pub use self::cluster::{Servers, slot};
pub use self::keyspace::Keyspace;
pub use self::node::{Node, Refusal};
pub use self::resp::{Command, Reply, take_command};

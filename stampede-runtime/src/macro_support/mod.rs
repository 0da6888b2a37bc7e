//! What only the attribute's output needs: probes that read a function's types, and traits that
//! turn a missing bound into an error that names the fix.
//!
//! A probe is a type with a method for the special case, which dereferences to a type with a
//! method of the same name for every other case. Method lookup takes the first whose `impl`
//! applies, so it sees through aliases.

pub(crate) mod attribute;
mod background;
mod batches;
mod codecs;
mod comparers;
mod errors;
mod inner_errors;
mod key_parts;
mod migrations;
mod negative;
mod returns;
mod types;

pub use crate::api::batch::should_yield;
pub use background::{Owned, SendFuture, owned, owned_option, send_future};
pub use batches::{BatchReturn, ItemList, MapProbe, OneValue, in_turns, reuse};
pub use key_parts::{KeyPart, KeyReceiver, PathProbe, SerializedPart};
pub use returns::Returns;
pub use tokio::task::yield_now;
pub use types::{attempt, lookup, never, tag_names};

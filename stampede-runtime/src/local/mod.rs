//! The tier inside the process: copies of values, and the invalidations that end them.

mod eviction;
mod invalidations;
mod item;
mod key;
mod memory;

pub(crate) use self::invalidations::{Invalidations, Rivals, Scopes};
pub(crate) use self::item::{CachedItem, NewItem, Rank};
pub(crate) use self::key::MapKey;
pub(crate) use self::memory::Memory;

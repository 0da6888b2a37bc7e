//! What calls do in Redis. Each operation takes a set of entries, and sends one pipeline to each node.
//!
//! Every script touches the keys of one slot, so one protocol serves a single server, a cluster and a
//! sharding proxy.

mod commit;
mod dependencies;
mod get_or_lock;
mod locks;
mod permits;
mod read;
mod sweep;
mod versions;

use std::sync::atomic::Ordering::Relaxed;

use redis::FromRedisValue;

pub(super) use self::dependencies::KEYS_PER_SCRIPT;
pub(crate) use self::locks::Lock;
pub(super) use self::locks::Locks;
pub use self::sweep::SweepProgress;
use super::EntryKey;
use super::transport::{Class, Reply};

/// A larger value travels on a connection of its own, so that small requests do not wait behind it.
const LARGE: usize = 64 * 1024;

/// What a variant's two fields in the hash are named after: the variant and the slot.
type Field = [u8; 33];

impl EntryKey<'_> {
    fn field(&self) -> Field {
        let mut field = [b'0' + self.slot; 33];
        field[..32].copy_from_slice(&self.variant.hex().0);
        field
    }

    fn class(&self) -> Class {
        class(self.largest.load(Relaxed) > LARGE)
    }

    fn note_size(&self, bytes: usize) {
        // Most calls only read, so that threads do not contend for it.
        if bytes > self.largest.load(Relaxed) {
            self.largest.fetch_max(bytes, Relaxed);
        }
    }
}

fn class(large: bool) -> Class {
    if large { Class::Bulk } else { Class::Call }
}

/// The largest value that a script may send in reply.
fn size_limit(class: Class) -> u32 {
    match class {
        Class::Bulk => u32::MAX,
        _ => LARGE as u32,
    }
}

fn parse<T: FromRedisValue>(reply: Reply) -> Option<T> {
    T::from_redis_value(reply.ok()?).ok()
}

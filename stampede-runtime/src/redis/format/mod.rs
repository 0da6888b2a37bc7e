//! What is stored in Redis and sent on its channel. `docs/redis-format.md` describes it.

mod frame;
mod keys;
mod message;
mod record;

use std::time::Duration;

pub(super) use self::frame::{DependencyVersion, Frame};
pub(super) use self::keys::Keys;
pub(super) use self::message::{LogEntry, Message, Position, Reason};
pub(super) use self::record::{ClockReading, Record, Stamped};

/// Rounded up, so that Redis is never sent an expiry of 0.
pub(super) fn millis(duration: Duration) -> u64 {
    (duration.as_micros().div_ceil(1000) as u64).max(1)
}

/// A script from these files, after the prelude for records if the list begins with `record`.
macro_rules! script {
    ($($part:tt),+) => {
        $crate::redis::transport::Script::new(concat!(
            // Lua 5.4 has moved it.
            "local unpack = unpack or table.unpack\n",
            $($crate::redis::format::script!(@ $part)),+))
    };
    (@ record) => {
        include_str!("../format/record.lua")
    };
    (@ $file:literal) => {
        include_str!(concat!("lua/", $file))
    };
}

pub(super) use script;

//! Two builds in one program. A type's name is part of its shape, so `Value` gives another name in the older one.

use std::cell::Cell;
use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::history::Value;

thread_local! {
    static IS_OLD: Cell<bool> = const { Cell::new(false) };
}

/// What the older build stores.
#[derive(Serialize)]
#[serde(transparent)]
pub struct OldValue(pub Value);

/// Runs `declare` as that build would.
pub fn as_old_build<T>(declare: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_OLD.set(self.0);
        }
    }
    let _restore = Restore(IS_OLD.replace(true));
    declare()
}

impl<'de> Deserialize<'de> for OldValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        as_old_build(|| Deserialize::deserialize(deserializer)).map(Self)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Named<'a>(#[serde(with = "Value")] &'a Value);
        Named(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(if IS_OLD.get() { "Old" } else { "New" }, Fields)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(
        self,
        deserializer: D,
    ) -> Result<Value, D::Error> {
        Value::deserialize(deserializer)
    }
}

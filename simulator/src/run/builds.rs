//! Two builds in one program. What a visitor expects is part of a type's shape, so that of `Value` expects something
//! else in the older one.

use std::cell::Cell;
use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::history::Value;

thread_local! {
    static IS_OLD: Cell<bool> = const { Cell::new(false) };
}

/// The older build's type, which keeps its name.
pub mod old {
    #[derive(serde::Serialize)]
    #[serde(transparent)]
    pub struct Value(pub super::Value);
}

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

impl<'de> Deserialize<'de> for old::Value {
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
        deserializer.deserialize_newtype_struct("Value", Fields)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if IS_OLD.get() {
            "an old value"
        } else {
            "a value"
        })
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(
        self,
        deserializer: D,
    ) -> Result<Value, D::Error> {
        Value::deserialize(deserializer)
    }
}

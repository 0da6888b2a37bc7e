//! Whether two values of one type are the same, and in which fields they differ.

use serde::Serialize;

use super::{AnySerialize, Codec, Equal, difference, digest, equal};

/// Compares with whichever of `PartialEq` and `Serialize` a type has.
pub struct Comparer<V> {
    equal: Option<Equal>,
    erase: Option<fn(&V) -> &dyn AnySerialize>,
}

impl<V: 'static> Comparer<V> {
    /// For a type that has neither.
    pub const NONE: Self = Self {
        equal: None,
        erase: None,
    };

    /// Adds `==`.
    pub fn by_equality(self) -> Self
    where
        V: PartialEq,
    {
        Self {
            equal: Some(equal::<V>),
            ..self
        }
    }

    /// Adds the serialized form, in which the order of maps and hash sets plays no part.
    pub fn by_serialized_form(self) -> Self
    where
        V: Serialize,
    {
        Self {
            erase: Some(|value| value),
            ..self
        }
    }

    pub(crate) fn is_able(&self) -> bool {
        self.equal.is_some() || self.erase.is_some()
    }

    /// As in the value's envelope.
    pub(crate) fn digest(&self, value: &V) -> Option<u64> {
        Some(digest::of(self.erase?(value)).ok()?.digest as u64)
    }

    /// `None` if either way finds them the same. So a NaN is no difference, and nor is a field that `==` ignores.
    pub(crate) fn difference(&self, one: &V, other: &V) -> Option<Vec<&'static str>> {
        let is_same = self.equal.is_some_and(|equal| equal(one, other))
            || self.erase.is_some() && self.digest(one) == self.digest(other);
        let fields =
            |erase: fn(&V) -> &dyn AnySerialize| difference::fields(erase(one), erase(other));
        (!is_same).then(|| self.erase.map(fields).unwrap_or_default())
    }
}

impl<V> Codec<V> {
    pub(crate) fn comparer(&self) -> Comparer<V> {
        Comparer {
            equal: self.untyped.equal,
            erase: Some(self.erase),
        }
    }
}

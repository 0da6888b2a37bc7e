//! Codecs whose type of value the engine does not know.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::encoding::codec::{Codec, Comparer, Unreadable, Unshareable};
use crate::model::refusal::Refusal;
use crate::model::value::{AnyValue, Value};

const ONE_TYPE: &str = "a codec is given only values of its own type";

/// A [`Codec`], whatever its type of value.
pub(crate) trait AnyCodec: Weigher {
    fn shape(&self) -> [u8; 16];
    fn encode(&self, value: &AnyValue) -> Result<Vec<u8>, Unshareable>;
    fn decode(&self, bytes: &[u8]) -> Result<AnyValue, Unreadable>;
}

pub(crate) trait Weigher: Send + Sync {
    fn weigh(&self, value: &AnyValue) -> Result<usize, Refusal>;
}

/// Weighs the values of a function that has no codec.
pub(crate) struct WeighBy<V>(pub fn(&V) -> Result<usize, Refusal>);

impl<V: Value> Weigher for WeighBy<V> {
    fn weigh(&self, value: &AnyValue) -> Result<usize, Refusal> {
        value.with(self.0).expect(ONE_TYPE)
    }
}

impl<V: Value> Weigher for Codec<V> {
    fn weigh(&self, value: &AnyValue) -> Result<usize, Refusal> {
        value.with(|value| self.weigh(value)).expect(ONE_TYPE)
    }
}

impl<V: Value> AnyCodec for Codec<V> {
    fn shape(&self) -> [u8; 16] {
        self.shape()
    }

    fn encode(&self, value: &AnyValue) -> Result<Vec<u8>, Unshareable> {
        value.with(|value| self.encode(value)).expect(ONE_TYPE)
    }

    fn decode(&self, bytes: &[u8]) -> Result<AnyValue, Unreadable> {
        self.decode(bytes).map(AnyValue::new)
    }
}

/// A [`Comparer`], whatever its type of value. It is also given negative errors.
pub(crate) trait AnyComparer: Send + Sync {
    fn digest(&self, value: &AnyValue) -> Option<u64>;
    fn difference(&self, one: &AnyValue, other: &AnyValue) -> Option<Vec<&'static str>>;
}

impl<V: Value> AnyComparer for Comparer<V> {
    fn digest(&self, value: &AnyValue) -> Option<u64> {
        value.with(|value| self.digest(value))?
    }

    fn difference(&self, one: &AnyValue, other: &AnyValue) -> Option<Vec<&'static str>> {
        let of_values = one
            .with(|one| other.with(|other| self.difference(one, other)))
            .flatten();
        of_values
            .unwrap_or_else(|| (one.is_value_or(None) || other.is_value_or(None)).then(Vec::new))
    }
}

/// Reads the values of an older type as values of the present one.
pub(crate) trait AnyMigration: Send + Sync {
    fn shape(&self) -> [u8; 16];
    fn decode(&self, bytes: &[u8]) -> Result<AnyValue, Unreadable>;
}

pub(crate) struct Migration<Old, V>(pub Codec<Old>, pub fn(Old) -> V);

impl<Old: 'static, V: Value> AnyMigration for Migration<Old, V> {
    fn shape(&self) -> [u8; 16] {
        self.0.shape()
    }

    fn decode(&self, bytes: &[u8]) -> Result<AnyValue, Unreadable> {
        let old = self.0.decode(bytes)?;
        let converted = catch_unwind(AssertUnwindSafe(|| self.1(old)));
        converted
            .map(AnyValue::new)
            .map_err(|_| Unreadable::OtherType)
    }
}

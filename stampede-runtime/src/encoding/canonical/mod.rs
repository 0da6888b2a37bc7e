//! The canonical encoding: different serde data gives different bytes, and no encoding is a prefix
//! of another.
//!
//! The bytes are the same on every platform and build, and do not depend on the order in which a
//! hash table yields its items. They are a stored format, described in `docs/redis-format.md`.
//!
//! One serializer walks the data and bounds its depth. A [`Sink`] decides what becomes of it: the
//! bytes of a key, a digest, a weight, or the value in a codec's format.

mod buffer;
mod serializer;
mod sink;

pub(crate) use buffer::KeyBuffer;
pub(crate) use serializer::walk;
pub(crate) use sink::{Length, Mark, Scalar, Sink, ValueSink, Written};

//! Values as bytes: what is encoded reads back equal, and what is decoded is what its writer held.
//!
//! No serde format promises that alone. So the writer reads each value back before sharing it, and
//! stores a digest of it; a reader whose result digests differently has another type, and gets
//! nothing. [`Codec::shape`] keeps most such readers away from the entry in the first place.
//!
//! A value's `Serialize` and `Deserialize` are each compiled once, against `dyn Sink` and
//! `dyn ValueSource`. Everything else here is compiled once for all types.

#[cfg(feature = "bincode")]
mod bincode;
#[cfg_attr(not(feature = "encryption"), path = "no_cipher.rs")]
mod cipher;
mod comparer;
mod deserializer;
mod difference;
mod digest;
mod envelope;
mod error;
mod input;
mod message_pack;
mod packing;
mod shape;
pub(crate) mod weight;

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::cipher::Ciphers;
pub use self::comparer::Comparer;
use self::deserializer::{ValueSource, deserialize};
use self::digest::Summary;
use self::envelope::EnvelopeBody;
pub(crate) use self::envelope::digest_in;
use self::error::ReadError;
pub(crate) use self::packing::Packer;
use crate::encoding::canonical::{ValueSink, Written, walk};
use crate::model::refusal::Refusal;

/// Why stored bytes give no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    /// They are not an envelope of ours, or their checksum is wrong.
    Corrupt,
    /// They are intact, and were written from another type.
    OtherType,
}

/// Why a value stays out of Redis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unshareable {
    /// The kind of reason.
    pub refusal: Refusal,
    /// The innermost struct field at fault, where serde shows it. It is a name, never data.
    pub field: Option<String>,
}

impl Unshareable {
    fn new(refusal: Refusal, field: Option<&'static str>) -> Self {
        Self {
            refusal,
            field: field.map(str::to_owned),
        }
    }
}

impl fmt::Display for Unshareable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(field) = &self.field {
            write!(f, "in the field `{field}`, ")?;
        }
        self.refusal.fmt(f)
    }
}

/// How values of type `V` are weighed, written and read.
pub struct Codec<V> {
    untyped: UntypedCodec,
    erase: fn(&V) -> &dyn AnySerialize,
}

impl<V: Serialize + DeserializeOwned + 'static> Codec<V> {
    /// MessagePack with named fields.
    pub const fn message_pack() -> Self
    where
        V: PartialEq,
    {
        Self::new(&message_pack::FORMAT, Some(equal::<V>))
    }

    /// MessagePack, for a type whose serialized form says everything.
    pub const fn message_pack_serde_only() -> Self {
        Self::new(&message_pack::FORMAT, None)
    }

    /// bincode in its standard configuration.
    #[cfg(feature = "bincode")]
    pub const fn bincode() -> Self
    where
        V: PartialEq,
    {
        Self::new(&bincode::FORMAT, Some(equal::<V>))
    }

    /// bincode, for a type whose serialized form says everything.
    #[cfg(feature = "bincode")]
    pub const fn bincode_serde_only() -> Self {
        Self::new(&bincode::FORMAT, None)
    }

    const fn new(format: &'static BodyFormat, equal: Option<Equal>) -> Self {
        let read: Read = |source| Ok(Box::new(deserialize::<V>(source)?));
        Self {
            untyped: UntypedCodec {
                format,
                read,
                equal,
            },
            erase: |value| value,
        }
    }
}

impl<V: 'static> Codec<V> {
    /// The same format, for reading another type.
    pub(crate) fn sibling<T: Serialize + DeserializeOwned + 'static>(&self) -> Codec<T> {
        Codec::new(self.untyped.format, None)
    }

    /// A digest of the format and of `V`'s structure. It traces the type anew on each call.
    pub(crate) fn shape(&self) -> [u8; 16] {
        let UntypedCodec { format, read, .. } = self.untyped;
        shape::of(read, &[envelope::VERSION, format.id], format.human_readable)
    }

    /// Estimates the bytes that `value` holds. It fails only for a value past a limit.
    pub(crate) fn weigh(&self, value: &V) -> Result<usize, Refusal> {
        weight::within_limit((self.erase)(value))
    }

    /// Encodes `value`, if it is within the limits and reads back equal.
    pub(crate) fn encode(&self, value: &V) -> Result<Vec<u8>, Unshareable> {
        self.untyped.encode((self.erase)(value))
    }

    /// Decodes any bytes without a panic, in bounded stack and memory.
    pub(crate) fn decode(&self, bytes: &[u8]) -> Result<V, Unreadable> {
        match self.untyped.decode(bytes)?.downcast() {
            Ok(value) => Ok(*value),
            Err(_) => Err(Unreadable::OtherType),
        }
    }
}

/// A value of any type that has `Serialize`.
trait AnySerialize: Any {
    fn walk(&self, sink: &mut ValueSink<'_>) -> Written;
}

impl<V: Serialize + 'static> AnySerialize for V {
    fn walk(&self, sink: &mut ValueSink<'_>) -> Written {
        walk(self, sink)
    }
}

type Decoded = Result<Box<dyn AnySerialize>, ReadError>;

/// Runs a type's `Deserialize`.
type Read = fn(&dyn ValueSource) -> Decoded;

type Equal = fn(&dyn Any, &dyn Any) -> bool;

fn equal<V: PartialEq + 'static>(value: &dyn Any, copy: &dyn Any) -> bool {
    value.downcast_ref::<V>() == copy.downcast_ref()
}

/// A format for the body of an envelope.
struct BodyFormat {
    /// The number of its first style, which goes into shapes.
    id: u8,
    human_readable: bool,
    /// The ways to write a value, best first.
    styles: &'static [Style],
    /// Takes the envelope's codec number, its count of `Some`s and its body. `None` if the number
    /// is not this format's.
    read: fn(u8, u8, &[u8], Read) -> Option<Decoded>,
}

struct Style {
    /// The codec's number in the envelope.
    id: u8,
    write: fn(&dyn AnySerialize, &mut EnvelopeBody) -> Result<(), Unshareable>,
}

#[derive(Clone, Copy)]
struct UntypedCodec {
    format: &'static BodyFormat,
    read: Read,
    /// `None` under `serde_only(return)`.
    equal: Option<Equal>,
}

impl UntypedCodec {
    fn encode(&self, value: &dyn AnySerialize) -> Result<Vec<u8>, Unshareable> {
        // The digest does not bound its work, so the limits come first.
        let weight =
            weight::within_limit(value).map_err(|refusal| Unshareable::new(refusal, None))?;
        let summary = digest::of(value)
            .map_err(|refusal| Unshareable::new(refusal, difference::failing_field(value)))?;

        let mut failure = Unshareable::new(Refusal::Unserializable, None);
        let mut rejected: Vec<EnvelopeBody> = Vec::new();
        for style in self.format.styles {
            let mut body = EnvelopeBody::with_capacity(weight);
            if let Err(error) = (style.write)(value, &mut body) {
                failure = error;
            } else if !rejected.contains(&body) {
                match self.read_back(value, style.id, summary, body.bytes()) {
                    Ok(()) => return Ok(body.seal(style.id, summary)),
                    Err(field) => failure = Unshareable::new(Refusal::DoesNotReadBack, field),
                }
                rejected.push(body);
            }
        }
        Err(failure)
    }

    /// Checks that `body` decodes to `value`. The error is the field at fault, if serde shows it.
    fn read_back(
        &self,
        value: &dyn AnySerialize,
        id: u8,
        summary: Summary,
        body: &[u8],
    ) -> Result<(), Option<&'static str>> {
        let check = || {
            let decoded = (self.format.read)(id, summary.somes, body, self.read).ok_or(None)?;
            let copy = decoded.map_err(|error| error.field)?;
            if digest::of(&*copy) != Ok(summary) {
                return Err(difference::fields(value, &*copy).first().copied());
            }
            let equal = self.equal.is_none_or(|equal| equal(value, &*copy));
            equal.then_some(()).ok_or(None)
        };
        catch_unwind(AssertUnwindSafe(check)).unwrap_or(Err(None))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Box<dyn Any>, Unreadable> {
        let (id, summary, body) = envelope::open(bytes).ok_or(Unreadable::Corrupt)?;
        let read = || {
            let value = (self.format.read)(id, summary.somes, body, self.read)?.ok()?;
            (digest::of(&*value) == Ok(summary)).then_some(value)
        };
        // A hand-written impl may panic on data from another build. It shares no state with us.
        match catch_unwind(AssertUnwindSafe(read)) {
            Ok(Some(value)) => Ok(value),
            _ => Err(Unreadable::OtherType),
        }
    }
}

/// The codec's number and the body of an intact envelope, for a reader that lacks the value's type.
pub(crate) fn open_untyped(bytes: &[u8]) -> Option<(u8, &[u8])> {
    envelope::open(bytes).map(|(format, _, body)| (format, body))
}

#[cfg(test)]
mod tests;

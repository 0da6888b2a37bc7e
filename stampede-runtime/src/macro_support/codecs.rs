//! What a value needs to be stored in Redis, or to be weighed under `tier = "memory"`.

use std::marker::PhantomData;
use std::mem::needs_drop;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::types::Types;
use crate::encoding::codec::{Codec, weight};
use crate::model::refusal::Refusal;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in Redis: a value needs `Serialize + DeserializeOwned`",
    label = "other processes get this value as bytes",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]`",
    note = "if the type is from another crate, return the data that it is made from, and make it in the caller",
    note = "or keep it inside the process with `tier = \"memory\"`"
)]
pub trait Encodable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Encodable for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be checked after encoding: a value needs `PartialEq`",
    label = "this value is shared only if it reads back equal",
    note = "add `#[derive(PartialEq)]`",
    note = "or, if its serialized form says everything about it, add `serde_only(return)`"
)]
pub trait Comparable: PartialEq {}

#[diagnostic::do_not_recommend]
impl<T: PartialEq> Comparable for T {}

pub struct MessagePackChoice<V>(PhantomData<fn() -> V>);

impl<V: 'static> MessagePackChoice<V> {
    pub fn compared(self) -> Codec<V>
    where
        V: Encodable + Comparable,
    {
        Codec::message_pack()
    }

    pub fn serde_only(self) -> Codec<V>
    where
        V: Encodable,
    {
        Codec::message_pack_serde_only()
    }
}

impl<R, V, E> Types<R, V, E> {
    pub fn message_pack(self) -> MessagePackChoice<V> {
        MessagePackChoice(PhantomData)
    }
}

type Weigh<V> = fn(&V) -> Result<usize, Refusal>;

/// The probe for a value that has `Serialize`.
pub struct WeightProbe<V>(WithoutSerialize<V>);

pub struct WithoutSerialize<V>(PhantomData<fn() -> V>);

impl<V: Serialize> WeightProbe<V> {
    pub fn weigher(&self) -> Weigh<V> {
        weight::by_serialize
    }
}

impl<V> Deref for WeightProbe<V> {
    type Target = WithoutSerialize<V>;

    fn deref(&self) -> &WithoutSerialize<V> {
        &self.0
    }
}

impl<V> WithoutSerialize<V> {
    /// No trait says that a type owns no heap, so this error comes when the function is built,
    /// and `cargo check` does not show it.
    pub fn weigher(&self) -> Weigh<V> {
        const {
            assert!(
                !needs_drop::<V>(),
                "stampede cannot count this value against `memory_limit`: add `weight = |v| ..` \
                 with the bytes that it holds, or derive `serde::Serialize` for it"
            );
        }
        weight::by_size
    }
}

impl<R, V, E> Types<R, V, E> {
    pub fn weight_probe(self) -> WeightProbe<V> {
        WeightProbe(WithoutSerialize(PhantomData))
    }
}

#[cfg(feature = "bincode")]
mod bincode {
    use super::{Codec, Comparable, Encodable, PhantomData, Types};

    pub struct BincodeChoice<V>(PhantomData<fn() -> V>);

    impl<V: 'static> BincodeChoice<V> {
        pub fn compared(self) -> Codec<V>
        where
            V: Encodable + Comparable,
        {
            Codec::bincode()
        }

        pub fn serde_only(self) -> Codec<V>
        where
            V: Encodable,
        {
            Codec::bincode_serde_only()
        }
    }

    impl<R, V, E> Types<R, V, E> {
        pub fn bincode(self) -> BincodeChoice<V> {
            BincodeChoice(PhantomData)
        }
    }
}

#[cfg(not(feature = "bincode"))]
mod bincode {
    use super::{MessagePackChoice, Types};

    #[diagnostic::on_unimplemented(
        message = "`codec = \"bincode\"` needs the cargo feature `bincode`",
        label = "not in this build",
        note = "add `features = [\"bincode\"]` to stampede-runtime in Cargo.toml, or remove it to use MessagePack"
    )]
    pub trait BincodeFeature {}

    // Without any implementation, rustc would advise the user to write one. No value has
    // this type.
    #[diagnostic::do_not_recommend]
    impl BincodeFeature for MessagePackChoice<()> {}

    impl<R, V, E> Types<R, V, E> {
        pub fn bincode(self) -> MessagePackChoice<V>
        where
            V: BincodeFeature,
        {
            self.message_pack()
        }
    }
}

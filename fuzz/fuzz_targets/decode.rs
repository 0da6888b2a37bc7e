//! Decoding never panics, overflows the stack, hangs or exhausts memory, whatever the bytes.
//!
//! ```sh
//! cargo fuzz run --sanitizer none decode -- -max_total_time=600 -timeout=5 -malloc_limit_mb=64
//! ```
//!
//! The first byte picks a type and a codec. The rest is decoded as it is, and again as the body of
//! an envelope with a valid checksum: a plain one, a compressed one, and an encrypted one.
//! The fuzzer's panic hook aborts, so a panic that `decode` would
//! catch is still a finding.

#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "the library's modules are included whole, and only decoding is used"
)]

#[path = "../../stampede-runtime/src/encoding"]
mod encoding {
    pub mod canonical;
    pub mod codec;
}
#[path = "../../stampede-runtime/src/model"]
mod model {
    pub mod refusal;
}

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use crate::encoding::codec::{Ciphers, Codec, Packer, Unreadable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Serialize, Deserialize)]
enum Expression {
    Nothing,
    Number(i128),
    Negate(Box<Expression>),
    Add(Box<Expression>, Box<Expression>),
    Call {
        name: String,
        arguments: Vec<Expression>,
    },
}

/// Recurses in MessagePack without consuming a byte.
#[derive(Serialize, Deserialize)]
struct Chain(Option<Box<Chain>>);

#[derive(Serialize, Deserialize)]
struct Record {
    bytes: Vec<u8>,
    /// Takes no bytes in bincode, however long.
    units: Vec<()>,
    set: HashSet<char>,
    scalars: (bool, f32, f64, u128, [i16; 2]),
    foreign: Option<(IpAddr, Duration, SystemTime)>,
    children: HashMap<String, Record>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u64),
    Text(String),
    List(Vec<Untagged>),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "t")]
enum Tagged {
    A,
    B { c: Option<Box<Tagged>> },
}

#[derive(Serialize, Deserialize)]
struct Flattened {
    a: Option<Box<Flattened>>,
    #[serde(flatten)]
    rest: BTreeMap<String, Untagged>,
}

/// `format` is the codec's number in the envelope.
fn decode<V: Serialize + DeserializeOwned + 'static>(format: u8, bytes: &[u8]) {
    let codec = match format {
        2 => Codec::<V>::bincode_serde_only(),
        _ => Codec::<V>::message_pack_serde_only(),
    };
    drop(codec.decode(bytes));

    let Some((&somes, body)) = bytes.split_first() else {
        return;
    };
    let sealed = envelope(&[&[format, somes], &[0; 16], body]);
    // Anything else means that the body never reached the decoder, or passed with a wrong digest.
    assert_eq!(codec.decode(&sealed).err(), Some(Unreadable::OtherType));

    let clear = Packer {
        compresses: true,
        ciphers: None,
    };
    let keyed = Packer {
        compresses: true,
        ciphers: Some(Ciphers::new(&[[1; 32]])),
    };
    let compressed = envelope(&[&[16], bytes]);
    drop(
        clear
            .unpack(compressed.clone(), Vec::new)
            .map(|it| codec.decode(&it)),
    );
    assert!(keyed.unpack(envelope(&[&[17], bytes]), Vec::new).is_err());
    drop(keyed.unpack(keyed.pack(compressed, Vec::new), Vec::new));
    assert_eq!(
        keyed.unpack(keyed.pack(sealed.clone(), Vec::new), Vec::new),
        Ok(sealed)
    );
}

fn envelope(parts: &[&[u8]]) -> Vec<u8> {
    let checked = parts.concat();
    [&[1][..], &xxh3_64(&checked).to_le_bytes(), &checked].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, bytes)) = input.split_first() else {
        return;
    };
    let decode = match choice & 7 {
        0 => decode::<serde_json::Value>,
        1 => decode::<Expression>,
        2 => decode::<Chain>,
        3 => decode::<Record>,
        4 => decode::<Untagged>,
        5 => decode::<Tagged>,
        6 => decode::<Flattened>,
        _ => decode::<Option<Option<Vec<Option<String>>>>>,
    };
    decode(1 + (choice >> 3) % 3, bytes);
});

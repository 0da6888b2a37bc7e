//! A function's number and a key's bytes, as the map holds them.
//!
//! Most keys fit in three words, which are hashed and compared without a call or a loop, and held
//! inline, so that finding one follows no pointer.

use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::LazyLock;

use papaya::Equivalent;

use crate::encoding::key::Key;

/// The most bytes in a short key. The function's number and the length take the other three.
const SHORT: usize = 21;

#[cfg(not(stampede_simulation))]
type HashSeed = foldhash::fast::RandomState;
/// Hashes decide what is evicted, which a simulated run must repeat.
#[cfg(stampede_simulation)]
type HashSeed = foldhash::fast::FixedState;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum MapKey {
    Short(u64, u64, NonZeroU64),
    /// The function's number, then the bytes.
    Long(Box<[u8]>),
}

/// A [`MapKey`] that borrows its bytes, for a lookup.
#[derive(Clone, Copy)]
pub(crate) enum KeyRef<'a> {
    Short(u64, u64, NonZeroU64),
    Long([u8; 2], &'a [u8]),
}

/// A key whose hash has been worked out, for its shard and for its place there.
pub(super) struct HashedKey<'a> {
    pub hash: u64,
    key: KeyRef<'a>,
}

/// Finds a key by its hash alone, which is all that the eviction queues store.
pub(super) struct KeyHash(pub u64);

/// The map's hasher. Keys hash themselves, so that [`KeyHash`] can stand in for one.
#[derive(Default)]
pub(super) struct PassThrough(u64);

impl MapKey {
    /// `None` if the key is past a limit.
    #[inline]
    pub fn borrow(function: u16, key: &Key) -> Option<KeyRef<'_>> {
        let bytes = key.bytes().ok()?;
        if bytes.len() > SHORT {
            return Some(KeyRef::Long(function.to_le_bytes(), bytes));
        }
        let word = |index: usize| u64::from_le_bytes(key.head().as_chunks().0[index]);
        let last = word(2) | u64::from(function) << 40 | (bytes.len() as u64) << 56;
        const MARK: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();
        Some(KeyRef::Short(word(0), word(1), MARK | last))
    }

    /// A key that is past a limit gives the default one.
    pub fn new(function: u16, key: &Key) -> Self {
        match Self::borrow(function, key) {
            Some(KeyRef::Short(a, b, c)) => Self::Short(a, b, c),
            Some(KeyRef::Long(function, bytes)) => Self::Long([&function, bytes].concat().into()),
            None => Self::default(),
        }
    }

    #[inline]
    pub fn as_ref(&self) -> KeyRef<'_> {
        match self {
            &Self::Short(a, b, c) => KeyRef::Short(a, b, c),
            Self::Long(bytes) => KeyRef::Long([bytes[0], bytes[1]], &bytes[2..]),
        }
    }

    /// The number of its function.
    pub fn function(&self) -> u16 {
        match self.as_ref() {
            KeyRef::Short(_, _, last) => (last.get() >> 40) as u16,
            KeyRef::Long(function, _) => u16::from_le_bytes(function),
        }
    }

    pub(super) fn heap_size(&self) -> usize {
        match self {
            Self::Short(..) => 0,
            Self::Long(bytes) => bytes.len() + 16,
        }
    }
}

impl Default for MapKey {
    fn default() -> Self {
        Self::Short(0, 0, NonZeroU64::MIN)
    }
}

impl<'a> KeyRef<'a> {
    #[inline]
    pub(super) fn hashed(self) -> HashedKey<'a> {
        HashedKey {
            hash: self.hash_value(),
            key: self,
        }
    }

    #[inline]
    pub(super) fn hash_value(self) -> u64 {
        static STATE: LazyLock<HashSeed> = LazyLock::new(Default::default);
        match self {
            // `hash_one` is not inlined, and would take the words through memory.
            Self::Short(a, b, c) => {
                let mut hasher = STATE.build_hasher();
                [a, b, c.get()]
                    .into_iter()
                    .for_each(|it| hasher.write_u64(it));
                hasher.finish()
            }
            Self::Long(function, bytes) => STATE.hash_one((u16::from_le_bytes(function), bytes)),
        }
    }
}

impl Hash for HashedKey<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

impl Hash for MapKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.as_ref().hash_value());
    }
}

impl Hash for KeyHash {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0);
    }
}

impl Equivalent<MapKey> for HashedKey<'_> {
    #[inline]
    fn equivalent(&self, key: &MapKey) -> bool {
        match (self.key, key) {
            (KeyRef::Short(a, b, c), MapKey::Short(x, y, z)) => {
                (a ^ x) | (b ^ y) | (c.get() ^ z.get()) == 0
            }
            (KeyRef::Long(function, bytes), MapKey::Long(whole)) => {
                whole.strip_prefix(&function) == Some(bytes)
            }
            _ => false,
        }
    }
}

impl Equivalent<MapKey> for KeyHash {
    fn equivalent(&self, key: &MapKey) -> bool {
        key.as_ref().hash_value() == self.0
    }
}

impl Hasher for PassThrough {
    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("a key writes one `u64`");
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keys_that_differ_in_function_length_or_any_byte_differ_in_the_map() {
        let mut seen = HashSet::new();
        for function in [0, 1, 256, u16::MAX] {
            for length in 0..40 {
                for marked in 0..=length {
                    let text: String = (0..length)
                        .map(|at| if at == marked { '\x01' } else { '\0' })
                        .collect();
                    let mut key = Key::new();
                    key.address(&text);
                    let owned = MapKey::new(function, &key);
                    let borrowed = MapKey::borrow(function, &key).unwrap().hashed();
                    assert!(borrowed.equivalent(&owned), "{text:?}");
                    assert!(
                        !seen.iter().any(|other| borrowed.equivalent(other)),
                        "{text:?}"
                    );
                    assert!(seen.insert(owned), "{text:?}");
                }
            }
        }
    }
}

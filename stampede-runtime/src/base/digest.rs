//! Digests and random tokens, which name things in Redis without disclosing them.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, RandomState};

use smallvec::SmallVec;

/// The first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digest(pub [u8; 16]);

/// The order of the bytes, with no call of `memcmp`.
impl Ord for Digest {
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for Digest {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Digest {
    /// Digests a list. Each part is preceded by its length, so two lists never run together.
    pub fn of(parts: &[&[u8]]) -> Self {
        // For a few bytes, one call is faster than a hasher that is fed in parts.
        let mut input = SmallVec::<[u8; 128]>::new();
        for part in parts {
            input.extend_from_slice(&(part.len() as u32).to_le_bytes());
            input.extend_from_slice(part);
        }
        let hash = blake3::hash(&input);
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }

    /// Reads what `Display` wrote.
    pub fn parse(hex: &str) -> Option<Self> {
        u128::from_str_radix(hex, 16)
            .ok()
            .map(|number| Self(number.to_be_bytes()))
    }

    pub fn hex(self) -> Hex<32> {
        Hex::of(&self.0)
    }

    /// 64 of the bits, for a table that needs a hash.
    pub fn short(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.hex().as_str())
    }
}

/// Bytes as hexadecimal digits. Several go into every request, and `{:032x}` is slow.
pub(crate) struct Hex<const N: usize>(pub [u8; N]);

impl<const N: usize> Hex<N> {
    #[inline]
    fn of(bytes: &[u8]) -> Self {
        // Arithmetic, which the compiler does for many digits at once, where a table would be read for each.
        let digit = |value: u8| value + if value < 10 { b'0' } else { b'a' - 10 };
        let mut digits = [0; N];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(bytes) {
            *pair = [byte >> 4, byte & 15];
        }
        Self(digits.map(digit))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("the digits are ASCII")
    }
}

/// 64 bits that no other process will pick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Token(pub u64);

impl Token {
    /// Seeded by the system, so a program that seeds its own generators cannot repeat a token.
    pub fn random() -> Self {
        if cfg!(stampede_simulation) {
            return Self(fastrand::u64(..));
        }
        Self(RandomState::new().hash_one(()))
    }

    /// Reads what `Display` wrote.
    pub fn parse(hex: &str) -> Option<Self> {
        u64::from_str_radix(hex, 16).ok().map(Self)
    }

    /// Reads all 16 digits, as they stand in Redis.
    pub fn from_digits(digits: &[u8; 16]) -> Option<Self> {
        // No branch depends on a digit, since random ones defeat the processor's prediction.
        let value = |digit: &u8| u64::from((digit & 15) + 9 * (digit >> 6));
        let is_hex = digits
            .iter()
            .fold(true, |all, it| all & it.is_ascii_hexdigit());
        is_hex.then(|| Self(digits.iter().fold(0, |sum, it| sum << 4 | value(it))))
    }

    pub fn hex(self) -> Hex<16> {
        Hex::of(&self.0.to_be_bytes())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.hex().as_str())
    }
}

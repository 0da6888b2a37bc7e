//! What stands before the envelope of a value that has dependencies, or of a negative error.
//!
//! ```text
//! 2 | checksum (8) | is an error (1) | count (2) | each: scope (16), token (8), expiries (1) | envelope
//! ```
//!
//! Any other value has no frame.

use xxhash_rust::xxh3::xxh3_64;

use crate::base::digest::{Digest, Token};

const MARK: u8 = 2;
const DEPENDENCY: usize = 25;

/// A dependency's version when the value was stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DependencyVersion {
    pub scope: Digest,
    token: Token,
    expiries: u8,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Frame {
    pub is_error: bool,
    pub dependencies: Vec<DependencyVersion>,
}

impl DependencyVersion {
    /// Reads a version key's text: a token, then the time of each expiry.
    pub fn parse(scope: Digest, text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self {
            scope,
            token: Token::parse(words.next()?)?,
            expiries: words.count().try_into().ok()?,
        })
    }

    /// Given the key's text now: `None` if the scope has been invalidated since, and otherwise
    /// Redis's time when it was first expired since.
    pub fn check(&self, text: &str) -> Option<Option<u64>> {
        let mut words = text.split(' ');
        (Token::parse(words.next()?)? == self.token).then(|| {
            words
                .nth(self.expiries.into())
                .map(|time| time.parse().unwrap_or(0))
        })
    }
}

impl Frame {
    pub fn wrap(&self, envelope: Vec<u8>) -> Vec<u8> {
        if *self == Self::default() {
            return envelope;
        }
        let mut checked = vec![u8::from(self.is_error)];
        checked.extend((self.dependencies.len() as u16).to_le_bytes());
        for dependency in &self.dependencies {
            checked.extend(dependency.scope.0);
            checked.extend(dependency.token.0.to_le_bytes());
            checked.push(dependency.expiries);
        }
        [
            &[MARK][..],
            &xxh3_64(&checked).to_le_bytes(),
            &checked,
            &envelope,
        ]
        .concat()
    }

    /// Takes the frame off the front of `bytes`. `None` if it is damaged.
    pub fn unwrap(bytes: &mut Vec<u8>) -> Option<Self> {
        let Some(rest) = bytes.strip_prefix(&[MARK]) else {
            return Some(Self::default());
        };
        let (checksum, rest) = rest.split_first_chunk()?;
        let &[is_error, count @ ..] = rest.first_chunk::<3>()?;
        let checked = rest.get(..3 + usize::from(u16::from_le_bytes(count)) * DEPENDENCY)?;
        if xxh3_64(checked) != u64::from_le_bytes(*checksum) {
            return None;
        }
        let dependency = |bytes: &[u8; DEPENDENCY]| DependencyVersion {
            scope: Digest(std::array::from_fn(|at| bytes[at])),
            token: Token(u64::from_le_bytes(std::array::from_fn(|at| bytes[16 + at]))),
            expiries: bytes[24],
        };
        let dependencies = checked[3..].as_chunks().0.iter().map(dependency).collect();
        bytes.drain(..9 + checked.len());
        Some(Self {
            is_error: is_error == 1,
            dependencies,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_reads_back_and_any_damage_to_it_is_noticed() {
        let version = DependencyVersion::parse(Digest([7; 16]), "00000000000000ff 12").unwrap();
        let frame = Frame {
            is_error: true,
            dependencies: vec![version; 2],
        };
        let bytes = frame.wrap(vec![1, 2, 3]);
        let mut envelope = bytes.clone();
        assert_eq!(
            (Frame::unwrap(&mut envelope), envelope),
            (Some(frame), vec![1, 2, 3])
        );

        for at in 1..bytes.len() - 3 {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert_eq!(Frame::unwrap(&mut flipped), None);
            assert_eq!(Frame::unwrap(&mut bytes[..at].to_vec()), None);
        }
    }

    #[test]
    fn a_dependency_is_expired_at_the_first_expiry_after_it_was_stored() {
        let version = DependencyVersion::parse(Digest([7; 16]), "00000000000000ff 12").unwrap();
        assert_eq!(version.check("00000000000000ff 12"), Some(None));
        assert_eq!(version.check("00000000000000ff 12 34 56"), Some(Some(34)));
        assert_eq!(version.check("00000000000000fe 12"), None);
        assert_eq!(version.check(""), None);
    }
}

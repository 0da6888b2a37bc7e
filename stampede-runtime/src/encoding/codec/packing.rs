//! Compresses and encrypts envelopes on their way to Redis.
//!
//! Each step wraps its input in an envelope of a codec of its own. A release that lacks the step takes that for a value
//! of another type: it neither reads nor replaces it, and stores its own beside it.
//!
//! ```text
//! 1 | checksum (8) | 16 | length (4) | DEFLATE
//! 1 | checksum (8) | 17 | nonce (24) | XChaCha20-Poly1305
//! ```

use zlib_rs::{DeflateConfig, InflateConfig, ReturnCode, compress_slice, decompress_slice};

use super::Unreadable;
use super::cipher::Ciphers;
use super::envelope::{self, MAX_ENVELOPE};

const COMPRESSED: u8 = 16;
const ENCRYPTED: u8 = 17;

/// A smaller envelope would save too little to be worth the time.
const LEAST_COMPRESSED: usize = 1024;

/// Of a larger one, this much is tried first, so that little time is spent on one that will not shrink.
const TRIAL: usize = 64 * 1024;

/// The lowest that brings HTML under a third of its size.
const LEVEL: i32 = 2;

/// DEFLATE with no header and no checksum of its own.
const RAW: i32 = -15;

/// One cache's settings for both steps.
pub(crate) struct Packer {
    pub compresses: bool,
    pub ciphers: Option<Ciphers>,
}

impl Packer {
    /// An encrypted value is read only with the same `binding`.
    pub fn pack(&self, envelope: Vec<u8>, binding: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
        let is_worth_a_try = self.compresses
            && envelope.len() >= LEAST_COMPRESSED
            && (envelope.len() < 4 * TRIAL
                || compress(&envelope[envelope.len() / 2..][..TRIAL]).is_some());
        let envelope = is_worth_a_try
            .then(|| compress(&envelope))
            .flatten()
            .unwrap_or(envelope);
        match &self.ciphers {
            Some(ciphers) => envelope::wrap(ENCRYPTED, &[&ciphers.encrypt(&envelope, &binding())]),
            None => envelope,
        }
    }

    /// Takes any bytes, and no more memory than the limit on a value. What it returns is yet to be checked.
    pub fn unpack(
        &self,
        mut bytes: Vec<u8>,
        binding: impl FnOnce() -> Vec<u8>,
    ) -> Result<Vec<u8>, Unreadable> {
        match (envelope::unwrap(ENCRYPTED, &bytes), &self.ciphers) {
            // A process with other keys may be using it, so it is not to be replaced.
            (Some(sealed), ciphers) => {
                let opened = ciphers
                    .as_ref()
                    .and_then(|it| it.decrypt(sealed, &binding()));
                bytes = opened.ok_or(Unreadable::OtherType)?;
            }
            (None, Some(_)) => return Err(Unreadable::Corrupt),
            (None, None) => {}
        }
        match envelope::unwrap(COMPRESSED, &bytes) {
            Some(compressed) => decompress(compressed).ok_or(Unreadable::Corrupt),
            None => Ok(bytes),
        }
    }
}

/// `None` if that makes it no smaller.
fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut room = vec![0; bytes.len() - 32];
    let config = DeflateConfig {
        window_bits: RAW,
        ..DeflateConfig::new(LEVEL)
    };
    let (compressed, code) = compress_slice(&mut room, bytes, config);
    // A reader takes anything shorter than an envelope's header for damage.
    let padding = &[0; 16][compressed.len().min(16)..];
    (code == ReturnCode::Ok).then(|| {
        envelope::wrap(
            COMPRESSED,
            &[&(bytes.len() as u32).to_le_bytes(), compressed, padding],
        )
    })
}

fn decompress(payload: &[u8]) -> Option<Vec<u8>> {
    let (&length, compressed) = payload.split_first_chunk()?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|&it| it <= MAX_ENVELOPE)?;
    let mut bytes = vec![0; length];
    let (written, code) =
        decompress_slice(&mut bytes, compressed, InflateConfig { window_bits: RAW });
    (code == ReturnCode::Ok && written.len() == length).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Packer = Packer {
        compresses: true,
        ciphers: None,
    };

    fn noise(length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..length).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn only_what_is_large_and_shrinks_is_compressed_and_an_older_reader_finds_it_intact() {
        for (bytes, shrinks) in [
            (vec![7; 1023], false),
            (vec![7; 1024], true),
            (noise(5000), false),
            (noise(1 << 20), false),
            (noise(100).repeat(9000), true),
        ] {
            let packed = PLAIN.pack(bytes.clone(), Vec::new);
            assert!(if shrinks {
                packed.len() < bytes.len() / 10 && envelope::open(&packed).is_some()
            } else {
                packed == bytes
            });
            assert_eq!(PLAIN.unpack(packed, Vec::new), Ok(bytes));
        }
    }

    #[test]
    fn a_length_that_is_wrong_or_past_the_limit_is_damage() {
        let packed = compress(&[0; 5000]).unwrap();
        let compressed = &envelope::unwrap(COMPRESSED, &packed).unwrap()[4..];
        for length in [0, 4999, 5001, u32::MAX] {
            let forged = envelope::wrap(COMPRESSED, &[&length.to_le_bytes(), compressed]);
            assert_eq!(PLAIN.unpack(forged, Vec::new), Err(Unreadable::Corrupt));
        }
        let bomb = compress(&vec![0; MAX_ENVELOPE + 1]).unwrap();
        assert_eq!(PLAIN.unpack(bomb, Vec::new), Err(Unreadable::Corrupt));
    }

    #[cfg(feature = "encryption")]
    #[test]
    fn any_key_decrypts_what_has_its_binding_and_is_unaltered() {
        let with = |keys: &[[u8; 32]]| Packer {
            ciphers: Some(Ciphers::new(keys)),
            ..PLAIN
        };
        let (old, both, new) = (
            with(&[[1; 32]]),
            with(&[[2; 32], [1; 32]]),
            with(&[[2; 32]]),
        );
        let (bytes, binding) = (b"secret".repeat(500), || vec![9]);
        let packed = old.pack(bytes.clone(), binding);
        assert!(packed.len() < 200 && packed != old.pack(bytes.clone(), binding));
        assert_eq!(both.unpack(packed.clone(), binding), Ok(bytes.clone()));
        assert_eq!(
            new.unpack(both.pack(bytes.clone(), binding), binding),
            Ok(bytes.clone())
        );

        assert_eq!(
            new.unpack(packed.clone(), binding),
            Err(Unreadable::OtherType)
        );
        assert_eq!(
            PLAIN.unpack(packed.clone(), binding),
            Err(Unreadable::OtherType)
        );
        assert_eq!(
            old.unpack(packed.clone(), Vec::new),
            Err(Unreadable::OtherType)
        );
        assert_eq!(old.unpack(bytes, binding), Err(Unreadable::Corrupt));
        let sealed = envelope::unwrap(ENCRYPTED, &packed).unwrap();
        for at in 0..sealed.len() {
            for altered in [
                &[&sealed[..at], &[!sealed[at]], &sealed[at + 1..]][..],
                &[&sealed[..at]],
            ] {
                assert!(
                    old.unpack(envelope::wrap(ENCRYPTED, altered), binding)
                        .is_err()
                );
            }
        }
    }
}

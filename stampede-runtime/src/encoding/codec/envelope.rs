//! The frame around an encoded value: damaged, truncated or foreign bytes never reach a decoder.
//!
//! ```text
//! version (1) | checksum (8) | format (1) | somes (1) | digest (16) | body
//! ```
//!
//! Numbers are little-endian. The checksum is XXH3-64 of everything after it.

use std::io;

use xxhash_rust::xxh3::xxh3_64;

use super::digest::Summary;
use crate::encoding::canonical::Written;
use crate::model::refusal::{MAX_VALUE, Refusal};

pub(super) const VERSION: u8 = 1;

const CHECKED_FROM: usize = 9;
const HEADER: usize = CHECKED_FROM + 18;
pub(super) const MAX_ENVELOPE: usize = HEADER + MAX_VALUE;

/// A body being written, behind room for its header. It takes at most [`MAX_VALUE`] bytes.
#[derive(PartialEq)]
pub(super) struct EnvelopeBody {
    envelope: Vec<u8>,
}

impl EnvelopeBody {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        let mut envelope = Vec::with_capacity(HEADER + bytes);
        envelope.resize(HEADER, 0);
        Self { envelope }
    }

    pub(super) fn bytes(&mut self) -> &mut [u8] {
        &mut self.envelope[HEADER..]
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.envelope.truncate(HEADER + len);
    }

    pub(super) fn seal(self, format: u8, summary: Summary) -> Vec<u8> {
        let mut envelope = self.envelope;
        let (front, checked) = envelope.split_at_mut(CHECKED_FROM);
        checked[0] = format;
        checked[1] = summary.somes;
        checked[2..18].copy_from_slice(&summary.digest.to_le_bytes());
        front[0] = VERSION;
        front[1..].copy_from_slice(&xxh3_64(checked).to_le_bytes());
        envelope
    }
}

impl io::Write for EnvelopeBody {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.envelope.len() + bytes.len() > MAX_ENVELOPE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        match bytes {
            // MessagePack writes markers, and the items of a `Vec<u8>`, one at a time.
            [byte] => self.envelope.push(*byte),
            _ => self.envelope.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The outcome of a write to a [`EnvelopeBody`], which fails only when it is full.
pub(super) fn written<T, E>(result: Result<T, E>) -> Written {
    result.map(drop).map_err(|_| Refusal::ValueTooLarge)
}

/// The format, the writer's summary and the body of an intact envelope.
pub(super) fn open(envelope: &[u8]) -> Option<(u8, Summary, &[u8])> {
    let (&[version, checksum @ ..], checked) = envelope.split_first_chunk::<CHECKED_FROM>()?;
    let (&[format, somes, digest @ ..], body) =
        checked.split_first_chunk::<{ HEADER - CHECKED_FROM }>()?;
    let intact = version == VERSION
        && body.len() <= MAX_VALUE
        && u64::from_le_bytes(checksum) == xxh3_64(checked);
    let digest = u128::from_le_bytes(digest);
    intact.then_some((format, Summary { digest, somes }, body))
}

/// The start of the value's digest, from an envelope that is known to be intact.
pub(crate) fn digest_in(envelope: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(
        *envelope.get(CHECKED_FROM + 2..)?.first_chunk()?,
    ))
}

/// An envelope that has these parts after its format, in place of a summary and a body.
pub(super) fn wrap(format: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut envelope = [&[&[VERSION][..], &[0; 8], &[format]], parts]
        .concat()
        .concat();
    let checksum = xxh3_64(&envelope[CHECKED_FROM..]);
    envelope[1..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
    envelope
}

/// What [`wrap`] was given, if the envelope is intact and has this format.
pub(super) fn unwrap(format: u8, envelope: &[u8]) -> Option<&[u8]> {
    let (&[version, checksum @ ..], checked) = envelope.split_first_chunk::<CHECKED_FROM>()?;
    checked
        .strip_prefix(&[format])
        .filter(|_| version == VERSION && u64::from_le_bytes(checksum) == xxh3_64(checked))
}

//! The bytes of a key: on the stack up to 128, and never more than [`MAX_KEY`].
//!
//! A write that fits costs one comparison. `SmallVec::extend_from_slice` is not inlined, and made a
//! key of a few fields several times dearer than the rest of a hit.

use std::ops::{Deref, DerefMut};

use super::sink::Written;
use crate::refusal::{MAX_KEY, Refusal};

const INLINE: usize = 128;

pub(crate) struct KeyBuffer {
    len: usize,
    inline: [u8; INLINE],
    /// All of the bytes, once there are more than `inline` holds.
    spilled: Vec<u8>,
}

impl KeyBuffer {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            len: 0,
            inline: [0; INLINE],
            spilled: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Written {
        let end = self.len + bytes.len();
        let Some(room) = self.inline.get_mut(self.len..end) else {
            return self.spill(bytes);
        };
        room.copy_from_slice(bytes);
        self.len = end;
        Ok(())
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) -> Written {
        if self.len + bytes.len() > MAX_KEY {
            return Err(Refusal::KeyTooLarge);
        }
        if let Some(so_far) = self.inline.get(..self.len) {
            self.spilled.reserve(2 * INLINE + bytes.len());
            self.spilled.extend_from_slice(so_far);
        }
        self.spilled.extend_from_slice(bytes);
        self.len = self.spilled.len();
        Ok(())
    }
}

impl Deref for KeyBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.spilled)
    }
}

impl DerefMut for KeyBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.inline.get_mut(..self.len).unwrap_or(&mut self.spilled)
    }
}

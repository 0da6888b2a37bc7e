//! Authenticated encryption. XChaCha20's nonce is long enough to be drawn at random by a whole fleet.

use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

/// The first encrypts, and any decrypts.
pub(crate) struct Ciphers(Vec<XChaCha20Poly1305>);

impl Ciphers {
    /// It needs at least one key.
    pub fn new(keys: &[[u8; 32]]) -> Self {
        Self(
            keys.iter()
                .map(|key| XChaCha20Poly1305::new(key.into()))
                .collect(),
        )
    }

    /// The nonce, then the ciphertext with its tag.
    pub fn encrypt(&self, msg: &[u8], aad: &[u8]) -> Vec<u8> {
        let nonce = XNonce::generate();
        let ciphertext = self.0[0]
            .encrypt(&nonce, Payload { msg, aad })
            .expect("a value is within the cipher's limit");
        [&nonce[..], &ciphertext].concat()
    }

    pub fn decrypt(&self, sealed: &[u8], aad: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<24>()?;
        self.0
            .iter()
            .find_map(|cipher| cipher.decrypt(nonce.into(), Payload { msg, aad }).ok())
    }
}

//! Stands in for encryption when that feature is off. Its type has no value.

pub(crate) enum Ciphers {}

impl Ciphers {
    pub fn new(_: &[[u8; 32]]) -> Self {
        unreachable!("keys can be given only with the feature")
    }

    pub fn encrypt(&self, _: &[u8], _: &[u8]) -> Vec<u8> {
        match *self {}
    }

    pub fn decrypt(&self, _: &[u8], _: &[u8]) -> Option<Vec<u8>> {
        match *self {}
    }
}

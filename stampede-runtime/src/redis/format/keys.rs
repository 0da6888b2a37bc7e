//! The names of keys and of the channel.

use std::borrow::Cow;

use crate::base::digest::Digest;
use crate::model::invalidation::Invalidation;

/// How much of a function's name its keys show. The digest covers all of it.
const READABLE: usize = 120;

pub(crate) struct Keys {
    namespace: String,
    pub channel: String,
    /// Its hash tag puts every key that begins with it in one slot.
    pub log: String,
    pub processes: String,
    pub marker: String,
    pub writes: String,
}

impl Keys {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            channel: format!("{namespace}:events"),
            log: format!("{namespace}:{{log}}"),
            processes: format!("{namespace}:{{log}}:processes"),
            writes: format!("{namespace}:{{log}}:writes"),
            marker: format!("{namespace}:{{log}}:marker"),
        }
    }

    /// A function's name as it stands in a key or a message.
    pub fn readable(function: &str) -> Cow<'_, str> {
        let is_plain = |byte: u8| matches!(byte, b'!'..=b'z');
        if function.len() <= READABLE && function.bytes().fold(true, |all, it| all & is_plain(it)) {
            return function.into();
        }
        // Braces would make a hash tag, and put all of the function's keys on one node.
        let unfit = |c: char| c == '{' || c == '}' || c.is_whitespace() || c.is_control();
        let start = function.char_indices().map(|(at, c)| at + c.len_utf8());
        let start = &function[..start.take_while(|&end| end <= READABLE).last().unwrap_or(0)];
        if start.contains(unfit) {
            start.replace(unfit, "_").into()
        } else {
            start.into()
        }
    }

    pub fn entry(&self, function: &str, address: Digest) -> String {
        self.named(&Self::readable(function), address)
    }

    /// The version of a tag, a function or the namespace.
    pub fn version(&self, scope: Digest) -> String {
        self.named("version", scope)
    }

    /// The version that the values which depend on a scope were stored with.
    pub fn dependency(&self, scope: Digest) -> String {
        self.named("{log}", scope)
    }

    pub fn origin(&self, origin: Digest) -> String {
        self.named("origin", origin)
    }

    /// `<namespace>:<purpose>:`, for the keys that a process writes for itself.
    pub fn prefix(&self, purpose: impl std::fmt::Display) -> String {
        format!("{}:{purpose}:", self.namespace)
    }

    /// The key whose deletion carries out the invalidation.
    pub fn target(&self, invalidation: &Invalidation) -> String {
        match &invalidation.function {
            Some(function) => self.entry(function, invalidation.scope),
            None => self.version(invalidation.scope),
        }
    }

    fn named(&self, kind: &str, digest: Digest) -> String {
        let mut key = String::with_capacity(self.namespace.len() + kind.len() + 34);
        key.extend([&self.namespace, ":", kind, ":", digest.hex().as_str()]);
        key
    }
}

//! What is sent, how long it may wait, and how it can fail.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fmt, io};

use redis::{RedisWrite, ToRedisArgs, Value};

use super::resp;

pub(crate) type Reply = Result<Value, Failure>;

/// How long a socket may stay silent while it owes a reply.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// Until the waiting calls are given up.
    pub request: Duration,
    /// Until the socket is given up. It also bounds each step of connecting.
    pub connection: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    /// A caller is waiting for it.
    Call,
    /// A call that carries a large value. It has its own socket, so that it delays no small one.
    Bulk,
    /// It fails only when the socket dies.
    Background,
}

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The socket is silent. The request may still be carried out.
    Timeout(String),
    /// The socket is dead, or its server cannot serve. The request may have been carried out.
    Disconnected(String),
    /// An error reply, with its code first.
    Refused(String),
}

impl Failure {
    /// Whether no reply came, so that it is not known what became of the request.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::Disconnected(_))
    }

    pub fn is_wrong_type(&self) -> bool {
        matches!(self, Self::Refused(error) if error.starts_with("WRONGTYPE"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Timeout(cause) | Self::Disconnected(cause) | Self::Refused(cause)) = self;
        f.write_str(cause)
    }
}

pub(crate) struct Script {
    pub(super) source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self {
            source,
            hash: OnceLock::new(),
        }
    }

    pub(super) fn hash(&self) -> &str {
        self.hash
            .get_or_init(|| redis::Script::new(self.source).get_hash().to_owned())
    }
}

pub(crate) struct Request {
    pub(super) script: Option<&'static Script>,
    /// The command's name or the script's number of keys, and then the rest, as they are sent.
    pub(super) encoded: Vec<u8>,
    pub(super) words: usize,
    /// Where in `encoded` its first key is.
    key: Option<Range<usize>>,
}

impl Request {
    /// `name key`, for the node that holds the key.
    pub fn command(name: &str, key: &str) -> Self {
        Self::keyless(name).routed_by(key)
    }

    /// A command for any node.
    pub fn keyless(name: &str) -> Self {
        Self::new(None).arg(name)
    }

    /// A script, for the node that holds its first key.
    pub fn script(script: &'static Script, keys: &[impl AsRef<str>]) -> Self {
        let (request, mut keys) = (
            Self::new(Some(script)).arg(keys.len()),
            keys.iter().map(AsRef::as_ref),
        );
        match keys.next() {
            Some(first) => keys.fold(request.routed_by(first), Self::arg),
            None => request,
        }
    }

    pub fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        argument.write_redis_args(&mut self);
        self
    }

    pub(super) fn key(&self) -> Option<&[u8]> {
        self.encoded.get(self.key.clone()?)
    }

    fn new(script: Option<&'static Script>) -> Self {
        Self {
            script,
            encoded: Vec::with_capacity(if script.is_some() { 384 } else { 192 }),
            words: 0,
            key: None,
        }
    }

    fn routed_by(mut self, key: &str) -> Self {
        self.write_arg(key.as_bytes());
        let end = self.encoded.len() - "\r\n".len();
        self.key = Some(end - key.len()..end);
        self
    }
}

impl RedisWrite for Request {
    fn write_arg(&mut self, word: &[u8]) {
        resp::encode_word(&mut self.encoded, word);
        self.words += 1;
    }

    fn writer_for_next_arg(&mut self) -> impl io::Write + '_ {
        NextWord(self, Vec::new())
    }
}

/// Adds what is written to it to the request, as one word, when it is dropped.
struct NextWord<'a>(&'a mut Request, Vec<u8>);

impl io::Write for NextWord<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for NextWord<'_> {
    fn drop(&mut self) {
        self.0.write_arg(&self.1);
    }
}

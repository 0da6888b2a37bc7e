//! What is sent, how long it may wait, and how it can fail.

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use redis::{Arg, Cmd, RedisWrite, ToRedisArgs, Value};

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
    /// A caller is waiting for it. It goes only to a node that is up.
    Call,
    /// A call that carries a large value. It has its own socket, so that it delays no small one.
    Bulk,
    /// An invalidation's deletion, which may time out. A node that does not carry it out is in doubt.
    Deletion,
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

    /// The code of an error reply, or else nothing.
    pub fn code(&self) -> &str {
        match self {
            Self::Refused(error) => error.split(' ').next().unwrap_or_default(),
            _ => "",
        }
    }

    /// Whether its slot is migrating, so that only requests on one key work.
    pub fn needs_single_keys(&self) -> bool {
        self.code() == "TRYAGAIN"
    }

    pub(super) fn unless_error(value: Value) -> Reply {
        let Value::ServerError(error) = value else {
            return Ok(value);
        };
        let detail = error.details().unwrap_or_default();
        // Before 7.0, Redis wraps the error of a command in a script.
        let wrapped = detail.strip_prefix("Error running script");
        Err(Self::Refused(
            match wrapped.and_then(|rest| rest.split_once(": -")) {
                Some((_, inner)) => inner.trim_end().to_owned(),
                None => format!("{} {detail}", error.code()),
            },
        ))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Timeout(cause) | Self::Disconnected(cause) | Self::Refused(cause)) = self;
        f.write_str(cause)
    }
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.to_string()
    }
}

pub(crate) struct Script {
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self {
            source,
            hash: OnceLock::new(),
        }
    }

    fn hash(&self) -> &str {
        self.hash
            .get_or_init(|| redis::Script::new(self.source).get_hash().to_owned())
    }
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) command: Cmd,
    pub(super) script: Option<&'static Script>,
}

impl Request {
    /// `name key`, for the node that holds the key.
    pub fn command(name: &str, key: &str) -> Self {
        Self::keyless(name).arg(key)
    }

    /// A command for any node.
    pub fn keyless(name: &str) -> Self {
        let (command, script) = (Cmd::with_capacity(4, 192), None);
        Self { command, script }.arg(name)
    }

    /// A script, for the node that holds its first key.
    pub fn script(script: &'static Script, keys: &[impl AsRef<str>]) -> Self {
        let request = Self {
            command: Cmd::with_capacity(24, 384),
            script: Some(script),
        };
        let start = request.arg(("EVALSHA", script.hash(), keys.len()));
        keys.iter().map(AsRef::as_ref).fold(start, Self::arg)
    }

    pub fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }

    pub(super) fn key(&self) -> &[u8] {
        let first = if self.script.is_some() { 3 } else { 1 };
        words(&self.command).nth(first).unwrap_or_default()
    }

    /// The same, for a server that may not know its script. An ACL need not allow `SCRIPT LOAD`.
    pub(super) fn with_source(self) -> Self {
        let Some(script) = self.script else {
            return self;
        };
        let mut command = redis::cmd("EVAL");
        command.arg(script.source);
        (words(&self.command).skip(2)).for_each(|word| command.write_arg(word));
        Self { command, ..self }
    }
}

pub(super) fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().map(|word| match word {
        Arg::Simple(word) => word,
        _ => &[],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_inside_a_script_has_its_code_first_on_redis_6_too() {
        let old = b"-ERR Error running script (call to f_1): @user_script:1: @user_script: 1: -OOM no room \r\n";
        for reply in [&old[..], b"-OOM no room\r\n"] {
            let reply = Failure::unless_error(redis::parse_redis_value(reply).unwrap());
            assert_eq!(reply.unwrap_err().to_string(), "OOM no room");
        }
    }
}

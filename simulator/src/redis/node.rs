//! One server: its data, its scripts, and the states in which it refuses writes.

use std::collections::BTreeSet;

use super::keyspace::Keyspace;
use super::resp::{Reply, number};
use super::scripts;

/// One server.
#[derive(Default)]
pub struct Node {
    /// Its data.
    pub keyspace: Keyspace,
    /// Why it refuses writes, if it does.
    pub refusal: Option<Refusal>,
    /// An ACL denies every channel.
    pub denies_pub_sub: bool,
    /// Channels and messages that have been published, for the network to deliver.
    pub published: Vec<(Vec<u8>, Vec<u8>)>,
    /// The hashes of the scripts that it has been sent.
    scripts: BTreeSet<String>,
    /// The running script has written, after which a full server lets it go on writing.
    has_written: bool,
}

/// Why a server refuses writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// It is past `maxmemory`, and refuses the writes that may take more.
    OutOfMemory,
    /// It has too few replicas.
    NoReplicas,
    /// It has become a replica.
    ReadOnly,
}

impl Node {
    /// Carries out a client's command at this time, in microseconds.
    pub fn execute(&mut self, command: &[Vec<u8>], micros: i64) -> Reply {
        self.has_written = false;
        let hash = match &command[0][..] {
            b"EVAL" => scripts::compile(&command[1]),
            b"EVALSHA" => String::from_utf8_lossy(&command[1]).into_owned(),
            _ => return self.call(command, micros),
        };
        if command[0] == b"EVAL" {
            self.scripts.insert(hash.clone());
        } else if !self.scripts.contains(&hash) {
            return Reply::Error("NOSCRIPT No matching script. Please use EVAL.".to_owned());
        }
        let (keys, arguments) = command[3..].split_at(keys_of(command).len());
        scripts::run(self, &hash, keys, arguments, micros)
    }

    /// Starts again with this data, and no scripts.
    pub fn restart(&mut self, keyspace: Keyspace) {
        (self.keyspace, self.scripts) = (keyspace, BTreeSet::new());
    }

    /// Carries out a command that is no script, for a client or for a script.
    pub(super) fn call(&mut self, command: &[Vec<u8>], micros: i64) -> Reply {
        let name = str::from_utf8(&command[0]).expect("a command's name is text");
        if let Some(error) = self.refuse(name) {
            return Reply::Error(error.to_owned());
        }
        match (name, &command[1..]) {
            ("PING", []) => Reply::Status("PONG".to_owned()),
            ("TIME", []) => {
                let parts = [micros / 1_000_000, micros % 1_000_000];
                Reply::Array(parts.map(|part| Reply::bulk(part.to_string())).into())
            }
            ("INFO", [_]) => {
                let limit = u8::from(self.refusal == Some(Refusal::OutOfMemory));
                Reply::bulk(format!("used_memory:1000000\r\nmaxmemory:{limit}\r\n"))
            }
            ("SUBSCRIBE", [channel]) => Reply::Array(vec![
                Reply::bulk("subscribe"),
                Reply::bulk(channel),
                Reply::Integer(1),
            ]),
            ("PUBLISH", [channel, message]) => {
                self.published.push((channel.clone(), message.clone()));
                // The number of subscribers, which nothing reads.
                Reply::Integer(0)
            }
            (name, arguments) => {
                (self.keyspace.execute(name, arguments, micros / 1000)).unwrap_or_else(Reply::Error)
            }
        }
    }

    fn refuse(&mut self, name: &str) -> Option<&'static str> {
        if self.denies_pub_sub && matches!(name, "PUBLISH" | "SUBSCRIBE") {
            return Some("NOPERM this user has no permissions to access one of the channels");
        }
        let takes_memory = matches!(name, "SET" | "HSET");
        if !takes_memory && !matches!(name, "UNLINK" | "PEXPIRE" | "HDEL") {
            return None;
        }
        match self.refusal {
            Some(Refusal::ReadOnly) => {
                Some("READONLY You can't write against a read only replica.")
            }
            Some(Refusal::NoReplicas) => Some("NOREPLICAS Not enough good replicas to write."),
            Some(Refusal::OutOfMemory) if takes_memory && !self.has_written => {
                Some("OOM command not allowed when used memory > 'maxmemory'.")
            }
            _ => {
                self.has_written = true;
                None
            }
        }
    }
}

/// The keys that a command names.
pub(super) fn keys_of(command: &[Vec<u8>]) -> &[Vec<u8>] {
    match &command[0][..] {
        b"EVAL" | b"EVALSHA" => {
            &command[3..][..number(&command[2]).expect("it is a count") as usize]
        }
        b"MGET" | b"UNLINK" => &command[1..],
        b"SCAN" | b"PING" | b"TIME" | b"INFO" | b"PUBLISH" | b"SUBSCRIBE" | b"CLUSTER"
        | b"ASKING" => &[],
        _ => &command[1..2],
    }
}

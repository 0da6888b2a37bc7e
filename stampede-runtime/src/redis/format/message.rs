//! What processes tell each other, on the channel and in the log:
//! `<verb> <digest> <sender> [<epoch> <number> <kind>[,<digest>..] [<function>]]`.

use smallvec::SmallVec;

use super::Keys;
use crate::base::digest::{Digest, Token};
use crate::model::invalidation::{Change, Invalidation};

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    /// When the log was made, by Redis's clock. Zero stands for no log.
    pub epoch: u64,
    pub number: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct LogEntry {
    /// One at least. They differ only in their scopes.
    pub invalidations: SmallVec<[Invalidation; 1]>,
    /// Random for each script that writes the log.
    pub sender: Token,
    pub reason: Reason,
}

/// Why an invalidation is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The program asked for it.
    New,
    /// Redis lost the entry with this [`id`](LogEntry::id).
    Repeat(Token),
    /// Redis lost more invalidations than the sender remembers, so it clears the namespace.
    Rollback,
}

pub(crate) enum Message {
    /// A load of this address has ended, or this origin has a permit.
    Wake(Digest),
    /// Its position is `None` if its sender wrote no log.
    Invalidation(LogEntry, Option<Position>),
}

impl Message {
    pub fn wake(scope: Digest, sender: Token) -> String {
        format!("wake {scope} {sender}")
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text).ok()?.split_ascii_whitespace();
        let (verb, scope) = (words.next()?, words.next()?);
        let sender = Token::parse(words.next()?)?;
        let position = words.next().zip(words.next()).and_then(|(epoch, number)| {
            let (epoch, number) = (epoch.parse().ok()?, number.parse().ok()?);
            Some(Position { epoch, number })
        });
        let mut further_scopes = words.next().unwrap_or_default().split(',');
        let kind = further_scopes.next()?;
        let change = match (verb, kind) {
            ("wake", _) => return Digest::parse(scope).map(Self::Wake),
            ("expire", _) => Change::Expire,
            ("drop", "replace") => Change::Replace,
            ("drop", _) => Change::Invalidate,
            _ => return None,
        };
        let reason = match kind.strip_prefix("repeat-").and_then(Token::parse) {
            Some(id) => Reason::Repeat(id),
            None if kind == "rollback" => Reason::Rollback,
            None => Reason::New,
        };
        let function = words.next().map(Into::into);
        let invalidation = |scope| {
            Some(Invalidation {
                change,
                scope: Digest::parse(scope)?,
                function: function.clone(),
            })
        };
        let scopes = [scope].into_iter().chain(further_scopes);
        let entry = LogEntry {
            invalidations: scopes.map(invalidation).collect::<Option<_>>()?,
            sender,
            reason,
        };
        Some(Self::Invalidation(entry, position))
    }
}

impl LogEntry {
    /// Its message's text before and after the position.
    pub fn text(&self) -> [String; 2] {
        let (first, further) = (&self.invalidations[0], &self.invalidations[1..]);
        let mut rest = match (self.reason, first.change) {
            (Reason::Rollback, _) => "rollback".to_owned(),
            (Reason::Repeat(id), _) => format!("repeat-{id}"),
            (_, Change::Invalidate) => "invalidate".to_owned(),
            (_, Change::Replace) => "replace".to_owned(),
            (_, Change::Expire) => "expire".to_owned(),
        };
        for invalidation in further {
            rest.extend([",", invalidation.scope.hex().as_str()]);
        }
        if let Some(function) = &first.function {
            rest.extend([" ", &Keys::readable(function)]);
        }
        let verb = match first.change {
            Change::Expire => "expire",
            _ => "drop",
        };
        [format!("{verb} {} {}", first.scope, self.sender), rest]
    }

    /// Whether the two are one entry. A function's name may be whole in one and cut in the other.
    pub fn is(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.invalidations[0], &other.invalidations[0]);
        (self.sender, ours.scope, ours.change) == (other.sender, theirs.scope, theirs.change)
    }

    /// Names the entry that has this number, or else the one that it repeats.
    pub fn id(&self, number: u64) -> Token {
        match self.reason {
            Reason::Repeat(id) => id,
            _ => Token(self.sender.0.wrapping_add(number)),
        }
    }
}

//! Reading the part of a record that describes its value. `record.lua` has the whole.

use std::time::Duration;

use crate::base::clock::Time;
use crate::base::digest::{Digest, Token};
use crate::model::expiry::Expiry;

/// A reading of Redis's clock, in milliseconds, and when it was asked for.
#[derive(Clone, Copy)]
pub(crate) struct ClockReading {
    pub redis: u64,
    pub sent: Time,
}

pub(crate) struct Record<'a> {
    pub id: Token,
    /// The versions of the namespace, the function and the tags that its load saw, joined.
    pub stamp: &'a [u8],
    /// By this process's clock, and never later than by Redis's.
    pub expiry: Expiry,
}

impl ClockReading {
    /// A time of Redis's as one of ours. It errs early, by the request's way there and the
    /// millisecond that the reading was rounded down from.
    pub fn local(self, time: u64) -> Time {
        let millis = time.min(1 << 62) as i64 - (self.redis as i64 + 1);
        self.sent.add_millis(millis)
    }
}

impl<'a> Record<'a> {
    /// `None` if the text is not ours or describes no value.
    pub fn parse(text: &'a [u8], clock: ClockReading, now: Time) -> Option<Self> {
        let (id, rest) = text.strip_prefix(b"1 ")?.split_first_chunk::<16>()?;
        let (id, mut rest) = (Token::from_digits(id)?, rest.strip_prefix(b" ")?);
        // A stamp is whole tokens, so only the start of each needs a look.
        let tokens = rest.iter().step_by(16).position(|&byte| byte == b' ')?;
        let stamp = rest.split_off(..16 * tokens)?;
        let mut number = || {
            rest = rest.strip_prefix(b" ")?;
            take_decimal(&mut rest)
        };
        let mut time = || number().map(|time| clock.local(time));
        // No value was loaded in the future, whatever happened to Redis's clock.
        let (loaded, fresh, stale, kept) = (time()?.min(now), time()?, time()?, time()?);
        let load_time = Duration::from_micros(number()?);
        // The twelve words after these are for scripts, but a record without them has been cut short.
        (rest.iter().filter(|&&byte| byte == b' ').count() >= 12).then_some(())?;
        let marks = text.strip_suffix(b" expired");
        let mut last_words = marks.unwrap_or(text).rsplit(|&byte| byte == b' ');
        let cap = last_words
            .next()
            .filter(|_| last_words.next() == Some(b"cap"));
        let expiry = Expiry {
            fresh,
            stale,
            expired: marks.is_some(),
            cap: cap
                .and_then(|mut it| take_decimal(&mut it))
                .map_or(Time::MAX, |it| clock.local(it)),
            ..Expiry::simple(loaded, kept, load_time)
        };
        Some(Self { id, stamp, expiry })
    }
}

/// Takes a number of up to 19 digits off the front of `bytes`, in one pass over them.
fn take_decimal(bytes: &mut &[u8]) -> Option<u64> {
    let (mut number, length) = (0_u64, bytes.len());
    while let [digit @ b'0'..=b'9', rest @ ..] = *bytes {
        (number, *bytes) = (
            number.wrapping_mul(10).wrapping_add((digit - b'0').into()),
            rest,
        );
    }
    (1..20).contains(&(length - bytes.len())).then_some(number)
}

/// What a reader who has only an entry's key can learn of its value's validity.
pub(crate) struct Stamped {
    /// Each version's key must hold its token.
    pub versions: Vec<(Digest, Token)>,
    /// The record names all its tags. One from release 0.2 does not.
    pub is_complete: bool,
}

impl Stamped {
    /// `None` if the text is not ours or describes no value. `function` is the scope of the name in the key.
    pub fn parse(text: &[u8], namespace: Digest, function: Digest) -> Option<Self> {
        let clock = ClockReading {
            redis: 0,
            sent: Time::default(),
        };
        let tokens = Record::parse(text, clock, Time::MAX)?
            .stamp
            .as_chunks()
            .0
            .iter()
            .map(Token::from_digits);
        let tokens: Vec<_> = tokens.collect::<Option<_>>()?;
        let mut scopes = vec![namespace];
        match str::from_utf8(text)
            .ok()?
            .split(' ')
            .skip_while(|&word| word != "scopes")
            .nth(1)
        {
            Some(named) => scopes.extend(
                named
                    .as_bytes()
                    .chunks(32)
                    .map_while(|it| Digest::parse(str::from_utf8(it).ok()?)),
            ),
            None => scopes.push(function),
        }
        Some(Self {
            is_complete: scopes.len() == tokens.len(),
            versions: scopes.into_iter().zip(tokens).collect(),
        })
    }
}

//! What happened in a run, as the library's user saw it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::plan::{Key, Millis, Request, Trouble};

/// Every call, load and write, in the order in which they began. Each is known by its index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Nested calls too.
    pub calls: Vec<Call>,
    /// The runs of bodies.
    pub loads: Vec<Load>,
    /// The invalidations and sets.
    pub writes: Vec<Write>,
    /// When the commit of a guarded write landed, by the write's index.
    pub commits: BTreeMap<usize, Millis>,
    /// Each change of the origin, with its time once that is known.
    pub changes: Vec<(Option<Moment>, crate::plan::Write)>,
    /// What the living processes' audits had counted at the end: comparisons, and outdated values.
    pub audits: (u64, u64),
    /// The same for the values that they had migrated.
    pub migrations: u64,
    /// What was seen to pass a bound on resources, and when.
    pub excesses: Vec<(Millis, String)>,
    /// The messages of panics that no body was told to cause.
    pub panics: Vec<(Millis, String)>,
    /// When the run stopped.
    pub end: Millis,
}

/// A point in a run. Several can share a millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// The time.
    pub ms: Millis,
    /// How many moments came before it.
    pub order: u64,
}

/// One life of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId {
    /// As in the plan.
    pub index: usize,
    /// When it started. A process that is killed and starts again is another one.
    pub started: Millis,
}

/// Something that a process did over a span of time.
#[derive(Clone, Debug, PartialEq)]
pub struct Span<T, R> {
    /// Who did it.
    pub process: ProcessId,
    /// What it was.
    pub what: T,
    /// When it began.
    pub began: Moment,
    /// When and how it ended.
    pub ended: Option<(Moment, End<R>)>,
}

/// How a future ended.
#[derive(Clone, Debug, PartialEq)]
pub enum End<R> {
    /// With this output.
    Returned(R),
    /// It was dropped.
    Dropped,
    /// It panicked.
    Panicked,
    /// Its process was killed.
    Killed,
}

/// A call of a cached function.
pub type Call = Span<CallOf, Answer>;
/// A run of a body.
pub type Load = Span<LoadOf, Answer>;
/// A write, and whether it says that it reached Redis. `None` if its condition did not hold.
pub type Write = Span<crate::plan::Write, Option<bool>>;

/// The values of the keys that have one, or an error.
pub type Answer = Result<Vec<Value>, Failure>;

/// What a call asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct CallOf {
    /// The function, the ids and the mode.
    pub request: Request,
    /// The load whose body made the call.
    pub outer: Option<usize>,
    /// When a `catch_up` before it was called, if that gave `Ok`.
    pub caught_up: Option<Moment>,
}

/// What a body was run for.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadOf {
    /// The call that brought the body.
    pub call: usize,
    /// The keys that it was given, of one function.
    pub keys: Vec<Key>,
    /// What `previous` gave it.
    pub previous: Option<Value>,
    /// It read the replica, and not the primary.
    pub reads_replica: bool,
    /// How it was told to go wrong.
    pub trouble: Option<Trouble>,
    /// When it began to wait for its nested calls, and when it went on.
    pub waited: (Option<Moment>, Option<Moment>),
}

/// A cached value, which says where it came from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Value {
    /// The key that it was made for.
    pub key: Key,
    /// What made it.
    pub source: Source,
    /// `cache_if` rejects it.
    pub rejected: bool,
    /// Under audits, a digest of what the origin had. It is then all that `==` looks at.
    pub data: Option<u64>,
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        (self.key, self.data) == (other.key, other.data)
            && (self.data.is_some() || self.source == other.source)
    }
}

/// What made a value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// The load with this index.
    Load(usize),
    /// The write with this index.
    Set(usize),
}

/// The error type of every function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    /// The load with this index failed.
    Load(usize),
    /// The same, and it asked for a pause.
    Throttled(usize),
    /// A negative error.
    NotFound(Value),
    /// The cache's `Timeout`.
    Timeout,
    /// The cache's `Overloaded`.
    Overloaded,
    /// Any other error of the cache's.
    Other(String),
}

impl<T, R> Span<T, R> {
    /// When it ended, or the end of time.
    pub fn end(&self) -> Moment {
        const NEVER: Moment = Moment {
            ms: Millis::MAX / 2,
            order: 0,
        };
        self.ended.as_ref().map_or(NEVER, |(end, _)| *end)
    }

    /// Its output, if it came to one.
    pub fn output(&self) -> Option<&R> {
        match &self.ended {
            Some((_, End::Returned(output))) => Some(output),
            _ => None,
        }
    }

    /// Whether it was under way at any time from `from` to `until`.
    pub fn overlaps(&self, from: Millis, until: Millis) -> bool {
        self.began.ms <= until && from <= self.end().ms
    }
}

impl<T> Span<T, Answer> {
    /// The values that it gave, a negative error's too.
    pub fn values(&self) -> &[Value] {
        match self.output() {
            Some(Ok(values)) => values,
            Some(Err(Failure::NotFound(value))) => std::slice::from_ref(value),
            _ => &[],
        }
    }

    /// Whether it gave values, absences or a negative error.
    pub fn succeeded(&self) -> bool {
        matches!(self.output(), Some(Ok(_) | Err(Failure::NotFound(_))))
    }
}

impl Call {
    /// Whether it asked for this key.
    pub fn asks_for(&self, key: Key) -> bool {
        self.what.request.keys().any(|it| it == key)
    }
}

impl Load {
    /// The index of its function.
    pub fn function(&self) -> usize {
        self.what.keys[0].function
    }

    /// The spans of time in which it used the origin, and was not waiting for nested calls.
    pub fn work(&self) -> impl Iterator<Item = (Moment, Moment)> {
        let (stopped, resumed) = self.what.waited;
        let first = (self.began, stopped.unwrap_or(self.end()));
        [first]
            .into_iter()
            .chain(resumed.map(|it| (it, self.end())))
    }
}

/// It must read back, since a shared message is all that some waiters get.
impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Load(load) | Self::Throttled(load) => write!(f, "the error of load {load}"),
            Self::NotFound(value) => write!(f, "not found: {value}"),
            other => write!(f, "{other:?}"),
        }
    }
}

impl From<stampede::Error> for Failure {
    fn from(error: stampede::Error) -> Self {
        let message = error.to_string();
        let load = message.rsplit(' ').next().and_then(|it| it.parse().ok());
        match (error.kind(), load) {
            (stampede::ErrorKind::Timeout, _) => Self::Timeout,
            (stampede::ErrorKind::Overloaded, _) => Self::Overloaded,
            (stampede::ErrorKind::Load, Some(load)) => Self::Load(load),
            _ => Self::Other(message),
        }
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.source {
            Source::Load(load) => write!(f, "{} of load {load}", self.key),
            Source::Set(write) => write!(f, "{} of write {write}", self.key),
        }
    }
}

//! What a run will do, as plain data: drawn from a seed, and made smaller when it fails.

mod describe;
mod draw;
mod fault;
mod shrink;

pub use self::fault::{Fault, FaultKind};
pub use self::shrink::shrink;

/// A time since the start of a run, or a duration, in milliseconds.
pub type Millis = u64;

/// The caches' `redis_timeout`. These settings are short, so that a run outlasts them all.
pub const REDIS_TIMEOUT: Millis = 100;
/// The caches' `heartbeat`.
pub const HEARTBEAT: Millis = 100;
/// The caches' `lease`.
pub const LEASE: Millis = 400;
/// The caches' `offline_ttl`.
pub const OFFLINE_TTL: Millis = 1000;
/// The caches' `patience`.
pub const PATIENCE: Millis = 2000;

/// One run.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// It also fixes the network's delays, the order of tasks and the library's own draws.
    pub seed: u64,
    /// What the processes share.
    pub topology: Topology,
    /// How many there are.
    pub processes: usize,
    /// The longest that a healthy network takes, one way.
    pub latency: Millis,
    /// Redis denies pub/sub.
    pub no_pub_sub: bool,
    /// The caches have room for only a few values.
    pub small_memory: bool,
    /// How far the origin's replica is behind, which bodies read. It is also the caches' `replica_lag`.
    pub replica_lag: Millis,
    /// A body reads the primary if `after_write` says so.
    pub chooses_primary: bool,
    /// A refresh is asked for by `refreshed`, and not by `refresh_if`.
    pub refreshes_inputs: bool,
    /// Half of the outermost calls come after a `catch_up`.
    pub catches_up: bool,
    /// Hits are audited. Values are then equal unless a write has changed the origin between them.
    pub audits: bool,
    /// A plain `invalidate` is left out after its commit.
    pub forgets: bool,
    /// Each process sweeps again and again.
    pub sweeps: bool,
    /// The first process is a build with another type of value, from which the others migrate.
    pub migrates: bool,
    /// The chance in percent that a body, as it makes a nested call or ends, sets off another call or
    /// a write. Races need such coincidences, which fixed times rarely give.
    pub reactions: u8,
    /// The limits of each origin.
    pub origins: Vec<Origin>,
    /// The cached functions, which every process has.
    pub functions: Vec<Function>,
    /// What happens, in the order of time.
    pub steps: Vec<Step>,
}

/// What the processes share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    /// Nothing: there is one process.
    NoRedis,
    /// One server.
    Server,
    /// Three primaries with replicas.
    Cluster,
}

/// An origin's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Origin {
    /// Bodies at once.
    pub concurrency: Option<u32>,
    /// Starts in a period.
    pub rate: Option<(u32, Millis)>,
}

/// A cached function. A field without a comment is the option of that name.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the library's manual describes the options")]
pub struct Function {
    /// Its keys, by their ids.
    pub rows: Vec<Row>,
    /// How long its body works before its nested calls, and after them.
    pub work: (Millis, Millis),
    /// Its body makes its nested calls at once, and not one after another.
    pub calls_together: bool,
    /// Its body asks a batch for one item at a time, and not for a list.
    pub calls_singles: bool,
    /// `None` if it is no batch.
    pub batch_size: Option<usize>,
    pub ttl: Millis,
    pub jitter: bool,
    pub strategy: Strategy,
    pub background: bool,
    pub tier: stampede::Tier,
    pub stale_if_error: Option<Millis>,
    pub ttl_from: Option<Millis>,
    pub previous: bool,
    pub tags: Option<Tags>,
    /// The opposite of `propagate`.
    pub detached: bool,
    pub origin: Option<usize>,
    pub max_concurrency: Option<usize>,
    pub max_wait: Option<Millis>,
    pub timeout: Option<Millis>,
    pub retry_after: Option<Millis>,
    /// How its errors reach those who wait.
    pub sharing: Sharing,
}

/// What happens as a value expires.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Strategy {
    /// Callers wait.
    #[default]
    Lock,
    /// It is served for this long.
    Stale(Millis),
    /// It is refreshed early.
    XFetch,
}

/// Where a key's tag comes from. The tag is its id's remainder by two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tags {
    /// `tags`.
    OfKey,
    /// `tags_from`.
    OfValue,
}

/// How a function's errors reach those who wait.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sharing {
    /// They do not.
    #[default]
    None,
    /// As clones.
    Cloned,
    /// As messages.
    Message,
}

/// What the origin has for one key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// What loading it gives.
    pub content: Content,
    /// The keys that its body asks for. No key depends on itself, at any depth.
    pub inputs: Vec<Key>,
}

/// What loading a key gives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Content {
    /// A value.
    #[default]
    Present,
    /// `None`.
    Absent,
    /// A negative error. No batch has one.
    NotFound,
    /// An error, which fails the whole run of the body.
    Malformed,
}

/// One key of one function.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Key {
    /// An index into the plan's functions.
    pub function: usize,
    /// An index into that function's rows.
    pub id: usize,
}

/// Something that happens at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// When.
    pub at: Millis,
    /// The process that makes the call or the write, or that a fault of a process or a link hits.
    pub process: usize,
    /// What.
    pub action: Action,
}

/// What a step does.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A call, which its caller may interrupt after a time.
    Call(Request, Option<(Millis, Interruption)>),
    /// A write.
    Write(Write),
    /// The bodies of a function that start within this time go wrong.
    Trouble(usize, Trouble, Millis),
    /// For this long an operator lowers a function's `ttl`, or with `None` pauses it.
    Override(usize, Option<Millis>, Millis),
    /// A fault, and how long it lasts.
    Fault(Fault, Millis),
}

/// A call of a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// An index into the plan's functions.
    pub function: usize,
    /// One, unless the function is a batch.
    pub ids: Vec<usize>,
    /// How it asks.
    pub mode: Mode,
}

/// How a call asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// An ordinary call.
    Read,
    /// A batch's `single`, which may be gathered with others.
    Single,
    /// Under `refresh_if`.
    Refresh,
    /// Under `bypass_if`.
    Bypass,
    /// `peek`.
    Peek,
}

/// What a caller does to its call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interruption {
    /// Drops it.
    Cancel,
    /// Does not poll it for this long.
    Park(Millis),
}

/// An invalidation of some kind.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is the library's method of that name")]
pub enum Write {
    Invalidate(Key),
    InvalidateAll(Vec<Key>),
    InvalidateIf(Key),
    Expire(Key),
    Set(Key),
    InvalidateTag(usize),
    ClearFunction(usize),
    Clear,
    /// `cache.write()` with the target of an `Invalidate`, a `Set` or an `InvalidateTag`.
    Guarded(Box<Write>, Commit),
}

/// A commit, which lands halfway through its length whether or not its writer is still there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Commit {
    /// How long its future takes.
    pub length: Millis,
    /// When the write is dropped, from its start.
    pub cancelled_after: Option<Millis>,
}

/// How a body goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// It fails.
    Fails,
    /// It fails with an error for `retry_after`.
    AsksForPause,
    /// It panics.
    Panics,
    /// It takes longer than `patience`.
    Hangs,
    /// `cache_if` rejects its values.
    IsRejected,
}

impl Plan {
    /// What the origin has for a key.
    pub fn row(&self, key: Key) -> &Row {
        &self.functions[key.function].rows[key.id]
    }

    /// Every key.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let functions = self.functions.iter().enumerate();
        functions.flat_map(|(function, it)| (0..it.rows.len()).map(move |id| Key { function, id }))
    }

    /// Each fault's step, kind and length.
    pub fn faults(&self) -> impl Iterator<Item = (&Step, Fault, Millis)> {
        self.steps.iter().filter_map(|step| match step.action {
            Action::Fault(fault, length) => Some((step, fault, length)),
            _ => None,
        })
    }

    /// When every process has had time to recover from the last fault.
    pub fn recovered_at(&self) -> Millis {
        let ends = self
            .faults()
            .map(|(step, fault, length)| step.at + length + fault.recovery());
        ends.max().unwrap_or(0)
    }

    /// Whether a write names the key, its tag, its function or the namespace.
    pub fn reaches(&self, write: &Write, key: Key, has_value: bool) -> bool {
        match *write {
            Write::Invalidate(it)
            | Write::InvalidateIf(it)
            | Write::Expire(it)
            | Write::Set(it) => it == key,
            Write::InvalidateAll(ref keys) => keys.contains(&key),
            Write::InvalidateTag(tag) => {
                let tags = self.functions[key.function].tags;
                tag == key.id % 2
                    && (tags == Some(Tags::OfKey) || tags == Some(Tags::OfValue) && has_value)
            }
            Write::ClearFunction(function) => function == key.function,
            Write::Clear => true,
            Write::Guarded(ref target, _) => self.reaches(target, key, has_value),
        }
    }

    /// How a body of this function goes wrong if it starts now.
    pub fn trouble(&self, function: usize, now: Millis) -> Option<Trouble> {
        self.steps.iter().find_map(|step| match step.action {
            Action::Trouble(of, trouble, length) if of == function => (step.at..step.at + length)
                .contains(&now)
                .then_some(trouble),
            _ => None,
        })
    }
}

impl Function {
    /// The `ttl` of a negative value, or of another.
    pub fn life(&self, negative: bool) -> Millis {
        if negative { self.ttl / 2 } else { self.ttl }
    }

    /// For how long past its freshness a value is served during a refresh.
    pub fn stale(&self) -> Millis {
        match self.strategy {
            Strategy::Stale(window) => window,
            Strategy::Lock | Strategy::XFetch => 0,
        }
    }

    /// Whether its bodies need permits.
    pub fn is_limited(&self) -> bool {
        self.origin.is_some() || self.max_concurrency.is_some()
    }
}

impl Request {
    /// The keys that it asks for.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let function = self.function;
        self.ids.iter().map(move |&id| Key { function, id })
    }
}

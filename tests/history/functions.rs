//! The functions and keys that the clients use: every tier under every strategy, with a short and
//! a long life.

use std::sync::Arc;
use std::time::Duration;

use stampede::{Cache, Function, Rules, Strategy, Tier};

use crate::ledger::{Ledger, SourceId, Time};

const TIERS: [Tier; 3] = [Tier::Both, Tier::Memory, Tier::Redis];
const WINDOW: Duration = Duration::from_millis(150);
const STRATEGIES: [Strategy; 3] = [
    Strategy::Lock,
    Strategy::Stale {
        window: Some(WINDOW),
    },
    Strategy::XFetch { beta: 5.0 },
];

/// The first expires all the time. The second outlasts `offline_ttl`, which then has to end it.
const TTLS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
const JITTER: f64 = 0.2;
const IF_ERROR: Duration = Duration::from_millis(300);

const FUNCTIONS: usize = TIERS.len() * STRATEGIES.len() * TTLS.len();

/// Each function has this many keys that are written all the time, to make races, and as many
/// that are seldom written, so that values grow old.
const BUSY_IDS: u8 = 2;

/// A source's number, and padding that makes a few values large.
pub type Value = (SourceId, String);

pub fn value_of(source: SourceId) -> Value {
    let padding = if source % 499 == 1 { 100_000 } else { 0 };
    // At random, so that it is still large when it has been compressed.
    let mut random = fastrand::Rng::with_seed(source as u64);
    (
        source,
        (0..padding).map(|_| random.alphanumeric()).collect(),
    )
}

fn source_of(value: &Option<Value>) -> SourceId {
    value.as_ref().expect("no body leaves out a key").0
}

/// Some functions tag each value with its source's number, modulo this.
pub const VALUE_TAGS: usize = 4;

pub fn value_tag(group: usize) -> String {
    format!("group:{group}")
}

/// How long one key stays the hot one.
const HOT_SPELL: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub function: usize,
    pub id: u8,
}

impl Key {
    /// The key that all clients favour at this time, so that they often meet in one flight.
    pub fn hot(now: Time) -> Self {
        Self {
            function: now.div_duration_f64(HOT_SPELL) as usize % FUNCTIONS,
            id: 0,
        }
    }

    pub fn to_read(random: &mut fastrand::Rng) -> Self {
        Self {
            function: random.usize(..FUNCTIONS),
            id: random.u8(..2 * BUSY_IDS),
        }
    }

    pub fn to_write(random: &mut fastrand::Rng) -> Self {
        let ids = if random.u8(..20) == 0 {
            2 * BUSY_IDS
        } else {
            BUSY_IDS
        };
        Self {
            function: random.usize(..FUNCTIONS),
            id: random.u8(..ids),
        }
    }

    /// Keys with one id share a tag across the functions.
    pub fn tag(self) -> String {
        format!("id:{}", self.id)
    }

    pub fn has_value_tag(self) -> bool {
        self.function % 5 == 4
    }

    /// The key that one run of its body reads, if any. It is of an earlier function, so no call
    /// waits for itself.
    pub fn inner(self, now: Time, random: &mut fastrand::Rng) -> Option<Self> {
        let inner = if random.bool() {
            Self::hot(now)
        } else {
            Self::to_read(random)
        };
        (inner.function < self.function && random.bool()).then_some(inner)
    }

    pub fn tier(self) -> Tier {
        TIERS[self.function % TIERS.len()]
    }

    /// The greatest age at which its rules let a value be served.
    pub fn longest_life(self) -> Duration {
        let window = match self.strategy() {
            Strategy::Stale { .. } => WINDOW,
            _ => Duration::ZERO,
        };
        self.ttl().mul_f64(1.0 + JITTER) + window.max(self.stale_if_error())
    }

    fn strategy(self) -> Strategy {
        STRATEGIES[self.function / TIERS.len() % STRATEGIES.len()]
    }

    fn ttl(self) -> Duration {
        TTLS[self.function / TIERS.len() / STRATEGIES.len()]
    }

    fn stale_if_error(self) -> Duration {
        if self.function.is_multiple_of(2) {
            IF_ERROR
        } else {
            Duration::ZERO
        }
    }
}

/// In the order that [`Key::function`] counts them.
pub fn declare(cache: &Cache, ledger: &Arc<Ledger>) -> Vec<Function<u8, Option<Value>>> {
    let declare = |function| {
        let (key, ledger) = (Key { function, id: 0 }, ledger.clone());
        let mut rules = Rules::new(key.ttl())
            .jitter(JITTER)
            .strategy(key.strategy())
            .stale_if_error(key.stale_if_error())
            .cache_if(move |value: &Option<Value>| {
                let source = source_of(value);
                // The cache has begun to count the value's age by now, however threads were scheduled.
                ledger.note_birth(source);
                !source.is_multiple_of(50)
            });
        if key.has_value_tag() {
            rules = rules.tags_from(|value| [value_tag(source_of(value) % VALUE_TAGS)]);
        }
        let builder = cache.function(format!("function-{function}"), rules);
        builder.tier(key.tier()).build().unwrap()
    };
    (0..FUNCTIONS).map(declare).collect()
}

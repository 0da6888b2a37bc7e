//! A cache's settings.

use std::fmt;
use std::time::Duration;

use crate::base::clock::{Clock, FOREVER};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub namespace: String,
    pub memory_limit: usize,
    pub redis_timeout: Duration,
    pub lease: Duration,
    pub patience: Duration,
    pub offline_ttl: Duration,
    pub heartbeat: Duration,
    pub replica_lag: Duration,
    pub audits: Audits,
    pub compresses: bool,
    pub encryption_keys: Option<EncryptionKeys>,
    pub clock: Clock,
    /// Every call runs its body.
    pub disabled: bool,
}

/// Which hits are compared with the origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Audits {
    Share(f64),
    /// As in a test.
    EveryHit,
}

/// Its `Debug` form shows only how many there are.
#[derive(Clone)]
pub(crate) struct EncryptionKeys(pub Vec<[u8; 32]>);

impl fmt::Debug for EncryptionKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keys", self.0.len())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: String::new(),
            memory_limit: 128 << 20,
            redis_timeout: Duration::from_millis(250),
            lease: Duration::from_secs(3),
            patience: Duration::from_secs(30),
            offline_ttl: Duration::from_secs(30),
            heartbeat: Duration::from_millis(500),
            replica_lag: Duration::ZERO,
            audits: Audits::Share(0.0),
            compresses: true,
            encryption_keys: None,
            clock: Clock::System,
            disabled: false,
        }
    }
}

impl Settings {
    /// How long a wait may last that could be part of a cycle through another process.
    pub fn cycle_wait(&self) -> Duration {
        (self.lease / 3).min(Duration::from_secs(1))
    }

    /// How long after its start a load can still be stored. It bounds what a load that never
    /// ends can hold on to.
    pub fn longest_load(&self) -> Duration {
        (self.patience * 10).clamp(Duration::from_secs(60), FOREVER)
    }
}

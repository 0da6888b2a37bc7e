//! A row of a table: which cache, and where it keeps its values.

use std::fmt::{self, Display};

use rig::{Runner, Tier, peers};
use serde::{Deserialize, Serialize};

use crate::ours;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Stampede,
    Stale,
    Xfetch,
    Tagged,
    Invalidating,
    Audited,
    Quick,
    QuickDeadline,
    Moka,
    Cached,
    Amalgam,
    Cachekit,
    Bare,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Entrant {
    pub kind: Kind,
    pub tier: Tier,
}

impl Kind {
    pub const fn on(self, tier: Tier) -> Entrant {
        Entrant { kind: self, tier }
    }
}

impl Entrant {
    pub fn runner(self) -> Runner {
        match (self.kind, self.tier) {
            (Kind::Stampede, Tier::Redis) => Runner::of::<ours::RedisOnly>(),
            (Kind::Stampede, _) => Runner::of::<ours::Lock>(),
            (Kind::Stale, _) => Runner::of::<ours::Stale>(),
            (Kind::Xfetch, _) => Runner::of::<ours::Xfetch>(),
            (Kind::Tagged, _) => Runner::of::<ours::Tagged>(),
            (Kind::Invalidating, _) => Runner::of::<ours::Invalidating>(),
            (Kind::Audited, _) => Runner::of::<ours::Audited>(),
            (Kind::Quick, _) => peers::QUICK,
            (Kind::QuickDeadline, _) => peers::QUICK_WITH_DEADLINE,
            (Kind::Moka, _) => peers::MOKA,
            (Kind::Cached, Tier::Redis) => peers::CACHED_ON_REDIS,
            (Kind::Cached, _) => peers::CACHED,
            (Kind::Amalgam, _) => peers::AMALGAM,
            (Kind::Cachekit, _) => peers::CACHEKIT,
            (Kind::Bare, _) => peers::BARE,
        }
    }
}

impl Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            Kind::Stampede => "stampede",
            Kind::Stale => "stampede, `\"stale\"`",
            Kind::Xfetch => "stampede, `\"xfetch\"`",
            Kind::Tagged => "stampede with a tag",
            Kind::Invalidating => "stampede during invalidations",
            Kind::Audited => "stampede with audits",
            Kind::Quick => "quick_cache (no expiry)",
            Kind::QuickDeadline => "quick_cache with a deadline",
            Kind::Moka => "moka",
            Kind::Cached if self.tier == Tier::Redis => {
                return f.write_str("cached on Redis (no lock)");
            }
            Kind::Cached => "cached by key",
            Kind::Amalgam if self.tier == Tier::Redis => {
                return f.write_str("amalgam on Redis (no lock)");
            }
            Kind::Amalgam => "amalgam",
            Kind::Cachekit => "cachekit",
            Kind::Bare => return f.write_str("a bare redis-rs `GET`"),
        })?;
        f.write_str(match self.tier {
            Tier::Memory => "",
            Tier::Both => ", Redis attached",
            Tier::Redis => ", Redis only",
        })
    }
}

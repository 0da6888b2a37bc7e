//! Each cache behind the same two functions, in its fastest form that still expires values and
//! loads a key once. Those that can do only one of these say so in their names.

mod amalgam;
mod bare;
mod cached;
mod cachekit;
mod moka;
mod quick_cache;
mod stampede;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::worker::serve;

/// Nothing expires during a run. The attributes repeat it as a literal.
const TTL: Duration = Duration::from_secs(3600);

/// Nothing is evicted during a run.
const ROOM: usize = 250_000;

pub trait Contender: 'static {
    async fn set_up(_tier: Tier, _url: Option<&str>) {}

    /// A cached [`origin::number`](crate::origin::number).
    fn number(key: u64) -> impl Future<Output = u64> + Send;

    /// A cached [`origin::text`](crate::origin::text).
    fn text(_key: &str) -> impl Future<Output = Arc<String>> + Send {
        async { unreachable!("only hits in memory are measured with text") }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Stampede,
    Stale,
    Xfetch,
    Tagged,
    Quick,
    QuickDeadline,
    Moka,
    Cached,
    Amalgam,
    Cachekit,
    Bare,
}

/// Where the values are kept.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Tier {
    Memory,
    Both,
    Redis,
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

pub fn server_of(entrant: Entrant) -> fn(Tier, Option<&str>) {
    match (entrant.kind, entrant.tier) {
        (Kind::Stampede, Tier::Redis) => serve::<stampede::RedisOnly>,
        (Kind::Stampede, _) => serve::<stampede::Lock>,
        (Kind::Stale, _) => serve::<stampede::Stale>,
        (Kind::Xfetch, _) => serve::<stampede::Xfetch>,
        (Kind::Tagged, _) => serve::<stampede::Tagged>,
        (Kind::Quick, _) => serve::<quick_cache::Plain>,
        (Kind::QuickDeadline, _) => serve::<quick_cache::WithDeadline>,
        (Kind::Moka, _) => serve::<moka::Moka>,
        (Kind::Cached, Tier::Redis) => serve::<cached::OnRedis>,
        (Kind::Cached, _) => serve::<cached::ByKey>,
        (Kind::Amalgam, _) => serve::<amalgam::Amalgam>,
        (Kind::Cachekit, _) => serve::<cachekit::Cachekit>,
        (Kind::Bare, _) => serve::<bare::Get>,
    }
}

impl Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            Kind::Stampede => "stampede",
            Kind::Stale => "stampede, `\"stale\"`",
            Kind::Xfetch => "stampede, `\"xfetch\"`",
            Kind::Tagged => "stampede with a tag",
            Kind::Quick => "quick_cache (no expiry)",
            Kind::QuickDeadline => "quick_cache with a deadline",
            Kind::Moka => "moka",
            Kind::Cached if self.tier == Tier::Redis => {
                return f.write_str("cached on Redis (no lock)");
            }
            Kind::Cached => "cached by key",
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

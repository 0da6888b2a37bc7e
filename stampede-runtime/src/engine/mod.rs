//! What a cache does with a call. This is the only layer that knows both tiers.
//!
//! `hit.rs` is the look in memory. `resolve.rs` is the whole path of a call that it cannot answer, and
//! `machine` makes the decisions for each key on that path.

mod answer;
pub mod body;
pub mod call;
mod caller;
pub mod codec;
pub mod context;
mod copies;
mod decode;
mod difference;
mod digests;
pub mod entry;
mod fleet;
mod flight;
pub mod function;
pub mod hit;
pub mod identity;
mod lag;
mod limiter;
mod machine;
mod nesting;
mod outcome;
mod pool;
pub mod registry;
mod reloads;
pub mod resolve;
mod sampler;
mod slot;
mod stages;
mod state;
mod upkeep;
pub mod write;

use std::sync::{Arc, Weak};

use self::fleet::control;
pub(crate) use self::state::Engine;
use crate::base::clock::{Clock, Time};
use crate::base::digest::Digest;
use crate::encoding::codec::{Ciphers, Packer};
use crate::local::{Invalidations, Memory};
use crate::model::invalidation::{self, Author, Change};
use crate::model::settings::Settings;
use crate::redis::{Events, Heartbeat, Redis, Topology, Upload};
use crate::stats::Sketches;

/// Puts a cache together, and starts its upkeep.
pub(crate) fn start(settings: Settings, topology: Option<Topology>) -> Arc<Engine> {
    let namespace = invalidation::namespace_scope(&settings.namespace);
    let heard_at = topology.as_ref().map_or(Time::MAX, |_| Time::MIN);
    let invalidations = Arc::new(Invalidations::new(
        namespace,
        heard_at,
        settings.replica_lag,
    ));
    let engine = Arc::new_cyclic(|engine| Engine {
        redis: topology.map(|topology| {
            let events = Arc::new(LocalEvents(invalidations.clone(), engine.clone()));
            Arc::new(Redis::new(topology, settings.clone(), events))
        }),
        started: settings.clock.now(),
        memory: Memory::new(settings.memory_limit),
        sketches: Sketches::new(),
        packer: Packer {
            compresses: settings.compresses,
            ciphers: settings
                .encryption_keys
                .as_ref()
                .map(|keys| Ciphers::new(&keys.0)),
        },
        catalogue: Default::default(),
        overrides: Default::default(),
        registry: Default::default(),
        origins: Default::default(),
        refreshes: Default::default(),
        digests: Default::default(),
        differences: Default::default(),
        open_writes: Default::default(),
        tag_invalidations: Default::default(),
        settings,
        namespace,
        invalidations,
    });
    upkeep::start(&engine);
    engine
}

/// Passes what the connection learns on to the copies in memory, and to the engine.
struct LocalEvents(Arc<Invalidations>, Weak<Engine>);

impl Events for LocalEvents {
    fn invalidated(&self, change: Change, scope: Digest, is_own: bool) {
        let author = (!is_own).then_some(Author::OTHER_PROCESS);
        self.0.apply(change, scope, Clock::System.now(), author);
    }

    fn gap(&self) {
        self.0.note_gap(Clock::System.now());
    }

    fn alive(&self, at: Time) {
        self.0.note_heard(at);
    }

    fn copies(&self) -> usize {
        self.1.upgrade().map_or(0, |engine| engine.memory.usage().1)
    }

    fn heartbeat(&self, heartbeat: &Heartbeat<'_>) -> Vec<Upload> {
        (self.1.upgrade()).map_or_else(Vec::new, |engine| control::on_heartbeat(&engine, heartbeat))
    }
}

//! The task that releases copies that have ended, and publishes metrics, while a cache lives.

use std::sync::Arc;
use std::time::Duration;

use super::state::Engine;
use crate::base::clock::Time;
use crate::base::driver;
use crate::local::{CachedItem, MapKey};

const PERIOD: Duration = Duration::from_millis(500);

/// Invalidations are remembered for this long at least, unless there are very many. The sweep looks at
/// every copy more often than that.
const ROTATION: Duration = Duration::from_secs(120);

pub(super) fn start(engine: &Arc<Engine>) {
    let (mut last_round, mut rotated) = (engine.invalidations.snapshot(), engine.now());
    let rotation = ROTATION.max(engine.settings.longest_load() + engine.settings.replica_lag);
    let weak = Arc::downgrade(engine);
    driver::spawn(async move {
        loop {
            tokio::time::sleep(PERIOD).await;
            let Some(engine) = weak.upgrade() else { return };
            let (invalidations, now) = (&engine.invalidations, engine.now());
            let cleared = invalidations
                .cleared_since(std::mem::replace(&mut last_round, invalidations.snapshot()));
            let rotates = invalidations.is_full() || rotated + rotation <= now;
            sweep(&engine, now, cleared || rotates).await;
            if rotates {
                invalidations.rotate();
                rotated = now;
            }
            engine.origins.share_pauses();
            (engine.overrides).end_lapsed(now, &engine.registry, &engine.settings.namespace);
            engine.publish_metrics();
        }
    });
}

async fn sweep(engine: &Engine, now: Time, all: bool) {
    let functions = engine.registry.by_number();
    let end = |key: &MapKey, item: &CachedItem| match functions.get(usize::from(key.function())) {
        Some(function) => function
            .revalidate(item, &engine.invalidations)
            .map_or(Time::MIN, |expiry| expiry.kept),
        // It was first called during this sweep.
        None => now + PERIOD,
    };
    engine.memory.sweep(now, all, end).await;
}

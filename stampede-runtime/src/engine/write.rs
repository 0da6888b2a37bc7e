//! A write to the origin, from before its commit until its invalidations are done.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;

use super::call::Call;
use super::entry;
use super::state::Engine;
use crate::base::clock::Time;
use crate::base::driver;
use crate::base::sync::locked;
use crate::local::Rivals;
use crate::model::invalidation::{Author, Invalidation, Snapshot};
use crate::model::settings::Audits;
use crate::model::value::AnyValue;
use crate::redis::WriteRecord;

/// How many values are stored at once.
const SETS_AT_ONCE: usize = 500;

/// If it is dropped, its targets are invalidated now and again a lease later, since the commit may yet land.
pub(crate) struct OpenWrite {
    engine: Arc<Engine>,
    targets: Vec<Invalidation>,
    /// With it, other processes invalidate the targets if this one dies.
    record: Option<WriteRecord>,
    since: Snapshot,
}

impl OpenWrite {
    pub fn new(engine: Arc<Engine>, targets: Vec<Invalidation>) -> Self {
        // In a test, this write's invalidation must not excuse a difference from before its commit.
        if engine.open_writes.fetch_add(1, Relaxed) == 0
            && engine.settings.audits == Audits::EveryHit
        {
            let differences = locked(engine.differences.lock());
            for difference in differences
                .iter()
                .filter(|it| targets.iter().any(|target| it.has_scope(target.scope)))
            {
                difference.judge(&engine.invalidations, true);
            }
        }
        Self {
            since: engine.invalidations.snapshot(),
            record: None,
            engine,
            targets,
        }
    }

    /// Call it just before the commit.
    pub async fn record(&mut self) {
        if let Some(redis) = self
            .engine
            .redis
            .as_ref()
            .filter(|_| !self.targets.is_empty())
        {
            redis.first_attempt().await;
            self.record
                .insert(redis.write_record(&self.targets))
                .send()
                .await;
        }
        self.since = self.engine.invalidations.snapshot();
    }

    /// Invalidates the targets, and stores those of the values that belong to its cache. A failure is left to the
    /// queue of invalidations, and to the record.
    pub async fn finish(mut self, values: &[(Arc<Call>, AnyValue)]) {
        let (engine, author) = (&self.engine, Author::here());
        let mut set_keys = foldhash::HashSet::default();
        let last_of_each = values
            .iter()
            .rev()
            .filter(|(call, _)| Arc::ptr_eq(&call.engine, engine) && call.refusal.is_none());
        let values: Vec<_> = last_of_each
            .filter(|(call, _)| set_keys.insert(call.address))
            .collect();
        // These come first, since one may be a tag of a value.
        let others = self
            .targets
            .iter()
            .filter(|it| !set_keys.contains(&it.scope));
        let mut is_done = engine
            .announce(others.cloned().collect(), true, author)
            .await
            .is_ok();
        let rivals = Rivals {
            author,
            operations_since: self.since,
            tasks_since: Time::MAX,
        };
        for values in values.chunks(SETS_AT_ONCE) {
            let sets = values
                .iter()
                .map(|(call, value)| entry::set_unless(call, value.clone(), rivals));
            is_done &= join_all(sets.collect::<Vec<_>>())
                .await
                .iter()
                .all(Result::is_ok);
        }
        self.targets.clear();
        if is_done && let Some(record) = self.record.take() {
            record.remove();
        }
    }
}

impl Drop for OpenWrite {
    fn drop(&mut self) {
        self.engine.open_writes.fetch_sub(1, Relaxed);
        if self.targets.is_empty() {
            return;
        }
        let (targets, settings) = (std::mem::take(&mut self.targets), &self.engine.settings);
        drop(self.engine.invalidate(targets.clone()));
        let (engine, lease) = (
            Arc::downgrade(&self.engine),
            settings.clock.sleep(settings.lease),
        );
        driver::spawn_on(&settings.clock.runtime(), async move {
            lease.await;
            engine
                .upgrade()
                .inspect(|engine| drop(engine.invalidate(targets)));
        });
    }
}

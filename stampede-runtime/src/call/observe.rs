//! What a call leaves in statistics and traces.

use std::time::Duration;

use tracing::Span;

use super::Context;
use crate::erased::AnyValue;
use crate::memory::Held;
use crate::stats::{Count, Sample, Served};

impl Context {
    /// Counts the call, and passes its value through.
    pub(super) fn serve(&self, value: AnyValue, served: Served) -> AnyValue {
        self.count(served);
        value
    }

    /// Serves the value that was due for a refresh.
    pub(super) fn serve_due(&self, old: Held) -> AnyValue {
        let tier = if old.confirmed <= self.arrived {
            Count::MemoryHit
        } else {
            Count::RedisHit
        };
        self.serve(old.value, Served::from(tier, &old.life, self.now()))
    }

    pub(super) fn count(&self, served: Served) {
        let family = &self.instance.family;
        family.tally.add_call(served);
        self.sample(1, u32::from(served.is_hit()), None);
    }

    pub(super) fn sample(&self, calls: u32, hits: u32, load_time: Option<Duration>) {
        if self.refusal.is_none() {
            let (family, address, label) =
                (&self.instance.family, self.address, self.label.as_ref());
            self.core().sketches.record(Sample {
                family,
                address,
                label,
                calls,
                hits,
                load_time,
            });
        }
    }

    pub(super) fn note_wait(&self) {
        self.instance
            .family
            .tally
            .note_wait(self.now().since(self.arrived));
    }

    pub(super) fn wait_span(&self) -> Span {
        let function = &*self.instance.family.name;
        tracing::debug_span!(target: "stampede", "wait", function, key = %self.address)
    }

    /// The span of a load. One in a task of its own is linked to the caller's, not nested in it.
    pub(super) fn span(&self, refresh: bool, own_task: bool) -> Span {
        let (function, key) = (
            &*self.instance.family.name,
            tracing::field::display(self.address),
        );
        let span = match (refresh, own_task) {
            (false, false) => tracing::info_span!(target: "stampede", "load", function, key),
            (true, false) => tracing::info_span!(target: "stampede", "refresh", function, key),
            (false, true) => {
                tracing::info_span!(target: "stampede", parent: None, "load", function, key)
            }
            (true, true) => {
                tracing::info_span!(target: "stampede", parent: None, "refresh", function, key)
            }
        };
        if own_task {
            span.follows_from(Span::current());
        }
        span
    }
}

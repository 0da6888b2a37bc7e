//! The memory that an entry takes.

use std::sync::LazyLock;

use rig::harness::{pick, resident, side_by_side};
use rig::report::{at_most, figure, heading, row, table};

use crate::replay::{CACHES, Outcome};
use crate::worker::{Request, Worker};

/// Each of [`CACHES`] when it is full, measured in a new process.
static FULL: LazyLock<Vec<Outcome>> = LazyLock::new(|| {
    let workers = CACHES.map(|_| Worker::idle());
    side_by_side(workers.into_iter().enumerate(), |(cache, mut worker)| {
        worker.ask(&Request::Resident {
            cache,
            entries: entries(),
        })
    })
});

fn entries() -> usize {
    pick(1_000_000, 100_000)
}

pub fn run() {
    heading(
        "Memory for an entry",
        &format!(
            "What a process grows by, over {} entries from `u64` to `u64`.",
            entries()
        ),
    );
    table("", &["Resident bytes", "Over stampede's"]);
    for (cache, (name, _)) in CACHES.iter().enumerate() {
        let bytes = bytes_per_entry(cache);
        row(name, [bytes, bytes / bytes_per_entry(0)].map(figure));
    }
    let error = 100.0 * (FULL[0].counted.unwrap() / FULL[0].resident - 1.0).abs();
    table("Target", &["Result"]);
    row(
        "Resident bytes: at most 110",
        [at_most(bytes_per_entry(0), 110.0)],
    );
    row(
        "Error in the count for `memory_limit`, %: at most 25",
        [at_most(error, 25.0)],
    );
}

pub fn bytes_per_entry(cache: usize) -> f64 {
    FULL[cache].resident / FULL[cache].entries
}

/// In a worker. The outcome's `resident` is what the process grew by.
pub fn fill(cache: usize, entries: usize) -> Outcome {
    let trace: Vec<_> = (0..entries as u64).collect();
    let [before, _] = resident();
    let mut outcome = CACHES[cache].1(&trace, entries);
    outcome.resident -= before;
    outcome
}

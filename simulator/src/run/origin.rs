//! What the origin holds, for runs with audits. A row is named by the last change that has reached it.

use super::{environment, recorder};
use crate::history::Moment;
use crate::plan::{Key, Millis, Plan, Write};

/// Returns what the write's rows will hold.
pub fn prepare(write: &Write) -> u64 {
    let mut number = 0;
    recorder::edit(|history| {
        history.changes.push((None, write.clone()));
        number = history.changes.len() as u64;
    });
    number
}

/// Commits it, after this time.
pub fn land(number: u64, after: Millis) {
    let lands = Moment {
        ms: environment::now() + after,
        ..recorder::moment()
    };
    recorder::edit(|history| history.changes[number as usize - 1].0 = Some(lands));
}

/// What a server that is so far behind has for the key.
pub fn read(plan: &Plan, key: Key, lag: Millis) -> u64 {
    let mut last = (None, 0);
    recorder::edit(|history| {
        for (number, (at, write)) in (1..).zip(&history.changes) {
            if at.is_some_and(|at| at.ms + lag <= environment::now())
                && plan.reaches(write, key, true)
            {
                last = last.max((*at, number));
            }
        }
    });
    last.1
}

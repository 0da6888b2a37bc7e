//! What workers report, a line of JSON each, and what is counted from it.
//!
//! Times are in seconds. Nothing comes from the library's own statistics.

use std::io::{Write, stdout};
use std::sync::LazyLock;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::contenders::Contender;

/// When this worker began to make calls. All workers begin together.
pub static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Event {
    pub contender: Contender,
    pub time: f64,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    LoadBegan,
    LoadEnded,
    Answered { wait: f64 },
}

pub fn report(contender: Contender, kind: Kind) {
    let event = Event {
        contender,
        time: START.elapsed().as_secs_f64(),
        kind,
    };
    let line = serde_json::to_string(&event).expect("an event serializes");
    if writeln!(stdout(), "{line}").is_err() {
        // The parent has gone.
        std::process::exit(1);
    }
}

/// One contender's part of the events.
#[derive(Default)]
pub struct History {
    /// When each load began, and how many were running from then.
    pub loads: Vec<(f64, u32)>,
    /// Each change in the number of running loads: its time, and the new number.
    pub running: Vec<(f64, u32)>,
    /// When each call began, and how long it took.
    pub calls: Vec<(f64, f64)>,
}

impl History {
    pub fn of(contender: Contender, events: &[Event]) -> Self {
        let mut events = events.to_vec();
        events.retain(|event| event.contender == contender);
        events.sort_by(|a, b| a.time.total_cmp(&b.time));

        let mut history = Self::default();
        for Event { time, kind, .. } in events {
            let running = history.running_now();
            match kind {
                Kind::LoadBegan => {
                    history.loads.push((time, running + 1));
                    history.running.push((time, running + 1));
                }
                Kind::LoadEnded => history.running.push((time, running - 1)),
                Kind::Answered { wait } => history.calls.push((time - wait, wait)),
            }
        }
        history
    }

    pub fn running_now(&self) -> u32 {
        self.running.last().map_or(0, |&(_, running)| running)
    }

    /// The figures of the loads and calls that began in this phase.
    pub fn summary(&self, phase: Phase) -> Summary {
        let loads = self.loads.iter().filter(|load| Phase::at(load.0) == phase);
        let calls = self.calls.iter().filter(|call| Phase::at(call.0) == phase);
        let waits = calls.map(|&(_, wait)| wait);
        Summary {
            loads: loads.clone().count(),
            peak: loads.map(|&(_, running)| running).max().unwrap_or(0),
            waited: waits.clone().filter(|&wait| wait > NOTICEABLE).count(),
            worst_wait: waits.fold(0.0, f64::max),
        }
    }
}

/// A caller has waited if the call took longer than this.
pub const NOTICEABLE: f64 = 0.05;

/// By then the first loads have ended, and no value is due for a refresh yet.
pub const COLD_START_ENDS: f64 = 2.0 * crate::LOAD_TIME.as_secs_f64();

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    ColdStart,
    Expiry,
}

impl Phase {
    fn at(time: f64) -> Self {
        if time < COLD_START_ENDS {
            Self::ColdStart
        } else {
            Self::Expiry
        }
    }
}

pub struct Summary {
    pub loads: usize,
    pub peak: u32,
    pub waited: usize,
    pub worst_wait: f64,
}

//! Many callers in many processes on a key that nobody has.

use std::time::Duration;

use rig::Tier::{Both, Memory, Redis};
use rig::harness::{interleave, now, pick};
use rig::probe::{Keys, Outcome, Probe};
use rig::report::{at_least, at_most, heading, row, table};

use crate::entrant::Entrant;
use crate::entrant::Kind::*;
use crate::worker::Fleet;

pub fn run() {
    heading(
        "A cold key",
        "8 processes of 100 callers, and a load of 200 to 300 ms. Lag runs from the end of the \
         first load to the last caller's return. Commands include those inside scripts.",
    );
    let entrants = [
        Stampede.on(Both),
        Cachekit.on(Both),
        Amalgam.on(Both),
        Cached.on(Redis),
        Moka.on(Memory),
    ];
    let mut fleets = entrants.map(|entrant| fleet(entrant, 8));
    // One random time from each equal part of the range, so that few rounds are fair to a poller.
    let rounds = pick(7, 1);
    let share = |round| (round as f64 + fastrand::f64()) / rounds as f64;
    let loads: Vec<_> = (0..rounds).map(|round| 0.2 + 0.1 * share(round)).collect();
    let results = interleave(rounds, &mut fleets, |fleet, round| {
        stampede(fleet, 100, Duration::from_secs_f64(loads[round]))
    });

    table("", &["Loads", "Lag, ms", "Commands"]);
    for (entrant, figures) in entrants.iter().zip(&results) {
        row(entrant, figures);
    }
    let [loads, lag, commands] = &results[0];
    let ratio = |peer: usize| results[peer][1].over(lag);
    table("Target", &["Result"]);
    row("The most loads in any run: 1", [at_most(loads.max(), 1.0)]);
    row("Commands: at most 110", [at_most(commands.median(), 110.0)]);
    row(
        "cachekit's lag over ours: at least 5",
        [at_least(ratio(1), 5.0)],
    );
    row(
        "amalgam's lag over ours: at least 50",
        [at_least(ratio(2), 50.0)],
    );
}

/// A fleet that has made its first calls, so that its connections are open.
pub fn fleet(entrant: Entrant, processes: usize) -> Fleet {
    let mut fleet = Fleet::start(entrant, processes);
    fleet.ask::<()>(&Probe::Fill(Keys {
        text: false,
        count: 1,
    }));
    fleet
}

/// Sets the fleet on a new key. Gives the loads, the lag in milliseconds and the commands.
pub fn stampede(fleet: &mut Fleet, callers: usize, load: Duration) -> [f64; 3] {
    let (key, start) = (fastrand::u64(1..), now() + 20.0);
    let request = Probe::Cold {
        key,
        start,
        callers,
        load,
    };
    let (outcomes, commands) = fleet.ask::<Outcome>(&request);
    let loads: Vec<_> = outcomes.iter().flat_map(|one| &one.loads).collect();
    let loaded = loads.iter().map(|span| span.1).fold(f64::MAX, f64::min);
    let returned = outcomes.iter().map(|one| one.returned).fold(0.0, f64::max);
    [loads.len() as f64, returned - loaded, commands]
}

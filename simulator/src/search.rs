//! Running many seeds, and explaining one.

use std::cell::Cell;
use std::panic::catch_unwind;
use std::sync::Mutex;

use crate::check::{Rule, Violation, check};
use crate::plan::{Plan, shrink};
use crate::run::run;
use crate::timeline::timeline;

/// Shrinking stops after this many runs.
const MOST_RUNS: u32 = 1500;

/// What a plan's run breaks, the earliest first.
pub fn violations(plan: &Plan) -> Vec<Violation> {
    // A script that fails, or a command that the model does not have, must not end a search.
    catch_unwind(|| check(plan, &run(plan))).unwrap_or_else(|_| {
        let (rule, message) = (Rule::Panic, "the simulator panicked".to_owned());
        vec![Violation {
            rule,
            at: 0,
            message,
        }]
    })
}

/// Each of these seeds that fails, in order, with what it breaks. It uses up to `threads` cores.
pub fn search(
    seeds: impl Iterator<Item = u64> + Send,
    threads: usize,
    draw: impl Fn(u64) -> Plan + Sync,
) -> Vec<(u64, Vec<Violation>)> {
    let seeds = Mutex::new(seeds);
    let next = || seeds.lock().expect("no thread panics with it").next();
    let work = || {
        let results = std::iter::from_fn(next).map(|seed| (seed, violations(&draw(seed))));
        results
            .filter(|(_, found)| !found.is_empty())
            .collect::<Vec<_>>()
    };
    let mut failures: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("the simulator works"))
            .collect()
    });
    failures.sort_by_key(|(seed, _)| *seed);
    failures
}

/// The timeline of the smallest plan like this one that still breaks the rule, up to where it first does.
pub fn explain(plan: Plan, rule: Rule) -> String {
    let runs = Cell::new(0);
    let plan = shrink(plan, |plan| {
        runs.replace(runs.get() + 1) < MOST_RUNS
            && violations(plan).iter().any(|it| it.rule == rule)
    });
    let history = run(&plan);
    let mut found = check(&plan, &history);
    found.retain(|violation| violation.rule == rule);
    let lines = timeline(&plan, &history, &found);
    let first = lines
        .find("!!")
        .and_then(|at| Some(at + lines[at..].find('\n')? + 1));
    lines[..first.unwrap_or(lines.len())].to_owned()
}

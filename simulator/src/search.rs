//! Running many seeds, and explaining one.

use std::ops::Range;
use std::sync::Mutex;

use crate::check::{Rule, Violation, check};
use crate::plan::{Plan, shrink};
use crate::run::run;
use crate::timeline::timeline;

/// What a plan's run breaks, the earliest first.
pub fn violations(plan: &Plan) -> Vec<Violation> {
    check(plan, &run(plan))
}

/// Each of these seeds that fails, in order, with what it breaks. It uses up to `threads` cores.
pub fn search(
    seeds: Range<u64>,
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

/// The timeline of the smallest plan like this one that still breaks the rule.
pub fn explain(plan: Plan, rule: Rule) -> String {
    let plan = shrink(plan, |plan| {
        violations(plan).iter().any(|it| it.rule == rule)
    });
    let history = run(&plan);
    let mut found = check(&plan, &history);
    found.retain(|violation| violation.rule == rule);
    timeline(&plan, &history, &found)
}

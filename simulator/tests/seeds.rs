//! The fixed set of seeds. It needs no Redis.

use std::process::Command;

use simulator::plan::{Action, Plan, Write, shrink};
use simulator::run::run_recorded;
use simulator::search::{explain, search};

const SEEDS: std::ops::Range<u64> = 0..1500;

#[test]
fn the_fixed_seeds_keep_every_guarantee() {
    let threads = std::thread::available_parallelism().unwrap().get();
    let failures = search(SEEDS, threads, Plan::draw);
    if let Some((seed, found)) = failures.first() {
        let seeds: Vec<_> = failures.iter().map(|(seed, _)| seed).collect();
        panic!(
            "these seeds fail: {seeds:?}\n{}",
            explain(Plan::draw(*seed), found[0].rule)
        );
    }
}

#[test]
fn audits_find_a_forgotten_invalidation() {
    let has_audits = |plan: &Plan| plan.audits && plan.faults().count() == 0;
    let outdated = |forgets| {
        let is_found = |mut plan: Plan| {
            // Any other write could drop the value whose invalidation is forgotten.
            plan.steps.retain(|step| !matches!(&step.action, Action::Write(write) if !matches!(write, Write::Invalidate(_))));
            simulator::run::run(&Plan { forgets, ..plan }).audits.1 > 0
        };
        let plans = (0..).map(Plan::draw).filter(has_audits).take(100);
        plans.map(is_found).filter(|&found| found).count()
    };
    assert_eq!(outdated(false), 0);
    let found = outdated(true);
    assert!(found >= 5, "{found}");
}

#[test]
fn the_runs_with_two_builds_do_migrate_values() {
    let plans = (0..).map(Plan::draw).filter(|plan| plan.migrates).take(50);
    let migrations: u64 = plans
        .map(|plan| simulator::run::run(&plan).migrations)
        .sum();
    assert!(migrations >= 10, "{migrations}");
}

#[test]
fn a_seed_gives_the_same_history_and_the_same_commands_twice() {
    for plan in (0..60).map(Plan::draw) {
        let first = run_recorded(&plan);
        assert!(!first.0.loads.is_empty());
        assert!(
            first == run_recorded(&plan),
            "seed {} ran differently",
            plan.seed
        );
    }
}

#[test]
fn a_seed_gives_the_same_trace_in_another_process() {
    let trace = |seed: u64| {
        let arguments = ["--trace", "--from", &seed.to_string()];
        Command::new(env!("CARGO_BIN_EXE_simulator"))
            .args(arguments)
            .output()
            .unwrap()
            .stdout
    };
    // What is evicted depends on hashes, whose seeds are most likely to differ between processes.
    for seed in (0..).filter(|&seed| Plan::draw(seed).small_memory).take(10) {
        assert!(trace(seed) == trace(seed), "seed {seed} ran differently");
        assert!(trace(seed) != trace(seed + 1));
    }
}

#[test]
fn shrinking_keeps_only_what_a_failure_needs() {
    let loads_twice = |plan: &Plan| simulator::run::run(plan).loads.len() >= 2;
    for plan in (0..3).map(Plan::draw) {
        let shrunk = shrink(plan, loads_twice);
        assert!(
            loads_twice(&shrunk) && shrunk.steps.len() <= 2,
            "{shrunk:?}"
        );
    }
}

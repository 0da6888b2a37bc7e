//! The program behind `scripts/simulate`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use simulator::check::{Rule, Violation, check};
use simulator::plan::{Action, FaultKind, Plan};
use simulator::run::run;
use simulator::search::{explain, search};
use simulator::timeline::timeline;

/// How many failing seeds are listed for each rule.
const LISTED: usize = 8;

/// Runs a simulated fleet for each seed, and shows the first that breaks a guarantee.
#[derive(Parser)]
#[command(name = "scripts/simulate", bin_name = "scripts/simulate")]
struct Arguments {
    /// The first seed.
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,
    /// How many seeds to run.
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Leaves these faults out of each run.
    #[arg(long, value_name = "FAULTS", value_delimiter = ',')]
    without: Vec<FaultKind>,
    /// Reports only these rules. Their numbers are those of `docs/guarantees.md`.
    #[arg(long, value_name = "RULES", value_delimiter = ',')]
    rule: Vec<Rule>,
    /// Prints the whole timeline of the first seed, and does not shrink it.
    #[arg(long)]
    trace: bool,
    /// Lists the seeds that fail, and shrinks none.
    #[arg(long)]
    list: bool,
    /// How many cores to use. All, by default.
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let draw = |seed| {
        let mut plan = Plan::draw(seed);
        (plan.steps).retain(|step| !matches!(step.action, Action::Fault(fault, _) if arguments.without.contains(&fault.kind)));
        plan
    };
    let is_wanted = |it: &Violation| arguments.rule.is_empty() || arguments.rule.contains(&it.rule);
    if arguments.trace {
        let plan = draw(arguments.from);
        let history = run(&plan);
        let mut found = check(&plan, &history);
        found.retain(is_wanted);
        print!("{}", timeline(&plan, &history, &found));
        return ExitCode::from(u8::from(!found.is_empty()));
    }

    let threads = arguments
        .threads
        .or(std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get);
    let (seeds, began) = (
        (0..arguments.seeds).map(|it| arguments.from.wrapping_add(it)),
        Instant::now(),
    );
    let mut failures = search(seeds, threads, draw);
    failures.retain_mut(|(_, found)| {
        found.retain(is_wanted);
        !found.is_empty()
    });
    let rate = arguments.seeds as f64 / began.elapsed().as_secs_f64();
    println!(
        "{} of {} seeds failed ({rate:.0} seeds a second)",
        failures.len(),
        arguments.seeds
    );

    let mut by_rule = BTreeMap::<_, Vec<_>>::new();
    failures.iter().for_each(|(seed, found)| {
        by_rule
            .entry(found[0].rule)
            .or_default()
            .push(seed.to_string())
    });
    for (rule, seeds) in by_rule {
        let more = if seeds.len() > LISTED { ", .." } else { "" };
        println!(
            "  {rule} in {}: {}{more}",
            seeds.len(),
            seeds[..seeds.len().min(LISTED)].join(", ")
        );
    }
    let Some((seed, found)) = failures.first().filter(|_| !arguments.list) else {
        return ExitCode::from(u8::from(!failures.is_empty()));
    };
    println!(
        "\nSeed {seed}, shrunk. To see it again: --from {seed} --seeds 1, with any other options as now.\n"
    );
    print!("{}", explain(draw(*seed), found[0].rule));
    ExitCode::FAILURE
}

//! stampede beside other Rust caches, on a Redis of its own. It prints Markdown.
//!
//! ```text
//! cargo run --release --manifest-path benches/Cargo.toml -- [option...] [section...]
//! ```
//!
//! - `--quick` only shows that a section works: its runs are too short to quote.
//! - `--traces FOLDER` has the files that the section `traces` replays.
//! - `--picture FILE` is where the section `faults` writes its SVG.

mod entrant;
mod ours;
mod replay;
mod samples;
mod sections;
mod worker;

use std::process::ExitCode;
use std::time::Instant;

use sections::SECTIONS;

fn main() -> ExitCode {
    if let Some(entrant) = test_support::worker_input() {
        worker::run(&entrant);
        return ExitCode::SUCCESS;
    }
    let names = SECTIONS.map(|(name, _)| name);
    let (mut arguments, mut chosen) = (std::env::args().skip(1), Vec::new());
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--quick" => {}
            "--traces" | "--picture" if arguments.next().is_some() => {}
            "--traces" | "--picture" => {
                eprintln!("`{argument}` needs a path after it");
                return ExitCode::from(2);
            }
            _ => chosen.push(argument),
        }
    }
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("no section `{unknown}`: choose among {}", names.join(", "));
        return ExitCode::from(2);
    }

    println!("A figure is a median of interleaved runs, with the least and the most in brackets.");
    if rig::harness::pick(false, true) {
        println!("These runs are `--quick`, and too short to quote.");
    }
    for (name, run) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            let began = Instant::now();
            run();
            eprintln!("{name} took {:.0?}", began.elapsed());
        }
    }
    ExitCode::SUCCESS
}

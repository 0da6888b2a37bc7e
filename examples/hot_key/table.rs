//! The progress and the results, as text.

use crate::contenders::Contender;
use crate::events::{Event, History, NOTICEABLE, Phase};

pub fn print_progress_heading() {
    print!("\nLoads running (a dot is none)\n{:>7}", "after");
    for contender in Contender::ALL {
        print!("   {}", contender.name());
    }
    println!();
}

pub fn print_progress(time: f64, events: &[Event]) {
    print!("{time:>5.1} s");
    for contender in Contender::ALL {
        let width = contender.name().len();
        match History::of(contender, events).running_now() {
            0 => print!("   {:>width$}", "."),
            running => print!("   {running:>width$}"),
        }
    }
    println!();
}

pub fn print_results(events: &[Event]) {
    for (phase, title) in [(Phase::ColdStart, "Cold start"), (Phase::Expiry, "Expiry")] {
        println!("\n{title:<20}  loads  peak at once  callers who waited  worst wait");
        for contender in Contender::ALL {
            let summary = History::of(contender, events).summary(phase);
            println!(
                "  {:<18}  {:>5}  {:>12}  {:>18}  {:>7.1} ms",
                contender.name(),
                summary.loads,
                summary.peak,
                summary.waited,
                summary.worst_wait * 1e3,
            );
        }
    }
    let noticeable = NOTICEABLE * 1e3;
    println!("\nA caller waited if the call took over {noticeable} ms.");
    println!("xfetch refreshes ahead of expiry, so it loads more often than lock and stale.");
}

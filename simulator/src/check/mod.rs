//! Holds a history to the guarantees of `docs/guarantees.md`, and to the limits of origins.
//!
//! A check reports only what no reading of the manual allows. Each file says what it accepts.

mod age;
mod audits;
mod facts;
mod invalidation;
mod limits;
mod loads;
mod progress;
mod values;
mod writes;

use self::facts::Facts;
use crate::history::History;
use crate::plan::{Millis, Plan};

/// A broken promise.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// Which one.
    pub rule: Rule,
    /// When.
    pub at: Millis,
    /// What happened, in terms of the timeline.
    pub message: String,
}

/// A promise that is checked. The number is that of its guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Rule {
    /// The library does not panic.
    Panic,
    /// 1. Two loads of a key do not overlap.
    Overlap,
    /// 1 and 6. A key that has a fresh value is not loaded.
    NeedlessLoad,
    /// 1. A refresh that failed or was rejected is not tried again at once.
    Backoff,
    /// 2. A call gets a value that was made for its key, and that it may have.
    WrongValue,
    /// 2 and 6. A call gets only the error of a load of its own keys.
    WrongError,
    /// A call is refused only if it would have been alone.
    Refusal,
    /// 3. No value is served past its life.
    Age,
    /// 4. No value is served after its invalidation has had time to arrive.
    Invalidation,
    /// 5 and 6. No call waits while nothing is being done for it.
    Stall,
    /// 5. Every call ends.
    Hang,
    /// A call ends when its `max_wait` or `timeout` says.
    Deadline,
    /// 7. Memory, keys in Redis, flights and permits stay bounded.
    Resources,
    /// 9. No value from before a commit is served for long.
    Write,
    /// An audit counts no value as outdated whose change was invalidated.
    Audit,
    /// No more bodies work at once than a limit allows.
    Concurrency,
    /// No more bodies start in a period than an origin's rate allows.
    Rate,
    /// No body starts while its origin is paused.
    Pause,
}

/// As `--rule` takes it.
impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = clap::ValueEnum::to_possible_value(self);
        f.write_str(value.expect("none is hidden").get_name())
    }
}

/// Every violation, the earliest first.
pub fn check(plan: &Plan, history: &History) -> Vec<Violation> {
    let (facts, mut found) = (Facts::new(plan, history), Vec::new());
    let mut report = |rule, at, message| found.push(Violation { rule, at, message });
    for (rule, seen) in [
        (Rule::Panic, &history.panics),
        (Rule::Resources, &history.excesses),
    ] {
        seen.iter()
            .for_each(|(at, message)| report(rule, *at, message.clone()));
    }
    for check in [
        values::check,
        age::check,
        invalidation::check,
        writes::check,
        loads::check,
        progress::check,
        limits::check,
        audits::check,
    ] {
        check(&facts, &mut report);
    }
    // From outside, an audit is a load of a key that is fresh, and its caller waits for that.
    let is_of_loads = |rule| {
        matches!(
            rule,
            Rule::Overlap | Rule::NeedlessLoad | Rule::Backoff | Rule::Stall | Rule::Deadline
        )
    };
    found.retain(|violation| !(plan.audits && is_of_loads(violation.rule)));
    // Builds with different types each load for themselves.
    found.retain(|it| !(plan.migrates && matches!(it.rule, Rule::Overlap | Rule::NeedlessLoad)));
    found.sort_by_key(|violation| violation.at);
    found
}

type Report<'a> = &'a mut dyn FnMut(Rule, Millis, String);

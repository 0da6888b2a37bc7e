//! A run as lines that a person can read, in the order of time.

use std::fmt::Write;

use crate::check::Violation;
use crate::history::{Answer, End, History, Moment, ProcessId};
use crate::plan::{Plan, Request};

/// The fleet, every event, and the violations among them.
pub fn timeline(plan: &Plan, history: &History, violations: &[Violation]) -> String {
    let mut lines = Vec::new();
    for step in &plan.steps {
        lines.extend(step.describe().map(|text| {
            (
                Moment {
                    ms: step.at,
                    order: 0,
                },
                format!("    {text}"),
            )
        }));
    }
    for violation in violations {
        let text = format!("!!  {}: {}", violation.rule, violation.message);
        lines.push((
            Moment {
                ms: violation.at,
                order: u64::MAX,
            },
            text,
        ));
    }
    let mut add = |at: Moment, process: ProcessId, text: String| {
        lines.push((at, format!("p{}  {text}", process.index)))
    };
    for (index, call) in history.calls.iter().enumerate() {
        let outer = call
            .what
            .outer
            .map(|load| format!(", in load {load}"))
            .unwrap_or_default();
        add(
            call.began,
            call.process,
            format!("call {index}: {}{outer}", call.what.request),
        );
        if let Some((at, end)) = &call.ended {
            add(
                *at,
                call.process,
                format!("call {index} {}", ending(end, answer)),
            );
        }
    }
    for (index, load) in history.loads.iter().enumerate() {
        let ids = load.what.keys.iter().map(|key| key.id).collect();
        let keys = Request {
            function: load.function(),
            ids,
            mode: crate::plan::Mode::Read,
        };
        let previous = load
            .what
            .previous
            .map(|it| format!(", with the previous {it}"))
            .unwrap_or_default();
        add(
            load.began,
            load.process,
            format!(
                "  load {index}: {keys}, for call {}{previous}",
                load.what.call
            ),
        );
        if let Some((at, end)) = &load.ended {
            let outcome =
                |answer: &Answer| if answer.is_ok() { "ends" } else { "fails" }.to_owned();
            add(
                *at,
                load.process,
                format!("  load {index} {}", ending(end, outcome)),
            );
        }
    }
    for (index, write) in history.writes.iter().enumerate() {
        add(
            write.began,
            write.process,
            format!("write {index}: {}", write.what),
        );
        if let Some(&ms) = history.commits.get(&index) {
            add(
                Moment { ms, ..write.began },
                write.process,
                format!("the commit of write {index} lands"),
            );
        }
        if let Some((at, end)) = &write.ended {
            let outcome = |reached: &Option<bool>| match reached {
                Some(true) => "returns Ok".to_owned(),
                Some(false) => "returns Err".to_owned(),
                None => "changes nothing".to_owned(),
            };
            add(
                *at,
                write.process,
                format!("write {index} {}", ending(end, outcome)),
            );
        }
    }
    lines.sort_by_key(|(at, _)| *at);
    lines
        .iter()
        .fold(format!("{plan}\n"), |mut text, (at, line)| {
            let _ = writeln!(text, "{:>6} ms  {line}", at.ms);
            text
        })
}

fn ending<R>(end: &End<R>, returned: impl Fn(&R) -> String) -> String {
    match end {
        End::Returned(output) => returned(output),
        End::Dropped => "is dropped".to_owned(),
        End::Panicked => "panics".to_owned(),
        End::Killed => "dies with its process".to_owned(),
    }
}

fn answer(answer: &Answer) -> String {
    match answer {
        Ok(values) if values.is_empty() => "gets nothing".to_owned(),
        Ok(values) => format!(
            "gets {}",
            values
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Err(error) => format!("fails with {error}"),
    }
}

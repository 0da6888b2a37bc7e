//! `stampede pause`, `ttl` and `resume`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stampede::__admin::escape;
use stampede::stats::Override;

use crate::Output;
use crate::fleet::{Edit, Fleet};

/// The last duration is how long it lasts.
pub enum Change {
    Pause(Duration),
    Ttl(Duration, Duration),
    Resume,
}

pub async fn run(fleet: &Fleet, function: &str, change: Change) -> Result<Output> {
    let is_its = |it: &Override| it.function == function;
    let had_override = fleet.state().await?.control.overrides.iter().any(is_its);
    if !had_override {
        fleet.resolve(function, |_| Ok(())).await?;
    }
    let edit = |verb, rest, lasts| Edit {
        subject: format!("{verb} {}", escape(function)),
        rest,
        lasts,
    };
    let edits = match change {
        Change::Pause(lasts) => vec![edit("pause", String::new(), lasts)],
        Change::Ttl(ttl, lasts) => vec![edit("ttl", format!(" {}", ttl.as_millis()), lasts)],
        Change::Resume => ["pause", "ttl"]
            .map(|verb| edit(verb, String::new(), Duration::ZERO))
            .into(),
    };
    let answers = fleet.ask(edits).await?;

    let overrides: Vec<_> = answers
        .state
        .control
        .overrides
        .iter()
        .filter(|it| is_its(it))
        .collect();
    let mut lines: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    if lines.is_empty() {
        let state = if had_override {
            "is back to its own rules"
        } else {
            "has no override"
        };
        lines.push(format!("{function} {state}"));
    }
    Ok(super::confirmed(
        lines,
        json!({ "function": function, "overrides": overrides }),
        &answers,
    ))
}

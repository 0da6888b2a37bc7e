//! `stampede limit` and `resume --origin`.

use std::time::Duration;

use anyhow::{Result, ensure};
use stampede::__admin::{Command, Lua, OriginOverride, escape};

use crate::Output;
use crate::arguments::Limits;
use crate::fleet::{Edit, Fleet};
use crate::text::{duration, suggestion};

static RESET: Lua = Lua::new(include_str!("reset_origin.lua"));

/// For how long processes are told to end a pause. The script that grants permits has the same time.
const RESUMING: Duration = Duration::from_secs(15);

/// With `None`, it ends the origin's override and its pause.
pub async fn run(
    fleet: &Fleet,
    origin: &str,
    limits: Option<(Limits, Duration)>,
) -> Result<Output> {
    let before = fleet.ask(Vec::new()).await?;
    let in_use = before
        .reports
        .iter()
        .flat_map(|report| &report.origins)
        .map(|it| &*it.name);
    let known: Vec<_> = in_use
        .chain(before.state.control.limits.iter().map(|it| &*it.origin))
        .collect();
    let key = fleet.admin.redis.origin_key(origin);
    ensure!(
        known.contains(&origin) || fleet.query::<i64>(Command::new("PTTL", &key)).await? > 0,
        "the fleet has used no origin `{origin}`{}\n`stampede top` lists them",
        suggestion(origin, known),
    );
    fleet
        .query::<()>(Command::script(&RESET, &[key]).arg(limits.is_none()))
        .await?;

    let edit = |verb, rest, lasts| Edit {
        subject: format!("{verb} {}", escape(origin)),
        rest,
        lasts,
    };
    let edits = match limits {
        Some((Limits { concurrency, rate }, lasts)) => {
            let (loads, period) = rate.unwrap_or_default();
            vec![edit(
                "limit",
                format!(
                    " {} {loads} {}",
                    concurrency.unwrap_or(0),
                    period.as_millis()
                ),
                lasts,
            )]
        }
        None => vec![
            edit("limit", String::new(), Duration::ZERO),
            edit("resume", String::new(), RESUMING),
        ],
    };
    let answers = fleet.ask(edits).await?;
    let its = answers
        .state
        .control
        .limits
        .iter()
        .find(|it| it.origin == origin);
    let line = its.map_or_else(
        || format!("{origin} has its own limits, and no pause"),
        describe_limits,
    );
    Ok(super::confirmed(
        vec![line],
        serde_json::json!({ "origin": origin, "limits": its }),
        &answers,
    ))
}

pub fn describe_limits(it: &OriginOverride) -> String {
    let concurrency = it.concurrency.map(|limit| format!("{limit} at once"));
    let rate = it
        .rate
        .map(|(loads, period)| format!("{loads} in {}", duration(Duration::from_millis(period))));
    let limits: Vec<_> = concurrency.into_iter().chain(rate).collect();
    format!(
        "{} is limited to {} for {}",
        it.origin,
        limits.join(" and "),
        duration(it.remaining)
    )
}

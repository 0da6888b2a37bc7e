//! `stampede invalidate`. Nothing is invalidated unless every key can be built.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use stampede::__admin::Command;
use stampede::stats::RedisState;

use super::builds_note;
use crate::Output;
use crate::arguments::Invalidate;
use crate::fleet::{Fleet, redis_failed};
use crate::key::{Signature, TypedKey};
use crate::text::count;

/// What `PTTL` answers for a key that does not exist.
const NO_KEY: i64 = -2;

pub async fn run(fleet: &Fleet, what: Invalidate) -> Result<Output> {
    let output = match &what.function {
        None => tags(fleet, &what.tag).await,
        Some(function) if what.all => all(fleet, function).await,
        Some(function) if what.stdin => {
            let text = std::io::read_to_string(std::io::stdin())
                .context("standard input cannot be read as UTF-8")?;
            let mut output =
                keys(fleet, function, |signatures| read_lines(&text, signatures)).await;
            let comments = text
                .split(['\r', '\n'])
                .filter(|line| line.trim().starts_with('#'))
                .count();
            if let (Ok(output), 1..) = (&mut output, comments) {
                let lines = count(comments, "line that begins", "lines that begin");
                output.lines.push(format!(
                    "note: skipped {lines} with `#`; quote a value that does"
                ));
            }
            output
        }
        Some(function) => {
            keys(fleet, function, |_| {
                Ok(vec![(None, TypedKey::from_words(&what.key))])
            })
            .await
        }
    };
    fleet.admin.cache.shutdown().await;
    output
}

async fn tags(fleet: &Fleet, tags: &[String]) -> Result<Output> {
    fleet.state().await?;
    let (mut lines, mut list) = (Vec::new(), Vec::new());
    for tag in tags {
        let in_redis = fleet.admin.redis.has_tag(tag).await.map_err(redis_failed)?;
        let note = if in_redis {
            ""
        } else {
            ", but no entry in Redis had it"
        };
        lines.push(format!("invalidated the tag `{tag}`{note}"));
        list.push(json!({ "tag": tag, "in_redis": in_redis }));
    }
    send(fleet, fleet.admin.cache.invalidate_tags(tags)).await?;
    Ok(Output::new(lines, json!({ "tags": list })))
}

async fn all(fleet: &Fleet, function: &str) -> Result<Output> {
    fleet.resolve(function, |_| Ok(())).await?;
    send(fleet, fleet.admin.cache.clear_function(function)).await?;
    let line = format!("invalidated every key of {function}");
    Ok(Output::new(
        vec![line],
        json!({ "function": function, "all": true }),
    ))
}

/// Each key comes with the number of its line, if it had one.
async fn keys(
    fleet: &Fleet,
    function: &str,
    read: impl FnOnce(&[Signature]) -> Result<Vec<(Option<usize>, TypedKey)>>,
) -> Result<Output> {
    // A key may fit the stored catalogue while Redis lacks the types of a newer build.
    let catalogue = fleet.refreshed_catalogue().await?;
    let signatures = catalogue.signatures(function)?;
    let (keys, mut addresses) = (read(signatures)?, Vec::new());
    for (line, key) in &keys {
        addresses.extend(key.addresses(signatures).map_err(|error| match line {
            Some(line) => error.context(on_line(*line)),
            None => error,
        })?);
    }
    let (matches, note) = (addresses.len(), builds_note(signatures));
    addresses.sort();
    addresses.dedup();

    let mut in_redis = 0;
    for chunk in addresses.chunks(1000) {
        let life = |address: &Vec<u8>| {
            Command::new("PTTL", &fleet.admin.redis.entry_key(function, address))
        };
        let lives: Vec<i64> = fleet.query_all(chunk.iter().map(life).collect()).await?;
        in_redis += lives.iter().filter(|&&life| life != NO_KEY).count();
    }
    send(fleet, fleet.admin.invalidate(function, &addresses)).await?;

    // The catalogue does not tell a running build from a retired one.
    if in_redis == 0
        && let Some(misfit) = keys.iter().find_map(|(_, key)| key.misfit(signatures))
    {
        bail!(
            "the invalidation was sent, but Redis held no entry, and the running build may have another key\nin one build, {misfit}"
        );
    }

    let mut lines = vec![format!(
        "invalidated {} of {function}; Redis held {}",
        count(keys.len(), "key", "keys"),
        count(in_redis, "entry", "entries"),
    )];
    if matches > keys.len() {
        lines.push(format!(
            "note: the text matches {matches} keys, and all were invalidated"
        ));
    }
    lines.extend(note.clone());
    let json = json!({ "function": function, "keys": keys.len(), "matching_keys": matches, "in_redis": in_redis, "note": note });
    Ok(Output::new(lines, json))
}

fn read_lines(text: &str, signatures: &[Signature]) -> Result<Vec<(Option<usize>, TypedKey)>> {
    let lines = (1..).zip(
        text.trim_start_matches('\u{feff}')
            .lines()
            .flat_map(|line| line.split('\r')),
    );
    let keys = lines.filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'));
    let mut seen = HashSet::new();
    let keys = keys.filter(|(_, line)| seen.insert(line.trim()));
    let parse = |(number, line)| {
        Ok((
            Some(number),
            TypedKey::from_bare_value(line, signatures)
                .map_or_else(|| TypedKey::from_line(line), Ok)
                .context(on_line(number))?,
        ))
    };
    let keys = keys.map(parse).collect::<Result<Vec<_>>>()?;
    ensure!(!keys.is_empty(), "standard input has no keys");
    Ok(keys)
}

fn on_line(number: usize) -> String {
    format!("nothing was invalidated, because of line {number}")
}

/// The library's error promises to send the invalidation later, which this program cannot keep.
async fn send(
    fleet: &Fleet,
    invalidate: impl Future<Output = Result<(), stampede::Error>>,
) -> Result<()> {
    let cache = &fleet.admin.cache;
    // Without pub/sub, processes find the invalidation in the log. A node that is away may not be needed.
    if let Err(error) = cache.ready().await
        && !matches!(
            cache.stats().redis,
            RedisState::NoPubSub(_) | RedisState::Degraded(_)
        )
    {
        return Err(anyhow!(
            "nothing was invalidated: {error}\n`stampede doctor` names the fix"
        ));
    }
    invalidate.await.map_err(|error| match error.kind() {
        stampede::ErrorKind::Redis => {
            anyhow!(
                "the invalidation was not confirmed, so run it again: Redis is {}",
                cache.stats().redis
            )
        }
        _ => error.into(),
    })
}

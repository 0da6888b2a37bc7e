//! `stampede show`: what Redis holds for one key. It changes nothing in the entry.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use stampede::__admin::{Command, Lua, StoredValue};

use super::builds_note;
use crate::fleet::report::Report;
use crate::fleet::{Fleet, redis_failed};
use crate::key::{Signature, TypedKey};
use crate::text::{self, count, duration};
use crate::{Output, value};

static SHOW: Lua = Lua::new(include_str!("show.lua"));

const TOKEN_LEN: usize = 16;
const BINCODE: u8 = 2;

/// How MessagePack writes `None`.
const NIL: &[u8] = &[0xc0];

/// A process numbers its locks upwards from its own id.
const LOCKS_PER_PROCESS: u64 = 1 << 44;

/// A variant's name, its record and its value.
type Fields = (String, Vec<u8>, Option<Vec<u8>>);

/// The words of a record that an operator wants. Times are Redis's, in milliseconds.
struct Record {
    has_value: bool,
    text: Vec<u8>,
    stamp: String,
    loaded: u64,
    fresh: u64,
    stale: u64,
    kept: u64,
    load_micros: u64,
    holder: Option<u64>,
    leased: u64,
    failures: u64,
}

#[derive(Serialize)]
struct Variant {
    redis_key: String,
    variant: String,
    #[serde(flatten)]
    stored: Option<Stored>,
    loading: Option<Loading>,
    failed_loads: u64,
}

#[derive(Serialize)]
struct Stored {
    state: &'static str,
    /// `None` if it has tags and release 0.2 stored it, so that it does not name them.
    valid: Option<bool>,
    tags: usize,
    /// The functions that it was made from.
    made_from: Vec<String>,
    dependencies: usize,
    depends_on_all: bool,
    age_ms: u64,
    fresh_for_ms: u64,
    stale_for_ms: u64,
    kept_for_ms: u64,
    load_time_ms: f64,
    bytes: usize,
    is_error: bool,
    /// The value is `None`. Redis does not know what a function's own test takes for an absence.
    is_absence: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unreadable: Option<&'static str>,
}

#[derive(Serialize)]
struct Loading {
    process: Option<String>,
    lease_ms: u64,
}

pub async fn run(fleet: &Fleet, function: &str, key: &[String]) -> Result<Output> {
    let key = TypedKey::from_words(key);
    let build =
        |signatures: &[Signature]| Ok((key.addresses(signatures)?, builds_note(signatures)));
    let (addresses, note) = fleet.resolve(function, build).await?;
    let redis_keys: Vec<_> = addresses
        .iter()
        .map(|it| fleet.admin.redis.entry_key(function, it))
        .collect();

    let mut variants = Vec::new();
    for redis_key in &redis_keys {
        let script = Command::script(&SHOW, std::slice::from_ref(redis_key));
        let (now, mut fields): (u64, Vec<Fields>) = fleet.query(script).await?;
        fields.sort();
        for (variant, record, bytes) in fields {
            let Some(record) = Record::parse(&record) else {
                continue;
            };
            let stored = match bytes.filter(|_| record.has_value) {
                Some(bytes) => {
                    Some(stored(fleet, function, (redis_key, &variant), &record, bytes, now).await?)
                }
                None => None,
            };
            let loading = match record.holder.filter(|_| record.leased > now) {
                Some(lock) => Some(Loading {
                    process: holder(fleet, lock).await?,
                    lease_ms: record.leased - now,
                }),
                None => None,
            };
            variants.push(Variant {
                redis_key: redis_key.clone(),
                variant,
                stored,
                loading,
                failed_loads: record.failures,
            });
        }
    }

    let mut lines = variants
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(&String::new());
    if lines.is_empty() {
        lines.push(format!(
            "Redis holds nothing for this key ({})",
            redis_keys.join(", ")
        ));
        lines.push(
            "a value that stays in its process, as with tier = \"memory\", cannot be shown"
                .to_owned(),
        );
    }
    let mut overrides = fleet.state().await?.control.overrides;
    let inputs = || {
        variants
            .iter()
            .flat_map(|it| &it.stored)
            .flat_map(|it| &it.made_from)
    };
    overrides.retain(|it| it.function == function || inputs().any(|name| *name == it.function));
    lines.extend(
        overrides
            .iter()
            .map(|it| format!("override {it}; this comes before the entry's own state")),
    );
    lines.extend(note.clone());
    Ok(Output::new(
        lines,
        json!({ "function": function, "redis_keys": redis_keys, "variants": variants, "overrides": overrides, "note": note }),
    ))
}

async fn stored(
    fleet: &Fleet,
    function: &str,
    (key, field): (&str, &str),
    record: &Record,
    bytes: Vec<u8>,
    now: u64,
) -> Result<Stored> {
    let is_current = fleet
        .admin
        .redis
        .is_current(function, &record.text)
        .await
        .map_err(redis_failed)?;
    let size = bytes.len();
    let opened: Option<StoredValue> = fleet
        .admin
        .open(key, field, bytes)
        .await
        .map_err(redis_failed)?;
    let content = opened
        .as_ref()
        .map_or(&Err("it is damaged, so the next call loads"), |it| {
            &it.content
        });
    let value = match content {
        Err(reason) => Err(*reason),
        Ok((BINCODE, _)) => Err("bincode cannot be read without the Rust type"),
        Ok((_, body)) => {
            value::from_message_pack(body).ok_or("its format is unknown to this program")
        }
    };
    // A dependency's expiry moves the end of each stage forward, as the value's own does.
    let expired_at = opened
        .as_ref()
        .and_then(|it| it.expired_at)
        .unwrap_or(u64::MAX);
    let left = |end: u64| {
        end.saturating_sub(record.fresh.saturating_sub(expired_at))
            .saturating_sub(now)
    };
    let valid = if opened.as_ref().is_none_or(|it| it.invalidated) {
        Some(false)
    } else {
        is_current
    };
    let mut made_from: Vec<_> = fleet.catalogue(now).await?.0.into_keys().collect();
    made_from.retain(|name| {
        opened
            .as_ref()
            .is_some_and(|it| fleet.admin.redis.depends_on(it, name))
    });
    Ok(Stored {
        valid,
        made_from,
        state: match () {
            () if is_current == Some(false) || opened.as_ref().is_some_and(|it| it.invalidated) => {
                "invalidated"
            }
            () if left(record.fresh) > 0 => "fresh",
            () if left(record.stale) > 0 => "stale",
            () => "expired",
        },
        tags: (record.stamp.len() / TOKEN_LEN).saturating_sub(2),
        dependencies: opened.as_ref().map_or(0, |it| it.dependencies),
        depends_on_all: opened.as_ref().is_some_and(|it| it.depends_on_all),
        age_ms: now.saturating_sub(record.loaded),
        fresh_for_ms: left(record.fresh),
        stale_for_ms: left(record.stale),
        kept_for_ms: left(record.kept),
        load_time_ms: record.load_micros as f64 / 1e3,
        bytes: size,
        is_absence: opened.as_ref().is_some_and(|it| {
            !it.is_error
                && matches!(&it.content, Ok((codec, body)) if *codec != BINCODE && body == NIL)
        }),
        is_error: opened.is_some_and(|it| it.is_error),
        unreadable: value.as_ref().err().copied(),
        value: value.ok(),
    })
}

async fn holder(fleet: &Fleet, lock: u64) -> Result<Option<String>> {
    let made_it = |report: &&Report| {
        u64::from_str_radix(&report.id, 16)
            .is_ok_and(|id| lock.wrapping_sub(id) < LOCKS_PER_PROCESS)
    };
    Ok(fleet
        .ask(Vec::new())
        .await?
        .reports
        .iter()
        .find(made_it)
        .map(Report::name))
}

fn describe(variant: &Variant) -> Vec<String> {
    let time = |milliseconds| duration(Duration::from_millis(milliseconds));
    let mut lines = Vec::new();
    let mut add = |name: &str, text: &str| lines.push(format!("{name:<8} {text}"));
    add("key", &variant.redis_key);
    add("variant", &variant.variant);
    if let Some(Loading { process, lease_ms }) = &variant.loading {
        let process = process
            .as_deref()
            .unwrap_or("a process that does not answer");
        add(
            "loading",
            &format!("by {process}, whose lock has {} left", time(*lease_ms)),
        );
    }
    if variant.failed_loads > 0 {
        add(
            "failing",
            &format!(
                "{} in a row",
                count(variant.failed_loads as usize, "load", "loads")
            ),
        );
    }
    let Some(stored) = &variant.stored else {
        add("state", "no value");
        return lines;
    };
    let state = match stored.state {
        "fresh" => format!("fresh for {}", time(stored.fresh_for_ms)),
        "stale" => format!("stale, and served for {}", time(stored.stale_for_ms)),
        "expired" if stored.kept_for_ms > 0 => format!(
            "expired, and kept as a fallback for {}",
            time(stored.kept_for_ms)
        ),
        state => format!("{state}, so the next call loads"),
    };
    add("state", &state);
    add(
        "valid",
        match stored.valid {
            Some(true) => "yes",
            Some(false) => "no",
            None => {
                "unless one of its tags was invalidated: release 0.2 stored it, and does not say which they are"
            }
        },
    );
    let load_time = duration(Duration::from_secs_f64(stored.load_time_ms / 1e3));
    add(
        "loaded",
        &format!("{} ago, in {load_time}", time(stored.age_ms)),
    );
    add("size", &count(stored.bytes, "byte", "bytes"));
    if stored.depends_on_all {
        add(
            "uses",
            "too many other values to list, so any invalidation ends it",
        );
    } else if !stored.made_from.is_empty() {
        add("uses", &stored.made_from.join(", "));
    } else if stored.dependencies > 0 {
        add(
            "uses",
            &count(
                stored.dependencies,
                "other key or tag",
                "other keys and tags",
            ),
        );
    }
    if stored.is_absence {
        add(
            "value",
            "null (a cached absence: the load returned no value)",
        );
        return lines;
    }
    let value = stored.value.as_ref().map(text::json);
    let value =
        value.unwrap_or_else(|| format!("not shown: {}", stored.unreadable.unwrap_or_default()));
    for (index, line) in value.lines().enumerate() {
        let name = if stored.is_error { "error" } else { "value" };
        add(if index == 0 { name } else { "" }, line);
    }
    lines
}

impl Record {
    fn parse(text: &[u8]) -> Option<Self> {
        let words: Vec<_> = str::from_utf8(text)
            .ok()?
            .strip_prefix("1 ")?
            .split(' ')
            .collect();
        let number = |index: usize| words.get(index)?.parse().ok();
        Some(Self {
            failures: number(16)?,
            has_value: words[0] != "-",
            text: text.to_vec(),
            stamp: words[1].to_owned(),
            loaded: number(2)?,
            fresh: number(3)?,
            stale: number(4)?,
            kept: number(5)?,
            load_micros: number(6)?,
            holder: u64::from_str_radix(words[11], 16).ok(),
            leased: number(12)?,
        })
    }
}

//! `stampede doctor`: tries each thing that the cache needs of a server, on a key of its own.

use std::time::{Duration, Instant};

use redis::{FromRedisValue, InfoDict, Value};
use serde::Serialize;
use serde_json::json;
use stampede::__admin::{Command, Lua};

use crate::Output;
use crate::fleet::{Fleet, REPORT_WAIT, UnusedNamespace};
use crate::text::{count, duration, table};

/// Runs a command as the cache's scripts do. A proxy that refuses one directly may pass it so.
static RUN: Lua = Lua::new("return redis.call(unpack(ARGV))");
static NOTHING: Lua = Lua::new("return 1");

const OLDEST_REDIS: u32 = 6;

/// The commands that the cache sends on keys. `KEY` stands for the probe's key, which is a string
/// with an expiry when any of them can succeed, so that nothing is left behind.
const COMMANDS: &[&str] = &[
    "SET KEY 1 PX 10000",
    "GET KEY",
    "MGET KEY",
    "PTTL KEY",
    "PEXPIRE KEY 10000",
    "HSET KEY field 1",
    "HGET KEY field",
    "HMGET KEY field",
    "HKEYS KEY",
    "HDEL KEY field",
    "UNLINK KEY",
    "TIME",
];

/// What a cause contains, and the fix. The first match counts.
const FIXES: &[(&str, &str)] = &[
    (
        "noauth",
        "put the password in the URL: redis://user:password@host",
    ),
    ("wrongpass", "correct the user or the password in the URL"),
    (
        "cluster|slots",
        "allow it with ACL SETUSER <user> +cluster|slots +asking",
    ),
    (
        "moved",
        "this is a cluster: add --cluster, and give the service `redis_cluster`",
    ),
    (
        "readonly",
        "this is a replica: use the primary's address, or --sentinel",
    ),
    (
        "oom",
        "raise `maxmemory`, or set a `maxmemory-policy` that evicts, such as allkeys-lru",
    ),
    (
        "misconf",
        "Redis cannot save its data: free its disk, or turn persistence off",
    ),
    ("loading", "wait until Redis has loaded its data"),
    (
        "certificate",
        "set STAMPEDE_TLS_CA to the authority's certificate, and use the host name that the server's has",
    ),
    (
        "unknown command",
        "use a server or a proxy that has this command",
    ),
];

#[derive(Serialize)]
struct Check {
    name: &'static str,
    /// `ok`, `warning` or `failed`.
    outcome: &'static str,
    detail: String,
    fix: Option<String>,
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name,
            outcome: "ok",
            detail: detail.into(),
            fix: None,
        }
    }

    fn warning(name: &'static str, detail: impl Into<String>, fix: &str) -> Self {
        Self {
            outcome: "warning",
            fix: Some(fix.to_owned()),
            ..Self::ok(name, detail)
        }
    }

    fn failed(name: &'static str, detail: impl Into<String>, fix: &str) -> Self {
        Self {
            outcome: "failed",
            ..Self::warning(name, detail, fix)
        }
    }

    /// A failure with Redis's error for its detail. `fix` applies unless the cause is a known one.
    fn refused(name: &'static str, cause: &str, fix: &str) -> Self {
        Self::failed(name, cause, known_fix(cause).unwrap_or(fix))
    }
}

fn known_fix(cause: &str) -> Option<&'static str> {
    let words = cause.to_lowercase();
    let is_word = |at: usize| !words[..at].ends_with(char::is_alphanumeric);
    let known = FIXES
        .iter()
        .find(|(sign, _)| words.match_indices(sign).any(|(at, _)| is_word(at)));
    known.map(|&(_, fix)| fix)
}

pub async fn run(fleet: &Fleet) -> Output {
    let checks = checks(fleet).await;
    let mut rows = Vec::new();
    for check in &checks {
        rows.push(vec![
            check.name.to_owned(),
            check.outcome.to_owned(),
            check.detail.clone(),
        ]);
        rows.extend(
            check
                .fix
                .iter()
                .map(|fix| vec![String::new(), "fix".to_owned(), fix.clone()]),
        );
    }
    let success = checks.iter().all(|check| check.outcome != "failed");
    Output {
        lines: table(&["check", "result", ""], 3, &rows),
        json: json!({ "ok": success, "checks": checks }),
        success,
    }
}

async fn checks(fleet: &Fleet) -> Vec<Check> {
    let namespace = fleet.admin.namespace();
    let key = format!("{namespace}:doctor:{}", std::process::id());
    let acl = |permissions: &str| format!("allow it with ACL SETUSER <user> {permissions}");

    // Each command is tried later. Here a refusal to run one shows that the login was accepted.
    // Of so many keys, a node of a cluster is sure to lack one.
    let probes = (0..32).map(|n| Command::new("GET", &format!("{key}:{n}")));
    match fleet.admin.redis.send(probes.collect()).await {
        Err(cause)
            if cause.contains("NOPERM")
                && !cause.contains("'get'")
                && !cause.contains("cluster") =>
        {
            return vec![Check::refused(
                "keys",
                &cause,
                &acl(&format!("~{namespace}:*")),
            )];
        }
        Err(cause) if !cause.contains("'get'") => {
            let fix =
                "check the host, the port and the network, and whether the server needs rediss://";
            return vec![Check::refused("connection", &cause, fix)];
        }
        _ => {}
    }
    let mut checks = vec![latency(fleet, &key).await];
    // The first is sent as its source, and the second as its hash.
    for _ in 0..2 {
        let script = Command::script(&NOTHING, std::slice::from_ref(&key));
        if let Err(cause) = send(fleet, script).await {
            checks.push(Check::refused("scripts", &cause, &acl("+eval +evalsha")));
            return checks;
        }
    }
    checks.push(Check::ok("scripts", "Lua scripts run"));
    checks.extend(server(fleet, &key).await);

    let mut denied = Vec::new();
    let before = checks.len();
    for command in COMMANDS {
        let name = command.split(' ').next().unwrap_or_default();
        match in_script(fleet, &key, command).await {
            Err(cause) if is_denial(&cause) => denied.push(format!("+{}", name.to_lowercase())),
            Err(cause) if !cause.contains("WRONGTYPE") && checks.len() == before => {
                checks.push(Check::refused(
                    "commands",
                    &format!("{name}: {cause}"),
                    "see the server's log",
                ));
            }
            _ => {}
        }
    }
    if !denied.is_empty() {
        let denied = denied.join(" ");
        checks.push(Check::failed(
            "commands",
            format!("the ACL lacks {denied}"),
            &acl(&denied),
        ));
    }
    if checks.len() > before {
        return checks;
    }
    checks.push(Check::ok(
        "commands",
        "all that the cache sends are allowed",
    ));
    checks.push(match fleet.admin.redis.hear_own_message().await {
        Ok(()) => Check::ok("pub/sub", "a message was sent and heard"),
        // A cache that can subscribe sends it with each heartbeat.
        Err(cause) if cause.contains("'ping'") => Check::refused("pub/sub", &cause, &acl("+ping")),
        Err(cause) => Check::warning(
            "pub/sub",
            format!("{cause}; without it, invalidations wait for a heartbeat and waiters poll"),
            known_fix(&cause).unwrap_or(&acl(&format!(
                "&{namespace}:events +publish +subscribe +unsubscribe +ping"
            ))),
        ),
    });
    checks.push(processes(fleet).await);
    checks.extend(paused_origins(fleet).await);
    checks.push(values(fleet).await);
    checks
}

fn is_denial(cause: &str) -> bool {
    ["NOPERM", "no permissions", "can't run this command"]
        .iter()
        .any(|sign| cause.contains(sign))
}

async fn send(fleet: &Fleet, command: Command) -> Result<Value, String> {
    Ok(fleet.admin.redis.send(vec![command]).await?.remove(0))
}

async fn in_script(fleet: &Fleet, key: &str, command: &str) -> Result<Value, String> {
    let words = command
        .split(' ')
        .map(|word| if word == "KEY" { key } else { word });
    send(
        fleet,
        words.fold(Command::script(&RUN, &[key.to_owned()]), Command::arg),
    )
    .await
}

async fn latency(fleet: &Fleet, key: &str) -> Check {
    let mut times = [Duration::ZERO; 5];
    for time in &mut times {
        let began = Instant::now();
        // A refusal takes a round trip too.
        let _ = send(fleet, Command::new("GET", key)).await;
        *time = began.elapsed();
    }
    times.sort();
    let (median, limit) = (times[2], fleet.admin.redis_timeout);
    let detail = format!(
        "a round trip from here takes {}, and redis_timeout is {}",
        duration(median),
        duration(limit)
    );
    if median < limit / 2 {
        Check::ok("connection", detail)
    } else {
        Check::warning(
            "connection",
            detail,
            "raise `redis_timeout`, if the service is as far from Redis as this",
        )
    }
}

/// Nothing if `INFO` is denied, since the cache does without it.
async fn server(fleet: &Fleet, key: &str) -> Option<Check> {
    let info = InfoDict::from_redis_value(in_script(fleet, key, "INFO").await.ok()?).ok()?;
    let version: String = info.get("redis_version")?;
    let (used, limit): (u64, u64) = (info.get("used_memory")?, info.get("maxmemory")?);
    let policy: String = info.get("maxmemory_policy")?;
    let name = info
        .get::<String>("valkey_version")
        .map_or(format!("Redis {version}"), |it| format!("Valkey {it}"));
    let memory = match limit {
        0 => format!("{} MiB used, with no limit", used >> 20),
        _ => format!("{} of {} MiB used, {policy}", used >> 20, limit >> 20),
    };
    let detail = format!("{name}, {memory}");
    Some(
        if version.split('.').next()?.parse::<u32>().ok()? < OLDEST_REDIS {
            Check::failed("server", detail, "upgrade to Redis 6.0 or later")
        } else if limit > 0 && used > limit / 10 * 9 && policy == "noeviction" {
            Check::warning(
                "server",
                detail,
                "a full Redis refuses values: raise `maxmemory`, or set `maxmemory-policy allkeys-lru`",
            )
        } else {
            Check::ok("server", detail)
        },
    )
}

async fn paused_origins(fleet: &Fleet) -> Vec<Check> {
    let reports = fleet
        .ask_within(Vec::new(), REPORT_WAIT)
        .await
        .map(|it| it.reports)
        .unwrap_or_default();
    let paused = crate::top::merge::origins(&reports)
        .into_iter()
        .filter(|it| it.paused_ms > 0);
    let check = |name: &str, left| {
        let detail = format!(
            "{name} has asked for a pause, of which {} is left",
            duration(Duration::from_millis(left))
        );
        Check::warning(
            "origin",
            detail,
            "if it has recovered, end that with `stampede resume --origin`",
        )
    };
    paused.map(|it| check(&it.name, it.paused_ms)).collect()
}

async fn values(fleet: &Fleet) -> Check {
    match fleet.admin.try_a_value().await {
        Ok(()) => Check::ok("values", "one was stored, read and invalidated"),
        Err(cause) => Check::refused(
            "values",
            &cause,
            "the cache's scripts do not work here: see the server's log",
        ),
    }
}

async fn processes(fleet: &Fleet) -> Check {
    let fix = "if the service is running, compare its namespace and its Redis with these";
    match fleet.state().await.map(|state| state.processes.len()) {
        Ok(alive @ 1..) => Check::ok(
            "fleet",
            format!("{} connected", count(alive, "process is", "processes are")),
        ),
        Err(error) if !error.is::<UnusedNamespace>() => {
            // Its further lines advise running this command.
            let error = format!("{error:#}");
            let cause = error.lines().next().unwrap_or_default();
            Check::refused("fleet", cause, "see the server's log")
        }
        _ => Check::warning(
            "fleet",
            format!(
                "no process uses the namespace `{}`",
                fleet.admin.namespace()
            ),
            fix,
        ),
    }
}

//! A summary as lines of text.

use std::time::Duration;

use super::merge::Summary;
use crate::commands::origins::describe_limits;
use crate::text::{clipped, count, duration, percent, printable, rate, table};

const LONGEST_LABEL: usize = 40;

/// At most `height` lines. The tables share them equally, and each says how many rows it left out.
pub fn lines(summary: &Summary, height: usize) -> Vec<String> {
    let outage = format!(
        "a long outage of Redis would cause about {} loads/s",
        rate(summary.outage_loads_per_second)
    );
    let mut lines = vec![heading(summary), outage];
    lines.extend(
        summary
            .overrides
            .iter()
            .map(|it| printable(&it.to_string())),
    );
    lines.extend(
        summary
            .origin_overrides
            .iter()
            .map(|it| printable(&describe_limits(it))),
    );
    let mut tables = vec![
        functions(summary),
        origins(summary),
        hottest(summary),
        processes(summary),
        changes(summary),
    ];
    tables.retain(|table| table.len() > 1);
    // A table needs a gap, its head, a row and the count of the rest.
    tables.truncate((height.saturating_sub(lines.len()) / 4).max(1));

    let room = height.saturating_sub(lines.len() + tables.len());
    let mut shown: Vec<_> = tables.iter().map(Vec::len).collect();
    while shown.iter().sum::<usize>() > room {
        *shown.iter_mut().max().expect("the sum is above 0") -= 1;
    }
    for (mut table, shown) in tables.into_iter().zip(shown) {
        if shown < table.len() {
            let left_out = table.split_off(shown.saturating_sub(1).max(1)).len();
            table.push(format!("and {left_out} more"));
        }
        lines.push(String::new());
        lines.extend(table);
    }
    lines.truncate(height);
    lines
}

fn heading(summary: &Summary) -> String {
    let total = |part: fn(&super::merge::FunctionRow) -> f64| {
        rate(
            summary
                .functions
                .iter()
                .map(part)
                .fold(0.0, |sum, it| sum + it),
        )
    };
    let silent = match summary.silent_processes {
        0 => String::new(),
        silent => format!(" (and {silent} that did not answer)"),
    };
    format!(
        "{}: {}{silent}, {} calls/s, {} loads/s, {} errors/s",
        printable(&summary.namespace),
        count(summary.processes.len(), "process", "processes"),
        total(|row| row.calls_per_second),
        total(|row| row.loads_per_second),
        total(|row| row.errors_per_second),
    )
}

fn functions(summary: &Summary) -> Vec<String> {
    let head = [
        "function", "calls/s", "hits", "stale", "loads/s", "errors/s", "refused", "loading",
        "load p50", "load p99",
    ];
    let rows = summary.functions.iter().map(|row| {
        vec![
            row.name.clone(),
            rate(row.calls_per_second),
            percent(row.hit_rate),
            percent(row.stale_rate),
            rate(row.loads_per_second),
            rate(row.errors_per_second),
            row.refused.map_or("-".into(), |count| count.to_string()),
            row.in_flight.to_string(),
            time(row.load_p50_ms),
            time(row.load_p99_ms),
        ]
    });
    table(&head, 1, &rows.collect::<Vec<_>>())
}

fn changes(summary: &Summary) -> Vec<String> {
    let head = [
        "function",
        "unchanged",
        "changed",
        "invalidations",
        "sets",
        "audited",
        "outdated",
    ];
    let rows = summary.functions.iter().filter_map(|row| {
        let counts = [
            row.unchanged,
            row.changed,
            row.invalidations,
            row.sets,
            row.audited,
            row.outdated,
        ];
        (counts != [0; 6]).then(|| {
            [row.name.clone()]
                .into_iter()
                .chain(counts.map(|it| it.to_string()))
                .collect()
        })
    });
    table(&head, 1, &rows.collect::<Vec<_>>())
}

fn origins(summary: &Summary) -> Vec<String> {
    let head = [
        "origin",
        "running",
        "waiting",
        "refusals",
        "concurrency",
        "rate/s",
        "paused",
    ];
    let rows = summary.origins.iter().map(|row| {
        vec![
            row.name.clone(),
            row.running.to_string(),
            row.waiting.to_string(),
            row.refusals.map_or("-".into(), |count| count.to_string()),
            row.concurrency
                .map_or("-".into(), |limit| limit.to_string()),
            row.rate_per_second.map_or("-".into(), rate),
            time(Some(row.paused_ms as f64)),
        ]
    });
    table(&head, 1, &rows.collect::<Vec<_>>())
}

fn hottest(summary: &Summary) -> Vec<String> {
    let head = [
        "hottest key",
        "function",
        "calls/s",
        "hits",
        "load",
        "processes",
    ];
    let rows = summary.hottest.iter().map(|row| {
        vec![
            clipped(&printable(&row.label), LONGEST_LABEL),
            row.function.clone(),
            rate(row.calls_per_second),
            percent(Some(row.hit_rate)),
            time(Some(row.load_time_ms)),
            row.processes.to_string(),
        ]
    });
    table(&head, 2, &rows.collect::<Vec<_>>())
}

fn processes(summary: &Summary) -> Vec<String> {
    let head = [
        "process", "host", "redis", "pid", "up", "calls/s", "hits", "entries", "MiB",
    ];
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let rows = summary.processes.iter().map(|row| {
        vec![
            row.program.clone(),
            row.host.clone(),
            clipped(&row.redis, LONGEST_LABEL),
            row.pid.to_string(),
            duration(Duration::from_secs(row.uptime_ms / 1000)),
            rate(row.calls_per_second),
            percent(row.hit_rate),
            row.entries.to_string(),
            format!(
                "{:.1}/{:.0}",
                mebibytes(row.memory_bytes),
                mebibytes(row.memory_limit)
            ),
        ]
    });
    table(&head, 3, &rows.collect::<Vec<_>>())
}

fn time(milliseconds: Option<f64>) -> String {
    let time = milliseconds.and_then(|it| Duration::try_from_secs_f64(it / 1e3).ok());
    time.filter(|time| !time.is_zero())
        .map_or("-".into(), duration)
}

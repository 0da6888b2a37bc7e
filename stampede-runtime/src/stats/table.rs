//! A snapshot as text.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::{FunctionStats, HotKey, OriginStats, Stats};

impl Display for Stats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mebibytes = |bytes: usize| bytes as f64 / f64::from(1 << 20);
        let memory = &self.memory;
        writeln!(
            f,
            "memory: {:.1} of {:.1} MiB, entries: {}",
            mebibytes(memory.bytes),
            mebibytes(memory.limit),
            memory.entries
        )?;
        writeln!(f, "redis: {}", self.redis)?;
        if self.tag_invalidations > 0 {
            writeln!(f, "tags invalidated: {}", self.tag_invalidations)?;
        }
        self.overrides
            .iter()
            .try_for_each(|it| writeln!(f, "{it}"))?;

        let head = [
            "function", "calls", "memory", "redis", "shared", "stale", "negative", "loads",
            "errors", "load p50", "load p99", "wait p50", "wait p99",
        ];
        table(f, head, 1, self.functions.iter().map(function_row))?;
        let head = [
            "function",
            "unchanged",
            "changed",
            "invalidations",
            "sets",
            "audited",
            "outdated",
        ];
        table(f, head, 1, self.functions.iter().filter_map(change_row))?;
        let head = ["function", "migrations", "unreadable"];
        let rows = self
            .functions
            .iter()
            .filter(|it| it.migrations + it.unreadable > 0);
        table(
            f,
            head,
            1,
            rows.map(|it| {
                [
                    printable(&it.name),
                    it.migrations.to_string(),
                    it.unreadable.to_string(),
                ]
            }),
        )?;
        let head = [
            "origin",
            "running",
            "waiting",
            "refusals",
            "pauses",
            "paused for",
        ];
        table(f, head, 1, self.origins.iter().map(origin_row))?;
        let head = ["hottest key", "function", "calls/s", "hits", "load"];
        table(f, head, 2, self.hottest.iter().map(key_row))
    }
}

fn function_row(function: &FunctionStats) -> [String; 13] {
    [
        printable(&function.name),
        function.calls.to_string(),
        function.memory_hits.to_string(),
        function.redis_hits.to_string(),
        function.shared.to_string(),
        function.stale_hits.to_string(),
        function.negative_hits.to_string(),
        function.loads.to_string(),
        function.errors.to_string(),
        time(function.load_time.p50),
        time(function.load_time.p99),
        time(function.wait_time.p50),
        time(function.wait_time.p99),
    ]
}

/// `None` if it would have only zeros.
fn change_row(it: &FunctionStats) -> Option<[String; 7]> {
    let counts = [
        it.unchanged,
        it.changed,
        it.invalidations,
        it.sets,
        it.audited,
        it.outdated,
    ];
    let cell = |column: usize| {
        column
            .checked_sub(1)
            .map_or_else(|| printable(&it.name), |at| counts[at].to_string())
    };
    (counts != [0; 6]).then(|| std::array::from_fn(cell))
}

fn origin_row(origin: &OriginStats) -> [String; 6] {
    [
        printable(&origin.name),
        origin.running.to_string(),
        origin.waiting.to_string(),
        origin.refusals.to_string(),
        origin.pauses.to_string(),
        time(origin.paused_for),
    ]
}

fn key_row(key: &HotKey) -> [String; 5] {
    [
        printable(&key.label),
        printable(&key.function),
        format!("{:.1}", key.calls_per_second),
        format!("{:.1}%", key.hit_rate * 100.0),
        time(key.load_time),
    ]
}

fn time(duration: Duration) -> String {
    if duration.is_zero() {
        "-".to_owned()
    } else {
        format!("{duration:.1?}")
    }
}

/// A label may hold a user's text, which must not start a line or drive a terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect()
}

/// The first `text_columns` are set left, and the rest right. No rows, no table.
fn table<const N: usize>(
    f: &mut Formatter<'_>,
    head: [&str; N],
    text_columns: usize,
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = std::iter::once(head.map(str::to_owned))
        .chain(rows)
        .collect();
    if rows.len() == 1 {
        return Ok(());
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    writeln!(f)?;
    for row in &rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            let gap = if column == 0 { "" } else { "  " };
            if column < text_columns {
                write!(f, "{gap}{cell:<width$}")?;
            } else {
                write!(f, "{gap}{cell:>width$}")?;
            }
        }
        writeln!(f)?;
    }
    Ok(())
}

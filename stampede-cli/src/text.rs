//! Text for a terminal. Names, labels and values come from users, so all output passes through
//! [`printable`] or [`json`], and no control character in them reaches the terminal.

use std::fmt::Write;
use std::io::{IsTerminal, Write as _, stderr};
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Control characters, and those that break a line or reverse the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with such characters written as Rust escapes.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    for c in text.chars() {
        if is_unsafe(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Indented JSON. serde_json escapes only the first 32 characters, so this escapes the rest.
pub fn json(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("every map here has strings for keys");
    let mut escaped = String::new();
    for c in json.chars() {
        if is_unsafe(c) && c != '\n' {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Ends an error's sentence with the names nearest to `typed`, if any is near.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match &stampede::__admin::nearest(typed, known)[..] {
        [] => String::new(),
        near => format!(": did you mean `{}`?", printable(&near.join("` or `"))),
    }
}

/// An error may quote a misplaced argument, which may be a URL with a password.
pub fn without_logins(message: &str) -> String {
    let hide = |line: &str| match (login(line), password_option(line)) {
        // Either password may contain what marks the other.
        (Some(login), Some(option)) => format!("{}***", &line[..login.start.min(option)]),
        (Some(login), None) => format!("{}***{}", &line[..login.start], &line[login.end..]),
        (None, Some(option)) => format!("{}***", &line[..option]),
        (None, None) => line.to_owned(),
    };
    message.split('\n').map(hide).collect::<Vec<_>>().join("\n")
}

/// What stands between `://` and `@`, or without a scheme, between `:` and `@`.
fn login(line: &str) -> Option<Range<usize>> {
    let end = line.rfind('@')?;
    let before = &line[..end];
    // In a sentence, a space follows the colon.
    let mut colons = before.match_indices(':').map(|(at, _)| at + 1);
    let start = before.find("://").map(|at| at + 3);
    Some(start.or_else(|| colons.find(|&at| !before[at..].starts_with(' ')))?..end)
}

/// Where the value of `password=` or `pass=` begins.
fn password_option(line: &str) -> Option<usize> {
    let names_a_password = |at: &usize| {
        let name = line[..*at]
            .trim_end()
            .rsplit(|c: char| !c.is_alphanumeric())
            .next();
        name.is_some_and(|name| matches!(&*name.to_lowercase(), "password" | "pass"))
    };
    let mut signs = line.match_indices('=').map(|(at, _)| at);
    signs.find(names_a_password).map(|at| at + 1)
}

/// As much of a line as fits in `columns`.
pub fn clipped(line: &str, columns: usize) -> String {
    if line.width() <= columns {
        return line.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    line.chars().take_while(fits).chain(['…']).collect()
}

/// `850µs`, `12.1ms`, `4.2s`, `9m 58s` or `3h 20m`.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64().round() as u64;
    match seconds {
        _ if duration.is_zero() => "0s".to_owned(),
        _ if duration < Duration::from_millis(1) => format!("{duration:.0?}"),
        ..60 => format!("{duration:.1?}").replace(".0", ""),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60).replace(" 0s", ""),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60).replace(" 0m", ""),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24).replace(" 0h", ""),
    }
}

/// Twenty columns, filled by that share.
pub fn bar(part: u64, whole: u64) -> String {
    format!(
        "{:·<20}",
        "█".repeat((part.min(whole) * 20).div_ceil(whole.max(1)) as usize)
    )
}

/// Replaces the last such line, on a terminal only. It takes no user's text.
pub fn show_progress(line: &str) {
    if stderr().is_terminal() {
        let _ = stderr().write_all(format!("\r\x1b[K{line}").as_bytes());
    }
}

pub fn rate(per_second: f64) -> String {
    format!("{per_second:.*}", usize::from(per_second < 100.0))
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.1}%", share * 100.0))
}

/// `1 entry` or `2 entries`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// The lines of a table. The first `text_columns` are set left, and the rest right.
pub fn table(head: &[&str], text_columns: usize, rows: &[Vec<String>]) -> Vec<String> {
    let head = head.iter().map(|cell| cell.to_string()).collect();
    let escape = |row: &Vec<String>| row.iter().map(|cell| printable(cell)).collect();
    let rows: Vec<Vec<String>> = std::iter::once(head)
        .chain(rows.iter().map(escape))
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                let padding = " ".repeat(width - cell.width());
                if column < text_columns {
                    format!("{cell}{padding}")
                } else {
                    format!("{padding}{cell}")
                }
            });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\r\n\x07\x7f\u{9b}31m\u{202e}é";

    #[test]
    fn no_control_character_survives_in_text_or_in_json() {
        assert_eq!(
            printable(HOSTILE),
            r"a\u{1b}[2J\r\n\u{7}\u{7f}\u{9b}31m\u{202e}é"
        );
        let escaped = json(&HOSTILE);
        assert!(!escaped.contains(is_unsafe), "{escaped}");
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), HOSTILE);
    }

    #[test]
    fn wide_characters_keep_columns_in_line() {
        let rows = [
            vec!["日本".into(), "1".into()],
            vec!["a".into(), "22".into()],
        ];
        assert_eq!(
            table(&["k", "n"], 1, &rows),
            ["k      n", "日本   1", "a     22"]
        );
        assert_eq!(clipped("日本語", 5), "日本…");
        assert_eq!(clipped("日本語", 6), "日本語");
    }

    #[test]
    fn durations_have_about_three_digits() {
        let shown = [
            850,
            12_140,
            10_000_000,
            598_400_000,
            599_900_000,
            12_000_000_000,
        ]
        .map(|micros| duration(Duration::from_micros(micros)));
        assert_eq!(shown, ["850µs", "12.1ms", "10s", "9m 58s", "10m", "3h 20m"]);
    }
}

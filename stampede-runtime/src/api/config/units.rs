//! Durations and sizes as people type them.
//!
//! An error completes a sentence that begins with the setting's name. It does not quote the text,
//! which may be a URL with a password that was put in the wrong place.

use std::time::Duration;

/// A bare number below this was almost certainly meant as megabytes.
const LEAST_BARE_SIZE: u64 = 1 << 16;

/// Reads `250ms`, `1.5 s` or `1h30m`, as the attribute does.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
        return Err("has no unit: write it as in `250ms`, `3s` or `10m`");
    }
    let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|_| {
        "is not a duration: write numbers with the units ms, s, m, h or d, as in `1.5s` or `1h30m`"
    })?;
    // To humantime and systemd a capital M means months.
    if text.split(|c: char| !c.is_alphabetic()).any(|u| u == "M") {
        return Err("could be in minutes or months: write `m` for minutes, or count in days");
    }
    Ok(duration)
}

/// Reads `256 MiB`, `1.5GB`, `512Mi` or a number of bytes.
pub(super) fn size(text: &str) -> Result<usize, &'static str> {
    let not_a_size = "is not a size: write a number with a unit, as in `256 MiB` or `1.5 GB`";
    let bytes = parse_size::parse_size(text).map_err(|_| not_a_size)?;
    if bytes < LEAST_BARE_SIZE && !text.contains(char::is_alphabetic) {
        return Err("has no unit, and is too small to be in bytes: write it as in `256 MiB`");
    }
    usize::try_from(bytes).map_err(|_| not_a_size)
}

/// A number from 0 to 1, or a percentage.
pub fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |number| (number, 100.0));
    let share = number
        .trim()
        .parse::<f64>()
        .ok()
        .map(|number| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "is not a share from 0 to 1, such as 0.01 or 1%".to_owned())
}

pub fn switch(text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err("must be `true` or `false`".to_owned()),
    }
}

/// Keys in hex or in either alphabet of base64, with commas or white space between them.
#[cfg(feature = "encryption")]
pub fn keys(text: &str) -> Result<Vec<[u8; 32]>, String> {
    use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER_PERMISSIVE};
    let key = |(number, word): (usize, &str)| {
        let word = word.trim_end_matches('=').as_bytes();
        let mut readings = [HEXLOWER_PERMISSIVE, BASE64_NOPAD, BASE64URL_NOPAD]
            .into_iter()
            .filter_map(|it| it.decode(word).ok());
        readings.find_map(|bytes| bytes.try_into().ok())
            .ok_or_else(|| format!("has a key, number {number}, that is not 32 bytes in base64 or hex: make one with `openssl rand -base64 32`"))
    };
    let words = text.split(|c: char| c.is_whitespace() || ",[]\"'".contains(c));
    (1..)
        .zip(words.filter(|word| !word.is_empty()))
        .map(key)
        .collect()
}

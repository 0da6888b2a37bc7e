//! What operators and processes write for each other, as lines of words. `docs/redis-format.md`
//! describes it. Lines and trailing words that are not understood are ignored.

use std::fmt::{self, Write};
use std::time::Duration;

use serde::{Serialize, Serializer};

/// An operator's pause of a function, or lower `ttl` for it, from the `stampede` program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Override {
    /// The function's name.
    pub function: String,
    /// The most that its values stay fresh. `None` for a pause, under which no stored value is served.
    #[serde(rename = "ttl_ms", serialize_with = "millis")]
    pub ttl: Option<Duration>,
    /// How long until it lapses.
    #[serde(rename = "remaining_ms", serialize_with = "millis")]
    pub remaining: Duration,
}

/// The lines of the log's field `control` that are in force.
#[derive(Default)]
pub struct Control {
    /// In the order of their functions' names.
    pub overrides: Vec<Override>,
    /// A report is asked for, by a line that ends at this time.
    pub report: Option<u64>,
    /// With the hottest keys.
    pub labels: bool,
    /// The catalogue is asked for, by a line that ends at this time.
    pub functions: Option<u64>,
    /// Audits that are asked for, each of a function or of all, and for how much longer.
    pub audits: Vec<(Option<String>, Duration)>,
    /// Limits that replace those of origins.
    pub limits: Vec<OriginOverride>,
    /// Origins whose pauses are to end, each with the end of its line.
    pub resumed: Vec<(String, u64)>,
}

/// An operator's limits for an origin. One that is `None` stays as the program has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OriginOverride {
    /// The origin's name.
    pub origin: String,
    /// Bodies at once.
    pub concurrency: Option<u32>,
    /// Starts in so many milliseconds.
    pub rate: Option<(u32, u64)>,
    /// How long until it lapses.
    #[serde(rename = "remaining_ms", serialize_with = "millis")]
    pub remaining: Duration,
}

/// One outline of one function's key.
pub struct CatalogueEntry {
    /// Its name.
    pub function: String,
    /// The key's encoding without the data.
    pub outline: Vec<u8>,
    /// The names of the key's parts. A closure has none.
    pub arguments: Vec<String>,
}

impl Control {
    /// `now` is Redis's time in milliseconds.
    pub fn parse(text: &[u8], now: u64) -> Self {
        let mut control = Self::default();
        for line in String::from_utf8_lossy(text).lines() {
            control.read_line(line, now);
        }
        (control.overrides).sort_by(|a, b| (&a.function, a.ttl).cmp(&(&b.function, b.ttl)));
        control
    }

    fn read_line(&mut self, line: &str, now: u64) -> Option<()> {
        let mut words = line.split(' ');
        let ends = words.next()?.parse().ok().filter(|&ends| ends > now)?;
        let remaining = Duration::from_millis(ends - now);
        match words.next()? {
            "report" => self.report = Some(ends),
            "labels" => self.labels = true,
            "functions" => self.functions = Some(ends),
            verb @ ("pause" | "ttl") => self.overrides.push(Override {
                function: unescape(words.next()?),
                ttl: match verb {
                    "ttl" => Some(Duration::from_millis(words.next()?.parse().ok()?)),
                    _ => None,
                },
                remaining,
            }),
            "audit" => self.audits.push((words.next().map(unescape), remaining)),
            "resume" => self.resumed.push((unescape(words.next()?), ends)),
            "limit" => {
                let origin = unescape(words.next()?);
                let mut number = || words.next()?.parse::<u32>().ok();
                let (concurrency, loads, period) = (number()?, number()?, number()?);
                self.limits.push(OriginOverride {
                    origin,
                    concurrency: Some(concurrency).filter(|&it| it > 0),
                    rate: (loads > 0 && period > 0).then_some((loads, period.into())),
                    remaining,
                });
            }
            _ => {}
        }
        Some(())
    }
}

impl CatalogueEntry {
    pub(crate) fn text(function: &str, outline: &[u8], arguments: &[&str]) -> String {
        let outline = outline.iter().map(|byte| format!("{byte:02x}")).collect();
        let arguments = arguments.iter().map(|name| escape(name));
        let words: Vec<_> = [escape(function), outline]
            .into_iter()
            .chain(arguments)
            .collect();
        words.join(" ")
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text).ok()?.split(' ');
        let (function, hex) = (unescape(words.next()?), words.next()?);
        let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        Some(Self {
            function,
            outline: (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?,
            arguments: words.map(unescape).collect(),
        })
    }
}

const ESCAPES: [(&str, &str); 4] = [("%", "%25"), (" ", "%20"), ("\n", "%0A"), ("\r", "%0D")];

/// Any text as one word.
pub fn escape(text: &str) -> String {
    (ESCAPES.iter()).fold(text.to_owned(), |text, (plain, code)| {
        text.replace(plain, code)
    })
}

/// The text that `escape` was given.
pub fn unescape(word: &str) -> String {
    (ESCAPES.iter().rev()).fold(word.to_owned(), |word, (plain, code)| {
        word.replace(code, plain)
    })
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.function.chars() {
            match c.is_control() {
                true => write!(f, "{}", c.escape_default())?,
                false => f.write_char(c)?,
            }
        }
        match self.ttl.map(humantime::format_duration) {
            Some(ttl) => write!(f, " is held to a ttl of {ttl}")?,
            None => f.write_str(" is paused")?,
        }
        let seconds = self.remaining.as_secs_f64().ceil() as u64;
        write!(
            f,
            " for {}",
            humantime::format_duration(Duration::from_secs(seconds))
        )
    }
}

fn millis<S: Serializer>(
    time: &(impl Copy + Into<Option<Duration>>),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let time: Option<Duration> = (*time).into();
    time.map(|time| time.as_micros() as f64 / 1e3)
        .serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_is_one_word_and_reads_back() {
        for name in ["", "a b", "%20", "%2520 %", "a\r\n9 pause b"] {
            let control = Control::parse(format!("9 pause {}", escape(name)).as_bytes(), 0);
            assert_eq!(control.overrides.len(), 1);
            assert_eq!(control.overrides[0].function, name);
        }
    }

    #[test]
    fn lines_that_have_lapsed_or_are_not_understood_do_nothing() {
        let text = b"1000 pause a\n1000 labels\n3000 ttl b\n3000 dance c\n\xff\n-1 report\n61000 ttl d 250 more";
        let control = Control::parse(text, 1000);
        assert!(!control.labels && control.report.is_none());
        let overrides: Vec<_> = control.overrides.iter().map(Override::to_string).collect();
        assert_eq!(overrides, ["d is held to a ttl of 250ms for 1m"]);
    }
}

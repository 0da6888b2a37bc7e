//! One process's report. The runtime's `engine/fleet/control.rs` writes it.

use std::collections::BTreeMap;
use std::str::FromStr;

use stampede::__admin::unescape;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub id: String,
    /// The end of the request that it answers, by Redis's clock.
    pub request_end: u64,
    pub uptime_ms: u64,
    pub host: String,
    pub pid: u32,
    pub program: String,
    pub memory_bytes: u64,
    pub memory_limit: u64,
    pub entries: u64,
    pub redis: String,
    /// These three are 0 if the process does not report them.
    pub offline_ttl_ms: u64,
    pub replica_lag_ms: u64,
    pub tag_invalidations: u64,
    /// Only where labels were asked for.
    pub findings: BTreeMap<String, Findings>,
    pub functions: BTreeMap<String, Counts>,
    pub origins: Vec<OriginReport>,
    pub keys: Vec<KeyReport>,
}

/// Since the process started, except for `in_flight`.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub calls: u64,
    pub memory_hits: u64,
    pub redis_hits: u64,
    pub shared: u64,
    pub stale_hits: u64,
    pub loads: u64,
    pub errors: u64,
    pub in_flight: u64,
    /// `None` if the process does not report them.
    pub refused: Option<u64>,
    pub audited: u64,
    pub outdated: u64,
    pub unchanged: u64,
    pub changed: u64,
    pub invalidations: u64,
    pub sets: u64,
    /// How many loads took about so many microseconds.
    pub load_times: BTreeMap<u64, u64>,
}

/// What audits and reloads have shown of one function since the process started.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub ttl_ms: u64,
    /// Audits by the value's age, and reloads by the age of the value that they replaced.
    pub audits: ByAge,
    pub reloads: ByAge,
    pub fields: BTreeMap<String, u64>,
    pub labels: Vec<String>,
}

/// For each age in milliseconds, the comparisons and those that found a difference.
pub type ByAge = BTreeMap<u64, (u64, u64)>;

#[derive(Clone, Debug, Default)]
pub struct OriginReport {
    pub name: String,
    /// Each of these three is 0 if there is no such limit.
    pub concurrency: u64,
    pub rate: u64,
    pub period_ms: u64,
    pub running: u64,
    pub waiting: u64,
    pub paused_ms: u64,
    /// `None` if the process does not report them.
    pub refusals: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct KeyReport {
    pub function: String,
    pub label: String,
    pub calls_per_second: f64,
    pub hit_rate: f64,
    pub load_micros: u64,
}

struct Words<'a>(std::str::Split<'a, char>);

impl Words<'_> {
    fn next<T: FromStr>(&mut self) -> Option<T> {
        unescape(self.0.next()?).parse().ok()
    }

    fn by_age(&mut self) -> Option<ByAge> {
        let bucket = |text: &str| {
            let mut numbers = Words(text.split(':'));
            Some((numbers.next()?, (numbers.next()?, numbers.next()?)))
        };
        self.0.next()?.split_terminator(',').map(bucket).collect()
    }
}

impl Report {
    /// Lines and trailing words that a later release adds are ignored.
    pub fn parse(id: &str, text: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(text)
            .ok()?
            .lines()
            .map(|line| Words(line.split(' ')));
        let mut words = lines.next()?;
        words.0.next().filter(|&kind| kind == "process")?;
        let mut report = Self {
            id: id.to_owned(),
            request_end: words.next()?,
            uptime_ms: words.next()?,
            host: words.next()?,
            pid: words.next()?,
            program: words.next()?,
            memory_bytes: words.next()?,
            memory_limit: words.next()?,
            entries: words.next()?,
            redis: words.next()?,
            offline_ttl_ms: words.next().unwrap_or(0),
            replica_lag_ms: words.next().unwrap_or(0),
            tag_invalidations: words.next().unwrap_or(0),
            ..Self::default()
        };
        for mut words in lines {
            match words.0.next()? {
                "function" => drop(
                    report
                        .functions
                        .insert(words.next()?, Counts::parse(words)?),
                ),
                "findings" => {
                    let its = report.findings.entry(words.next()?).or_default();
                    (its.ttl_ms, its.audits, its.reloads) =
                        (words.next()?, words.by_age()?, words.by_age()?);
                }
                "field" => {
                    let its = report.findings.entry(words.next()?).or_default();
                    its.fields.insert(words.next()?, words.next()?);
                }
                "outdated" => report
                    .findings
                    .entry(words.next()?)
                    .or_default()
                    .labels
                    .push(words.next()?),
                "origin" => report.origins.push(OriginReport {
                    name: words.next()?,
                    concurrency: words.next()?,
                    rate: words.next()?,
                    period_ms: words.next()?,
                    running: words.next()?,
                    waiting: words.next()?,
                    paused_ms: words.next()?,
                    refusals: words.next(),
                }),
                "key" => report.keys.push(KeyReport {
                    function: words.next()?,
                    label: words.next()?,
                    calls_per_second: words.next()?,
                    hit_rate: words.next()?,
                    load_micros: words.next()?,
                }),
                _ => {}
            }
        }
        Some(report)
    }

    /// As `shop on web-1 (pid 41)`.
    pub fn name(&self) -> String {
        format!("{} on {} (pid {})", self.program, self.host, self.pid)
    }
}

impl Counts {
    fn parse(mut words: Words<'_>) -> Option<Self> {
        let bucket = |bucket: &str| {
            let (micros, count) = bucket.split_once(':')?;
            Some((micros.parse().ok()?, count.parse().ok()?))
        };
        Some(Self {
            calls: words.next()?,
            memory_hits: words.next()?,
            redis_hits: words.next()?,
            shared: words.next()?,
            stale_hits: words.next()?,
            loads: words.next()?,
            errors: words.next()?,
            in_flight: words.next()?,
            load_times: words
                .0
                .next()?
                .split_terminator(',')
                .map(bucket)
                .collect::<Option<_>>()?,
            refused: words.next(),
            audited: words.next().unwrap_or(0),
            outdated: words.next().unwrap_or(0),
            unchanged: words.next().unwrap_or(0),
            changed: words.next().unwrap_or(0),
            invalidations: words.next().unwrap_or(0),
            sets: words.next().unwrap_or(0),
        })
    }

    /// Applies `operation` to each count and the other's, and stores the result.
    pub fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        for (ours, theirs) in [
            (&mut self.calls, other.calls),
            (&mut self.memory_hits, other.memory_hits),
            (&mut self.redis_hits, other.redis_hits),
            (&mut self.shared, other.shared),
            (&mut self.stale_hits, other.stale_hits),
            (&mut self.loads, other.loads),
            (&mut self.errors, other.errors),
            (&mut self.in_flight, other.in_flight),
            (&mut self.audited, other.audited),
            (&mut self.outdated, other.outdated),
            (&mut self.unchanged, other.unchanged),
            (&mut self.changed, other.changed),
            (&mut self.invalidations, other.invalidations),
            (&mut self.sets, other.sets),
        ] {
            *ours = operation(*ours, theirs);
        }
        if let Some(theirs) = other.refused {
            self.refused = Some(operation(self.refused.unwrap_or(0), theirs));
        }
        for (&micros, &theirs) in &other.load_times {
            let ours = self.load_times.entry(micros).or_default();
            *ours = operation(*ours, theirs);
        }
    }

    /// A quantile of the load times, in milliseconds.
    pub fn load_ms(&self, quantile: f64) -> Option<f64> {
        let total: f64 = self.load_times.values().map(|&count| count as f64).sum();
        let mut seen = 0.0;
        let reached = self.load_times.iter().find(|&(_, &count)| {
            seen += count as f64;
            count > 0 && seen >= total * quantile
        });
        reached.map(|(&micros, _)| micros as f64 / 1e3)
    }
}

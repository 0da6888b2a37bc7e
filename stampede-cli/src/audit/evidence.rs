//! What the fleet found of one function, and what that predicts for another `ttl`.
//!
//! The predictions take the calls of each key, and the changes that nobody invalidates, to come at random.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::report::{ByAge, Findings, Report};

#[derive(Default)]
pub struct Evidence {
    pub ttl_ms: u64,
    pub audits: ByAge,
    pub reloads: ByAge,
    pub fields: BTreeMap<String, u64>,
    pub labels: BTreeSet<String>,
    /// Without those of audits.
    pub loads_per_second: f64,
    /// Reloads a second, by the milliseconds for which the key had gone uncalled since its value aged.
    reload_rates: Vec<(f64, f64)>,
    /// Its invalidations and sets, and the fleet's of tags, since each process started.
    pub writes: u64,
    pub tag_invalidations: u64,
}

impl Evidence {
    /// Adds what one process found between two reports.
    pub fn add(&mut self, name: &str, first: &Report, last: &Report) {
        let [before, after]: [Findings; 2] =
            [first, last].map(|it| it.findings.get(name).cloned().unwrap_or_default());
        let [earlier, counts] =
            [first, last].map(|it| it.functions.get(name).cloned().unwrap_or_default());
        let seconds = last.uptime_ms.saturating_sub(first.uptime_ms).max(1) as f64 / 1e3;
        let loads = counts
            .loads
            .saturating_sub(earlier.loads)
            .saturating_sub(counts.audited.saturating_sub(earlier.audited));
        self.loads_per_second += loads as f64 / seconds;
        self.writes += counts.invalidations + counts.sets;
        self.tag_invalidations += last.tag_invalidations;
        self.ttl_ms = self.ttl_ms.max(after.ttl_ms);

        add_news(&mut self.audits, &before.audits, &after.audits);
        let reloads = add_news(&mut self.reloads, &before.reloads, &after.reloads);
        let rate = |(age, count): (u64, u64)| {
            (
                age.saturating_sub(after.ttl_ms) as f64,
                count as f64 / seconds,
            )
        };
        self.reload_rates.extend(reloads.into_iter().map(rate));
        for (field, count) in &after.fields {
            let news = count.saturating_sub(before.fields.get(field).copied().unwrap_or(0));
            if news > 0 {
                *self.fields.entry(field.clone()).or_default() += news;
            }
        }
        if counts.outdated > earlier.outdated {
            self.labels.extend(
                after
                    .labels
                    .into_iter()
                    .take((counts.outdated - earlier.outdated) as usize),
            );
        }
    }

    /// The audits, and those that found an outdated value.
    pub fn audited(&self) -> (u64, u64) {
        total(self.audits.values())
    }

    /// A key that is called `r` times a second loads once in `ttl + 1/r`. Its wait for a call after it has aged
    /// is exponential with that rate, so the mean of the term below is the ratio of the two, whatever `r` is.
    pub fn loads_at(&self, ttl_ms: f64) -> f64 {
        let change = |&(wait, rate): &(f64, f64)| {
            rate * (self.ttl_ms as f64 / ttl_ms - 1.0) * (-wait / ttl_ms).exp()
        };
        (self.loads_per_second + self.reload_rates.iter().map(change).sum::<f64>()).max(0.0)
    }

    /// The share of hits that would be outdated. If nothing has been seen to change, it is an upper bound.
    pub fn outdated_at(&self, ttl_ms: f64) -> f64 {
        let changes = self.changes_per_ms() * ttl_ms;
        1.0 + (-changes).exp_m1() / changes
    }

    /// Reloads are compared by their serialized form alone, and audits by `==` too.
    pub fn differs_only_in_what_is_ignored(&self) -> bool {
        let ((audited, outdated), (reloads, changed)) =
            (self.audited(), total(self.reloads.values()));
        audited >= 10 && outdated == 0 && reloads > 0 && changed == reloads
    }

    pub fn has_seen_a_change(&self) -> bool {
        self.comparisons()
            .any(|(_, _, differences)| differences > 0.0)
    }

    /// The most likely rate at which a key changes with no invalidation.
    fn changes_per_ms(&self) -> f64 {
        if !self.has_seen_a_change() {
            // At a higher rate, to see none would have a chance below 5%.
            return 3.0
                / self
                    .comparisons()
                    .map(|(age, count, _)| age * count)
                    .sum::<f64>()
                    .max(1.0);
        }
        let slope = |rate: f64| -> f64 {
            let term = |(age, count, differences): (f64, f64, f64)| {
                age * (differences / (rate * age).exp_m1() - (count - differences))
            };
            self.comparisons().map(term).sum()
        };
        let (mut low, mut high) = (1e-15_f64, 1e3_f64);
        for _ in 0..40 {
            let middle = (low * high).sqrt();
            *(if slope(middle) > 0.0 {
                &mut low
            } else {
                &mut high
            }) = middle;
        }
        high
    }

    fn comparisons(&self) -> impl Iterator<Item = (f64, f64, f64)> {
        let reloads = (!self.differs_only_in_what_is_ignored()).then_some(&self.reloads);
        let all = self.audits.iter().chain(reloads.into_iter().flatten());
        all.map(|(&age, &(count, differences))| {
            ((age as f64).max(0.5), count as f64, differences as f64)
        })
    }
}

pub fn total<'a>(counts: impl Iterator<Item = &'a (u64, u64)>) -> (u64, u64) {
    counts.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
}

/// Returns how many comparisons are new at each age.
fn add_news(sum: &mut ByAge, before: &ByAge, after: &ByAge) -> Vec<(u64, u64)> {
    let mut news = Vec::new();
    for (&age, now) in after
        .iter()
        .filter(|&(age, now)| before.get(age) != Some(now))
    {
        let (then, sum) = (
            before.get(&age).copied().unwrap_or_default(),
            sum.entry(age).or_default(),
        );
        news.push((age, now.0.saturating_sub(then.0)));
        *sum = (
            sum.0 + now.0.saturating_sub(then.0),
            sum.1 + now.1.saturating_sub(then.1),
        );
    }
    news
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECONDS: f64 = 20_000.0;

    /// Runs keys of very different heat, which change once in 10 s. Returns a report, the loads a second and the outdated share.
    fn simulate(ttl: f64) -> (Report, f64, f64) {
        let (mut random, mut findings) = (
            fastrand::Rng::with_seed(1),
            Findings {
                ttl_ms: (ttl * 1e3) as u64,
                ..Findings::default()
            },
        );
        let (mut loads, mut hits, mut outdated) = (0, 0.0, 0.0);
        for calls_per_second in (1..=30).map(|rank| 3.0 / f64::from(rank)) {
            let mut wait = |rate: f64| -(1.0 - random.f64()).ln() / rate;
            let (mut now, mut loaded, mut changed) = (0.0, 0.0, wait(0.1));
            while now < SECONDS {
                now += wait(calls_per_second);
                let (age, differs) = (now - loaded, u64::from(changed < now));
                if age < ttl {
                    (hits, outdated) = (hits + 1.0, outdated + differs as f64);
                    continue;
                }
                let counts = findings.reloads.entry((age * 1e3) as u64).or_default();
                *counts = (counts.0 + 1, counts.1 + differs);
                (loads, loaded, changed) = (loads + 1, now, now + wait(0.1));
            }
        }
        let text = format!(
            "process 0 {} host 1 shop 0 0 0 connected\nfunction f 0 0 0 0 0 {loads} 0 0 ",
            SECONDS * 1e3
        );
        let mut report = Report::parse("a", text.as_bytes()).unwrap();
        report.findings.insert("f".into(), findings);
        (report, f64::from(loads) / SECONDS, outdated / hits)
    }

    #[test]
    fn predictions_hold_for_a_mix_of_hot_and_cold_keys() {
        let mut evidence = Evidence::default();
        evidence.add("f", &Report::default(), &simulate(4.0).0);
        for ttl in [1.0, 16.0, 40.0] {
            let (_, loads, outdated) = simulate(ttl);
            for ratio in [
                evidence.loads_at(ttl * 1e3) / loads,
                evidence.outdated_at(ttl * 1e3) / outdated,
            ] {
                assert!((0.95..1.05).contains(&ratio), "{ttl} s: {ratio}");
            }
        }
    }
}

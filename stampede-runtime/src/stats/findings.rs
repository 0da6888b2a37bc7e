//! What audits and reloads have shown of one function, in the detail that `stampede audit` needs for its advice.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const LABELS: usize = 5;

#[derive(Default)]
pub(crate) struct Findings {
    /// How long the latest value was fresh.
    pub ttl: Duration,
    /// Audits by the value's age, and reloads by the age of the value that they replaced.
    pub audits: ByAge,
    pub reloads: ByAge,
    /// How many outdated values differed in each field.
    pub fields: BTreeMap<&'static str, u64>,
    /// Those of the latest keys that were outdated.
    pub labels: VecDeque<String>,
}

/// Comparisons, and those that found a difference, by milliseconds rounded to within 4%.
#[derive(Default)]
pub(crate) struct ByAge(BTreeMap<u64, (u64, u64)>);

impl Findings {
    pub fn note_outdated(&mut self, fields: &[&'static str], label: &str) {
        fields
            .iter()
            .for_each(|field| *self.fields.entry(field).or_default() += 1);
        self.labels.retain(|known| known != label);
        self.labels.push_front(label.to_owned());
        self.labels.truncate(LABELS);
    }
}

impl ByAge {
    pub fn add(&mut self, age: Duration, differs: bool, weight: u64) {
        let counts = self
            .0
            .entry(super::counters::bucket(age.as_millis() as u64))
            .or_default();
        *counts = (counts.0 + weight, counts.1 + weight * u64::from(differs));
    }

    /// As `age:count:differences,..`.
    pub fn text(&self) -> String {
        let buckets = self
            .0
            .iter()
            .map(|(age, (count, differences))| format!("{age}:{count}:{differences}"));
        buckets.collect::<Vec<_>>().join(",")
    }
}

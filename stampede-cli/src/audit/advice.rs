//! What the evidence on one function means, and what to do about it. Its fields are those of `audit --json`.

use std::time::Duration;

use serde::Serialize;

use super::evidence::{Evidence, total};
use crate::text::{duration, percent, rate};

/// With fewer audits, to find nothing outdated says little.
const ENOUGH: u64 = 30;
const AGE_GROUPS: u64 = 5;

/// A longer `ttl` is advised only if fewer hits than this would be outdated.
const TOLERATED: f64 = 0.01;

#[derive(Serialize)]
pub struct Verdict {
    pub name: String,
    pub ttl_ms: u64,
    pub audited: u64,
    pub outdated: u64,
    /// The outdated share is within these with a chance of 95%.
    pub outdated_between: (f64, f64),
    pub by_age: Vec<AgeGroup>,
    /// The most frequent first.
    pub fields: Vec<String>,
    pub labels: Vec<String>,
    pub reloads: u64,
    pub unchanged: u64,
    pub loads_per_second: f64,
    pub predictions: Vec<Prediction>,
    pub advice: Vec<String>,
}

#[derive(Serialize)]
pub struct AgeGroup {
    pub below_ms: u64,
    pub audited: u64,
    pub outdated: u64,
}

#[derive(Serialize)]
pub struct Prediction {
    pub ttl_ms: u64,
    pub loads_per_second: f64,
    pub outdated_share: f64,
    /// Nothing was seen to change, so the share is the most that it is likely to be.
    pub is_bound: bool,
}

impl Verdict {
    pub fn new(name: String, evidence: &Evidence) -> Self {
        let ((audited, outdated), (reloads, changed)) =
            (evidence.audited(), total(evidence.reloads.values()));
        let mut fields: Vec<_> = evidence.fields.iter().collect();
        fields.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let predict = |factor: f64| {
            let ttl_ms = evidence.ttl_ms as f64 * factor;
            Prediction {
                ttl_ms: ttl_ms as u64,
                loads_per_second: evidence.loads_at(ttl_ms),
                outdated_share: evidence.outdated_at(ttl_ms),
                is_bound: !evidence.has_seen_a_change(),
            }
        };
        // Only reloads show what a `ttl` costs.
        let factors = [0.25, 0.5, 2.0, 4.0, 12.0]
            .into_iter()
            .filter(|_| reloads >= ENOUGH && evidence.ttl_ms > 0);
        let mut verdict = Self {
            name,
            ttl_ms: evidence.ttl_ms,
            audited,
            outdated,
            outdated_between: wilson_interval(outdated as f64, audited as f64),
            by_age: by_age(evidence),
            fields: fields.into_iter().map(|(name, _)| name.clone()).collect(),
            labels: evidence.labels.iter().take(5).cloned().collect(),
            reloads,
            unchanged: reloads - changed,
            loads_per_second: evidence.loads_per_second,
            predictions: factors.map(predict).collect(),
            advice: Vec::new(),
        };
        verdict.advice = verdict.advise(evidence);
        verdict
    }

    fn advise(&self, evidence: &Evidence) -> Vec<String> {
        let what = self
            .fields
            .first()
            .map_or("the value".to_owned(), |field| format!("`{field}`"));
        let ttl = |it: &Prediction| duration(Duration::from_millis(it.ttl_ms));
        let mut advice = Vec::new();
        if self.audited < ENOUGH {
            advice.push(match self.audited {
                0 => "no hit was audited: see in `top` whether it has any; docs/audits.md lists the functions that are left out".to_owned(),
                _ => "too few samples for a share: audit for longer".to_owned(),
            });
        }
        if evidence.differs_only_in_what_is_ignored() {
            advice.push("every reload changed a part that `==` ignores, so the predictions go by the audits alone".to_owned());
        }
        let saving = |it: &Prediction| self.loads_per_second - it.loads_per_second;
        let (young, young_outdated) = total(
            evidence
                .audits
                .range(..=(self.ttl_ms / 5).min(1000))
                .map(|it| it.1),
        );
        let always_differs = self.outdated == self.audited && self.unchanged == 0;
        if always_differs
            && young_outdated == young
            && young + self.reloads >= 3
            && self.audited >= 3
        {
            advice.push(format!("{what} differs on every load, as a timestamp does, and hides any real change: leave it out of the value, or out of its `==`"));
        } else if self.outdated > 0 {
            advice.push(match (evidence.writes, evidence.tag_invalidations) {
                (0, 0) => format!("no write invalidates this: add its entry to the `write()` that changes {what}"),
                (0, _) => format!("no write invalidates this, unless by a tag: add its entry to the `write()` that changes {what}"),
                _ => format!("some writes invalidate this, and one that changes {what} does not: add its entry to that `write()`"),
            });
            if always_differs {
                advice.push(format!(
                    "every audit differed, so check first that {what} does not differ on every load"
                ));
            }
            advice.extend(self.predictions.first().map(|it| {
                format!("until then, a `ttl` of {} would leave about {} of hits outdated, for {} more loads/s", ttl(it), percent(Some(it.outdated_share)), rate(-saving(it)))
            }));
        } else if self.audited >= ENOUGH {
            let is_worth_it = |it: &&Prediction| it.outdated_share < TOLERATED && saving(it) >= 0.1;
            advice.push(match self.predictions.iter().rfind(is_worth_it) {
                Some(it) => format!("a `ttl` of {} would save about {} loads/s, with under 1% of hits outdated", ttl(it), rate(saving(it))),
                None => "nothing: no hit was outdated. A longer audit may show that a longer `ttl` is safe".to_owned(),
            });
        }
        advice
    }
}

fn by_age(evidence: &Evidence) -> Vec<AgeGroup> {
    let oldest = evidence.audits.last_key_value().map_or(0, |(&age, _)| age);
    // Ages are rounded, so some are a little past the `ttl`.
    let width = oldest.min(evidence.ttl_ms).div_ceil(AGE_GROUPS).max(1);
    let group = |index: u64| {
        let its = evidence
            .audits
            .iter()
            .filter(|&(age, _)| (age / width).min(AGE_GROUPS - 1) == index);
        let (audited, outdated) = total(its.map(|it| it.1));
        (audited > 0).then_some(AgeGroup {
            below_ms: (index + 1) * width,
            audited,
            outdated,
        })
    };
    (0..AGE_GROUPS).filter_map(group).collect()
}

fn wilson_interval(found: f64, tried: f64) -> (f64, f64) {
    const Z: f64 = 1.96;
    let margin = Z * (found * (tried - found) / tried.max(1.0) + Z * Z / 4.0).sqrt();
    let end = |margin: f64| ((found + Z * Z / 2.0 + margin) / (tried + Z * Z)).clamp(0.0, 1.0);
    (end(-margin), end(margin))
}

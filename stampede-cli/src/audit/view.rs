//! A verdict as lines of text.

use std::time::Duration;

use super::advice::Verdict;
use crate::text::{bar, duration, percent, rate, table};

pub fn lines(verdict: &Verdict) -> Vec<String> {
    let time = |milliseconds| duration(Duration::from_millis(milliseconds));
    let share = |part: u64, whole: u64| percent((whole > 0).then(|| part as f64 / whole as f64));
    let mut lines = vec![verdict.name.clone()];
    let mut add = |name: &str, texts: Vec<String>| {
        let names = [name].into_iter().chain(std::iter::repeat(""));
        lines.extend(
            names
                .zip(texts)
                .map(|(name, text)| format!("  {name:<9} {text}")),
        );
    };
    if verdict.audited > 0 {
        let (least, most) = verdict.outdated_between;
        let (found, audited) = (verdict.outdated, verdict.audited);
        add(
            "outdated",
            vec![format!(
                "{found} of {audited} hits: {}, likely from {} to {}",
                share(found, audited),
                percent(Some(least)),
                percent(Some(most))
            )],
        );
    }
    if verdict.outdated > 0 {
        let bars = verdict.by_age.iter().map(|it| {
            let bar = bar(it.outdated, it.audited);
            format!(
                "up to {:<7} {bar} {:>6} of {}",
                time(it.below_ms),
                share(it.outdated, it.audited),
                it.audited
            )
        });
        add("by age", bars.collect());
    }
    for (name, list) in [("fields", &verdict.fields), ("keys", &verdict.labels)] {
        add(
            name,
            Vec::from_iter((!list.is_empty()).then(|| list.join(", "))),
        );
    }
    if verdict.reloads > 0 {
        let unchanged = share(verdict.unchanged, verdict.reloads);
        add(
            "reloads",
            vec![format!(
                "{unchanged} of {} changed nothing; {} loads/s at a ttl of {}",
                verdict.reloads,
                rate(verdict.loads_per_second),
                time(verdict.ttl_ms)
            )],
        );
    }
    if !verdict.predictions.is_empty() {
        let rows = verdict.predictions.iter().map(|it| {
            let bound = if it.is_bound { "under " } else { "" };
            vec![
                time(it.ttl_ms),
                rate(it.loads_per_second),
                format!("{bound}{}", percent(Some(it.outdated_share))),
            ]
        });
        add(
            "predicted",
            table(
                &["ttl", "loads/s", "outdated"],
                0,
                &rows.collect::<Vec<_>>(),
            ),
        );
    }
    add("to do", verdict.advice.clone());
    lines
}

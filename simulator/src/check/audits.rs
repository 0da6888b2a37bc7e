//! Audits raise no false alarm: where every change is invalidated, they count no outdated value.

use super::{Facts, Report, Rule};
use crate::plan::Write;

pub fn check(facts: &Facts, report: Report) {
    // An invalidation can be lost with its process or with Redis's data, or held up for longer than audits wait.
    let may_be_late = |write: &crate::history::Write| {
        let is_in_doubt = write.output().is_none() && !matches!(write.what, Write::Guarded(..))
            || write.output() == Some(&Some(false));
        let mut faults = facts.disturbances_in(
            write.began.ms.saturating_sub(facts.slack),
            write.end().ms.min(facts.history.end) + 2000,
        );
        is_in_doubt || faults.any(|it| it.kind.is_some() && it.isolates())
    };
    let (_, outdated) = facts.history.audits;
    if outdated > 0 && !facts.history.writes.iter().any(may_be_late) {
        report(
            Rule::Audit,
            facts.history.end,
            format!("audits counted {outdated} values as outdated"),
        );
    }
}

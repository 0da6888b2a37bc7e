//! `stampede sweep`.

use anyhow::{Result, anyhow};
use serde_json::json;
use stampede::__admin::SweepProgress;

use crate::Output;
use crate::fleet::Fleet;
use crate::text::{bar, count, show_progress};

/// The progress line is written once in this many keys.
const SHOWN_EVERY: u64 = 2000;

pub async fn run(fleet: &Fleet) -> Result<Output> {
    let total = fleet.admin.redis.count_keys().await;
    let report = |SweepProgress { scanned, deleted }| match total {
        _ if scanned % SHOWN_EVERY != 0 => {}
        Some(total) => show_progress(&format!(
            "{} {} of {total} keys, {deleted} deleted",
            bar(scanned, total),
            scanned.min(total)
        )),
        None => show_progress(&format!("{scanned} keys, {deleted} deleted")),
    };
    let result = fleet.admin.redis.sweep(report).await;
    show_progress("");
    let deleted = result.map_err(|cause| anyhow!("the sweep did not finish: {cause}"))?;
    // The namespace may be misspelt.
    if deleted == 0 {
        fleet.state().await?;
    }
    let line = format!(
        "deleted {}",
        count(deleted as usize, "invalidated value", "invalidated values")
    );
    Ok(Output::new(vec![line], json!({ "deleted": deleted })))
}

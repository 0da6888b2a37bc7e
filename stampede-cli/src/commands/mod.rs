//! The commands that print once.

pub mod doctor;
pub mod functions;
pub mod invalidate;
pub mod origins;
pub mod overrides;
pub mod show;
pub mod sweep;

use serde_json::Value;

use crate::Output;
use crate::fleet::Answers;
use crate::key::Signature;
use crate::text::count;

/// A typed key fits only the builds that have its arguments, which the operator should know.
fn builds_note(signatures: &[Signature]) -> Option<String> {
    let keys: Vec<_> = signatures.iter().map(Signature::to_string).collect();
    let keys = keys.join("; ");
    (signatures.len() > 1).then(|| format!("note: builds differ in this function's key, and only those that fit are covered: {keys}"))
}

/// Adds how many processes have confirmed a change. It fails if some are running and none has.
fn confirmed(mut lines: Vec<String>, mut json: Value, answers: &Answers) -> Output {
    let (confirmed, silent) = (answers.reports.len(), answers.silent());
    lines.push(format!(
        "confirmed by {confirmed} of {}",
        count(confirmed + silent, "process", "processes")
    ));
    (json["confirmed_processes"], json["silent_processes"]) = (confirmed.into(), silent.into());
    Output {
        lines,
        json,
        success: confirmed > 0 || silent == 0,
    }
}

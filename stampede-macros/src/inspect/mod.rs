//! Questions about the user's code that its syntax alone can answer.

mod format;
mod mentions;
pub mod types;

pub use self::format::placeholders;
pub use self::mentions::{Names, Variables};

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<T: AsRef<str>>(word: &str, candidates: impl Iterator<Item = T>) -> Option<T> {
    let word = word.to_lowercase();
    candidates
        .map(|it| {
            (
                strsim::normalized_damerau_levenshtein(&word, it.as_ref()),
                it,
            )
        })
        .filter(|(likeness, _)| *likeness > 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

//! Finds the struct fields in which two values differ, or that cannot be serialized. Only names that the type declares are
//! reported, never a map's keys.

use std::collections::HashMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::AnySerialize;
use crate::encoding::canonical::{Length, Mark, Sink, Written};
use crate::model::refusal::Refusal;

/// The innermost field whose `Serialize` fails.
pub(super) fn failing_field(value: &dyn AnySerialize) -> Option<&'static str> {
    FieldSink::of(value).failed
}

/// The fields whose own data differs between the two values, in the order in which they appear.
pub(super) fn fields(one: &dyn AnySerialize, other: &dyn AnySerialize) -> Vec<&'static str> {
    let (ours, theirs, mut names) = (FieldSink::of(one), FieldSink::of(other), Vec::new());
    for (path, name) in ours.fields.iter().chain(&theirs.fields) {
        if ours.sums.get(path) != theirs.sums.get(path) && !names.contains(name) {
            names.push(*name);
        }
    }
    names
}

/// A hash of the names of the fields that lead to a place in a value.
type FieldPath = u64;

/// Adds the hash of each write to the sum of the innermost field, so order does not matter.
#[derive(Default)]
struct FieldSink {
    sums: HashMap<FieldPath, u64>,
    /// In the order of their first appearance.
    fields: Vec<(FieldPath, &'static str)>,
    current: FieldPath,
    /// The path of each open collection.
    outer: Vec<FieldPath>,
    failed: Option<&'static str>,
}

impl FieldSink {
    fn of(value: &dyn AnySerialize) -> Self {
        let mut sink = Self::default();
        _ = value.walk(&mut sink);
        sink
    }
}

impl Sink for FieldSink {
    type Unordered = ();

    fn write(&mut self, bytes: &[u8]) -> Written {
        if let Some(sum) = self.sums.get_mut(&self.current) {
            *sum = sum.wrapping_add(xxh3_64(bytes));
        }
        Ok(())
    }

    fn field(&mut self, name: &'static str) -> Written {
        let parent = self.outer.last().copied().unwrap_or_default();
        self.current = xxh3_64_with_seed(name.as_bytes(), parent);
        self.sums.entry(self.current).or_insert_with(|| {
            self.fields.push((self.current, name));
            0
        });
        Ok(())
    }

    fn open(&mut self, mark: Mark, _: Length) -> Written {
        self.outer.push(self.current);
        self.mark(mark)
    }

    fn close(&mut self, _: Option<usize>) -> Written {
        self.current = self.outer.pop().unwrap_or_default();
        self.mark(Mark::End)
    }

    fn failed(&mut self, refusal: Refusal, field: Option<&'static str>) -> Written {
        self.failed = self.failed.or(field);
        Err(refusal)
    }
}

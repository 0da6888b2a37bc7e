//! A difference that an audit has found, which counts unless an invalidation follows.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::function::FunctionState;
use crate::base::digest::Digest;
use crate::local::{Invalidations, Scopes};
use crate::model::invalidation::{Dependencies, Snapshot};
use crate::stats::Count;

/// A hit whose value was not the origin's.
pub(crate) struct Difference {
    pub function: Arc<FunctionState>,
    pub address: Digest,
    pub label: String,
    pub fields: Vec<&'static str>,
    pub age: Duration,
    /// The key's tags, and what either value was made from.
    pub scopes: Dependencies,
    pub since: Snapshot,
    pub is_outdated: OnceLock<bool>,
}

impl Difference {
    pub fn has_scope(&self, scope: Digest) -> bool {
        scope == self.address || self.scopes.scopes().contains(&scope)
    }

    /// Whether no invalidation accounts for it. The first answer stands.
    pub fn judge(&self, invalidations: &Invalidations, has_heard_all: bool) -> bool {
        *self.is_outdated.get_or_init(|| {
            let scopes = Scopes {
                address: self.address,
                function: self.function.scope,
                tags: &[],
                dependencies: self.scopes.scopes(),
            };
            let is_outdated =
                has_heard_all && invalidations.effect(self.since, scopes).is_unchanged();
            let mut findings = self.function.findings();
            findings.audits.add(self.age, is_outdated, 1);
            if is_outdated {
                self.function.counters.add(Count::Outdated);
                findings.note_outdated(&self.fields, &self.label);
            }
            is_outdated
        })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "`{}` served an outdated value for the key {:?}",
            self.function.name, self.label
        )?;
        match self.fields.is_empty() {
            true => Ok(()),
            false => write!(f, ", which differs in `{}`", self.fields.join("`, `")),
        }
    }
}

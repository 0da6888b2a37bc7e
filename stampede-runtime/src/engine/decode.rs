//! From what Redis holds to a value of this build.

use super::call::Call;
use super::reloads;
use crate::base::clock::Time;
use crate::base::digest::Digest;
use crate::encoding::codec::{Unreadable, digest_in};
use crate::model::invalidation::Snapshot;
use crate::model::value::{AnyValue, CachedValue};
use crate::redis::{Encoded, Stored};
use crate::stats::Count;

/// One look in Redis.
#[derive(Clone, Copy)]
pub(super) struct Look {
    /// From before its request was sent.
    pub checked: Snapshot,
    /// An operator's pause hides the values that were loaded up to this time.
    pub hidden_until: Time,
    /// It is for the values of the type in `migrate_from`.
    pub is_for_old_type: bool,
}

impl Look {
    pub fn new(call: &Call) -> Self {
        Self {
            checked: call.engine.invalidations.snapshot(),
            hidden_until: Time::MAX,
            is_for_old_type: false,
        }
    }

    pub fn variant(self, call: &Call) -> Digest {
        call.old_variant
            .filter(|_| self.is_for_old_type)
            .unwrap_or(call.variant)
    }

    pub fn decode(self, call: &Call, stored: Stored) -> Result<CachedValue, Unreadable> {
        let Encoded {
            envelope,
            is_error,
            dependencies,
        } = stored.encoded.ok_or(Unreadable::Corrupt)?;
        let counters = &call.function().counters;
        let binding =
            || Encoded::binding(call.address, self.variant(call), is_error, &dependencies);
        let envelope = call
            .engine
            .packer
            .unpack(envelope, binding)
            .inspect_err(|_| counters.add(Count::Unreadable))?;
        let migrate = || {
            call.instance
                .migration
                .as_ref()
                .ok_or(Unreadable::Corrupt)?
                .0
                .decode(&envelope)
        };
        let mut is_migrated = self.is_for_old_type;
        let mut value = match (is_error, is_migrated, &call.errors) {
            (false, true, _) => migrate(),
            (false, false, _) => call
                .instance
                .codec
                .as_ref()
                .ok_or(Unreadable::Corrupt)?
                .decode(&envelope),
            (true, _, errors) => {
                let (error_type, codec) = errors
                    .negative_type
                    .zip(errors.negative_codec.as_ref())
                    .ok_or(Unreadable::Corrupt)?;
                codec
                    .decode(&envelope)
                    .map(|error| AnyValue::negative_error(error_type, error))
            }
        };
        // Two types whose shapes are the same share a variant.
        if !is_error
            && matches!(value, Err(Unreadable::OtherType))
            && call.old_variant == Some(call.variant)
        {
            (value, is_migrated) = (migrate(), true);
        }
        if matches!(value, Err(Unreadable::Corrupt)) {
            counters.add(Count::Unreadable);
        }
        let value = value?;
        let expiry = call.overridden(
            call.policy.adopt(&value, stored.expiry),
            &dependencies,
            self.hidden_until,
        );
        let cached = CachedValue {
            expiry: expiry.ok_or(Unreadable::Corrupt)?,
            value,
            id: Some(stored.id),
            confirmed: stored.confirmed,
            checked: self.checked,
            dependencies,
        };
        match is_migrated {
            true => counters.add(Count::Migration),
            false => reloads::note_read(call, &cached, digest_in(&envelope).filter(|_| !is_error)),
        }
        Ok(cached)
    }
}

//! Stands in for Redis when that feature is off. None of these types has a value.

mod protocol;

use std::future::{Ready, ready};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::protocol::*;
use crate::base::clock::Time;
use crate::base::digest::{Digest, Token};
use crate::model::control::CatalogueEntry;
use crate::model::error::Error;
use crate::model::invalidation::Invalidation;
use crate::model::observation::RedisState;
use crate::model::settings::Settings;

#[derive(Clone, Default)]
pub(crate) struct Target;

pub(crate) enum Topology {}
pub(crate) struct Redis(Topology);
pub(crate) struct Lock(Topology);
pub(crate) struct Listener(Topology);
pub(crate) struct WriteRecord(Topology);

impl Target {
    pub fn is_set(&self) -> bool {
        false
    }

    pub fn resolve(&self) -> Result<Option<Topology>, Error> {
        Ok(None)
    }
}

/// Methods that cannot be called, since there is no `self` to call them on.
macro_rules! unreachable_methods {
    ($($type:ty { $(fn $name:ident($($argument:ty),*) -> $output:ty;)* })*) => {$(
        impl $type {$(
            pub fn $name(&self, $(_: $argument),*) -> $output {
                match self.0 {}
            }
        )*}
    )*};
}

impl Redis {
    pub fn new(topology: Topology, _: Settings, _: Arc<dyn Events>) -> Self {
        match topology {}
    }

    pub fn first_attempt(&self) -> Ready<()> {
        ready(())
    }
}

impl WriteRecord {
    pub fn remove(self) {}
}

unreachable_methods! {
    Redis {
        fn state() -> RedisState;
        fn processes() -> u32;
        fn ready() -> Ready<Result<(), Error>>;
        fn shutdown() -> Ready<()>;
        fn invalidate(Vec<Invalidation>, bool) -> Ready<Result<(), Error>>;
        fn knows_versions(&EntryKey<'_>) -> bool;
        fn catch_up() -> Ready<bool>;
        fn catch_up_with_own() -> Ready<bool>;
        fn reaches_log() -> bool;
        fn sweep() -> Ready<Result<u64, String>>;
        fn last_gap() -> Option<Time>;
        fn write_record(&[Invalidation]) -> WriteRecord;
        fn wakeups() -> u64;
        fn listen(Vec<Digest>, u64) -> Listener;
        fn read(&[EntryKey<'_>], Option<Duration>) -> Ready<Option<Vec<Option<Stored>>>>;
        fn get_or_lock(&[LockRequest<'_>]) -> Ready<Vec<LockReply>>;
        fn commit(Vec<Commit>, &(dyn Fn(usize) -> bool + Sync)) -> Ready<Vec<Committed>>;
        fn delete_other_variants(&EntryKey<'_>) -> Ready<bool>;
        fn delete_if(&EntryKey<'_>, Token) -> Ready<Option<bool>>;
        fn request_permits(Digest, PermitRequest) -> Ready<Option<PermitGrant>>;
        fn pause(Digest, Duration) -> ();
        fn host() -> std::ffi::OsString;
        fn upload(Upload) -> bool;
        fn catalogue(u64) -> Ready<Vec<CatalogueEntry>>;
    }
    Lock {
        fn locked_at() -> Time;
        fn fail() -> ();
    }
    WriteRecord {
        fn send() -> Ready<()>;
    }
    Listener {
        fn wait(Duration, u32) -> Ready<()>;
    }
}

//! A connection on each multi-thread runtime that calls us, for plain reads only.
//!
//! Handing a read to the library's thread and back costs as much as the round trip to a nearby
//! Redis. A lane saves that, and nothing depends on it: when it is missing, broken or slow, perhaps
//! only because its runtime is busy, the read goes over the session's own connection.

use std::sync::{Arc, OnceLock, RwLock, Weak};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use redis::Client;
use tokio::runtime::{Handle, Id, RuntimeFlavor};

use super::connection::connect;
use super::names::Names;
use super::reader::{self, Reads};
use crate::clock::{Clock, Time};
use crate::sync::locked;

/// How long after a lane was opened another may replace it.
const RETRY: Duration = Duration::from_secs(5);

/// Two, so that Redis works on one while we work on the other, and more reads gather meanwhile.
const PIPELINES: usize = 2;

/// The lanes of one session. They close with it.
pub(super) struct Lanes {
    server: Client,
    names: Arc<Names>,
    /// How long a lane has to answer.
    pub limit: Duration,
    lanes: RwLock<Vec<Lane>>,
}

struct Lane {
    runtime: Id,
    opened: Time,
    /// Empty until it is connected.
    reads: Arc<OnceLock<Reads>>,
}

impl Lanes {
    pub fn new(server: Client, names: Arc<Names>, limit: Duration) -> Self {
        Self {
            server,
            names,
            limit,
            lanes: RwLock::default(),
        }
    }

    /// The current runtime's lane. If it has none, one is opened for later reads.
    pub fn current(&self) -> Option<Reads> {
        // Any other runtime may stand still, or have a paused clock.
        let runtime = Handle::try_current()
            .ok()
            .filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread)?;
        let ours = |lane: &&Lane| lane.runtime == runtime.id();
        if let Some(reads) = locked(self.lanes.read())
            .iter()
            .find(ours)
            .and_then(Lane::working)
        {
            return Some(reads.clone());
        }

        let (now, mut lanes) = (Clock::System.now(), locked(self.lanes.write()));
        lanes.retain(|lane| lane.working().is_some() || now < lane.opened + RETRY);
        if !lanes.iter().any(|lane| ours(&lane)) {
            let reads = Arc::default();
            runtime.spawn(serve(
                self.server.clone(),
                self.names.clone(),
                self.limit,
                Arc::downgrade(&reads),
            ));
            lanes.push(Lane {
                runtime: runtime.id(),
                opened: now,
                reads,
            });
        }
        None
    }
}

impl Lane {
    fn working(&self) -> Option<&Reads> {
        self.reads.get().filter(|reads| !reads.is_closed())
    }
}

/// Serves reads until the first fault, which leaves them unanswered.
async fn serve(
    server: Client,
    names: Arc<Names>,
    limit: Duration,
    slot: Weak<OnceLock<Reads>>,
) -> Option<()> {
    let connection = within(RETRY, connect(&server)).await?.ok()?;
    let (reads, batches) = reader::queue();
    slot.upgrade()?.set(reads).ok()?;
    let send = async |batch: Vec<_>| {
        let found = within(limit, reader::pipelined(&names, connection.clone(), &batch)).await;
        reader::answer(batch, found.ok_or(())?.map_err(drop)?);
        Ok::<_, ()>(())
    };
    batches
        .map(Ok)
        .try_for_each_concurrent(PIPELINES, &send)
        .await
        .ok()
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = Clock::System.sleep(limit) => None,
    }
}

//! Ending loads that ran to a result: our side of `lua/commit.lua`.

use super::locks::{Grant, Lock};
use super::versions::VersionSet;
use super::{LARGE, class, parse};
use crate::base::clock::Time;
use crate::redis::format::{Frame, script};
use crate::redis::transport::{Failure, Request, Script};
use crate::redis::{Commit, Committed, Redis, Superseded, Write};

static COMMIT: Script = script!("commit_new.lua", record, "commit.lua");

impl Redis {
    /// Stores or not, and releases. One result for each commit.
    ///
    /// `is_intact` says whether the load with that index has seen no invalidation of its dependencies.
    /// It is asked once this process has applied all that could concern it.
    pub async fn commit(
        &self,
        commits: Vec<Commit>,
        is_intact: &(dyn Fn(usize) -> bool + Sync),
    ) -> Vec<Committed> {
        let mut results = vec![Committed::Unavailable; commits.len()];
        self.try_commit(commits, is_intact, &mut results).await;
        results
    }

    async fn try_commit(
        &self,
        commits: Vec<Commit>,
        is_intact: &(dyn Fn(usize) -> bool + Sync),
        results: &mut [Committed],
    ) -> Option<()> {
        let (connection, at) = (&*self.connection, self.now());
        connection.is_usable().then_some(())?;

        let (mut scopes, mut kept) = (Vec::new(), Time::MIN);
        for commit in &commits {
            if let Write::Store(encoded, expiry) = &commit.write {
                scopes.extend(encoded.dependencies.scopes());
                kept = kept.max(expiry.kept);
            }
        }
        let mut dependencies = None;
        if !scopes.is_empty() {
            let life = self.version_life(kept.since(at));
            dependencies = Box::pin(async {
                let current = self.dependency_versions(scopes, Some(life)).await?;
                connection
                    .catch_up_to(current.position)
                    .await
                    .then_some(current)
            })
            .await;
        }

        let (mut requests, mut sent, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (
            index,
            Commit {
                lock,
                write,
                superseded,
            },
        ) in commits.into_iter().enumerate()
        {
            let (grant, stores) = (lock.grant.as_ref()?, matches!(write, Write::Store(..)));
            requests.push(match write {
                Write::Skip => request(&lock, "skip", &superseded)?,
                Write::Void => request(&lock, "void", &superseded)?,
                Write::Discard => request(&lock, "discard", &superseded)?,
                Write::Store(encoded, _)
                    if !encoded.dependencies.is_empty() && !is_intact(index) =>
                {
                    let locked_at = lock.locked_at();
                    results[index] = Committed::Fenced { locked_at };
                    lock.end_without_value("void");
                    continue;
                }
                Write::Store(encoded, expiry) => {
                    let versions = match &dependencies {
                        Some(current) => current.of(&encoded.dependencies),
                        None => encoded.dependencies.is_empty().then(Vec::new),
                    };
                    let Some(dependencies) = versions else {
                        continue;
                    };
                    let is_error = encoded.is_error;
                    let frame = Frame {
                        is_error,
                        dependencies,
                    };
                    let value = frame.wrap(encoded.envelope);
                    bytes = bytes.max(value.len());
                    // Counted from the grant, so that a write that is held up gains no life by it.
                    let loaded =
                        grant.clock.redis + expiry.loaded.since(grant.received).as_millis() as u64;
                    let stages = [expiry.fresh, expiry.stale, expiry.kept]
                        .map(|end| end.since(expiry.loaded).as_millis() as u64);
                    request(&lock, "store", &superseded)?.arg((
                        loaded,
                        &stages[..],
                        expiry.load_time.as_micros() as u64,
                        &value[..],
                        scopes_note(grant),
                        (expiry.cap < Time::MAX)
                            .then(|| expiry.cap.since(expiry.loaded).as_millis() as u64),
                    ))
                }
            });
            sent.push((index, lock, stores));
        }

        let grants = || sent.iter().filter_map(|(_, lock, _)| lock.grant.as_ref());
        // A value under an old stamp is never read. This only tells the caller so before the message does.
        let verify = grants().any(|grant| grant.strict);
        let scopes = grants()
            .filter(|_| verify)
            .flat_map(|grant| grant.scopes.iter().copied());
        let mut versions = VersionSet::new(connection, scopes, None, at);
        versions.request(&mut requests, true);
        let mut replies = connection.request(class(bytes > LARGE), requests).await;
        versions.receive(&mut replies);

        for ((index, lock, stores), reply) in sent.into_iter().zip(replies) {
            if !reply.as_ref().is_err_and(Failure::is_unanswered) {
                lock.mark_released();
            }
            let (Some((current, unpublished)), Some(grant)) =
                (parse::<(bool, bool)>(reply), &lock.grant)
            else {
                continue;
            };
            if unpublished {
                self.locks.publish_wake(lock.name.address);
            }
            let unchanged =
                !verify || versions.is_stamp(grant.scopes.iter().copied(), &grant.stamp);
            results[index] = if current && unchanged {
                Committed::Accepted {
                    at,
                    id: stores.then(|| lock.token()),
                }
            } else {
                Committed::Fenced {
                    locked_at: lock.locked_at(),
                }
            };
        }
        Some(())
    }
}

/// The script's arguments up to the value's. `None` if the lock was never granted.
pub(super) fn request(lock: &Lock, action: &str, superseded: &Superseded) -> Option<Request> {
    let grant = lock.grant.as_ref()?;
    let ticket = (
        lock.field(),
        &*grant.stamp,
        lock.token().to_string(),
        &grant.fence,
        grant.number,
    );
    let superseded: String = match superseded {
        Superseded::All => "all".into(),
        Superseded::Variants(variants) => variants.iter().map(ToString::to_string).collect(),
    };
    let wake = lock.locks().wake_message(lock.name.address);
    Some(Request::script(&COMMIT, &[lock.key()]).arg((
        ticket,
        action,
        superseded,
        wake,
        lock.lease_millis(),
    )))
}

/// Names the scopes of the stamp for a reader who has only the key, unless the key shows them.
fn scopes_note(grant: &Grant) -> String {
    match grant.scopes.len() > 2 || !grant.key_has_name {
        true => [" scopes ".to_owned()]
            .into_iter()
            .chain(grant.scopes[1..].iter().map(ToString::to_string))
            .collect(),
        false => String::new(),
    }
}

//! Invalidations aimed at the end of a load, where its write and their message cross.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use stampede::cached;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::support::{Fleet, Node, workers};

const TRIES: u32 = 10_000;
const AT_ONCE: usize = 24;
const AIM: Duration = Duration::from_millis(4);

/// Tells when it means to end, ends then, and tells when it did.
#[cached(ttl = "1h", tags("row:{id}"), entry = row_entry, skip(node, plan, end), cache = node.cache)]
async fn row(
    node: &Node,
    id: u32,
    plan: oneshot::Sender<Instant>,
    end: oneshot::Sender<Instant>,
) -> u32 {
    let planned = Instant::now() + AIM;
    plan.send(planned).unwrap();
    sleep_until(planned).await;
    end.send(Instant::now()).unwrap();
    id
}

#[derive(Default)]
struct Counts {
    tries: AtomicU32,
    /// The tries that were on target: before the load's end, and after it.
    before: AtomicU32,
    after: AtomicU32,
}

impl Counts {
    /// A try that a busy machine puts off target is checked, but does not count.
    fn are_enough(&self) -> bool {
        let (before, after) = (self.before.load(SeqCst), self.after.load(SeqCst));
        before + after >= TRIES && before.min(after) >= TRIES / 10
    }
}

async fn try_once(loader: &Node, writer: &Node, counts: &Counts) {
    let id = counts.tries.fetch_add(1, SeqCst);
    let ((plan, planned), (end, ended)) = (oneshot::channel(), oneshot::channel());
    let invalidate = async {
        let offset = (2 * AIM).mul_f64(fastrand::Rng::with_seed(id.into()).f64());
        sleep_until(planned.await.unwrap() - AIM + offset).await;
        let sent = Instant::now();
        match id % 2 {
            0 => row_entry(writer, id).invalidate().await,
            _ => writer.cache.invalidate_tag(format!("row:{id}")).await,
        }
        .unwrap();
        assert_eq!(row_entry(writer, id).peek().await, None);
        sent
    };
    let (_, sent) = tokio::join!(row(loader, id, plan, end), invalidate);

    let ended = ended.await.unwrap();
    if sent.max(ended) - sent.min(ended) <= AIM {
        let side = if sent < ended {
            &counts.before
        } else {
            &counts.after
        };
        side.fetch_add(1, SeqCst);
    }
}

async fn assert_the_old_value_is_never_kept(loader: Node, writer: Node) {
    let counts = Arc::<Counts>::default();
    workers::crowd(AT_ONCE, || {
        let (loader, writer, counts) = (loader.clone(), writer.clone(), counts.clone());
        async move {
            while !counts.are_enough() {
                try_once(&loader, &writer, &counts).await;
            }
        }
    })
    .await;

    let [tries, before, after] =
        [&counts.tries, &counts.before, &counts.after].map(|count| count.load(SeqCst));
    println!("{tries} tries: {before} just before the load's end, {after} just after");

    loader.catch_up_with(&writer).await;
    // A peek looks in the loader's memory and then in Redis.
    let peeks: tokio::task::JoinSet<_> = (0..tries)
        .map(|id| row_entry(&loader, id))
        .map(|entry| async move { entry.peek().await })
        .collect();
    let kept: Vec<_> = peeks.join_all().await.into_iter().flatten().collect();
    assert_eq!(kept, [0; 0]);
}

#[tokio::test]
async fn an_invalidation_within_4_ms_of_a_loads_end_wins_10_000_times_in_10_000() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    assert_the_old_value_is_never_kept(node.clone(), node).await;
}

#[tokio::test]
async fn one_from_another_cache_wins_10_000_times_in_10_000() {
    let fleet = Fleet::start();
    assert_the_old_value_is_never_kept(fleet.node().await, fleet.node().await).await;
}

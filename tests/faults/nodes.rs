//! A fault in one node or one slot of a cluster stays there.

use std::ops::Range;
use std::time::Duration;

use stampede::stats::RedisState;
use stampede::{Rules, Tier};
use test_support::{Cluster, eventually};

use crate::rows::{HOUR, Origin, Rows};
use crate::support::{across, blocking, primary_that};

const WARM: Range<u64> = 0..150;
const COLD: Range<u64> = 1000..1300;

/// A key has no tag here, so it needs only its own node and versions that are known.
async fn get(rows: &Rows, origin: &Origin, key: u64) -> u64 {
    let function = rows
        .cache
        .function("plain", Rules::new(HOUR))
        .build()
        .unwrap();
    let load = || async { Ok::<_, ()>(origin.load(key)) };
    function.key(&key).get(load).await.unwrap()
}

async fn invalidate(rows: &Rows, key: u64) -> bool {
    let function = rows.cache.function::<u64, u64>("plain", Rules::new(HOUR));
    function
        .build()
        .unwrap()
        .key(&key)
        .entry()
        .invalidate()
        .await
        .is_ok()
}

async fn until_degraded(rows: &Rows) {
    let is_degraded = async || matches!(rows.cache.stats().redis, RedisState::Degraded(_));
    eventually("the cache knows of the fault", is_degraded).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn whichever_primary_is_dead_the_keys_of_the_others_stay_shared_and_no_old_value_returns() {
    let (mut cluster, origin) = (blocking(|| Cluster::start(false)), Origin::default());
    let writer = Rows::ready(across(&cluster), &origin).await;
    let reader = Rows::ready(across(&cluster), &origin).await;
    let log_node = primary_that(true, &cluster);
    for dead in 0..3 {
        for key in WARM {
            assert_eq!(
                get(&writer, &origin, key).await,
                get(&reader, &origin, key).await
            );
        }
        cluster.nodes[dead].command("SAVE");
        cluster.nodes[dead].kill();
        until_degraded(&writer).await;
        until_degraded(&reader).await;

        let cold = || COLD.map(|key| key + 1000 * dead as u64);
        origin.forget_loads();
        for key in cold() {
            get(&writer, &origin, key).await;
            get(&reader, &origin, key).await;
        }
        let twice = origin.loads(0..u64::MAX) - cold().count();
        assert!(
            (60..140).contains(&twice),
            "{twice} of 300 keys were not shared"
        );

        let mut succeeded = 0;
        for key in WARM {
            let version = origin.write(key);
            succeeded += usize::from(invalidate(&writer, key).await);
            assert_eq!(get(&writer, &origin, key).await, version);
        }
        let until_up_to_date = async |rows| {
            for key in WARM {
                let is_new = async || get(rows, &origin, key).await == origin.version(key);
                eventually("the copy is dropped", is_new).await;
            }
        };
        if dead != log_node {
            assert!((75..125).contains(&succeeded), "{succeeded} of 150");
            until_up_to_date(&reader).await;
        }

        blocking(|| cluster.nodes[dead].restart());
        cluster.nodes[dead].command("CONFIG SET cluster-node-timeout 120000");
        writer.until_connected().await;
        reader.until_connected().await;
        until_up_to_date(&reader).await;
        let newcomer = Rows::ready(across(&cluster), &origin).await;
        for key in WARM {
            assert_eq!(get(&newcomer, &origin, key).await, origin.version(key));
        }
        newcomer.cache.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_that_a_frozen_primary_missed_is_repeated_by_a_process_that_only_heard_of_it() {
    let (cluster, origin) = (blocking(|| Cluster::start(false)), Origin::default());
    let builder = || {
        across(&cluster)
            .redis_timeout(Duration::from_secs(1))
            .lease(Duration::from_secs(3))
    };
    let (writer, reader) = (
        Rows::ready(builder(), &origin).await,
        Rows::ready(builder(), &origin).await,
    );
    reader.warm(&[Tier::Both], WARM).await;
    let frozen = cluster.nodes[primary_that(false, &cluster)].process();
    frozen.freeze();
    until_degraded(&writer).await;
    for key in WARM {
        origin.write(key);
    }
    assert!(writer.invalidate_keys(WARM).await > 0);
    writer.cache.shutdown().await;
    reader.until_up_to_date(&[Tier::Both], WARM).await;
    // Its connection is given up after four times the timeout.
    tokio::time::sleep(Duration::from_secs(5)).await;

    frozen.thaw();
    reader.until_connected().await;
    let newcomer = Rows::ready(builder(), &origin).await;
    assert_eq!(newcomer.old_values(&[Tier::Both], WARM).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn invalidations_and_sharing_go_on_while_the_logs_slot_is_left_half_migrated() {
    let (cluster, origin) = (blocking(|| Cluster::start(false)), Origin::default());
    let writer = Rows::ready(across(&cluster), &origin).await;
    let reader = Rows::ready(across(&cluster), &origin).await;
    let page = async |rows: &Rows, key: u64| {
        let function = rows
            .cache
            .function("page", Rules::new(HOUR))
            .build()
            .unwrap();
        let load =
            || async { Ok::<_, ()>(origin.load(key + 1000) + get(rows, &origin, key).await) };
        function.key(&key).get(load).await.unwrap()
    };
    for key in 0..20 {
        page(&reader, key).await;
    }
    let from = primary_that(true, &cluster);
    let slot = cluster
        .begin_migration("test:{log}", from, (from + 1) % 3)
        .unwrap();

    for moved in [0, 10, usize::MAX] {
        cluster.move_keys(slot, from, (from + 1) % 3, moved);
        for key in 0..20 {
            let version = origin.write(key);
            assert!(invalidate(&writer, key).await);
            eventually("the page is new", async || {
                page(&reader, key).await == version
            })
            .await;
        }
        let newcomer = Rows::ready(across(&cluster), &origin).await;
        // A page that was loaded between an invalidation's steps is loaded once more.
        for rows in [&reader, &writer] {
            for key in 0..20 {
                assert_eq!(page(rows, key).await, origin.version(key));
            }
        }
        origin.forget_loads();
        for key in 0..20 {
            assert_eq!(page(&newcomer, key).await, origin.version(key));
        }
        assert_eq!(origin.loads(0..2000), 0);
        assert!(writer.is_connected() && reader.is_connected());
    }
}

//! A value's life is told by Redis's clock and by monotonic ones, and is the same in every tier.

use std::fs;
use std::path::Path;
use std::time::Duration;

use stampede::cached;
use test_support::Proxy;
use tokio::time::sleep;

use crate::support::{Down, Fleet, Monitor, Node, builder, spawn};

#[cached(ttl = ttl, skip(node, ttl), cache = node.cache)]
async fn row(node: &Node, ttl: Duration, _id: u32) -> Result<u32, Down> {
    node.origin.read().await
}

#[tokio::test]
async fn a_copy_made_late_in_a_values_life_ends_with_that_life() {
    let (fleet, ttl) = (Fleet::start(), Duration::from_secs(60));
    let (writer, reader) = (fleet.node().await, fleet.node().await);
    row(&writer, ttl, 7).await.unwrap();
    fleet.origin.write();

    fleet.shift_lives(-58);
    assert_eq!(row(&reader, ttl, 7).await, Ok(1));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(row(&reader, ttl, 7).await, Ok(2));
}

#[tokio::test]
async fn a_write_that_is_held_up_gains_no_life_and_serves_no_caller_past_it() {
    let (fleet, ttl) = (Fleet::start(), Duration::from_millis(200));
    let proxy = Proxy::start(fleet.server.port(), 0);
    let node = fleet.node_with(builder(&proxy.url())).await;
    let mut load = fleet.origin.hold_next_load();
    let first = spawn!(row(&node, ttl, 7));
    load.reached().await;
    proxy.silence(true);
    load.release();
    fleet.origin.write();
    // The load ends, and the value's life begins.
    tokio::task::yield_now().await;

    sleep(3 * ttl).await;
    let late = spawn!(row(&node, ttl, 7));
    tokio::task::yield_now().await;
    proxy.silence(false);
    assert_eq!(first.await.unwrap(), Ok(1));
    assert_eq!(late.await.unwrap(), Ok(2));
}

#[tokio::test]
async fn no_ttl_sends_redis_an_expiry_of_zero_or_one_that_it_refuses() {
    let fleet = Fleet::start();
    let (node, monitor) = (fleet.node().await, Monitor::start(&fleet.server));
    let ttls = [
        Duration::ZERO,
        Duration::from_nanos(1),
        Duration::from_millis(1),
        Duration::MAX,
    ];
    for (id, ttl) in (0..80).zip(ttls.iter().cycle()) {
        assert_eq!(row(&node, *ttl, id).await, Ok(1));
    }

    let commands = monitor.finish(&fleet.server);
    let expiries: Vec<i64> = commands
        .iter()
        .filter(|words| words[0] == "PEXPIRE" || words.iter().any(|word| word == "PX"))
        .map(|words| words.last().unwrap().parse().unwrap())
        .collect();
    assert!(expiries.len() >= 80);
    assert!(expiries.iter().all(|&millis| millis > 0), "{expiries:?}");
    let errors: String = fleet.server.query("INFO errorstats");
    assert!(!errors.contains("errorstat_ERR"), "{errors}");
    assert_eq!(row(&fleet.node().await, Duration::MAX, 3).await, Ok(1));
    assert_eq!(fleet.origin.loads(), 80);
}

#[tokio::test]
async fn a_values_age_is_what_its_record_and_the_clock_of_redis_say() {
    let (fleet, ttl) = (Fleet::start(), Duration::from_secs(20 * 60));
    row(&fleet.node().await, ttl, 7).await.unwrap();
    fleet.origin.write();

    fleet.shift_lives(-15 * 60);
    assert_eq!(row(&fleet.node().await, ttl, 7).await, Ok(1));
    fleet.shift_lives(-15 * 60);
    assert_eq!(row(&fleet.node().await, ttl, 7).await, Ok(2));
}

#[tokio::test]
async fn a_record_from_the_future_gives_a_copy_no_more_than_the_ttl() {
    let fleet = Fleet::start();
    let (reader, ttl) = (fleet.node().await, Duration::from_secs(2));
    row(&fleet.node().await, Duration::from_secs(60), 7)
        .await
        .unwrap();
    fleet.origin.write();

    fleet.shift_lives(15 * 60);
    assert_eq!(row(&reader, ttl, 7).await, Ok(1));
    fleet.server.command(&format!("DEL {}", fleet.record().key));
    sleep(ttl).await;
    assert_eq!(row(&reader, ttl, 7).await, Ok(2));
}

/// A host's clock cannot be set from a test, but one that is never read makes no difference.
#[test]
fn the_library_never_reads_a_wall_clock() {
    fn check(path: &Path) -> usize {
        if path.is_dir() && !path.ends_with("tests") {
            let entries = fs::read_dir(path).unwrap();
            return entries.map(|entry| check(&entry.unwrap().path())).sum();
        }
        // A token's expiry comes from its issuer as a wall-clock time, and decides no value's age.
        if path.is_dir() || path.ends_with("tests.rs") || path.ends_with("credentials.rs") {
            return 0;
        }
        let source = fs::read_to_string(path).unwrap();
        for clock in [
            "SystemTime::",
            "UNIX_EPOCH",
            "_since_epoch",
            "chrono::",
            "jiff::",
        ] {
            assert!(!source.contains(clock), "{clock} in {}", path.display());
        }
        1
    }
    assert!(check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("stampede-runtime/src")) > 20);
}

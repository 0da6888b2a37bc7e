//! Compressed and encrypted values.

use stampede::{CacheBuilder, Rules, Tier};

use crate::support::{Down, Fleet, HOUR, Node, builder};

const ADDRESS: &str = "12 Rose Lane. ";

/// The load's number, and so many copies of an address.
async fn page(node: &Node, key: u32, copies: usize) -> (u32, String) {
    let pages = node
        .cache
        .function::<u32, (u32, String)>("page", Rules::new(HOUR))
        .tier(Tier::Redis);
    let load = async || {
        node.origin.read().await?;
        Ok::<_, Down>((node.origin.loads(), ADDRESS.repeat(copies)))
    };
    pages
        .build()
        .unwrap()
        .key(&key)
        .tag("pages")
        .get(load)
        .await
        .unwrap()
}

/// The key, field and bytes of each value.
fn values(fleet: &Fleet) -> Vec<(String, String, Vec<u8>)> {
    let fields = |key: String| {
        let all: Vec<(String, Vec<u8>)> = fleet.server.query(&format!("HGETALL {key}"));
        all.into_iter()
            .map(move |(field, bytes)| (key.clone(), field, bytes))
    };
    fleet
        .entry_keys()
        .into_iter()
        .flat_map(fields)
        .filter(|it| it.1.starts_with("v:"))
        .collect()
}

fn with_keys(fleet: &Fleet, keys: &[u8]) -> CacheBuilder {
    builder(&fleet.server.url()).encryption_keys(keys.iter().map(|&byte| [byte; 32]))
}

fn is_readable(fleet: &Fleet) -> bool {
    values(fleet)
        .iter()
        .any(|it| String::from_utf8_lossy(&it.2).contains("Rose"))
}

#[tokio::test]
async fn a_large_value_is_compressed_unless_that_is_off_and_is_read_either_way() {
    for (copies, is_on, shrinks) in [
        (15_000, true, true),
        (15_000, false, false),
        (7, true, false),
    ] {
        let fleet = Fleet::start();
        let [writer, reader] =
            [is_on, !is_on].map(|it| builder(&fleet.server.url()).compression(it));
        let written = page(&fleet.node_with(writer).await, 1, copies).await;
        assert_eq!(values(&fleet)[0].2.len() < written.1.len(), shrinks);
        assert_eq!(
            page(&fleet.node_with(reader).await, 1, copies).await,
            written
        );
    }
}

#[tokio::test]
async fn a_key_is_rotated_with_no_load() {
    let fleet = Fleet::start();
    let mut nodes = Vec::new();
    for keys in [&[1][..], &[1, 2], &[2, 1], &[2]] {
        nodes.push(fleet.node_with(with_keys(&fleet, keys)).await);
    }
    for (key, pair) in (0..).zip(nodes.windows(2)) {
        assert_eq!(page(&pair[0], key, 1).await, page(&pair[1], key, 1).await);
        assert_eq!(
            page(&pair[1], key + 10, 500).await,
            page(&pair[0], key + 10, 500).await
        );
    }
    assert!(fleet.origin.loads() == 6 && !is_readable(&fleet));
}

#[tokio::test]
async fn caches_that_cannot_read_each_others_values_do_not_keep_replacing_them() {
    let fleet = Fleet::start();
    let nodes = [
        fleet.node().await,
        fleet.node_with(with_keys(&fleet, &[1])).await,
        fleet.node_with(with_keys(&fleet, &[2])).await,
    ];
    for _ in 0..5 {
        for node in &nodes {
            page(node, 1, 1).await;
        }
    }
    // The value in the clear is replaced once, and then stored beside the others.
    assert_eq!(fleet.origin.loads(), 4);
}

#[tokio::test]
async fn under_a_key_a_value_that_is_in_the_clear_altered_or_moved_is_a_counted_miss() {
    for damage in ["clear", "altered", "moved"] {
        let fleet = Fleet::start();
        let node = fleet.node_with(with_keys(&fleet, &[1])).await;
        let writer = if damage == "clear" {
            fleet.node().await
        } else {
            node.clone()
        };
        page(&writer, 1, 1).await;
        let (key, field, mut bytes) = values(&fleet).remove(0);
        page(&node, 2, 1).await;
        match damage {
            "altered" => bytes[40] ^= 1,
            "moved" => bytes = values(&fleet).into_iter().find(|it| it.0 != key).unwrap().2,
            _ => assert!(is_readable(&fleet)),
        }
        redis::cmd("HSET")
            .arg((key, field, bytes))
            .exec(&mut fleet.server.connect())
            .unwrap();

        assert_eq!(
            (page(&node, 1, 1).await.0, page(&node, 1, 1).await.0),
            (3, 3),
            "{damage}"
        );
        assert!(
            node.cache.stats().functions[0].unreadable > 0 && !is_readable(&fleet),
            "{damage}"
        );
    }
}

#[tokio::test]
async fn an_encrypted_value_cannot_be_parted_from_its_dependencies() {
    let fleet = Fleet::start();
    let node = fleet.node_with(with_keys(&fleet, &[1])).await;
    let outer = node
        .cache
        .function::<u32, u32>("outer", Rules::new(HOUR))
        .tier(Tier::Redis)
        .build()
        .unwrap();
    let get = async || {
        outer
            .key(&1)
            .get(async || Ok::<_, Down>(page(&node, 1, 1).await.0))
            .await
            .unwrap()
    };
    assert_eq!((get().await, get().await), (1, 1));
    let (key, field, bytes) = values(&fleet)
        .into_iter()
        .find(|it| it.0.contains("outer"))
        .unwrap();
    let unframed = &bytes[12 + 25 * usize::from(bytes[10])..];
    redis::cmd("HSET")
        .arg((key, field, unframed))
        .exec(&mut fleet.server.connect())
        .unwrap();
    node.cache.invalidate_tag("pages").await.unwrap();
    assert_eq!(get().await, 2);
}

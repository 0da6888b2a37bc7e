//! Corrupt, truncated and foreign data under our keys is a miss that the next load replaces.

use redis::Commands;
use stampede::cached;
use stampede::stats::RedisState;
use test_support::eventually;

use crate::support::{Down, Fleet, Node};

#[cached(ttl = "1h", tags("rows"), entry = row_entry, skip(node), cache = node.cache)]
async fn row(node: &Node) -> Result<u32, Down> {
    node.origin.read().await
}

/// Commands that each make a key of some type, with no expiry.
const FOREIGN: [(&str, &str); 7] = [
    ("SET", "foreign"),
    ("SET", ""),
    ("RPUSH", "item"),
    ("SADD", "member"),
    ("ZADD", "1 member"),
    ("HSET", "field value"),
    ("XADD", "* field value"),
];

type Damage = fn(&mut Vec<u8>);

const DAMAGES: [(&str, Damage); 7] = [
    ("emptied", |bytes| bytes.clear()),
    ("cut to one byte", |bytes| bytes.truncate(1)),
    ("cut in half", |bytes| bytes.truncate(bytes.len() / 2)),
    ("in another format", |bytes| bytes[0] += 1),
    ("with a flipped bit", |bytes| bytes[20] ^= 0x80),
    ("all ones", |bytes| bytes.fill(0xff)),
    ("someone's JSON", |bytes| *bytes = br#"{"row": 1}"#.to_vec()),
];

fn replace(fleet: &Fleet, key: &str, (command, arguments): (&str, &str)) {
    // In one step, or a heartbeat could come between the two.
    let mut transaction = redis::pipe();
    transaction.atomic().del(key).cmd(command).arg(key);
    transaction.arg(Vec::from_iter(arguments.split(' ')));
    transaction.exec(&mut fleet.server.connect()).unwrap();
}

async fn loaded() -> Fleet {
    let fleet = Fleet::start();
    row(&fleet.node().await).await.unwrap();
    fleet
}

async fn assert_missed_and_replaced(fleet: &Fleet, what: &str) {
    let (new, loads) = (fleet.origin.write(), fleet.origin.loads());
    let node = fleet.node().await;
    assert_eq!(row_entry(&node).peek().await, None, "{what}");
    assert_eq!(row(&node).await, Ok(new), "{what}");
    assert_eq!(row(&fleet.node().await).await, Ok(new), "{what}");
    assert_eq!(fleet.origin.loads(), loads + 1, "{what}");
    assert_eq!(node.cache.stats().redis, RedisState::Connected, "{what}");
    fleet.assert_every_key_expires();
}

#[tokio::test]
async fn a_damaged_value_or_record_is_missed_and_replaced() {
    let fleet = loaded().await;
    let (record, mut redis) = (fleet.record(), fleet.server.connect());
    for field in [record.value_field(), record.field] {
        for (what, damage) in DAMAGES {
            let mut bytes: Vec<u8> = redis.hget(&record.key, &field).unwrap();
            damage(&mut bytes);
            let () = redis.hset(&record.key, &field, bytes).unwrap();
            assert_missed_and_replaced(&fleet, &format!("{field} {what}")).await;
        }
        let () = redis.hdel(&record.key, &field).unwrap();
        assert_missed_and_replaced(&fleet, &format!("{field} deleted")).await;
    }
}

#[tokio::test]
async fn no_word_in_a_record_fails_a_call_or_keeps_the_key_from_being_shared() {
    let fleet = loaded().await;
    let (record, mut redis) = (fleet.record(), fleet.server.connect());
    let text: String = redis.hget(&record.key, &record.field).unwrap();
    for index in 0..text.split(' ').count() {
        for word in ["-1", "nan", "1e400", "18446744073709551615"] {
            let mut words: Vec<_> = text.split(' ').collect();
            words[index] = word;
            let () = redis
                .hset(&record.key, &record.field, words.join(" "))
                .unwrap();

            let node = fleet.node().await;
            assert!(matches!(row_entry(&node).peek().await, None | Some(1)));
            assert_eq!(row(&node).await, Ok(1), "{word} as word {index}");
            let loads = fleet.origin.loads();
            assert_eq!(row(&fleet.node().await).await, Ok(1));
            assert_eq!(fleet.origin.loads(), loads, "{word} as word {index}");
        }
    }
}

#[tokio::test]
async fn foreign_data_under_an_entry_or_a_version_is_missed_and_replaced() {
    let fleet = loaded().await;
    for key in [fleet.entry_keys(), fleet.version_keys()].concat() {
        for foreign in FOREIGN {
            replace(&fleet, &key, foreign);
            assert_missed_and_replaced(&fleet, &format!("{foreign:?} at {key}")).await;
        }
    }
}

#[tokio::test]
async fn foreign_data_under_an_entry_does_not_stop_invalidate_expire_or_set() {
    let fleet = loaded().await;
    let (key, node) = (fleet.record().key, fleet.node().await);
    for foreign in FOREIGN {
        replace(&fleet, &key, foreign);
        row_entry(&node).invalidate().await.unwrap();
        replace(&fleet, &key, foreign);
        row_entry(&node).expire().await.unwrap();
        replace(&fleet, &key, foreign);
        row_entry(&node).set(40).await.unwrap();
        assert_eq!(row(&fleet.node().await).await, Ok(40), "{foreign:?}");
    }
}

#[tokio::test]
async fn foreign_data_under_the_marker_stops_neither_a_new_cache_nor_the_noticing_of_a_flush() {
    for foreign in FOREIGN {
        let fleet = Fleet::start();
        replace(&fleet, "shop:{log}:marker", foreign);
        let node = fleet.node().await;
        assert_eq!(row(&node).await, Ok(1));
        fleet.assert_every_key_expires();

        fleet.origin.write();
        fleet.server.command("FLUSHALL");
        eventually("the flush is noticed", async || row(&node).await == Ok(2)).await;
    }
}

#[tokio::test]
async fn foreign_messages_on_the_channel_are_ignored() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    row(&a).await.unwrap();
    let messages: [&[u8]; 6] = [
        b"",
        b"drop",
        b"drop x y",
        b"purge 00 00",
        b"\xff\xfe",
        &[b'a'; 100_000],
    ];
    for message in messages {
        assert_eq!(
            fleet.server.connect().publish("shop:events", message),
            Ok(2)
        );
    }
    a.catch_up_with(&b).await;

    assert_eq!(row(&a).await, Ok(1));
    let stats = a.cache.stats();
    assert_eq!(stats.function("row").unwrap().memory_hits, 1);
}

//! The stored format. Entries and messages of this release must mean the same to later ones, so
//! a failure here is a break in compatibility: do not update the constants to make it pass.

use redis::Commands;
use serde::{Deserialize, Serialize};
use stampede::cached;
use test_support::eventually;

use crate::support::{Fleet, Node};

const ADDRESS: &str = "62d544f1ccd62b4cea638a3747faef69";
const VARIANT: &str = "906acb242822bdcc01b3522deca4589a0";

/// The scopes of the namespace, the function and the tag, in the order of a record's stamp.
const SCOPES: [&str; 3] = [
    "09aabfc963d2d480a6cc43c173e4bc0c",
    "09bb24bcd1488044bc47703316645087",
    "74242dfd789832ff34a64a32fe79c9fb",
];

const VALUE: &[u8] = b"\x01\x76\xb8\x3c\xba\x45\xd5\x31\x63\x01\x00\
    \xf6\xf2\x95\x30\x79\x44\x62\xd5\xfa\x3f\x12\x27\xb2\xeb\x85\x26\
    \x82\xa4name\xa3ada\xa3age\x24";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct User {
    name: String,
    age: Option<u8>,
}

// What `Hash` is fed may differ between compilers, so the arguments keep out of the variant.
#[cached(
    ttl = "1h",
    name = "user",
    serde_only(team, login),
    tags("team:{team}"),
    entry = user_entry,
    skip(node),
    cache = node.cache
)]
async fn user(node: &Node, team: u32, login: &str) -> User {
    let row = node.origin.read().await.unwrap();
    User {
        name: login.to_owned(),
        age: Some(35 + row as u8),
    }
}

fn entry_key() -> String {
    format!("shop:user:{ADDRESS}")
}

fn version_keys() -> [String; 3] {
    SCOPES.map(|scope| format!("shop:version:{scope}"))
}

#[tokio::test]
async fn keys_fields_and_values_are_written_as_ever() {
    let fleet = Fleet::start();
    user(&fleet.node().await, 7, "ada").await;
    let mut redis = fleet.server.connect();

    let mut expected = vec![entry_key()];
    expected.extend(version_keys());
    let mut keys = fleet.server.keys();
    keys.retain(|key| !key.starts_with("shop:{log}") && !key.starts_with("shop:functions"));
    keys.sort();
    expected.sort();
    assert_eq!(keys, expected);

    assert_eq!(redis.hlen(entry_key()), Ok(2));
    let value: Vec<u8> = redis.hget(entry_key(), format!("v:{VARIANT}")).unwrap();
    assert_eq!(value, VALUE);
    let record: String = redis.hget(entry_key(), format!("r:{VARIANT}")).unwrap();
    let words: Vec<_> = record.split(' ').collect();
    let versions: Vec<String> = redis.mget(&version_keys()).unwrap();
    assert_eq!((words[0], words[2]), ("1", &*versions.concat()));
}

#[tokio::test]
async fn an_entry_of_the_first_release_is_read_by_script_and_by_plain_commands() {
    let fleet = Fleet::start();
    let mut redis = fleet.server.connect();
    let versions = ["1111111111111111", "2222222222222222", "3333333333333333"];
    for (key, token) in version_keys().iter().zip(versions) {
        let () = redis.set(key, token).unwrap();
    }
    let (seconds, _): (u64, u64) = fleet.server.query("TIME");
    let (stamp, loaded, end) = (versions.concat(), seconds * 1000, (seconds + 3600) * 1000);
    let record = format!(
        "1 9f3c5a1e7b2d4c60 {stamp} {loaded} {end} {end} {end} 1250 \
         9f3c5a1e7b2d4c60 1 1 0 - {loaded} {stamp} 0 1 0 0 0"
    );
    let fields = [
        (format!("r:{VARIANT}"), record.as_bytes()),
        (format!("v:{VARIANT}"), VALUE),
    ];
    let () = redis.hset_multiple(entry_key(), &fields).unwrap();

    let node = fleet.node().await;
    let ada = User {
        name: "ada".to_owned(),
        age: Some(36),
    };
    assert_eq!(user_entry(&node, 7, "ada").peek().await, Some(ada.clone()));
    assert_eq!(
        (user(&node, 7, "ada").await, fleet.origin.loads()),
        (ada, 0)
    );
}

#[tokio::test]
async fn messages_are_sent_as_ever() {
    let fleet = Fleet::start();
    let (node, mut redis) = (fleet.node().await, fleet.server.connect());
    let mut channel = redis.as_pubsub();
    channel.subscribe("shop:events").unwrap();

    user_entry(&node, 7, "ada").expire().await.unwrap();
    user_entry(&node, 7, "ada").invalidate().await.unwrap();
    node.cache.clear().await.unwrap();
    node.cache.clear_function("user").await.unwrap();
    node.cache.invalidate_tag("team:7").await.unwrap();

    let drops = [ADDRESS]
        .into_iter()
        .chain(SCOPES)
        .map(|scope| format!("drop {scope}"));
    // An entry is expired by a script of its own, between two messages.
    for expected in vec![format!("expire {ADDRESS}"); 2]
        .into_iter()
        .chain(drops)
    {
        let message: String = channel.get_message().unwrap().get_payload().unwrap();
        let words: Vec<_> = message.split(' ').collect();
        assert_eq!((words[..2].join(" "), words[2].len()), (expected, 16));
    }
}

#[tokio::test]
async fn a_message_that_is_not_in_the_log_is_heard() {
    let fleet = Fleet::start();
    let (node, mut redis) = (fleet.node().await, fleet.server.connect());
    user(&node, 7, "ada").await;

    let () = redis.del(entry_key()).unwrap();
    let message = format!("drop {ADDRESS} 0123456789abcdef");
    let () = redis.publish("shop:events", message).unwrap();
    eventually("the copy is dropped", async || {
        user_entry(&node, 7, "ada").peek().await.is_none()
    })
    .await;
}

//! `migrate_from`.

#![expect(unused_variables, reason = "some arguments only make up keys")]

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stampede::{cached, observe};

use crate::support::{Down, Fleet, Node};

mod v1 {
    use super::*;

    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    pub struct User {
        pub row: u32,
    }

    #[cached(ttl = ttl, name = "user", cache = node.cache, skip(node, ttl), tags("users"), stale_if_error = "1h")]
    pub async fn user(node: &Node, id: u32, ttl: Duration) -> Result<Option<User>, Down> {
        team(node).await;
        Ok(Some(User {
            row: node.origin.read().await?,
        }))
    }

    #[cached(ttl = "1h", name = "users", cache = node.cache, skip(node), batch(id in ids))]
    pub async fn users(node: &Node, ids: &[u32]) -> Result<HashMap<u32, User>, Down> {
        let row = node.origin.read().await?;
        Ok(ids
            .iter()
            .filter(|&&id| id > 0)
            .map(|&id| (id, User { row }))
            .collect())
    }

    #[cached(ttl = "1h", name = "count", cache = node.cache, skip(node))]
    pub async fn count(node: &Node) -> u32 {
        node.origin.read().await.unwrap()
    }

    #[cached(ttl = "1h", name = "list", cache = node.cache, skip(node))]
    pub async fn list(node: &Node) -> Vec<User> {
        vec![User {
            row: node.origin.read().await.unwrap(),
        }]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    row: u32,
    /// `None` if it was migrated.
    email: Option<String>,
}

impl From<v1::User> for User {
    fn from(v1::User { row }: v1::User) -> Self {
        Self { row, email: None }
    }
}

const HOUR: Duration = Duration::from_secs(3600);

#[cached(ttl = "1h", cache = node.cache, skip(node), entry = team_entry)]
async fn team(node: &Node) {}

#[cached(
    ttl = "1h", name = "user", cache = node.cache, skip(node, fails), tags("users"), stale_if_error = "1h",
    entry = user_entry, migrate_from = v1::User
)]
async fn user(node: &Node, id: u32, fails: bool) -> Result<Option<User>, Down> {
    let row = node.origin.read().await?;
    if fails {
        Err(Down)
    } else {
        Ok(Some(User {
            row,
            email: Some(String::new()),
        }))
    }
}

#[cached(ttl = "1h", name = "users", cache = node.cache, skip(node), batch(id in ids), migrate_from = v1::User)]
async fn users(node: &Node, ids: &[u32]) -> Result<HashMap<u32, User>, Down> {
    let row = node.origin.read().await?;
    Ok(ids
        .iter()
        .map(|&id| {
            (
                id,
                User {
                    row,
                    email: Some(String::new()),
                },
            )
        })
        .collect())
}

async fn is_migrated(node: &Node, id: u32) -> bool {
    user(node, id, false)
        .await
        .unwrap()
        .unwrap()
        .email
        .is_none()
}

#[tokio::test]
async fn an_old_value_is_converted_with_its_age_and_no_load() {
    let fleet = Fleet::start();
    let (old, new) = (fleet.node().await, fleet.node().await);
    v1::user(&old, 1, HOUR).await.unwrap();
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(
        user_entry(&new, 1).peek().await,
        Some(Some(User {
            row: 1,
            email: None
        }))
    );
    let (migrated, seen) = observe(is_migrated(&new, 1)).await;
    assert!(migrated && seen[0].age >= Duration::from_millis(300) && seen[0].fresh_for < HOUR);
    assert!(!is_migrated(&new, 2).await);
    assert_eq!(
        (
            fleet.origin.loads(),
            new.cache.stats().function("user").unwrap().migrations
        ),
        (2, 2)
    );
}

#[tokio::test]
async fn a_value_that_was_invalidated_is_never_migrated_and_one_that_was_migrated_can_be_invalidated()
 {
    let fleet = Fleet::start();
    let (old, new) = (fleet.node().await, fleet.node().await);
    for (id, (kind, is_read_first)) in
        (0..).zip((0..4).flat_map(|kind| [(kind, false), (kind, true)]))
    {
        old.catch_up_with(&new).await;
        v1::user(&old, id, HOUR).await.unwrap();
        assert!(!is_read_first || is_migrated(&new, id).await);
        match kind {
            0 => user_entry(&new, id).invalidate().await.unwrap(),
            1 => new.cache.invalidate_tag("users").await.unwrap(),
            2 => team_entry(&new).invalidate().await.unwrap(),
            _ => assert_eq!(user_entry(&new, id).invalidate_if(|_| true).await, Ok(true)),
        }
        assert!(!is_migrated(&new, id).await, "{kind}, {is_read_first}");
    }
}

#[tokio::test]
async fn an_old_value_that_has_aged_is_served_only_if_the_load_fails() {
    let fleet = Fleet::start();
    let (old, new) = (fleet.node().await, fleet.node().await);
    for id in [1, 2] {
        v1::user(&old, id, Duration::from_millis(20)).await.unwrap();
    }
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(
        user(&new, 1, true).await,
        Ok(Some(User {
            row: 1,
            email: None
        }))
    );
    assert!(!is_migrated(&new, 2).await);
    assert_eq!(fleet.origin.loads(), 4);
}

#[tokio::test]
async fn a_batch_migrates_its_items_and_their_absences() {
    let fleet = Fleet::start();
    let (old, new) = (fleet.node().await, fleet.node().await);
    v1::users(&old, &Vec::from_iter(0..1000)).await.unwrap();
    let found = users(&new, &Vec::from_iter(0..1001)).await.unwrap();
    let loaded: Vec<_> = found
        .iter()
        .filter(|it| it.1.email.is_some())
        .map(|it| *it.0)
        .collect();
    assert_eq!(
        (found.len(), loaded, fleet.origin.loads()),
        (1000, vec![1000], 2)
    );
}

#[tokio::test]
async fn a_whole_value_or_a_whole_list_can_be_named_and_a_type_that_nobody_stored_is_a_miss() {
    #[cached(ttl = "1h", name = "count", cache = node.cache, skip(node), migrate_from = u32)]
    async fn count(node: &Node) -> u64 {
        99
    }
    #[cached(ttl = "1h", name = "count", cache = node.cache, skip(node), migrate_from = u16)]
    async fn other_count(node: &Node) -> u64 {
        99
    }
    #[cached(ttl = "1h", name = "list", cache = node.cache, skip(node), migrate_from = Vec<v1::User>)]
    async fn list(node: &Node) -> Vec<User> {
        Vec::new()
    }

    let fleet = Fleet::start();
    let (old, new) = (fleet.node().await, fleet.node().await);
    assert_eq!((v1::count(&old).await, count(&new).await), (1, 1));
    assert_eq!((v1::list(&old).await.len(), list(&new).await.len()), (1, 1));
    assert_eq!(other_count(&fleet.node().await).await, 99);
}

#[tokio::test]
async fn an_old_value_is_not_migrated_once_a_load_has_replaced_it() {
    #[cached(ttl = "1h", name = "user", cache = node.cache, skip(node), tags("users"), negative_ttl = "20ms", migrate_from = v1::User)]
    async fn deleted(node: &Node, id: u32) -> Result<Option<User>, Down> {
        node.origin.read().await.map(|_| None)
    }

    let fleet = Fleet::start();
    let (old, new) = (fleet.node().await, fleet.node().await);
    v1::user(&old, 1, Duration::from_millis(20)).await.unwrap();
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(deleted(&new, 1).await, Ok(None));
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(user(&fleet.node().await, 1, true).await, Err(Down));
}

#[tokio::test]
async fn a_type_whose_change_the_shape_does_not_show_is_migrated_too() {
    macro_rules! version {
        ($module:ident { $($field:tt)* }) => {
            mod $module {
                #[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
                pub struct Row {
                    #[serde(flatten)]
                    pub rest: Rest,
                }
                #[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
                pub struct Rest {
                    pub id: u32,
                    $($field)*
                }
            }
        };
    }
    version!(before { #[serde(default)] pub width: u32 });
    version!(after { #[serde(default)] pub height: u32 });
    impl From<before::Row> for after::Row {
        fn from(before::Row { rest }: before::Row) -> Self {
            Self {
                rest: after::Rest {
                    id: rest.id,
                    height: 7,
                },
            }
        }
    }
    #[cached(ttl = "1h", name = "row", cache = node.cache, skip(node))]
    async fn old_row(node: &Node) -> before::Row {
        Default::default()
    }
    #[cached(ttl = "1h", name = "row", cache = node.cache, skip(node), migrate_from = before::Row)]
    async fn row(node: &Node) -> after::Row {
        Default::default()
    }

    let fleet = Fleet::start();
    old_row(&fleet.node().await).await;
    assert_eq!(row(&fleet.node().await).await.rest.height, 7);
}

#[tokio::test]
async fn invalidate_if_on_a_copy_of_the_old_build_ends_the_value_of_the_new_one() {
    #[cached(ttl = "1h", name = "token", cache = node.cache, skip(node), entry = old_token_entry)]
    async fn old_token(node: &Node) -> u32 {
        node.origin.read().await.unwrap()
    }

    #[cached(ttl = "1h", name = "token", cache = node.cache, skip(node))]
    async fn new_token(node: &Node) -> u64 {
        node.origin.read().await.unwrap().into()
    }

    let fleet = Fleet::start();
    let (old, new) = (fleet.node().await, fleet.node().await);
    old_token(&old).await;
    // A load under `migrate_from` also takes the old value out of Redis, and leaves its copies.
    fleet
        .server
        .command(&format!("DEL {}", fleet.entry_keys()[0]));
    new_token(&new).await;
    let row = fleet.origin.write();
    assert_eq!(
        old_token_entry(&old).invalidate_if(|_| true).await,
        Ok(true)
    );
    new.catch_up_with(&old).await;
    assert_eq!(
        (new_token(&new).await, fleet.origin.loads()),
        (row.into(), 3)
    );
}

//! Old and new builds of one function, running together. Each build is a module, and has a cache.

use std::time::Duration;

use stampede::{Entry, Rules, Tier};

use crate::support::{Down, Fleet, HOUR, Node};

/// A build whose function returns the row and a default `User`. A default is the value that a codec
/// is most likely to misread without an error, and the row shows whose load a caller got.
macro_rules! build {
    (
        $module:ident $(($($option:tt)*))?,
        User $user:tt, Address $address:tt, Role $role:tt
    ) => {
        mod $module {
            use serde::{Deserialize, Serialize};

            use crate::support::{Down, Node};

            #[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
            pub struct User $user

            #[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
            struct Address $address

            #[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
            enum Role $role

            #[stampede::cached(
                ttl = "1h", name = "user", tags("users"), entry = entry, skip(node), cache = node.cache,
                $($($option)*)?
            )]
            pub async fn user(node: &Node) -> Result<(u32, User), Down> {
                Ok((node.origin.read().await?, User::default()))
            }
        }
    };
}

build!(old,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

type UserEntry<U> = Entry<Result<(u32, U), Down>>;

async fn assert_the_builds_coexist<U: Clone + Default + Send + Sync + 'static>(
    new_user: impl AsyncFn(&Node) -> Result<(u32, U), Down>,
    new_entry: fn(&Node) -> UserEntry<U>,
) {
    let fleet = Fleet::start();
    // The old build's call comes first, and the row changes before the new one's.
    let rows = async |old: &Node, new: &Node| {
        let old_row = old::user(old).await.unwrap().0;
        fleet.origin.write();
        (old_row, new_user(new).await.unwrap().0)
    };
    let (old, new) = (fleet.node().await, fleet.node().await);
    assert_eq!(rows(&old, &new).await, (1, 2), "one read the other's value");
    for _ in 0..2 {
        let restarted = rows(&fleet.node().await, &fleet.node().await).await;
        assert_eq!(restarted, (1, 2), "one evicted the other's value");
    }

    old::entry(&old).invalidate().await.unwrap();
    new.catch_up_with(&old).await;
    assert_eq!(rows(&old, &new).await, (4, 5));

    new_entry(&new).invalidate().await.unwrap();
    old.catch_up_with(&new).await;
    assert_eq!(rows(&old, &new).await, (5, 6));

    new.cache.invalidate_tag("users").await.unwrap();
    old.catch_up_with(&new).await;
    assert_eq!(rows(&old, &new).await, (6, 7));

    let write = new.cache.write().set(new_entry(&new), (40, U::default()));
    write.run(async { Ok::<_, Down>(()) }).await.unwrap();
    old.catch_up_with(&new).await;
    assert_eq!(rows(&old, &new).await, (7, 40));
}

macro_rules! deploy {
    ($test:ident $($build:tt)*) => {
        build!($test $($build)*);

        #[tokio::test]
        async fn $test() {
            assert_the_builds_coexist($test::user, $test::entry).await;
        }
    };
}

deploy!(builds_coexist_when_a_field_is_added,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role, age: u8 },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

deploy!(builds_coexist_when_an_optional_field_is_added,
    User {
        id: u32, email: Option<String>, homes: Vec<Address>, role: Role,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        phone: Option<String>,
    },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

deploy!(builds_coexist_when_a_field_is_removed,
    User { id: u32, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

deploy!(builds_coexist_when_an_optional_field_is_renamed,
    User { id: u32, mail: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

deploy!(builds_coexist_when_fields_are_reordered,
    User { email: Option<String>, id: u32, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

deploy!(builds_coexist_when_a_field_is_retyped_inside_an_empty_list,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u64 },
    Role { #[default] Member, Admin }
);

deploy!(builds_coexist_when_a_variant_is_added_or_removed,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin, Guest }
);

deploy!(builds_coexist_when_a_variant_is_renamed,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Owner }
);

deploy!(builds_coexist_when_variants_are_reordered,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { Admin, #[default] Member }
);

deploy!(builds_coexist_when_a_variant_gains_data,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin(u8) }
);

deploy!(builds_coexist_when_the_version_is_raised(version = 2),
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

deploy!(builds_coexist_when_the_codec_changes(codec = "bincode"),
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

build!(unchanged,
    User { id: u32, email: Option<String>, homes: Vec<Address>, role: Role },
    Address { zip: u32 },
    Role { #[default] Member, Admin }
);

#[tokio::test]
async fn builds_with_the_same_types_share_their_values() {
    let fleet = Fleet::start();
    old::user(&fleet.node().await).await.unwrap();
    fleet.origin.write();
    let node = fleet.node().await;
    assert_eq!(unchanged::entry(&node).peek().await.unwrap().0, 1);
    assert_eq!(unchanged::user(&node).await.unwrap().0, 1);
}

build!(before,
    User { role: Role, #[serde(flatten)] home: Address },
    Address { zip: u32, street: Option<String> },
    Role { #[default] Member }
);

build!(after,
    User { role: Role, #[serde(flatten)] home: Address },
    Address { zip: u32, road: Option<String> },
    Role { #[default] Member }
);

#[tokio::test]
async fn builds_whose_difference_shows_only_in_a_value_keep_a_value_each() {
    let fleet = Fleet::start();
    for _ in 0..3 {
        assert_eq!(before::user(&fleet.node().await).await.unwrap().0, 1);
        fleet.origin.write();
        assert_eq!(after::user(&fleet.node().await).await.unwrap().0, 2);
    }
    assert_eq!(after::entry(&fleet.node().await).peek().await.unwrap().0, 2);

    before::entry(&fleet.node().await)
        .invalidate()
        .await
        .unwrap();
    assert_eq!(after::user(&fleet.node().await).await.unwrap().0, 4);
}

#[tokio::test]
async fn a_build_with_a_shorter_ttl_does_not_serve_a_value_that_is_older_than_that() {
    for tier in [Tier::Both, Tier::Redis] {
        let fleet = Fleet::start();
        let get = async |ttl| {
            let function = fleet.node().await.function(tier, Rules::new(ttl));
            function.key(&7).get(|| fleet.origin.read()).await
        };
        let minute = Duration::from_secs(60);
        assert_eq!(get(HOUR).await, Ok(1));
        fleet.origin.write();
        assert_eq!(get(minute).await, Ok(1));

        fleet.shift_lives(-61);
        assert_eq!(get(HOUR).await, Ok(1));
        assert_eq!(get(minute).await, Ok(2));
        assert_eq!((get(HOUR).await, fleet.origin.loads()), (Ok(2), 2));
    }
}

#[tokio::test]
async fn an_entry_holds_a_bounded_number_of_builds_and_always_the_latest() {
    let fleet = Fleet::start();
    let node = fleet.node().await;
    for version in 0..50 {
        let function = node.cache.function::<_, u32>("row", Rules::new(HOUR));
        let function = function.version(version).tier(Tier::Redis).build().unwrap();
        let row = fleet.origin.write();
        function.key(&7).get(|| fleet.origin.read()).await.unwrap();
        assert_eq!(function.key(&7).entry().peek().await, Some(row));
    }
    assert_eq!((fleet.entry_keys().len(), fleet.records().len()), (1, 32));
}

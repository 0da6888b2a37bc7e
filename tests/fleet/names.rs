//! Functions' names in Redis.

use stampede::{Rules, cached};
use test_support::logs;

use crate::support::{Fleet, HOUR, Node};

fn warnings(name: &str) -> Vec<String> {
    let mut lines = logs(name);
    lines.retain(|line| line.contains("WARN"));
    lines
}

#[tokio::test]
async fn two_definitions_with_one_name_are_noticed_and_never_share_a_value() {
    #[cached(ttl = "1h", name = "claimed-twice", skip(node), cache = node.cache)]
    async fn price(node: &Node, _id: u32) -> u32 {
        node.origin.read().await.unwrap() * 100
    }
    #[cached(ttl = "1h", name = "claimed-twice", skip(node), cache = node.cache)]
    async fn stock(node: &Node, _id: u32) -> u32 {
        node.origin.read().await.unwrap()
    }
    logs("");
    let fleet = Fleet::start();
    let node = fleet.node().await;
    for id in [7, 8, 7, 8] {
        assert_eq!((price(&node, id).await, stock(&node, id).await), (100, 1));
    }
    let warnings = warnings("claimed-twice");
    assert_eq!(warnings.len(), 1);
    assert_eq!(warnings[0].matches("names.rs").count(), 2, "{warnings:?}");
}

#[tokio::test]
async fn methods_of_one_name_on_two_types_have_their_own_entries() {
    struct Prices;
    struct Stock;
    impl Prices {
        #[cached(ttl = "1h", skip(node), cache = node.cache)]
        async fn get(node: &Node, _id: u32) -> u32 {
            node.origin.read().await.unwrap() * 100
        }
    }
    impl Stock {
        #[cached(ttl = "1h", skip(node), cache = node.cache)]
        async fn get(node: &Node, _id: u32) -> u32 {
            node.origin.read().await.unwrap()
        }
    }
    let fleet = Fleet::start();
    for _ in 0..2 {
        assert_eq!(Prices::get(&fleet.node().await, 7).await, 100);
        assert_eq!(Stock::get(&fleet.node().await, 7).await, 1);
    }
    assert_eq!(fleet.origin.loads(), 2);
}

#[tokio::test]
async fn a_name_may_hold_any_text_and_names_that_look_alike_in_redis_stay_apart() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.node().await, fleet.node().await);
    let get = async |node: &Node, name: &str| {
        let function = node
            .cache
            .function::<_, u32>(name, Rules::new(HOUR))
            .build();
        function.unwrap().key(&7).get(|| node.origin.read()).await
    };
    let long = ["a", "b"].map(|end| "☃".repeat(300) + end);
    let names = [
        "a b",
        "a_b",
        "a\nb",
        "a{b",
        "version",
        "checkpoint",
        "*",
        &long[0],
        &long[1],
    ];
    for name in names {
        let row = fleet.origin.write();
        assert_eq!(get(&a, name).await, Ok(row));
        fleet.origin.write();
        assert_eq!(get(&b, name).await, Ok(row));
        b.cache.clear_function(name).await.unwrap();
        assert_eq!(get(&b, name).await, Ok(row + 1));
    }
}

#[tokio::test]
async fn the_instances_of_a_generic_impl_stay_apart_under_one_name() {
    struct Repo<T>(std::marker::PhantomData<T>);

    impl<T> Repo<T> {
        #[cached(ttl = "1h", name = "size", skip(node), cache = node.cache)]
        async fn size(node: &Node) -> usize {
            size_of::<T>()
        }
    }

    let fleet = Fleet::start();
    assert_eq!(Repo::<u8>::size(&fleet.node().await).await, 1);
    assert_eq!(Repo::<u16>::size(&fleet.node().await).await, 2);
}

/// A cache notices a shared path only if it calls both functions, so each call has its own.
#[tokio::test]
async fn functions_with_one_path_never_read_each_others_values() {
    macro_rules! in_a_block {
        ($node:expr, $text:literal) => {{
            const TEXT: &str = $text;
            #[cached(ttl = "1h", skip(node), cache = node.cache)]
            async fn text(node: &Node) -> String {
                node.origin.read().await.unwrap();
                TEXT.to_owned()
            }
            text($node).await
        }};
    }
    let fleet = Fleet::start();
    for _ in 0..2 {
        assert_eq!(in_a_block!(&fleet.node().await, "first"), "first");
        assert_eq!(in_a_block!(&fleet.node().await, "second"), "second");
    }
    assert_eq!(fleet.origin.loads(), 2);
}

#[cached(ttl = "1h", skip(node), cache = node.cache)]
async fn width<T>(node: &Node) -> usize {
    size_of::<T>()
}

struct Widths<T>(std::marker::PhantomData<T>);

impl<T> Widths<T> {
    #[cached(ttl = "1h", skip(node), cache = node.cache)]
    async fn get(node: &Node) -> usize {
        size_of::<T>()
    }
}

#[tokio::test]
async fn type_arguments_with_one_name_never_read_each_others_values() {
    let fleet = Fleet::start();
    assert_eq!(width::<std::fmt::Error>(&fleet.node().await).await, 0);
    assert_eq!(Widths::<std::fmt::Error>::get(&fleet.node().await).await, 0);
    assert_ne!(width::<std::io::Error>(&fleet.node().await).await, 0);
    assert_ne!(Widths::<std::io::Error>::get(&fleet.node().await).await, 0);
    {
        #[expect(dead_code)]
        struct Row(u8);
        assert_eq!(width::<Row>(&fleet.node().await).await, 1);
    }
    struct Row;
    assert_eq!(width::<Row>(&fleet.node().await).await, 0);
}

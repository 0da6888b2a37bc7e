//! Arguments reach the body as they would without the attribute.

use stampede::{cached, testing};

use crate::support::{Guard, Loads, Log};

#[tokio::test]
async fn the_variables_of_a_pattern_are_keyed_and_skipped_by_name() {
    struct Request {
        id: u32,
        trace: u32,
        _peer: u32,
    }
    #[cached(ttl = "5m", skip(trace))]
    async fn sum(
        (a, mut b): (u32, u32),
        Request { id, trace, .. }: &Request,
        &c: &u32,
        [d, _]: [u32; 2],
    ) -> u32 {
        b += 1;
        a + b + c + d + id + trace
    }

    let _cache = testing::fresh();
    let request = |id, trace| Request {
        id,
        trace,
        _peer: 0,
    };
    assert_eq!(sum((1, 1), &request(1, 0), &1, [1, 0]).await, 6);
    assert_eq!(sum((1, 1), &request(1, 9), &1, [1, 9]).await, 6);
    assert_eq!(sum((1, 2), &request(1, 0), &1, [1, 0]).await, 7);
    assert_eq!(sum((1, 1), &request(3, 0), &1, [1, 0]).await, 8);
}

#[tokio::test]
#[allow(clippy::toplevel_ref_arg)]
async fn ref_mut_and_raw_identifiers_are_accepted() {
    #[cached(ttl = "5m", skip(r#in), tags("{type}"))]
    async fn join(mut text: String, ref r#type: String, ref mut n: u8, r#in: &str) -> String {
        *n += 1;
        text += r#type;
        format!("{text}{n}{}", r#in)
    }

    let _cache = testing::fresh();
    assert_eq!(join("a".into(), "b".into(), 1, "c").await, "ab2c");
    assert_eq!(join("a".into(), "b".into(), 1, "d").await, "ab2c");
    assert_eq!(join("a".into(), "x".into(), 1, "d").await, "ax2d");
}

#[tokio::test]
async fn a_wildcard_is_no_part_of_the_key_and_needs_no_traits() {
    struct Context;
    #[cached(ttl = "5m", skip(loads))]
    async fn load(_: &mut Context, _: Context, _: u32, loads: &Loads) -> u32 {
        loads.next()
    }

    let (_cache, loads) = (testing::fresh(), &Loads::default());
    assert_eq!(load(&mut Context, Context, 1, loads).await, 1);
    assert_eq!(load(&mut Context, Context, 2, loads).await, 1);
}

#[tokio::test]
async fn an_argument_that_is_configured_out_is_out_of_everything() {
    #[cached(ttl = "5m", background = true, entry = scale_entry)]
    async fn scale(
        #[cfg(any())] missing: &Missing,
        #[cfg(any())] by: Missing,
        #[cfg(test)] by: &u32,
        #[allow(unused_variables)] unused: u32,
    ) -> u32 {
        by * 2
    }

    let _cache = testing::fresh();
    assert_eq!((scale(&1, 0).await, scale(&2, 0).await), (2, 4));
    scale_entry(&1, 0).invalidate().await.unwrap();
}

#[tokio::test]
async fn a_skipped_mutable_argument_is_changed_only_by_a_load() {
    #[cached(ttl = "5m", skip(connection))]
    async fn query(connection: &mut Vec<u32>, id: u32) -> u32 {
        connection.push(id);
        id
    }

    let (_cache, mut connection) = (testing::fresh(), Vec::new());
    for id in [1, 1, 2] {
        query(&mut connection, id).await;
    }
    assert_eq!(connection, [1, 2]);
}

#[tokio::test]
async fn arguments_outlive_the_body_and_drop_in_the_order_of_a_plain_function() {
    struct Service(#[allow(dead_code)] Guard);
    macro_rules! method {
        ($name:ident $(, $attribute:meta)?) => {
            impl Service {
                $(#[$attribute])?
                async fn $name(self, _a: Guard, _: Guard, pair: (Guard, u8), log: Log) -> u8 {
                    let _local = log.guard("local");
                    tokio::task::yield_now().await;
                    log.note("body");
                    pair.1
                }
            }
        };
    }
    method!(plain);
    method!(front, cached(ttl = "5m", skip(self, _a, pair, log)));
    method!(
        back,
        cached(ttl = "5m", skip(self, _a, pair, log), background = true)
    );

    let (_cache, log) = (testing::fresh(), Log::default());
    macro_rules! order {
        ($name:ident) => {{
            let (a, b, pair) = (log.guard("a"), log.guard("_"), (log.guard("pair"), 0));
            Service(log.guard("self"))
                .$name(a, b, pair, log.clone())
                .await;
            log.take()
        }};
    }
    let expected = order!(plain);
    assert_eq!(expected, ["body", "local", "pair", "_", "a", "self"]);
    assert_eq!(order!(front), expected);
    assert_eq!(order!(back), expected);
}

#[tokio::test]
async fn nothing_is_evaluated_before_the_first_poll() {
    #[cached(ttl = "5m", skip(evaluations), key(evaluations.next()))]
    async fn load(evaluations: &Loads) {}

    let (_cache, evaluations) = (testing::fresh(), &Loads::default());
    drop(load(evaluations));
    assert_eq!(evaluations.count(), 0);
}

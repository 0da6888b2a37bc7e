//! Limits under nested calls: no order of nesting deadlocks, and bodies at work stay within each limit.

use futures_util::future::BoxFuture;
use stampede::{Function, Rules, testing};

use crate::support::{Crowd, LOAD, Origin, secs, timed};

/// Functions in a ring. Each has a limit of its own, and an origin that counts its bodies at work.
#[derive(Clone)]
struct Ring(Vec<Member>);

type Member = (Function<(u32, u32), u32>, Origin);
type Limit = fn(&str, Rules<u32>) -> Rules<u32>;

impl Ring {
    fn new(length: usize, limit: impl Fn(&str, Rules<u32>) -> Rules<u32>) -> Self {
        let member = |index| {
            let name = format!("member{index}");
            let rules = limit(&name, Rules::new(secs(60)));
            (
                stampede::cache().function(&name, rules).build().unwrap(),
                Origin::new(),
            )
        };
        Self((0..length).map(member).collect())
    }

    /// Works, calls the next member `depth` times over, and works again.
    fn get(&self, member: usize, key: u32, depth: u32) -> BoxFuture<'static, u32> {
        let ring = self.clone();
        Box::pin(async move {
            let (function, origin) = &ring.0[member % ring.0.len()];
            let body = async || {
                origin.read().await;
                let below = if depth > 0 {
                    ring.get(member + 1, key, depth - 1).await
                } else {
                    0
                };
                origin.read().await;
                Ok::<_, ()>(below + 1)
            };
            function.key(&(key, depth)).get(body).await.unwrap()
        })
    }
}

#[tokio::test(start_paused = true)]
async fn limits_that_are_nested_in_a_ring_hold_and_every_call_ends() {
    let of_origin = |name: &str, rules: Rules<u32>| {
        rules.origin(&stampede::Origin::named(name.to_owned()).concurrency(4))
    };
    let of_function = |_: &str, rules: Rules<u32>| rules.max_concurrency(4);
    let limits: [Limit; 2] = [of_origin, of_function];
    for (length, limit) in [1, 2, 3, 5]
        .into_iter()
        .flat_map(|it| limits.map(|limit| (it, limit)))
    {
        let _cache = testing::fresh();
        let ring = Ring::new(length, limit);
        let calls = Crowd::of(32, |key| ring.get(key as usize, key, 2));
        let (answers, took) = timed(tokio::time::timeout(secs(100), calls.answers())).await;
        assert_eq!(answers, Ok(vec![3; 32]));
        // No longer than all the work would take under one such limit.
        assert!(took <= LOAD * 32 * 6 / 4, "{took:?}");
        assert!(ring.0.iter().all(|(_, origin)| origin.peak() == 4));
        assert_eq!(timed(ring.get(0, 99, 0)).await, (1, 2 * LOAD));
    }
}

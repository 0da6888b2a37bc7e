//! Limits under nested calls: no order of nesting deadlocks, and bodies at work stay within each limit.

use futures_util::future::BoxFuture;
use stampede::{Function, Rules, testing};

use crate::support::{Crowd, LOAD, Origin, ms, pass, secs, timed};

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

#[tokio::test(start_paused = true)]
async fn a_body_that_waits_for_its_functions_permit_after_its_turn_keeps_to_the_rate() {
    let _cache = testing::fresh();
    let limits = stampede::Origin::new("bank").rate(2, secs(1));
    let function = |name, concurrency| {
        let rules = Rules::new(secs(60)).origin(&limits);
        let rules = rules.max_concurrency(concurrency);
        let function = stampede::cache().function::<u32, u32>(name, rules);
        function.build().unwrap()
    };
    let (outer, inner) = (function("outer", 10), function("inner", 1));
    let origin = Origin::taking(ms(900));
    let get = async |function: &Function<u32, u32>, key, delay| {
        pass(delay).await;
        function.key(&key).get(|| origin.try_read()).await
    };

    // The nested call borrows the permit of the call that is queued, and still has it when that one's turn comes.
    let answers = tokio::join!(
        outer.key(&0).get(|| get(&inner, 0, ms(20))),
        get(&inner, 1, ms(10)),
        get(&outer, 1, ms(30)),
        get(&outer, 2, ms(40)),
    );
    assert!(matches!(answers, (Ok(_), Ok(_), Ok(_), Ok(_))));
    let starts = origin.starts();
    assert_eq!(starts.len(), 4);
    for three in starts.windows(3) {
        assert!(three[2] - three[0] >= secs(1), "{:?}", three[2] - three[0]);
    }
}

//! Options whose effect shows only with Redis. Each cache stands for a process.

use std::collections::HashMap;
use std::time::Duration;

use stampede::{Cache, cached};
use test_support::{LONG_LEASE, PATIENT, Server};

use crate::support::Loads;

async fn connect(server: &Server) -> Cache {
    let builder = Cache::builder().redis(server.url()).namespace("shop");
    let cache = builder
        .redis_timeout(PATIENT)
        .lease(LONG_LEASE)
        .build()
        .unwrap();
    cache.ready().await.unwrap();
    cache
}

#[tokio::test]
async fn the_items_of_a_batch_are_shared_with_the_single_function_of_another_process() {
    #[cached(ttl = "1h", batch(id in ids), single = one, entry = one_entry, skip(cache, loads), cache = cache)]
    async fn many(cache: &Cache, loads: &Loads, ids: &[u8]) -> HashMap<u8, u32> {
        let run = loads.next();
        ids.iter()
            .filter(|id| **id > 0)
            .map(|id| (*id, run))
            .collect()
    }

    let (server, loads) = (Server::start(), &Loads::default());
    let (a, b) = (&connect(&server).await, &connect(&server).await);
    many(a, loads, &[0, 1, 2]).await;
    assert_eq!(
        [one(b, loads, 0).await, one(b, loads, 1).await],
        [None, Some(1)]
    );
    one_entry(b, 2).invalidate().await.unwrap();
    assert_eq!(many(b, loads, &[0, 1, 2]).await, [(1, 1), (2, 2)].into());
}

#[tokio::test]
async fn a_negative_error_is_shared_if_it_has_serde_and_else_stays_in_its_process() {
    #[derive(Clone, Debug, PartialEq)]
    struct Local(u32);
    #[cached(ttl = "1h", negative_error = |_| true, skip(cache, loads), cache = cache)]
    async fn shared(cache: &Cache, loads: &Loads) -> Result<(), u32> {
        Err(loads.next())
    }
    #[cached(ttl = "1h", negative_error = |_| true, skip(cache, loads), cache = cache)]
    async fn local(cache: &Cache, loads: &Loads) -> Result<(), Local> {
        Err(Local(loads.next()))
    }

    let (server, loads) = (Server::start(), &Loads::default());
    let (a, b) = (&connect(&server).await, &connect(&server).await);
    for (cache, own) in [(a, 2), (b, 3), (a, 2)] {
        assert_eq!(shared(cache, loads).await, Err(1));
        assert_eq!(local(cache, loads).await, Err(Local(own)));
    }
}

#[tokio::test]
async fn each_function_has_its_own_offline_ttl() {
    #[cached(ttl = "1h", offline_ttl = "1s", skip(cache, loads), cache = cache)]
    async fn careful(cache: &Cache, loads: &Loads) -> u32 {
        loads.next()
    }
    #[cached(ttl = "1h", offline_ttl = "1h", skip(cache, loads), cache = cache)]
    async fn patient(cache: &Cache, loads: &Loads) -> u32 {
        loads.next()
    }

    let (server, loads) = (Server::start(), &Loads::default());
    let cache = &connect(&server).await;
    assert_eq!(
        [patient(cache, loads).await, careful(cache, loads).await],
        [1, 2]
    );
    drop(server);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(
        [patient(cache, loads).await, careful(cache, loads).await],
        [1, 3]
    );
}

//! The entry function finds the entry that a call would.

use std::hash::Hash;

use serde::Serialize;
use stampede::{Address, Cache, Entry, cached, testing};

use crate::support::Loads;

#[tokio::test]
async fn it_takes_the_keyed_arguments_and_reaches_that_key_alone() {
    #[cached(ttl = "5m", skip(loads), entry = load_entry)]
    async fn load(_team: u32, loads: &Loads, _name: &str) -> std::io::Result<u32> {
        Ok(loads.next())
    }

    let (_cache, loads) = (testing::fresh(), &Loads::default());
    load(1, loads, "a").await.unwrap();
    load(1, loads, "b").await.unwrap();
    let entry: Entry<std::io::Result<u32>> = load_entry(1, "a");
    entry.invalidate().await.unwrap();
    assert_eq!(load(1, loads, "a").await.unwrap(), 3);
    assert_eq!(load(1, loads, "b").await.unwrap(), 2);
}

#[tokio::test]
async fn a_value_that_is_set_has_the_functions_tags() {
    #[cached(ttl = "5m", tags("id:{id}"), entry = load_entry)]
    async fn load(id: u32) -> std::io::Result<u32> {
        Ok(0)
    }

    let cache = testing::fresh();
    load_entry(1).set(9).await.unwrap();
    assert_eq!(load(1).await.unwrap(), 9);
    cache.invalidate_tag("id:1").await.unwrap();
    assert_eq!(load(1).await.unwrap(), 0);
}

#[tokio::test]
async fn it_is_an_address_when_a_tag_needs_an_argument_that_it_does_not_take() {
    #[cached(ttl = "5m", skip(loads, team), tags("team:{team}"), entry = load_entry)]
    async fn load(loads: &Loads, team: u32, _id: u32) -> u32 {
        loads.next()
    }

    let (_cache, loads) = (testing::fresh(), &Loads::default());
    load(loads, 7, 1).await;
    let address: Address = load_entry(1);
    address.invalidate().await.unwrap();
    assert_eq!(load(loads, 7, 1).await, 2);
}

#[tokio::test]
async fn it_takes_self_only_if_the_key_or_the_cache_needs_it() {
    struct Service(Cache, Loads);
    impl Service {
        #[cached(ttl = "5m", skip(self), cache = self.0, entry = own_entry)]
        async fn own(&mut self, _id: u32) -> u32 {
            self.1.next()
        }
        #[cached(ttl = "5m", skip(self), entry = shared_entry)]
        async fn shared(&self, _id: u32) -> u32 {
            self.1.next()
        }
    }

    let _cache = testing::fresh();
    let mut service = Service(Cache::builder().build().unwrap(), Loads::default());
    assert_eq!((service.own(1).await, service.shared(1).await), (1, 2));
    Service::own_entry(&service, 1).invalidate().await.unwrap();
    Service::shared_entry(1).invalidate().await.unwrap();
    assert_eq!((service.own(1).await, service.shared(1).await), (3, 4));
}

#[tokio::test]
async fn it_has_no_generics_that_only_a_load_needs() {
    #[cached(ttl = "5m", skip(client, _trace), entry = load_entry)]
    async fn load<'c, T, C, K: Serialize + Hash + PartialEq<C>>(
        client: &'c C,
        _trace: &'c str,
        _key: K,
        _name: impl Serialize + Hash,
    ) -> u32
    where
        C: AsRef<Loads> + 'c,
        T: Default,
    {
        client.as_ref().next()
    }
    struct Client(Loads);
    impl AsRef<Loads> for Client {
        fn as_ref(&self) -> &Loads {
            &self.0
        }
    }
    impl PartialEq<Client> for u8 {
        fn eq(&self, _: &Client) -> bool {
            false
        }
    }

    let (_cache, client) = (testing::fresh(), &Client(Loads::default()));
    assert_eq!(load::<u8, _, u8>(client, "", 1, "n").await, 1);
    load_entry::<u8, u8>(1, "n").invalidate().await.unwrap();
    assert_eq!(load::<u8, _, u8>(client, "", 1, "n").await, 2);
}

#[tokio::test]
async fn it_takes_a_whole_pattern_and_the_arguments_of_key_expressions() {
    #[cached(ttl = "5m", skip(loads, name), key(name.len()), entry = load_entry)]
    async fn load((loads, mut id): (&Loads, u32), name: &mut str) -> u32 {
        id += loads.next();
        id
    }

    let (_cache, loads, mut name) = (testing::fresh(), &Loads::default(), String::from("a"));
    assert_eq!(load((loads, 10), &mut name).await, 11);
    load_entry((loads, 10), "b").invalidate().await.unwrap();
    assert_eq!(load((loads, 10), &mut name).await, 12);
}

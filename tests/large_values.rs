//! A large value on a cluster. It stands alone so that it can be built for 32-bit targets, where sizes overflow.

use std::time::Duration;

use stampede::{Cache, Rules};
use test_support::{Cluster, PATIENT};

#[tokio::test]
async fn a_value_of_a_megabyte_is_shared_through_a_cluster() {
    let server = Cluster::of_one_node("cluster-announce-ip 127.0.0.1");
    let get = async |letter: &str| {
        let builder = Cache::builder().namespace("test").redis_timeout(PATIENT);
        let cache = builder
            .compression(false)
            .redis_cluster([server.url()])
            .build()
            .unwrap();
        let rules = Rules::new(Duration::from_secs(3600));
        let pages = cache.function::<u8, String>("page", rules).build().unwrap();
        let load = async || Ok::<_, ()>(letter.repeat(1 << 20));
        pages.key(&0).get(load).await.unwrap()
    };
    assert!(get("a").await == get("b").await);
}

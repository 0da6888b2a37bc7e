//! Another program fills Redis, which then evicts our keys.

use std::time::{Duration, Instant};

use test_support::{Server, eventually};
use tokio::time::sleep;

use crate::rows::{COPIED, Origin, Rows, warm_keys};
use crate::support::on;

async fn copies_survive_eviction_by(policy: &str) {
    // Shorter than the trouble, so copies last only if they are known to be valid.
    const OFFLINE_TTL: Duration = Duration::from_secs(4);
    let server = Server::with(&format!("maxmemory-policy {policy}\nmaxmemory-samples 64"));
    let origin = Origin::default();
    let reader = Rows::ready(on(server.url()).offline_ttl(OFFLINE_TTL), &origin).await;
    let writer = Rows::ready(on(server.url()), &origin).await;
    reader.warm(&COPIED, warm_keys()).await;
    server.command("CONFIG SET maxmemory 6mb");

    let fill = async {
        let (began, mut connection) = (Instant::now(), server.connect());
        let value = "x".repeat(200_000);
        for key in (0..).take_while(|&key| key < 200 || began.elapsed() < OFFLINE_TTL) {
            let mut set = redis::cmd("SETEX");
            set.arg(key).arg(1_000_000_000).arg(&value);
            set.exec(&mut connection).unwrap();
            sleep(Duration::from_millis(2)).await;
        }
        origin.write(0);
        for tier in COPIED {
            writer.invalidate(tier, 0).await.unwrap();
        }
        reader.until_up_to_date(&COPIED, 0..1).await;
    };
    reader.read_during(fill).await;

    assert!(server.keys().len() < 100, "our entries were not evicted");
    assert_eq!(reader.old_values(&COPIED, warm_keys()).await, 0);
    assert_eq!(origin.loads(1..warm_keys().end), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_are_kept_while_redis_evicts_the_keys_that_expire_first() {
    copies_survive_eviction_by("volatile-ttl").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_are_kept_while_redis_evicts_the_keys_that_were_used_least_recently() {
    copies_survive_eviction_by("volatile-lru").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_info_the_loss_of_all_keys_ends_the_copies_one_by_one() {
    const OFFLINE_TTL: Duration = Duration::from_secs(16);
    let (server, origin) = (Server::start(), Origin::default());
    server.command("ACL SETUSER shop on >password ~* &* +@all -info");
    let url = server.url().replace("//", "//shop:password@");
    let rows = Rows::ready(on(url).offline_ttl(OFFLINE_TTL), &origin).await;
    rows.warm(&COPIED, warm_keys()).await;

    server.command("FLUSHALL");
    let is_denied = async || !server.query::<Vec<redis::Value>>("ACL LOG").is_empty();
    eventually("the cache has asked whether Redis is full", is_denied).await;
    sleep(Duration::from_millis(100)).await;
    rows.old_values(&COPIED, warm_keys()).await;
    assert_eq!(origin.loads(warm_keys()), 0);

    origin.write(0);
    rows.until_up_to_date(&COPIED, 0..1).await;
}

//! A primary under sentinels, through failovers.

use std::time::Duration;

use stampede::CacheBuilder;
use test_support::{Sentinels, eventually};

use crate::support::{
    Node, Traffic, as_documented_user, blocking, documented_acl, documented_acl_after, patient,
    until_sharing,
};

fn under(sentinels: &Sentinels, master: &str) -> CacheBuilder {
    patient().redis_sentinel(sentinels.urls(), master)
}

const TIMEOUT: Duration = Duration::from_secs(1);

async fn through(failover: impl FnOnce(&mut Sentinels)) {
    let mut sentinels = blocking(Sentinels::start);
    let builder = under(&sentinels, Sentinels::MASTER)
        .redis_timeout(TIMEOUT)
        .lease(Traffic::LEASE);
    let [first, second] = [(); 2].map(|()| Node::new(builder.clone()));
    until_sharing(&first, &second).await;

    let traffic = Traffic::start(&[&first, &second]);
    blocking(|| failover(&mut sentinels));
    eventually("both caches are on the new primary", async || {
        // The promotion cuts the replica's clients, this one too.
        let subscribers = sentinels.replica.try_query("PUBSUB NUMSUB test:events");
        subscribers.is_ok_and(|(_, count): (String, u32)| count == 2)
    })
    .await;
    traffic.finish(&[&first, &second]).await;
    until_sharing(&first, &second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn when_the_primary_dies_no_call_fails_and_sharing_moves_to_the_replica() {
    through(|sentinels| {
        sentinels.detect_failures();
        sentinels.primary.kill();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_was_replaced_is_left_although_it_still_answers() {
    through(|sentinels| {
        // The sentinels would otherwise demote it and cut its clients, which proves nothing of ours.
        sentinels
            .primary
            .command("ACL SETUSER default -replicaof -slaveof -client");
        let failover = format!("SENTINEL FAILOVER {}", Sentinels::MASTER);
        test_support::block_until("the failover starts", || {
            sentinels.sentinels[0].try_query::<()>(&failover).is_ok()
        });
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_working_sentinel_is_enough_and_logins_and_names_are_checked() {
    let mut sentinels = blocking(Sentinels::start);
    sentinels.sentinels[0].process().freeze();
    sentinels.sentinels[1].kill();
    sentinels
        .primary
        .command("ACL SETUSER shop on >secret allcommands allkeys allchannels");

    let node = Node::ready(
        under(&sentinels, Sentinels::MASTER)
            .redis_timeout(TIMEOUT)
            .sentinel_primary_login(Some("shop"), "secret"),
    )
    .await;
    assert!(
        sentinels
            .primary
            .query::<String>("CLIENT LIST")
            .contains("user=shop")
    );
    node.get(1).await;

    sentinels.sentinels[0].kill();
    let error = Node::new(under(&sentinels, "mian"))
        .cache
        .ready()
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains("such master with that name"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_is_enough_under_sentinels() {
    let sentinels = blocking(Sentinels::start);
    sentinels.primary.command(documented_acl());
    let rules = documented_acl_after("On the sentinels");
    for server in &sentinels.sentinels {
        server.command(&format!("ACL SETUSER shop on >password {rules}"));
    }
    let urls = as_documented_user(sentinels.urls());
    let builder = || {
        under(&sentinels, Sentinels::MASTER)
            .redis_sentinel(&urls, Sentinels::MASTER)
            .namespace("shop")
    };
    let (first, second) = (Node::ready(builder()).await, Node::ready(builder()).await);

    until_sharing(&first, &second).await;
    for server in sentinels.sentinels.iter().chain([&sentinels.primary]) {
        assert_eq!(server.query::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

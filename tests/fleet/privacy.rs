//! Arguments and tags never leave the process.

use serde::{Deserialize, Serialize};
use stampede::cached;
use test_support::{eventually, logs};

use crate::support::{Down, Fleet, Monitor, Node, spawn};

const SECRET: &str = "hunter2-swordfish";

#[cached(ttl = "1h", name = "private", strategy = "stale", tags("token:{token}"), entry = session_entry, skip(node), cache = node.cache)]
async fn session(node: &Node, token: &str) -> Result<u32, Down> {
    node.origin.read().await
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Echo(#[serde(skip)] String, u8);

#[cached(ttl = "1h", name = "private-echo", skip(node), cache = node.cache)]
async fn echo(node: &Node, token: &str) -> Echo {
    Echo(token.to_owned(), 0)
}

#[tokio::test]
async fn a_secret_argument_and_tag_show_in_no_command_log_line_error_or_statistics() {
    logs("");
    let fleet = Fleet::start();
    let monitor = Monitor::start(&fleet.server);
    let (a, (b, proxy)) = (fleet.node().await, fleet.proxied_node().await);
    let (tag, entry) = (format!("token:{SECRET}"), session_entry(&b, SECRET));

    let mut load = fleet.origin.hold_next_load();
    let holder = spawn!(session(&a, SECRET));
    load.reached().await;
    let waiter = spawn!(session(&b, SECRET));
    fleet.until_a_cache_waits_for_the_lock().await;
    load.release();
    assert_eq!(holder.await.unwrap(), waiter.await.unwrap());
    entry.expire().await.unwrap();
    fleet.origin.write();
    eventually("it is refreshed", async || {
        session(&b, SECRET).await == Ok(2)
    })
    .await;
    entry.set(40).await.unwrap();
    assert_eq!(entry.peek().await, Some(40));
    entry.invalidate().await.unwrap();
    b.cache.invalidate_tag(&tag).await.unwrap();

    // The paths that warn or fail.
    let too_long = SECRET.repeat(300);
    echo(&b, SECRET).await;
    session(&b, &too_long).await.unwrap();
    fleet.origin.go_down();
    session(&b, SECRET).await.unwrap_err();
    proxy.refuse(true);
    proxy.cut();
    let errors = [
        b.cache.invalidate_tag(&too_long).await,
        b.cache.invalidate_tag(&tag).await,
        entry.invalidate().await,
    ]
    .map(Result::unwrap_err);
    proxy.refuse(false);
    b.cache.ready().await.unwrap();

    let stats = b.cache.stats();
    assert!(!stats.hottest.is_empty());
    let commands = monitor.finish(&fleet.server).concat().join(" ");
    // Each with something that it must hold, so that an empty text cannot pass.
    let texts = [
        (commands, "PUBLISH shop:events drop"),
        (logs("").join("\n"), "private-echo"),
        (format!("{errors:?} {entry:?} {:?}", b.cache), "private"),
        (stats.to_string(), "private"),
        (serde_json::to_string(&stats).unwrap(), "private"),
    ];
    let in_hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
    for (text, landmark) in texts {
        assert!(text.contains(landmark), "{text}");
        assert!(
            !text.contains(&SECRET[..7]) && !text.contains(&in_hex[..14]),
            "{text}"
        );
    }
}

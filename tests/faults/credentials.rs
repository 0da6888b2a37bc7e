//! Logins that expire.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use stampede::stats::RedisState;
use stampede::{CacheBuilder, Credentials};
use test_support::{Server, eventually};

use crate::support::{Node, documented_acl, on, until_sharing};

/// Has the cache log in as the user whose number is in `token`.
fn with_tokens(server: &Server, token: &Arc<AtomicU32>, life: Duration) -> CacheBuilder {
    let token = token.clone();
    on(server.url()).namespace("shop").credentials(move || {
        let user = format!("user{}", token.load(SeqCst));
        async move { Ok::<_, String>(Credentials::new(Some(&user), "password").expires_in(life)) }
    })
}

fn issue(server: &Server, token: u32) {
    server.command(&documented_acl().replace("SETUSER shop", &format!("SETUSER user{token}")));
}

/// Redis closes the connections of a user that is deleted, as a service does when a token expires.
fn revoke(server: &Server, token: u32) {
    server.command(&format!("ACL DELUSER user{token}"));
}

/// The ids of the connections that are logged in with the token.
fn connections(server: &Server, token: u32) -> Vec<String> {
    let (clients, user) = (
        server.query::<String>("CLIENT LIST"),
        format!("user=user{token}"),
    );
    let words = clients
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>());
    let ours = words.filter(|words| words.contains(&&*user));
    ours.map(|words| words[0].to_owned()).collect()
}

#[tokio::test]
async fn open_connections_log_in_again_before_their_token_expires() {
    let (server, token) = (Server::start(), Arc::default());
    issue(&server, 0);
    let node = Node::ready(with_tokens(&server, &token, Duration::from_secs(1))).await;
    let peer = Node::ready(on(server.url()).namespace("shop")).await;
    node.get(1).await;
    let opened = connections(&server, 0);
    assert_eq!(opened.len(), 2, "one for requests, and the subscription");

    for next in 1..3 {
        issue(&server, next);
        token.store(next, SeqCst);
        // A subscribed connection accepts no login, so that one is replaced.
        eventually("both connections have the new token", async || {
            connections(&server, next).len() == 2 && connections(&server, next - 1).is_empty()
        })
        .await;
        revoke(&server, next - 1);
        until_sharing(&peer, &node).await;
    }
    assert!(connections(&server, 2).iter().any(|id| opened.contains(id)));
    eventually("both caches are subscribed", async || {
        server.query::<(String, u32)>("PUBSUB NUMSUB shop:events").1 == 2
    })
    .await;
    assert_eq!(node.state(), RedisState::Connected);
    assert!(!node.loads_for(1).await);
    assert_eq!(server.query::<Vec<redis::Value>>("ACL LOG"), []);
}

#[tokio::test]
async fn a_token_that_is_revoked_early_is_replaced() {
    let (server, token) = (Server::start(), Arc::default());
    issue(&server, 0);
    let node = Node::ready(with_tokens(&server, &token, Duration::from_secs(3600))).await;
    issue(&server, 1);
    token.store(1, SeqCst);
    revoke(&server, 0);
    eventually("the cache logs in with the new token", async || {
        !connections(&server, 1).is_empty()
    })
    .await;
    until_sharing(&node, &Node::new(on(server.url()).namespace("shop"))).await;
}

#[tokio::test]
async fn a_source_that_fails_or_panics_is_named_and_asked_again() {
    let server = Server::start();
    issue(&server, 0);
    let stage = Arc::new(AtomicU32::default());
    let node = Node::new(on(server.url()).namespace("shop").credentials({
        let stage = stage.clone();
        move || {
            std::future::ready(match stage.load(SeqCst) {
                0 => Err("no role is attached"),
                1 => panic!("a bug in the source"),
                _ => Ok(Credentials::new(Some("user0"), "password")),
            })
        }
    }));
    for cause in ["`credentials`: no role is attached", "panicked"] {
        eventually(cause, async || {
            let ready = node.cache.ready().await;
            ready.is_err_and(|error| error.to_string().contains(cause))
        })
        .await;
        node.get(1).await;
        stage.fetch_add(1, SeqCst);
    }
    node.until_connected().await;
}

#[test]
fn credentials_do_not_show_their_password() {
    let shown = format!("{:?}", Credentials::new(Some("shop"), "hunter2"));
    assert!(
        shown.contains("shop") && !shown.contains("hunter2"),
        "{shown}"
    );
}

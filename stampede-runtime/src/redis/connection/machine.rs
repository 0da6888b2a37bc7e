//! The task that finds the nodes, watches each, and sends invalidations, until the cache closes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::{Backoff, Connection, sender, watcher};
use crate::base::sync::locked;
use crate::redis::transport::{Class, Health, Node, Request};

/// How often the sentinels are asked for the primary.
const SENTINEL_POLL: Duration = Duration::from_millis(500);

pub(super) async fn run(connection: Arc<Connection>) {
    let connection = &*connection;
    tokio::select! {
        biased;
        () = finish(connection) => {}
        () = discover(connection) => {}
        () = watch_nodes(connection) => {}
        () = sender::keep_sending(connection) => {}
        () = connection.keep_renewing_records() => {}
        () = sender::keep_deleting(connection) => {}
    }
    connection.note_closed();
}

/// Asks where the primaries are: at first, while one has failed, and under sentinels always.
async fn discover(connection: &Connection) {
    let (client, mut backoff) = (&connection.client, Backoff::default());
    let has_failed = |node: &Node| node.is(|health| health.cause().is_some());
    loop {
        let cause = client.discover().await.err();
        let is_lost = cause.is_some() && !client.any_node(|node| !has_failed(node));
        *locked(connection.discovery_failure.lock()) = cause.filter(|_| is_lost);
        connection.refresh(false);
        if is_lost {
            connection.note_failed_attempt();
        }
        if client.topology.needs_polling() && !is_lost && !client.any_node(has_failed) {
            sleep(SENTINEL_POLL).await;
            continue;
        }
        connection
            .until(|| is_lost || client.any_node(has_failed))
            .await;
        drop(timeout(backoff.next(connection.now()), connection.hurry.notified()).await);
    }
}

async fn watch_nodes(connection: &Connection) {
    let (mut watched, mut watchers) = (Vec::<Arc<Node>>::new(), FuturesUnordered::new());
    loop {
        let is_new = |node: &Node| !watched.iter().any(|it| std::ptr::eq(&**it, node));
        tokio::select! {
            biased;
            () = connection.until(|| connection.client.any_node(is_new)) => {}
            Some(()) = watchers.next() => continue,
        }
        let nodes = connection.client.nodes();
        let added = nodes.iter().filter(|node| is_new(node));
        watchers.extend(added.map(|node| watcher::watch(connection, node.clone())));
        watched = nodes;
    }
}

/// Once the cache is closing, gives what is queued one more attempt to connect, and waits for earlier requests.
async fn finish(connection: &Connection) {
    connection.closing().await;
    let is_sent = || locked(connection.outbox.lock()).is_empty();
    if !is_sent() {
        let enough = connection.attempt_again();
        let is_down = || {
            connection
                .log_health()
                .is_none_or(|it| matches!(it, Health::Down(_)))
        };
        connection
            .until(|| is_sent() || connection.failed_attempts() >= enough && is_down())
            .await;
    }
    if !is_sent() {
        let state = connection.state();
        tracing::warn!(target: "stampede", "the cache closed with invalidations unsent: Redis is {state}");
    }
    // This takes the process off the list. The reply also shows that the node has every earlier request.
    let leave =
        Request::command("HDEL", &connection.keys.processes).arg(connection.sender.to_string());
    drop(connection.client.ask(Class::Call, leave).await);
}

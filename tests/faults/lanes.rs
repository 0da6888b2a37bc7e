//! A runtime's own connection for reads is only ever a shortcut.

use std::time::Duration;

use test_support::{Proxy, Server, eventually};

use crate::support::{Node, on};

/// The lane is the cache's third connection, after those for commands and for messages.
const LANE: usize = 2;

async fn open_lane(node: &Node, server: &Server) {
    eventually("this runtime has a connection of its own", async || {
        node.uncopied(1).await;
        server.query::<String>("CLIENT LIST").lines().count() == 4
    })
    .await;
    tokio::time::sleep(Duration::from_millis(50)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_read_does_not_depend_on_the_workers_of_its_runtime() {
    let server = Server::start();
    let node = Node::ready(on(server.url())).await;
    open_lane(&node, &server).await;

    let (release, released) = std::sync::mpsc::channel::<()>();
    let (block, blocked) = tokio::sync::oneshot::channel();
    let hog = tokio::spawn(async move {
        block.send(()).unwrap();
        released.recv_timeout(Duration::from_secs(20))
    });
    blocked.await.unwrap();
    node.uncopied(1).await;
    release.send(()).unwrap();
    assert_eq!((hog.await.unwrap(), node.loads()), (Ok(()), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lane_that_falls_silent_is_left_even_if_every_caller_gives_up_early() {
    let server = Server::start();
    let proxy = Proxy::start(server.port(), 0);
    let node = Node::ready(on(proxy.url())).await;
    open_lane(&node, &server).await;

    proxy.lose(LANE);
    let read = async || tokio::time::timeout(Duration::from_millis(100), node.uncopied(1)).await;
    read().await.expect_err("the lane is silent");
    eventually("a read is answered", async || read().await.is_ok()).await;
    assert_eq!(node.loads(), 1);
}

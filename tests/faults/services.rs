//! Proxies and hosted services that look like one server and are not.

use std::collections::HashMap;
use std::time::Duration;

use stampede::stats::RedisState;
use stampede::{CacheBuilder, cached};
use test_support::{Cluster, Server, Twemproxy, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Node, blocking, on};

const KEYS: u64 = 20;

async fn connected(builder: &CacheBuilder) -> Node {
    let node = Node::new(builder.clone());
    // Without pub/sub this is an error, though Redis is in use.
    let _ = node.cache.ready().await;
    node
}

/// A value that depends on another. Were it to outlive that one, the other would not load.
#[cached(ttl = "1h", cache = node.cache, skip(node))]
async fn outer(node: &Node, key: u64) -> u64 {
    node.slow(key, 0).await + 1
}

async fn loads_for_all(node: &Node) -> u64 {
    let before = node.loads();
    for key in 0..KEYS {
        assert_eq!(outer(node, key).await, 2 * key + 1);
    }
    node.loads() - before
}

/// Values and locks are shared, and each kind of invalidation reaches both Redis and a peer's copies.
/// Returns the state that the caches end in.
async fn assert_shares_and_invalidates(builder: CacheBuilder) -> RedisState {
    let (writer, peer) = (connected(&builder).await, connected(&builder).await);
    tokio::join!(writer.stampede(99, 20, 200), peer.stampede(99, 20, 200));
    assert_eq!(writer.loads() + peer.loads(), 1);
    assert_eq!(loads_for_all(&writer).await, KEYS);

    // `tier = "redis"` has its own way to read.
    let before = writer.loads() + peer.loads();
    for node in [&writer, &peer] {
        for key in 0..KEYS {
            node.uncopied(key).await;
        }
    }
    assert_eq!(writer.loads() + peer.loads(), before + KEYS);

    for kind in ["tag", "entries", "clear"] {
        let peer = connected(&builder).await;
        assert_eq!(loads_for_all(&peer).await, 0, "{kind}");
        let invalidate = async || match kind {
            "tag" => writer.cache.invalidate_tag("all").await,
            "entries" => stampede::invalidate_all((0..KEYS).map(|key| writer.entry(key))).await,
            _ => writer.cache.clear().await,
        };

        invalidate().await.unwrap();
        let mut loads = 0;
        eventually(kind, async || {
            loads += loads_for_all(&peer).await;
            loads == KEYS
        })
        .await;

        // A process that starts afterwards has only Redis to go by.
        invalidate().await.unwrap();
        assert_eq!(
            loads_for_all(&connected(&builder).await).await,
            KEYS,
            "{kind}"
        );
    }
    assert_eq!(writer.state(), peer.state());
    writer.state()
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_proxy_that_routes_a_script_by_its_first_key_no_invalidated_value_is_served() {
    let proxy = blocking(Twemproxy::start);
    let state = assert_shares_and_invalidates(on(proxy.url())).await;
    assert!(matches!(state, RedisState::NoPubSub(_)), "{state:?}");
    assert!(proxy.servers.iter().all(|it| it.calls("hset") > 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_url_works_for_a_service_that_refuses_keys_of_several_slots() {
    let server = blocking(|| Cluster::of_one_node(""));
    let refusal = server.try_query::<()>("MGET a b").unwrap_err();
    assert_eq!(refusal.code(), Some("CROSSSLOT"));
    server.command("ACL SETUSER default -cluster");
    let state = assert_shares_and_invalidates(on(server.url())).await;
    assert_eq!(state, RedisState::Connected);
}

/// As on ElastiCache Serverless. The server knows `PUBLISH` only by another name, which a relay
/// puts into commands and not into scripts.
#[tokio::test(flavor = "multi_thread")]
async fn invalidations_are_published_where_a_script_may_not_publish() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = listener.local_addr().unwrap();
    let server = blocking(|| {
        Cluster::of_one_node(&format!(
            "rename-command PUBLISH RENAMED\ncluster-announce-ip 127.0.0.1\ncluster-announce-port {}",
            relay.port()
        ))
    });
    let port = server.port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(rename_publish(client, port));
        }
    });

    let url = format!("redis://{relay}");
    for (namespace, builder) in [("a", on(&url)), ("b", on("").redis_cluster([&url]))] {
        let mut listener = server.connect();
        let mut listener = listener.as_pubsub();
        listener.subscribe(format!("{namespace}:events")).unwrap();
        listener
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();

        let state = assert_shares_and_invalidates(builder.namespace(namespace)).await;
        assert_eq!(state, RedisState::Connected);
        // The heartbeat alone would also have brought the invalidations, but later.
        let is_drop = |message: redis::Msg| message.get_payload_bytes().starts_with(b"drop");
        blocking(|| while !is_drop(listener.get_message().unwrap()) {});
    }
}

async fn rename_publish(mut client: TcpStream, port: u16) -> std::io::Result<()> {
    const NAME: &[u8] = b"\r\nPUBLISH\r\n";
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let rename = async {
        let mut buffer = vec![0; 1 << 20];
        while let length @ 1.. = requests.read(&mut buffer).await? {
            let bytes = &mut buffer[..length];
            while let Some(at) = bytes.windows(NAME.len()).position(|it| it == NAME) {
                bytes[at..][..NAME.len()].copy_from_slice(b"\r\nRENAMED\r\n");
            }
            to_server.write_all(bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = rename => ended,
        ended = tokio::io::copy(&mut replies, &mut to_client) => ended.map(drop),
    }
}

/// ElastiCache Serverless allows 3,999.
#[tokio::test(flavor = "multi_thread")]
async fn a_value_with_thousands_of_dependencies_needs_no_request_with_as_many_arguments() {
    #[cached(ttl = "1h", batch(id in ids), cache = node.cache, skip(node), tier = "memory")]
    async fn rows(node: &Node, ids: Vec<u32>) -> HashMap<u32, u32> {
        ids.into_iter().map(|id| (id, id)).collect()
    }
    #[cached(ttl = "1h", cache = node.cache, skip(node))]
    async fn report(node: &Node) -> usize {
        node.uncopied(fastrand::u64(..1 << 40)).await;
        rows(node, (0..4500).collect()).await.len()
    }

    let server = Server::with("slowlog-log-slower-than 0\nslowlog-max-len 100000");
    let (first, second) = (
        Node::ready(on(server.url())).await,
        Node::ready(on(server.url())).await,
    );
    assert_eq!((report(&first).await, report(&second).await), (4500, 4500));
    assert_eq!(second.loads(), 0);
    // The slow log shows 31 arguments, and then how many more there were.
    let log = format!("{:?}", server.query::<redis::Value>("SLOWLOG GET 100000"));
    let counts = log
        .split("... (")
        .filter_map(|it| it.split_once(" more arguments")?.0.parse().ok());
    assert!((900..3968).contains(&counts.max().unwrap_or(0)));
}

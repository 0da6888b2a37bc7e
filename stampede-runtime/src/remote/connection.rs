//! Reaching one server, a cluster or a sentinel's primary, behind one way to send a command.

use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::{ConnectionLike, MultiplexedConnection, PubSub};
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, Cmd, RedisResult, Value};

use super::session::MAX_REQUESTS;

pub(crate) enum Topology {
    One(Client),
    /// With its seed nodes, any of which can carry the subscription.
    #[cfg(feature = "cluster")]
    Cluster(Box<redis::cluster::ClusterClient>, Vec<Client>),
    #[cfg(feature = "sentinel")]
    Sentinel(super::sentinel::Sentinels),
}

#[derive(Clone)]
pub(super) enum Connection {
    One(MultiplexedConnection),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

impl Topology {
    /// The primary, or a cluster's seeds. Sentinels have `limit` to answer.
    #[cfg_attr(not(feature = "sentinel"), expect(unused_variables))]
    pub(super) async fn servers(&self, limit: Duration) -> RedisResult<Vec<Client>> {
        match self {
            Self::One(client) => Ok(vec![client.clone()]),
            #[cfg(feature = "cluster")]
            Self::Cluster(_, seeds) => Ok(seeds.clone()),
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => Ok(vec![sentinels.primary(limit).await?]),
        }
    }

    pub(super) async fn connect(&self, servers: &[Client]) -> RedisResult<Connection> {
        #[cfg(feature = "cluster")]
        if let Self::Cluster(cluster, _) = self {
            return cluster
                .get_async_connection()
                .await
                .map(Connection::Cluster);
        }
        connect(&servers[0]).await.map(Connection::One)
    }

    /// Whether the sentinels now name another primary. The old one may go on answering.
    #[cfg_attr(not(feature = "sentinel"), expect(unused_variables))]
    pub(super) async fn has_moved(&self, servers: &[Client], limit: Duration) -> bool {
        #[cfg(feature = "sentinel")]
        if let Self::Sentinel(sentinels) = self {
            return sentinels.name_another_than(&servers[0], limit).await;
        }
        false
    }
}

impl Connection {
    /// `None` on a cluster, where one command cannot name keys of several slots.
    pub fn single(&self) -> Option<&MultiplexedConnection> {
        match self {
            Self::One(connection) => Some(connection),
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => None,
        }
    }

    pub async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        match self.clone() {
            Self::One(mut connection) => connection.req_packed_command(command).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(mut connection) => connection.req_packed_command(command).await,
        }?
        .extract_error()
    }
}

/// The client's own time limits are off, since the session has one over all that a request does.
pub(super) async fn connect(server: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(2 * MAX_REQUESTS);
    server
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

/// Subscribes on whichever server is first to accept.
pub(super) async fn subscribe(servers: &[Client], channel: &str) -> RedisResult<PubSub> {
    let attempts = servers.iter().map(|server| {
        Box::pin(async move {
            let mut subscription = server.get_async_pubsub().await?;
            subscription.subscribe(channel).await?;
            Ok(subscription)
        })
    });
    select_ok(attempts)
        .await
        .map(|(subscription, _)| subscription)
}

pub(super) fn tcp() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// Retries are short and many: they are for redirections, and the session's limit ends them.
#[cfg(feature = "cluster")]
pub(super) fn cluster_client(seeds: &[Client]) -> redis::cluster::ClusterClientBuilder {
    redis::cluster::ClusterClient::builder(
        seeds.iter().map(|seed| seed.get_connection_info().clone()),
    )
    .tcp_settings(tcp())
    .connection_timeout(Duration::from_millis(700))
    .retries(16)
    .min_retry_wait(2)
    .max_retry_wait(20)
}

//! Asking the sentinels where the primary is.
//!
//! The client's own support asks them one by one, and only when it connects. Here all are asked at
//! once, so that a frozen one delays nothing, and again at each heartbeat.

use std::sync::Mutex;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{Client, ConnectionAddr, ConnectionInfo, ErrorKind, RedisConnectionInfo, RedisResult};

use super::connection;
use crate::sync::locked;

pub(crate) struct Sentinels {
    sentinels: Vec<Sentinel>,
    master_name: String,
    /// How to reach the primary, but for its host and port.
    primary: Box<ConnectionInfo>,
}

struct Sentinel {
    info: ConnectionInfo,
    idle: Mutex<Option<MultiplexedConnection>>,
}

impl Sentinels {
    pub(super) fn new(
        clients: &[Client],
        master_name: &str,
        login: Option<(Option<String>, String)>,
    ) -> Self {
        let mut primary = clients[0].get_connection_info().clone();
        if let Some((user, password)) = login {
            let redis = RedisConnectionInfo::default()
                .set_db(primary.redis_settings().db())
                .set_password(password)
                .set_skip_set_lib_name();
            primary = primary.set_redis_settings(
                user.into_iter()
                    .fold(redis, RedisConnectionInfo::set_username),
            );
        }
        let sentinel = |client: &Client| {
            let info = client.get_connection_info().clone();
            // A sentinel has no databases.
            let redis = info.redis_settings().clone().set_db(0);
            Sentinel {
                info: info.set_redis_settings(redis),
                idle: Mutex::default(),
            }
        };
        Self {
            sentinels: clients.iter().map(sentinel).collect(),
            master_name: master_name.to_owned(),
            primary: Box::new(primary),
        }
    }

    pub(super) async fn primary(&self) -> RedisResult<Client> {
        let questions = self
            .sentinels
            .iter()
            .map(|sentinel| Box::pin(sentinel.ask(&self.master_name)));
        let ((new_host, new_port), _) = select_ok(questions).await?;
        let mut address = self.primary.addr().clone();
        match &mut address {
            ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (new_host, new_port),
            other => *other = ConnectionAddr::Tcp(new_host, new_port),
        }
        Client::open(self.primary.clone().set_addr(address))
    }

    pub(super) async fn name_another_than(&self, current: &Client) -> bool {
        let address = |client: &Client| client.get_connection_info().addr().to_string();
        self.primary()
            .await
            .is_ok_and(|primary| address(&primary) != address(current))
    }
}

impl Sentinel {
    async fn ask(&self, master_name: &str) -> RedisResult<(String, u16)> {
        // Put back only after an answer, so that a connection that failed or hangs is dropped.
        let idle = locked(self.idle.lock()).take();
        let mut connection = match idle {
            Some(connection) => connection,
            None => connection::connect(&Client::open(self.info.clone())?).await?,
        };
        let mut question = redis::cmd("SENTINEL");
        let answer: Option<_> = question
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(master_name)
            .query_async(&mut connection)
            .await?;
        *locked(self.idle.lock()) = Some(connection);
        answer.ok_or_else(|| {
            (
                ErrorKind::InvalidClientConfig,
                "the sentinels know no master of that name",
            )
                .into()
        })
    }
}

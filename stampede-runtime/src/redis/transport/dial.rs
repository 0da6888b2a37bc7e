//! From an address to a stream.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

use super::credentials::{Credentials, Login, Renewals};
use super::silence::{Monitor, Monitored};
use crate::base::sync::locked;

/// How long DNS is waited for if it has answered before.
const DNS_WAIT: Duration = Duration::from_millis(200);

/// Shorter than the idle limits of common load balancers and NAT gateways.
const KEEPALIVE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum ServerAddress {
    Tcp(String, u16),
    #[cfg(unix)]
    Unix(std::path::PathBuf),
}

impl ServerAddress {
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp(host, _) => Some(host),
            #[cfg(unix)]
            Self::Unix(_) => None,
        }
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            #[cfg(unix)]
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// All that it takes to use a server, but for its address.
pub(super) struct Dialer {
    pub login: Login,
    pub database: i64,
    pub addresses: Addresses,
    #[cfg(feature = "tls")]
    pub tls: Option<super::tls::Tls>,
}

/// The last answer of DNS for each server.
#[derive(Clone, Default)]
pub(super) struct Addresses(Arc<Mutex<HashMap<ServerAddress, Vec<SocketAddr>>>>);

impl Dialer {
    /// A stream, what to log in with, and what replaces that later. The error is the cause.
    pub async fn dial(
        &self,
        monitor: &Arc<Monitor>,
    ) -> Result<(Monitored, Option<Credentials>, Renewals), String> {
        let login = monitor.step(self.login.current()).await;
        let login = login.map_err(|error| format!("`credentials`: {error}"))?;
        let renewals = self.login.renewals();
        let stream = self
            .connect(&monitor.address, monitor.timeouts.connection)
            .await;
        let stream = monitor.step(async { stream }).await?;
        #[cfg(feature = "tls")]
        let stream = match (&self.tls, monitor.address.host()) {
            (Some(tls), Some(host)) => {
                let encrypted = monitor.step(tls.connect(host, stream)).await;
                encrypted.map_err(|error| format!("TLS: {error}"))?
            }
            _ => stream,
        };
        Ok((monitor.wrap(stream), login, renewals))
    }

    async fn connect(
        &self,
        address: &ServerAddress,
        limit: Duration,
    ) -> io::Result<Box<dyn Stream>> {
        #[cfg(stampede_simulation)]
        if let ServerAddress::Tcp(host, port) = address {
            let connect = crate::base::simulation::environment().connect;
            return Ok(Box::new(within(limit, connect(host.clone(), *port)).await?));
        }
        match address {
            ServerAddress::Tcp(host, port) => {
                let name = (host.clone(), *port);
                let lookup = async { Ok(lookup_host(name).await?.collect()) };
                let found = self.addresses.resolve(address, limit, lookup).await?;
                let stream = connect_to_any(found.into_iter(), limit).await?;
                stream.set_nodelay(true)?;
                SockRef::from(&stream)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                Ok(Box::new(stream))
            }
            #[cfg(unix)]
            ServerAddress::Unix(path) => Ok(Box::new(
                within(limit, tokio::net::UnixStream::connect(path)).await?,
            )),
        }
    }
}

impl Addresses {
    /// If `lookup` is late or fails, the last answer serves. A late one is kept for the next attempt.
    async fn resolve(
        &self,
        server: &ServerAddress,
        limit: Duration,
        lookup: impl Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    ) -> io::Result<Vec<SocketAddr>> {
        let known = locked(self.0.lock()).get(server).cloned();
        let (addresses, server) = (self.clone(), server.clone());
        let answer = tokio::spawn(async move {
            let found = lookup.await?;
            locked(addresses.0.lock()).insert(server, found.clone());
            Ok(found)
        });
        let limit = known.as_ref().map_or(limit, |_| DNS_WAIT);
        let answer = within(limit, async { answer.await? }).await;
        answer.or_else(|error| known.ok_or_else(|| io::Error::other(format!("DNS: {error}"))))
    }
}

/// Each address has its own `limit`, so that one whose packets are dropped does not hide the next.
async fn connect_to_any(
    addresses: impl Iterator<Item = SocketAddr>,
    limit: Duration,
) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the host has no address"));
    for address in addresses {
        result = within(limit, TcpStream::connect(address)).await;
        if result.is_ok() {
            break;
        }
    }
    result
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::other(format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, step).await.map_err(late)?
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_late_answer_of_dns_is_used_and_a_known_address_serves_meanwhile() {
        let (addresses, server) = (Addresses::default(), ServerAddress::Tcp("redis".into(), 1));
        let resolve = async |port: u16| {
            let lookup = async move {
                tokio::time::sleep(Duration::from_millis(2500)).await;
                Ok(vec![([127, 0, 0, 1], port).into()])
            };
            let found = addresses
                .resolve(&server, Duration::from_secs(2), lookup)
                .await;
            tokio::time::sleep(Duration::from_secs(3)).await;
            found.ok().map(|found| found[0].port())
        };
        assert_eq!(
            [resolve(1).await, resolve(2).await, resolve(3).await],
            [None, Some(1), Some(2)]
        );
    }

    #[tokio::test]
    async fn an_address_that_does_not_answer_is_passed_over() {
        let limit = Duration::from_millis(200);
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (full, open) = (
            socket.listen(1).unwrap(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let [full, open] = [&full, &open].map(|it| it.local_addr().unwrap());
        // Linux drops the connections that a listener's backlog has no room for.
        let mut queued = Vec::new();
        while let Ok(stream) = connect_to_any([full].into_iter(), limit).await {
            queued.push(stream);
        }
        let stream = connect_to_any([full, open].into_iter(), limit).await;
        assert_eq!(stream.unwrap().peer_addr().unwrap(), open);
    }
}

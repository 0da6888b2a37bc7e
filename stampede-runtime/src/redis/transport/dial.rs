//! From an address to a stream that is logged in.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};

use super::credentials::{Login, without_arguments};
use super::request::Request;
use super::resp::{self, Parser};

/// Shorter than the idle limits of common load balancers and NAT gateways.
const KEEPALIVE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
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
    #[cfg(feature = "tls")]
    pub tls: Option<super::tls::Tls>,
}

impl Dialer {
    /// Each step has `limit`, and calls `progress` when it is done.
    pub async fn dial(
        &self,
        address: &ServerAddress,
        limit: Duration,
        progress: impl Fn(),
    ) -> io::Result<Box<dyn Stream>> {
        let login = tokio::time::timeout(limit, self.login.request()).await;
        let login = login
            .unwrap_or_else(|_| Err(format!("no answer within {limit:?}")))
            .map_err(|error| io::Error::other(format!("`credentials`: {error}")))?;

        let mut stream = connect(address, limit).await?;
        progress();
        #[cfg(feature = "tls")]
        if let (Some(tls), Some(host)) = (&self.tls, address.host()) {
            let encrypted = within(limit, tls.connect(host, stream)).await;
            stream = encrypted.map_err(|error| io::Error::other(format!("TLS: {error}")))?;
            progress();
        }
        // Nothing else is sent before these succeed: it would run as another user, or in database 0.
        let select = (self.database != 0).then(|| Request::keyless("SELECT").arg(self.database));
        let requests: Vec<_> = login.into_iter().chain(select).collect();
        if !requests.is_empty() {
            within(limit, self.log_in(&mut stream, &requests)).await?;
            progress();
        }
        Ok(stream)
    }

    async fn log_in(&self, stream: &mut Box<dyn Stream>, requests: &[Request]) -> io::Result<()> {
        let (mut out, mut parser) = (Vec::new(), Parser::default());
        for request in requests {
            resp::encode(&mut out, request, false);
        }
        stream.write_all(&out).await?;
        stream.flush().await?;
        let mut unanswered = requests.len();
        while unanswered > 0 {
            match parser.next()? {
                Some(Ok(_)) => unanswered -= 1,
                Some(Err(error)) => {
                    self.login.rejected();
                    let error = error.to_string();
                    let error = without_arguments(&error);
                    return Err(io::Error::other(format!(
                        "authentication or SELECT failed: {error}"
                    )));
                }
                None if stream.read_buf(parser.buffer()).await? == 0 => {
                    return Err(closed_by_server());
                }
                None => {}
            }
        }
        Ok(())
    }
}

async fn connect(address: &ServerAddress, limit: Duration) -> io::Result<Box<dyn Stream>> {
    #[cfg(stampede_simulation)]
    if let ServerAddress::Tcp(host, port) = address {
        let connect = crate::base::simulation::environment().connect;
        return Ok(Box::new(within(limit, connect(host.clone(), *port)).await?));
    }
    match address {
        ServerAddress::Tcp(host, port) => {
            let stream = connect_to_any(
                within(limit, lookup_host((host.as_str(), *port))).await?,
                limit,
            )
            .await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
            Ok(Box::new(stream))
        }
        #[cfg(unix)]
        ServerAddress::Unix(path) => Ok(Box::new(
            within(limit, tokio::net::UnixStream::connect(path)).await?,
        )),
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

pub(super) fn closed_by_server() -> io::Error {
    io::Error::other("the server closed the connection")
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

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

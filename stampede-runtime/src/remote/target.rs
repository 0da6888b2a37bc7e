//! Which Redis to use: the builder's part.
//!
//! No error here quotes a URL, since it may hold a password.

use redis::Client;

use super::Topology;
use crate::{CacheBuilder, Error};

#[derive(Clone, Default)]
pub(crate) struct Target {
    servers: Option<Servers>,
    #[cfg(feature = "sentinel")]
    primary_login: Option<(Option<String>, String)>,
    #[cfg(feature = "tls")]
    certificates: Option<redis::TlsCertificates>,
}

#[derive(Clone)]
enum Servers {
    One(String),
    #[cfg(feature = "cluster")]
    Cluster(Vec<String>),
    #[cfg(feature = "sentinel")]
    Sentinel(Vec<String>, String),
}

impl CacheBuilder {
    /// Shares values through one Redis or Valkey server.
    ///
    /// The URL is `redis://[user:password@]host[:port][/db]`, the same with `rediss://` for TLS,
    /// or `unix:///path[?user=..&pass=..&db=..]`. A bare `host:port` or path will do too.
    pub fn redis(mut self, url: impl AsRef<str>) -> Self {
        self.target.servers = Some(Servers::One(url.as_ref().to_owned()));
        self
    }

    /// Shares values through a Redis Cluster, given the URLs of some of its nodes.
    #[cfg(feature = "cluster")]
    pub fn redis_cluster(mut self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.target.servers = Some(Servers::Cluster(owned(urls)));
        self
    }

    /// Shares values through the primary that these sentinels watch as `master_name`.
    ///
    /// The primary is reached with the URLs' scheme, database and login.
    #[cfg(feature = "sentinel")]
    pub fn redis_sentinel(
        mut self,
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        master_name: impl AsRef<str>,
    ) -> Self {
        self.target.servers = Some(Servers::Sentinel(
            owned(urls),
            master_name.as_ref().trim().to_owned(),
        ));
        self
    }

    /// The login for the primary, where it is not that of the sentinels.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_primary_login(mut self, user: Option<&str>, password: &str) -> Self {
        self.target.primary_login = Some((user.map(str::to_owned), password.to_owned()));
        self
    }

    /// Trusts this certificate authority, given as PEM, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.target.certificates().root_cert = Some(pem.into());
        self
    }

    /// Presents this certificate to servers that ask for one. Both parts are PEM.
    #[cfg(feature = "tls")]
    pub fn tls_client(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let client = redis::ClientTlsConfig {
            client_cert: certificate.into(),
            client_key: key.into(),
        };
        self.target.certificates().client_tls = Some(client);
        self
    }
}

impl Target {
    pub fn is_set(&self) -> bool {
        self.servers.is_some()
    }

    pub fn resolve(&self) -> Result<Option<Topology>, Error> {
        let Some(servers) = &self.servers else {
            return Ok(None);
        };
        Ok(Some(match servers {
            Servers::One(url) => Topology::One(self.client("redis", url)?),
            #[cfg(feature = "cluster")]
            Servers::Cluster(urls) => {
                let seeds = self.clients("redis_cluster", urls)?;
                let cluster = super::connection::cluster_client(&seeds);
                #[cfg(feature = "tls")]
                let cluster = self
                    .certificates
                    .clone()
                    .into_iter()
                    .fold(cluster, |cluster, tls| cluster.certs(tls));
                let cluster = cluster
                    .build()
                    .map_err(|error| Error::config(format_args!("`redis_cluster`: {error}")))?;
                Topology::Cluster(Box::new(cluster), seeds)
            }
            #[cfg(feature = "sentinel")]
            Servers::Sentinel(urls, master_name) => {
                if master_name.is_empty() {
                    return Err(Error::config(
                        "`redis_sentinel` needs the name of the master",
                    ));
                }
                let sentinels = self.clients("redis_sentinel", urls)?;
                Topology::Sentinel(super::sentinel::Sentinels::new(
                    &sentinels,
                    master_name,
                    self.primary_login.clone(),
                ))
            }
        }))
    }

    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    fn clients(&self, setting: &str, urls: &[String]) -> Result<Vec<Client>, Error> {
        if urls.is_empty() {
            return Err(Error::config(format_args!(
                "`{setting}` needs at least one URL"
            )));
        }
        urls.iter().map(|url| self.client(setting, url)).collect()
    }

    fn client(&self, setting: &str, url: &str) -> Result<Client, Error> {
        let info = super::url::parse(url)
            .map_err(|problem| Error::config(format_args!("`{setting}`: the URL {problem}")))?;
        #[cfg(feature = "tls")]
        {
            let encrypted = matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. });
            if encrypted {
                // This fails only if the program has chosen a provider, which then stands.
                let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            }
            if let Some(certificates) = &self.certificates {
                let is_pem = |pem: &Vec<u8>| pem.windows(10).any(|start| start == b"-----BEGIN");
                return match certificates {
                    _ if !encrypted => Err(format!(
                        "`{setting}`: with a TLS certificate, the URL must start with rediss://"
                    )),
                    _ if !certificates.root_cert.iter().all(is_pem) => {
                        Err("`tls_ca` takes the PEM text of a certificate, not its path".to_owned())
                    }
                    _ => Client::build_with_tls(info, certificates.clone())
                        .map_err(|error| format!("`tls_ca` or `tls_client` is not valid: {error}")),
                }
                .map_err(Error::config);
            }
        }
        Client::open(info).map_err(Error::config)
    }

    #[cfg(feature = "tls")]
    fn certificates(&mut self) -> &mut redis::TlsCertificates {
        self.certificates.get_or_insert(redis::TlsCertificates {
            client_tls: None,
            root_cert: None,
        })
    }
}

#[cfg(any(feature = "cluster", feature = "sentinel"))]
fn owned(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    urls.into_iter()
        .map(|url| url.as_ref().to_owned())
        .collect()
}

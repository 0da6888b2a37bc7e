//! The builder's settings for reaching Redis.

use std::fmt::Display;
use std::sync::Arc;

use super::builder::CacheBuilder;
use crate::redis::transport::{CredentialSource, Credentials, Servers};

impl CacheBuilder {
    /// Shares values through one Redis or Valkey server, or a service or proxy behind one address.
    ///
    /// The URL is `redis://[user:password@]host[:port][/db]`, the same with `rediss://` for TLS,
    /// or `unix:///path`. The parameters `db`, `user`, `password` and `ssl` may follow a `?`. A bare
    /// `host:port` or path will do too, and so will Azure's `host:6380,password=..,ssl=True`.
    /// With `#insecure` at its end, the server's certificate is not checked.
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
    /// The primary is reached with the first URL's scheme, database and login.
    #[cfg(feature = "sentinel")]
    pub fn redis_sentinel(
        mut self,
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        master_name: impl AsRef<str>,
    ) -> Self {
        let master_name = master_name.as_ref().trim().to_owned();
        self.target.servers = Some(Servers::Sentinel(owned(urls), master_name));
        self
    }

    /// The login for the primary, where it is not that of the sentinels.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_primary_login(mut self, user: Option<&str>, password: &str) -> Self {
        self.target.primary_login = Some(Credentials::new(user, password));
        self
    }

    /// The user, as if it stood in each URL.
    pub fn redis_user(mut self, user: impl AsRef<str>) -> Self {
        self.target.user = Some(user.as_ref().trim().to_owned());
        self
    }

    /// The password, as if it stood in each URL. It needs no escapes.
    pub fn redis_password(mut self, password: impl Into<String>) -> Self {
        self.target.password = Some(password.into());
        self
    }

    /// Logs in with what `source` returns, in place of the URL's login: for tokens that expire, as
    /// those of AWS IAM and Microsoft Entra do. Sentinels keep the logins of their URLs.
    ///
    /// The source is asked at the first connection, when two thirds of a token's life have passed,
    /// and after Redis has refused one. Open connections then log in again, without a break. If the
    /// source fails, the last token is used while it lasts. The source runs on the cache's own
    /// thread, so it must not block.
    ///
    /// ```
    /// use std::time::Duration;
    /// use stampede::{Cache, Credentials};
    ///
    /// # async fn sign_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let builder = Cache::builder().credentials(|| async {
    ///     let credentials = Credentials::new(Some("shop"), sign_token().await?);
    ///     Ok::<_, std::io::Error>(credentials.expires_in(Duration::from_secs(15 * 60)))
    /// });
    /// ```
    pub fn credentials<F, E>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Display,
    {
        let source: CredentialSource = Arc::new(move || {
            let answer = source();
            Box::pin(async move { answer.await.map_err(|error| error.to_string()) })
        });
        self.target.credentials = Some(source);
        self
    }

    /// Trusts this certificate authority, given as PEM, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.target.certificates.authority = Some(pem.into());
        self
    }

    /// Presents this certificate to servers that ask for one. Both parts are PEM.
    #[cfg(feature = "tls")]
    pub fn tls_client(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.target.certificates.client = Some((certificate.into(), key.into()));
        self
    }
}

#[cfg(any(feature = "cluster", feature = "sentinel"))]
fn owned(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    urls.into_iter()
        .map(|url| url.as_ref().to_owned())
        .collect()
}

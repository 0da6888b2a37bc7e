//! The builder's settings for reaching Redis, and their validation. It does no I/O.

use std::sync::Arc;

use super::cluster::Seeds;
use super::credentials::{CredentialSource, Credentials, Login};
use super::dial::Dialer;
use super::sentinel::Sentinels;
use super::topology::{Discovery, Topology};
use super::url::{self, Access, Url};
use crate::model::error::Error;

#[derive(Clone, Default)]
pub(crate) struct Target {
    pub servers: Option<Servers>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub primary_login: Option<Credentials>,
    pub credentials: Option<CredentialSource>,
    #[cfg(feature = "tls")]
    pub certificates: super::tls::Certificates,
}

#[derive(Clone)]
pub(crate) enum Servers {
    One(String),
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Cluster(Vec<String>),
    /// The sentinels, and the name of the master.
    #[cfg_attr(not(feature = "sentinel"), expect(dead_code))]
    Sentinel(Vec<String>, String),
}

impl Target {
    pub fn is_set(&self) -> bool {
        self.servers.is_some()
    }

    pub fn resolve(&self) -> Result<Option<Topology>, Error> {
        if self.primary_login.is_some() && !matches!(self.servers, Some(Servers::Sentinel(..))) {
            return Err(Error::config(
                "`sentinel_primary_login` (the setting `sentinel_primary_password`) needs `redis_sentinel`",
            ));
        }
        let Some(servers) = &self.servers else {
            return Ok(None);
        };
        let (setting, urls) = match servers {
            Servers::One(url) => ("redis", std::slice::from_ref(url)),
            Servers::Cluster(urls) => ("redis_cluster", &urls[..]),
            Servers::Sentinel(urls, _) => ("redis_sentinel", &urls[..]),
        };
        match self.topology(servers, urls) {
            Ok(topology) => Ok(Some(topology)),
            Err(problem) => Err(Error::config(format_args!("`{setting}`: {problem}"))),
        }
    }

    fn topology(&self, servers: &Servers, urls: &[String]) -> Result<Topology, String> {
        let parse = |url: &String| {
            url::parse(url, self.user.clone(), self.password.clone())
                .map_err(|problem| format!("the URL {problem}"))
        };
        let urls: Vec<Url> = urls.iter().map(parse).collect::<Result<_, _>>()?;
        let first = urls.first().ok_or("at least one URL is needed")?;
        if let Some(ignored) = urls
            .iter()
            .map(|url| &url.ignored)
            .find(|it| !it.is_empty())
        {
            tracing::warn!(target: "stampede", "the Redis URL has parameters for another client, which have no effect: {}", ignored.join(", "));
        }
        let mut access = first.access.clone();
        let mut seeds = Vec::new();
        let discovery = match servers {
            Servers::One(_) => Discovery::Fixed(first.address.clone()),
            Servers::Cluster(_) => {
                if urls.iter().any(|url| url.access != access) {
                    return Err("the URLs must have the same scheme, login and database".into());
                }
                let hosts = urls.iter().map(|url| url.address.host());
                seeds = hosts
                    .collect::<Option<_>>()
                    .ok_or("a cluster cannot be reached by a Unix socket")?;
                let addresses = urls.iter().map(|url| url.address.clone());
                Discovery::Cluster(Seeds::new(addresses.collect()))
            }
            Servers::Sentinel(_, name) if name.is_empty() => {
                return Err("the name of the master is empty".into());
            }
            Servers::Sentinel(_, name) => {
                access.login = self.primary_login.clone().or(access.login);
                seeds.extend(urls.iter().filter_map(|url| url.address.host()));
                let mut sentinels = Sentinels::new(name);
                for Url {
                    address, access, ..
                } in &urls
                {
                    // A sentinel has no databases.
                    let access = Access {
                        database: 0,
                        ..access.clone()
                    };
                    sentinels.add(address.clone(), self.dialer(access, None, &[])?);
                }
                Discovery::Sentinel(sentinels)
            }
        };
        let dialer = self.dialer(access, self.credentials.clone(), &seeds)?;
        Ok(Topology { dialer, discovery })
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    fn dialer(
        &self,
        access: Access,
        credentials: Option<CredentialSource>,
        seeds: &[&str],
    ) -> Result<Arc<Dialer>, String> {
        #[cfg(feature = "tls")]
        let tls = match &self.certificates {
            given if access.insecure && given.authority.is_some() => {
                return Err("under `#insecure`, `tls_ca` would have no effect".into());
            }
            given if access.tls => Some(super::tls::Tls::new(given, !access.insecure, seeds)?),
            given if *given == Default::default() => None,
            _ => return Err("with a TLS certificate, the URL must start with rediss://".into()),
        };
        Ok(Arc::new(Dialer {
            login: credentials.map_or(Login::Fixed(access.login), Login::renewed),
            database: access.database,
            addresses: Default::default(),
            #[cfg(feature = "tls")]
            tls,
        }))
    }
}

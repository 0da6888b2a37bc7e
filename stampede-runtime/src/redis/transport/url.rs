//! Reading a URL as people type it. No error quotes one, since it may hold a password.

use redis::{ConnectionAddr, IntoConnectionInfo};

use super::credentials::Credentials;
use super::dial::ServerAddress;
use crate::model::names::unquoted;

const FORM: &str =
    "is not of the form redis://[user:password@]host[:port][/db], with a number for port and db";

/// To ignore a parameter with one of these in its name could mean the wrong login or database, or no TLS.
const NOT_IGNORED: [&str; 15] = [
    "user", "pas", "pwd", "auth", "token", "secret", "cred", "login", "database", "scheme",
    "encrypt", "ssl", "tls", "cert", "secure",
];

pub(super) struct Url {
    pub address: ServerAddress,
    pub access: Access,
    /// The names of parameters that are for other clients.
    pub ignored: Vec<String>,
}

/// What a URL says besides its address.
#[derive(Clone, PartialEq)]
pub(super) struct Access {
    pub login: Option<Credentials>,
    pub database: i64,
    pub tls: bool,
    /// The server's certificate is not checked.
    pub insecure: bool,
}

/// The settings that a URL has given so far. Each may come in several places, which must agree.
#[derive(Default)]
struct UrlSettings {
    user: Option<String>,
    password: Option<String>,
    database: Option<i64>,
    tls: Option<bool>,
    insecure: Option<bool>,
    ignored: Vec<String>,
}

/// The error completes the sentence "the URL ..".
pub(super) fn parse(
    typed: &str,
    user: Option<String>,
    password: Option<String>,
) -> Result<Url, String> {
    // Quotes come along from `.env` files and shells.
    let typed = unquoted(typed);
    let mut settings = UrlSettings::default();
    let address = match typed.split_once("://") {
        _ if typed.is_empty() => return Err("is empty".into()),
        Some((scheme, rest)) => match &*scheme.to_ascii_lowercase() {
            "unix" | "redis+unix" | "valkey+unix" => settings.read_url("unix", rest)?,
            "redis" | "valkey" => settings.read_tcp(rest)?,
            "rediss" | "valkeys" => {
                settings.tls = Some(true);
                settings.read_tcp(rest)?
            }
            _ => return Err("must start with redis://, rediss:// or unix://".into()),
        },
        None if typed.starts_with('/') || typed.starts_with("unix:") => {
            settings.read_url("unix", typed.trim_start_matches("unix:"))?
        }
        None => match typed.split_once(',') {
            Some((server, options)) if options.contains('=') && !server.contains(['?', '@']) => {
                settings.read_connection_string(server, options)?
            }
            _ => settings.read_tcp(typed)?,
        },
    };
    agree("user, with `redis_user`", &mut settings.user, user)?;
    settings
        .password
        .take_if(|it| it.is_empty() && password.is_some());
    agree(
        "password, with `redis_password`",
        &mut settings.password,
        password,
    )?;
    let (ignored, access) = (std::mem::take(&mut settings.ignored), settings.finish()?);
    if access.tls && address.host().is_none() {
        return Err("asks for TLS on a Unix socket".into());
    }
    Ok(Url {
        address,
        access,
        ignored,
    })
}

impl UrlSettings {
    fn read_tcp(&mut self, rest: &str) -> Result<ServerAddress, String> {
        let (login, server) = rest.rsplit_once('@').unwrap_or(("", rest));
        let host = server.split(['/', '?', '#']).next().unwrap_or_default();
        let problem = if login.contains(['/', '?', '#']) {
            "has `/`, `?` or `#` in its password, or `@` after its host: write them as %2F, %3F, %23 and %40, or give the password as `redis_password`"
        } else if host.contains(char::is_whitespace) {
            "has a space in its host or port"
        } else if host.contains(|c: char| !c.is_ascii_alphanumeric() && !".-_:%[],=".contains(c)) {
            "has a character that no host name has: is it an unexpanded variable?"
        } else if host.contains('=') {
            "has options after its host: leave out the scheme, as in host:6380,password=..,ssl=True"
        } else if server.split('?').next().unwrap_or_default().contains(',') {
            "lists several servers: give one per URL, to `redis_cluster` or `redis_sentinel`"
        } else {
            // A `+` in a parameter is part of a password, and not a space as in a web form.
            let address = self.read_url("redis", &rest.replace('+', "%2B"))?;
            if login.ends_with(':') && self.user.is_some() {
                self.password.get_or_insert_default();
            }
            return Ok(address);
        };
        Err(problem.into())
    }

    fn read_url(&mut self, scheme: &str, rest: &str) -> Result<ServerAddress, String> {
        let mut url = redis::parse_redis_url(&format!("{scheme}://{rest}")).ok_or(FORM)?;
        for (name, value) in url.query_pairs() {
            self.read_option(&name, &value)?;
        }
        match url.fragment() {
            None | Some("") => {}
            Some("insecure") => agree("#insecure", &mut self.insecure, Some(true))?,
            Some(_) => return Err("has a `#` that is not `#insecure`: write it as %23, or give the password as `redis_password`".into()),
        }
        url.set_query(None);
        let has_database = scheme == "redis" && !url.path().trim_matches('/').is_empty();
        let info = url.into_connection_info().map_err(|_| FORM)?;
        let given = info.redis_settings();
        agree("user", &mut self.user, given.username().map(Into::into))?;
        agree(
            "password",
            &mut self.password,
            given.password().map(Into::into),
        )?;
        agree("db", &mut self.database, has_database.then(|| given.db()))?;
        match info.addr() {
            ConnectionAddr::Tcp(host, port) => Ok(ServerAddress::Tcp(host.clone(), *port)),
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => Ok(ServerAddress::Unix(path.clone())),
            _ => Err(FORM.into()),
        }
    }

    /// The form of StackExchange.Redis, which Azure's portal shows: `host:6380,password=..,ssl=True`.
    fn read_connection_string(
        &mut self,
        server: &str,
        options: &str,
    ) -> Result<ServerAddress, String> {
        for option in options.split(',').filter(|it| !it.trim().is_empty()) {
            let (name, value) = option.split_once('=').ok_or(
                "lists several servers, or has an option with no `=`: give one server per URL",
            )?;
            self.read_option(name.trim(), value.trim())?;
        }
        match server.trim() {
            host if self.tls == Some(true) && !host.contains(':') => {
                self.read_tcp(&format!("{host}:6380"))
            }
            server => self.read_tcp(server),
        }
    }

    fn read_option(&mut self, name: &str, value: &str) -> Result<(), String> {
        let flag = |yes: &[&str], no: &[&str]| match &*value.to_ascii_lowercase() {
            word if yes.contains(&word) => Ok(Some(true)),
            word if no.contains(&word) => Ok(Some(false)),
            _ => Err(format!(
                "must have `{}` or `{}` for `{name}`",
                yes[0], no[0]
            )),
        };
        match &*name.to_ascii_lowercase() {
            "user" | "username" => agree("user", &mut self.user, Some(value.into())),
            "pass" | "password" => agree("password", &mut self.password, Some(value.into())),
            "db" | "database" | "defaultdatabase" => agree(
                "db",
                &mut self.database,
                Some(value.parse().map_err(|_| FORM)?),
            ),
            "ssl" | "tls" => {
                let tls = flag(&["true", "1", "yes"], &["false", "0", "no"])?;
                agree("TLS", &mut self.tls, tls)
            }
            "ssl_cert_reqs" => {
                let insecure = flag(&["none", "cert_none"], &["required", "cert_required"])?;
                agree("#insecure", &mut self.insecure, insecure)
            }
            // The cache speaks RESP2 to any server, and always reconnects.
            "protocol" | "abortconnect" => Ok(()),
            _ => {
                // What has no value may be the tail of a password.
                let is_word = name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
                let is_option = is_word && !value.is_empty();
                let shown = match is_option && self.password.is_none() {
                    true => format!("the option `{name}`"),
                    false => "an option".to_owned(),
                };
                if is_option && !must_not_be_ignored(&name.to_lowercase()) {
                    self.ignored.push(shown);
                    return Ok(());
                }
                Err(format!(
                    "has {shown} that would have no effect: only `db`, `user`, `password`, `ssl` and `ssl_cert_reqs` do"
                ))
            }
        }
    }

    fn finish(self) -> Result<Access, String> {
        let (tls, insecure) = (self.tls == Some(true), self.insecure == Some(true));
        let user = self.user.as_deref().filter(|user| !user.is_empty());
        let problem = if tls && !cfg!(feature = "tls") {
            "asks for TLS, which needs the cargo feature `tls`"
        } else if self.insecure.is_some() && !tls {
            "has an option for TLS, so it must start with rediss://"
        } else if user.is_some() && self.password.is_none() {
            "has a user and no password: a password goes after a colon, as in redis://:password@host"
        } else {
            let password = self.password.filter(|it| !it.is_empty() || user.is_some());
            return Ok(Access {
                login: password.map(|password| Credentials::new(user, password)),
                database: self.database.unwrap_or(0),
                tls,
                insecure,
            });
        };
        Err(problem.into())
    }
}

fn must_not_be_ignored(name: &str) -> bool {
    name.starts_with("db")
        || name.ends_with("db")
        || NOT_IGNORED.iter().any(|part| name.contains(part))
}

fn agree<T: PartialEq>(name: &str, setting: &mut Option<T>, new: Option<T>) -> Result<(), String> {
    match (&setting, new) {
        (Some(old), Some(new)) if *old != new => {
            return Err(format!("gives two different settings for {name}"));
        }
        (_, Some(new)) => *setting = Some(new),
        (_, None) => {}
    }
    Ok(())
}

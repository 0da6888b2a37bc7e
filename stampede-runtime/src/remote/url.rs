//! Reading a URL as people type it. No error quotes one, since it may hold a password.

use redis::{ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

/// The error completes the sentence "the URL ..".
pub(super) fn parse(typed: &str) -> Result<ConnectionInfo, &'static str> {
    // Quotes come along from `.env` files and shells.
    let typed = typed.trim().trim_matches(['"', '\'']);
    let (scheme, rest) = match typed.split_once("://") {
        _ if typed.is_empty() => return Err("is empty"),
        Some((scheme, rest)) => (scheme.to_ascii_lowercase(), rest),
        None if typed.starts_with('/') => ("unix".to_owned(), typed),
        None => match typed.strip_prefix("unix:") {
            Some(path) => ("unix".to_owned(), path),
            None => ("redis".to_owned(), typed),
        },
    };
    match &*scheme {
        "unix" | "redis+unix" | "valkey+unix" => {}
        "rediss" | "valkeys" if !cfg!(feature = "tls") => {
            return Err("asks for TLS, which needs the cargo feature `tls`");
        }
        "redis" | "valkey" | "rediss" | "valkeys" => {
            let (login, server) = rest.rsplit_once('@').unwrap_or(("", rest));
            if login.contains(['/', '?', '#']) {
                return Err("has `/`, `?` or `#` in its password: write them as %2F, %3F and %23");
            }
            let host = server.split(['/', '?', '#']).next().unwrap_or_default();
            if host.contains(char::is_whitespace) {
                return Err("has a space in its host or port");
            }
            if host.contains(|c: char| !c.is_ascii_alphanumeric() && !".-_:%[],".contains(c)) {
                return Err("has a character that no host name has: is it an unexpanded variable?");
            }
            if server.contains(',') {
                return Err(
                    "lists several servers: give one per URL, to `redis_cluster` or `redis_sentinel`",
                );
            }
        }
        _ => return Err("must start with redis://, rediss:// or unix://"),
    }
    let info = format!("{scheme}://{rest}")
        .into_connection_info()
        .map_err(|_| "is not of the form redis://[user:password@]host[:port][/db], with a number for port and db")?;
    let redis = info
        .redis_settings()
        .clone()
        .set_protocol(ProtocolVersion::RESP2)
        .set_skip_set_lib_name();
    Ok(info
        .set_redis_settings(redis)
        .set_tcp_settings(super::connection::tcp()))
}

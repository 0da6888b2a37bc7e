//! The builder's settings as data, from the environment or a file.
//!
//! A `Config` is checked as it is read, so applying one cannot fail. No error quotes a value.

mod deserialize;
pub mod units;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::api::builder::CacheBuilder;
use crate::model::error::Error;
use crate::model::names::{nearest, unquoted};

const PREFIX: &str = "STAMPEDE_";

/// Each setting's name, its kind of value, and the cargo feature that it needs.
const SETTINGS: &[Setting] = &[
    Setting("namespace", Kind::Text, None),
    Setting("memory_limit", Kind::Size, None),
    Setting("redis_timeout", Kind::Duration, None),
    Setting("lease", Kind::Duration, None),
    Setting("patience", Kind::Duration, None),
    Setting("offline_ttl", Kind::Duration, None),
    Setting("heartbeat", Kind::Duration, None),
    Setting("replica_lag", Kind::Duration, None),
    Setting("audit", Kind::Share, None),
    Setting("compression", Kind::Switch, None),
    Setting("encryption_keys", Kind::Keys, Some("encryption")),
    Setting("redis_url", Kind::Text, Some("redis")),
    Setting("redis_user", Kind::Text, Some("redis")),
    Setting("redis_password", Kind::Secret, Some("redis")),
    Setting("redis_cluster", Kind::List, Some("cluster")),
    Setting("redis_sentinel", Kind::List, Some("sentinel")),
    Setting("sentinel_master", Kind::Text, Some("sentinel")),
    Setting("sentinel_primary_user", Kind::Text, Some("sentinel")),
    Setting("sentinel_primary_password", Kind::Secret, Some("sentinel")),
    Setting("tls_ca", Kind::Pem, Some("tls")),
    Setting("tls_client_certificate", Kind::Pem, Some("tls")),
    Setting("tls_client_key", Kind::Pem, Some("tls")),
];

/// The first of each pair has no effect without the second.
const NEEDS: &[(&str, &str)] = &[
    ("redis_sentinel", "sentinel_master"),
    ("sentinel_master", "redis_sentinel"),
    ("sentinel_primary_user", "sentinel_primary_password"),
    ("tls_client_certificate", "tls_client_key"),
    ("tls_client_key", "tls_client_certificate"),
];

/// A cache's settings, read from the environment or from any self-describing serde format.
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let config = serde_json::from_str(r#"{ "memory_limit": "256 MiB", "lease": "1.5s" }"#)?;
/// let cache = stampede::Cache::builder()
///     .config(config)
///     .config(stampede::Config::from_env()?) // the environment overrides the file
///     .build()?;
/// # Ok(())
/// # }
/// ```
///
/// | Setting | Value |
/// |---|---|
/// | `namespace` | Text. |
/// | `memory_limit` | A size, as `"256 MiB"` or `"1.5 GB"`. |
/// | `redis_timeout`, `lease`, `patience`, `offline_ttl`, `heartbeat`, `replica_lag` | A duration, as `"250ms"`. |
/// | `audit` | A share, as `0.01` or `"1%"`. |
/// | `compression` | `true` or `false`. |
/// | `encryption_keys` | Keys of 32 bytes in base64 or hex, as a list or with commas between them. |
/// | `redis_url` | The URL of one server. |
/// | `redis_user`, `redis_password` | Text, for a login that is kept apart from the URL. |
/// | `redis_cluster`, `redis_sentinel` | URLs, as a list or with commas between them. |
/// | `sentinel_master`, `sentinel_primary_user`, `sentinel_primary_password` | Text. |
/// | `tls_ca`, `tls_client_certificate`, `tls_client_key` | PEM text, or the path of a file, which is read at once. |
///
/// [`CacheBuilder`] has their meanings and defaults. An unknown or bad setting is an error that
/// names it. Neither an error nor `Debug` shows a value.
#[derive(Clone, Default)]
pub struct Config {
    values: BTreeMap<&'static str, SettingValue>,
}

#[derive(Clone, Copy)]
struct Setting(&'static str, Kind, Option<&'static str>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    /// Taken exactly as given.
    Secret,
    List,
    Pem,
    Size,
    Share,
    Switch,
    Keys,
    Duration,
}

#[derive(Clone)]
enum SettingValue {
    Text(String),
    Size(usize),
    Share(f64),
    Switch(bool),
    #[cfg(feature = "encryption")]
    Keys(Vec<[u8; 32]>),
    Duration(Duration),
}

/// How a source spells the name of a setting, for its errors.
type Spelling = fn(&str) -> String;

impl Config {
    /// Reads each setting from the variable of its name in capitals after `STAMPEDE_`, such as
    /// `STAMPEDE_REDIS_URL`.
    ///
    /// # Errors
    ///
    /// If a variable is not valid, or its name is nearly that of a setting. An empty one counts as unset.
    pub fn from_env() -> Result<Self, Error> {
        let spell: Spelling = |name| format!("{PREFIX}{}", name.to_uppercase());
        let mut config = Self::default();
        for (variable, value) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            let upper = variable.to_uppercase();
            let Some(name) = upper.strip_prefix(PREFIX) else {
                continue;
            };
            // Other tools set variables with this prefix too, as Kubernetes does for a service of that name.
            if !SETTINGS.iter().any(|it| it.resembles(name)) {
                continue;
            }
            let setting = Setting::find(name, &variable, spell).map_err(Error::config)?;
            let text = value.to_str().ok_or("is not UTF-8".to_owned());
            text.and_then(|text| config.set(setting, text))
                .map_err(|problem| Error::config(format_args!("`{variable}` {problem}")))?;
        }
        config.check(spell).map_err(Error::config)?;
        Ok(config)
    }

    /// The error completes a sentence that begins with the setting's name.
    fn set(&mut self, Setting(name, kind, feature): Setting, given: &str) -> Result<(), String> {
        let text = unquoted(given);
        if text.is_empty() {
            // A secret that is missing from a template must not turn encryption off.
            return match kind {
                Kind::Keys => Err("has no key: remove it to store values in the clear".into()),
                _ => Ok(()),
            };
        }
        if let Some(feature) = feature.filter(|feature| !is_enabled(feature)) {
            return Err(format!("needs stampede's cargo feature `{feature}`"));
        }
        let value = match kind {
            Kind::Secret => SettingValue::Text(given.to_owned()),
            Kind::Pem if !text.contains("-----BEGIN") => SettingValue::Text(
                std::fs::read_to_string(text)
                    .map_err(|error| format!("is neither PEM text nor a file of it: {error}"))?,
            ),
            Kind::Text | Kind::List | Kind::Pem => SettingValue::Text(text.to_owned()),
            Kind::Switch => SettingValue::Switch(units::switch(text)?),
            #[cfg(feature = "encryption")]
            Kind::Keys => SettingValue::Keys(units::keys(text)?),
            #[cfg(not(feature = "encryption"))]
            Kind::Keys => unreachable!("it needs the feature"),
            Kind::Share => SettingValue::Share(units::share(text)?),
            Kind::Size => SettingValue::Size(units::size(text)?),
            Kind::Duration => SettingValue::Duration(units::duration(text)?),
        };
        match self.values.insert(name, value) {
            Some(_) => Err("is given twice".into()),
            None => Ok(()),
        }
    }

    fn check(&self, spell: Spelling) -> Result<(), String> {
        let has = |name: &str| self.values.contains_key(name);
        let topologies = ["redis_url", "redis_cluster", "redis_sentinel"];
        let mut given = topologies.into_iter().filter(|name| has(name)).map(spell);
        if let (Some(one), Some(other)) = (given.next(), given.next()) {
            return Err(format!("`{one}` and `{other}` are both set: keep one"));
        }
        match NEEDS.iter().find(|(one, other)| has(one) && !has(other)) {
            Some((one, other)) => Err(format!("`{}` needs `{}`", spell(one), spell(other))),
            None => Ok(()),
        }
    }

    #[cfg(any(feature = "sentinel", feature = "tls"))]
    fn text(&self, name: &str) -> Option<&str> {
        match self.values.get(name)? {
            SettingValue::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl CacheBuilder {
    /// Applies the settings that `config` has, and leaves the others as they are.
    pub fn config(self, config: Config) -> Self {
        let apply = |builder: Self, (name, value): (&&str, &SettingValue)| match (*name, value) {
            ("namespace", SettingValue::Text(namespace)) => builder.namespace(namespace),
            ("memory_limit", &SettingValue::Size(bytes)) => builder.memory_limit(bytes),
            ("redis_timeout", &SettingValue::Duration(time)) => builder.redis_timeout(time),
            ("lease", &SettingValue::Duration(time)) => builder.lease(time),
            ("patience", &SettingValue::Duration(time)) => builder.patience(time),
            ("offline_ttl", &SettingValue::Duration(time)) => builder.offline_ttl(time),
            ("heartbeat", &SettingValue::Duration(time)) => builder.heartbeat(time),
            ("replica_lag", &SettingValue::Duration(time)) => builder.replica_lag(time),
            ("compression", &SettingValue::Switch(is_on)) => builder.compression(is_on),
            #[cfg(feature = "encryption")]
            ("encryption_keys", SettingValue::Keys(keys)) => builder.encryption_keys(keys.clone()),
            ("audit", &SettingValue::Share(share)) => builder.audit(share),
            #[cfg(feature = "redis")]
            ("redis_user", SettingValue::Text(user)) => builder.redis_user(user),
            #[cfg(feature = "redis")]
            ("redis_password", SettingValue::Text(password)) => builder.redis_password(password),
            #[cfg(feature = "redis")]
            ("redis_url", SettingValue::Text(url)) => builder.redis(url),
            #[cfg(feature = "cluster")]
            ("redis_cluster", SettingValue::Text(list)) => builder.redis_cluster(urls(list)),
            #[cfg(feature = "sentinel")]
            ("redis_sentinel", SettingValue::Text(list)) => builder.redis_sentinel(
                urls(list),
                config.text("sentinel_master").unwrap_or_default(),
            ),
            #[cfg(feature = "sentinel")]
            ("sentinel_primary_password", SettingValue::Text(password)) => {
                builder.sentinel_primary_login(config.text("sentinel_primary_user"), password)
            }
            #[cfg(feature = "tls")]
            ("tls_ca", SettingValue::Text(pem)) => builder.tls_ca(pem.as_str()),
            #[cfg(feature = "tls")]
            ("tls_client_certificate", SettingValue::Text(pem)) => builder.tls_client(
                pem.as_str(),
                config.text("tls_client_key").unwrap_or_default(),
            ),
            // The rest are applied with the setting that needs them.
            _ => builder,
        };
        config.values.iter().fold(self, apply)
    }
}

fn letters(name: &str) -> String {
    name.trim().replace(['_', '-'], "").to_lowercase()
}

impl Setting {
    /// Whether the name is its own, a slip or two away from that, or one of its words.
    fn resembles(&self, name: &str) -> bool {
        let is_a_part = self.0.split('_').any(|word| word == letters(name));
        is_a_part
            || strsim::osa_distance(&letters(name), &letters(self.0)) <= (self.0.len() / 4).min(2)
    }

    /// Takes `memory_limit`, `MEMORY_LIMIT`, `memory-limit` and `memoryLimit` alike.
    fn find(name: &str, written: &str, spell: Spelling) -> Result<Self, String> {
        let found = SETTINGS.iter().find(|it| letters(it.0) == letters(name));
        found.copied().ok_or_else(|| {
            let all = SETTINGS.iter().map(|it| it.0);
            let advice = match nearest(name, all.clone()).first() {
                Some(near) => format!("did you mean `{}`?", spell(near)),
                None => format!(
                    "the settings are {}",
                    all.map(spell).collect::<Vec<_>>().join(", ")
                ),
            };
            // A line such as `redis://:password@host` reads as a name in YAML.
            let is_word = |c: &char| c.is_alphanumeric() || "_-. ".contains(*c);
            let written: String = written.chars().take_while(is_word).collect();
            format!("`{written}` is not a setting of stampede: {advice}")
        })
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("set", &self.values.keys())
            .finish_non_exhaustive()
    }
}

fn is_enabled(feature: &str) -> bool {
    let features = [
        ("redis", cfg!(feature = "redis")),
        ("cluster", cfg!(feature = "cluster")),
        ("sentinel", cfg!(feature = "sentinel")),
        ("tls", cfg!(feature = "tls")),
        ("encryption", cfg!(feature = "encryption")),
    ];
    features.contains(&(feature, true))
}

/// Splits at white space, and at commas outside a login, where a password may have one. Azure's
/// `host:port,password=..` is one address too.
#[cfg(any(feature = "cluster", feature = "sentinel"))]
fn urls(list: &str) -> Vec<&str> {
    let mut urls = Vec::new();
    for word in list.split_whitespace() {
        let mut start = 0;
        for (comma, _) in word.match_indices(',') {
            let (before, after) = (&word[start..comma], &word[comma..]);
            let up_to_next_scheme = after.split("://").next().unwrap_or(after);
            let in_login = !before.contains('@') && up_to_next_scheme.contains('@');
            let is_option = after[1..]
                .trim_start_matches(char::is_alphanumeric)
                .starts_with('=');
            if !in_login && !is_option {
                urls.push(before);
                start = comma + 1;
            }
        }
        urls.push(&word[start..]);
    }
    urls.retain(|url| !url.is_empty());
    urls
}

#[cfg(test)]
mod tests;

//! A `Config` from serde. It is not derived, because serde's own errors quote the value.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

use super::{Config, Kind, Setting};

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Table)
    }
}

struct Table;

impl<'de> Visitor<'de> for Table {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of stampede's settings")
    }

    fn visit_unit<E: Error>(self) -> Result<Config, E> {
        Ok(Config::default())
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Config, E> {
        Err(E::custom(
            "stampede's settings are a table: a URL goes under `redis_url`",
        ))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Config, A::Error> {
        let mut config = Config::default();
        while let Some(name) = map.next_key::<String>()? {
            map.next_value_seed(Field(&mut config, &name))?;
        }
        config.check(str::to_owned).map_err(A::Error::custom)?;
        Ok(config)
    }
}

/// Errors are raised while the value is read, so that a format can point at its line.
struct Field<'a>(&'a mut Config, &'a str);

impl<'de> DeserializeSeed<'de> for Field<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Self(config, name) = self;
        let setting = Setting::find(name, name, str::to_owned).map_err(D::Error::custom)?;
        let outcome = match Given::deserialize(deserializer) {
            Ok(Given::Nothing(())) => Ok(()),
            Ok(Given::Text(text)) => config.set(setting, &text),
            // The format may have read `0x1F` or `1_000`, whose digits would be another password.
            Ok(Given::Integer(_)) if setting.1 == Kind::Secret => {
                Err("must be text, in quotes".to_owned())
            }
            Ok(Given::Integer(number)) => config.set(setting, &number.to_string()),
            Ok(Given::Float(share)) if setting.1 == Kind::Share => {
                config.set(setting, &share.to_string())
            }
            Ok(Given::Bool(is_on)) if setting.1 == Kind::Switch => {
                config.set(setting, &is_on.to_string())
            }
            Ok(Given::List(urls)) if matches!(setting.1, Kind::List | Kind::Keys) => {
                config.set(setting, &urls.join(" "))
            }
            Ok(Given::List(_)) => Err("takes one value, not a list".to_owned()),
            Ok(Given::Float(_) | Given::Bool(_)) | Err(_) => Err(match setting.1 {
                Kind::Switch => "must be `true` or `false`",
                Kind::Keys => "must be a list of keys, each in quotes",
                Kind::Share => "must be a number from 0 to 1",
                Kind::Duration => "must be text with a unit, as in \"250ms\"",
                Kind::Size => "must be text with a unit, as in \"256 MiB\"",
                Kind::List => "must be a list of URLs, each in quotes",
                Kind::Text | Kind::Secret | Kind::Pem => "must be text, in quotes",
            }
            .to_owned()),
        };
        outcome.map_err(|problem| D::Error::custom(format_args!("`{name}` {problem}")))
    }
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Given {
    Nothing(()),
    Text(String),
    Integer(i64),
    Float(f64),
    Bool(bool),
    List(Vec<String>),
}

//! The Lua scripts, and running one.

use std::sync::LazyLock;

use redis::{Cmd, FromRedisValue, RedisResult, ToRedisArgs};

use super::connection::Connection;

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

macro_rules! script {
    ($($file:literal),+) => {{
        const SOURCE: &str = concat!($(include_str!(concat!("lua/", $file))),+);
        Script { source: SOURCE, hash: LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned()) }
    }};
}

pub(super) static CLAIM: Script = script!("common.lua", "claim.lua");
pub(super) static RENEW: Script = script!("common.lua", "renew.lua");
pub(super) static RELEASE: Script = script!("common.lua", "release.lua");
pub(super) static SETTLE: Script = script!("common.lua", "settle.lua");
pub(super) static EXPIRE: Script = script!("common.lua", "expire.lua");
pub(super) static VERSION: Script = script!("common.lua", "version.lua");
pub(super) static INVALIDATE: Script = script!("invalidate.lua");

impl Script {
    pub async fn run<T: FromRedisValue>(
        &self,
        connection: &Connection,
        keys: &[String],
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let command = |verb, script: &str| {
            let mut command = Cmd::with_capacity(24, 512);
            command
                .arg(verb)
                .arg(script)
                .arg(keys.len())
                .arg(keys)
                .arg(&arguments);
            command
        };
        let reply = match connection.send(&command("EVALSHA", &self.hash)).await {
            // `EVAL` loads it on the one node. `SCRIPT LOAD` would need every node to be up.
            Err(error) if error.code() == Some("NOSCRIPT") => {
                connection.send(&command("EVAL", self.source)).await
            }
            reply => reply,
        };
        Ok(T::from_redis_value(reply?)?)
    }
}

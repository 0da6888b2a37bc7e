//! The cache to compare with: a map with deadlines, or `GET` and `SET` on Redis.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, Client};

pub enum PlainCache {
    Memory(Mutex<HashMap<u64, (u64, Instant)>>),
    Redis {
        connection: MultiplexedConnection,
        prefix: String,
    },
}

impl PlainCache {
    pub fn in_memory() -> Self {
        Self::Memory(Mutex::default())
    }

    pub async fn on_redis(url: &str, namespace: &str) -> Result<Self> {
        // One late reply would end the run, so wait longer than the client does by default.
        let config =
            AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(5)));
        let connection = Client::open(url)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let prefix = format!("{namespace}:plain");
        Ok(Self::Redis { connection, prefix })
    }

    pub async fn get(&self, key: u64) -> Result<Option<u64>> {
        match self {
            Self::Memory(map) => {
                let entry = map.lock().unwrap().get(&key).copied();
                Ok(entry.and_then(|(value, end)| (Instant::now() < end).then_some(value)))
            }
            Self::Redis { connection, prefix } => {
                Ok(connection.clone().get(format!("{prefix}:{key}")).await?)
            }
        }
    }

    pub async fn set(&self, key: u64, value: u64, ttl: Duration) -> Result<()> {
        match self {
            Self::Memory(map) => {
                let end = Instant::now() + ttl;
                map.lock().unwrap().insert(key, (value, end));
                Ok(())
            }
            Self::Redis { connection, prefix } => {
                let key = format!("{prefix}:{key}");
                Ok(connection.clone().set_ex(key, value, ttl.as_secs()).await?)
            }
        }
    }
}

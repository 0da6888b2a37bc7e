//! The primary, and a standby that is some way behind it.

use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

/// How far the standby may be behind. The cache is told this.
pub const REPLICA_LAG: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Database {
    pub primary: PgPool,
    standby: PgPool,
}

impl Database {
    pub async fn connect(primary: &str, standby: &str) -> sqlx::Result<Self> {
        Ok(Self {
            primary: pool(primary).await?,
            standby: pool(standby).await?,
        })
    }

    /// For a cached function's body: the standby, unless it may lack a write to what is being loaded.
    pub fn reader(&self) -> &PgPool {
        if stampede::after_write() {
            &self.primary
        } else {
            &self.standby
        }
    }
}

async fn pool(url: &str) -> sqlx::Result<PgPool> {
    // Callers share a load, so one stuck query would hold them all. PostgreSQL ends it instead.
    let options: PgConnectOptions = url.parse()?;
    PgPoolOptions::new()
        .max_connections(10)
        .acquire_timeout(Duration::from_secs(10))
        .connect_with(options.options([("statement_timeout", "5s")]))
        .await
}

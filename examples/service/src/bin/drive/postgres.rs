//! PostgreSQL's own count of the service's queries on both servers, from `pg_stat_statements`.

use sqlx::{PgPool, Result};

pub const PRODUCTS: &str = "SELECT % FROM product_pages %";
pub const CATEGORY: &str = "SELECT id FROM products WHERE category %";

pub struct Postgres {
    pub primary: PgPool,
    standby: PgPool,
}

impl Postgres {
    pub async fn connect(primary: &str, standby: &str) -> Result<Self> {
        Ok(Self {
            primary: PgPool::connect(primary).await?,
            standby: PgPool::connect(standby).await?,
        })
    }

    pub async fn reset(&self) -> Result<()> {
        for server in [&self.primary, &self.standby] {
            sqlx::raw_sql("SELECT pg_stat_statements_reset()")
                .execute(server)
                .await?;
        }
        Ok(())
    }

    /// How often the product query has run since the last reset.
    pub async fn queries(&self) -> Result<i64> {
        Ok(self.count(PRODUCTS).await?.0)
    }

    /// How often the matching queries have run since the last reset, and the rows that they returned.
    pub async fn count(&self, pattern: &str) -> Result<(i64, i64)> {
        let count = |server| {
            sqlx::query_as::<_, (i64, i64)>(
                "SELECT coalesce(sum(calls), 0)::bigint, coalesce(sum(rows), 0)::bigint
             FROM pg_stat_statements WHERE query LIKE $1",
            )
            .bind(pattern)
            .fetch_one(server)
        };
        let (primary, standby) = (count(&self.primary).await?, count(&self.standby).await?);
        Ok((primary.0 + standby.0, primary.1 + standby.1))
    }
}

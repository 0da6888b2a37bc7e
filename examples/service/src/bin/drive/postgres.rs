//! PostgreSQL's own count of the product query, from `pg_stat_statements`.

use sqlx::{PgPool, Result};

pub struct Postgres(PgPool);

impl Postgres {
    pub async fn connect(url: &str) -> Result<Self> {
        PgPool::connect(url).await.map(Self)
    }

    pub async fn reset(&self) -> Result<()> {
        let reset = sqlx::raw_sql("SELECT pg_stat_statements_reset()");
        reset.execute(&self.0).await.map(drop)
    }

    /// How often the query has run since the last reset.
    pub async fn queries(&self) -> Result<i64> {
        sqlx::query_scalar(
            "SELECT coalesce(sum(calls), 0)::bigint FROM pg_stat_statements WHERE query LIKE $1",
        )
        .bind("SELECT % FROM product_pages %")
        .fetch_one(&self.0)
        .await
    }
}

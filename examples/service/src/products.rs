//! The cached read, and the write that invalidates it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use stampede::cached;

/// Short, so that a short run sees several expiries.
pub const TTL: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub name: String,
    pub price: i64,
    /// When PostgreSQL ran the query, which shows the age of a cached value.
    pub read_at_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub name: String,
    pub price: i64,
}

/// Past its `ttl`, callers get the old value while one instance refreshes it. `Ok(None)` is cached
/// for `negative_ttl`, and an `Err` never is. `max_concurrency` is below the size of the pool, so
/// misses on many keys at once leave connections for writes.
#[cached(
    ttl = TTL,
    strategy = "stale",
    stale = "1m",
    negative_ttl = "30s",
    max_concurrency = 8,
    skip(db),
    entry = product_entry,
    name = "product",
    label = "product {id}"
)]
pub async fn product(db: &PgPool, id: i64) -> sqlx::Result<Option<Product>> {
    query(db, id).await
}

/// Creates or replaces a product.
pub async fn save(db: &PgPool, id: i64, edit: &Edit) -> sqlx::Result<()> {
    let mut transaction = db.begin().await?;
    sqlx::query(
        "INSERT INTO products (id, name, price) VALUES ($1, $2, $3)
         ON CONFLICT (id) DO UPDATE SET name = $2, price = $3",
    )
    .bind(id)
    .bind(&edit.name)
    .bind(edit.price)
    .execute(&mut *transaction)
    .await?;

    // Commit first. In the other order, a read between the two would cache the old row again.
    transaction.commit().await?;
    if let Err(error) = product_entry(id).invalidate().await {
        // The write stands, and the invalidation is sent again when Redis is back.
        tracing::warn!(%error, "other instances may serve the old product for now");
    }
    Ok(())
}

pub(crate) async fn query(db: &PgPool, id: i64) -> sqlx::Result<Option<Product>> {
    let row = sqlx::query_as("SELECT name, price, read_at_ms FROM product_pages WHERE id = $1")
        .bind(id)
        .fetch_optional(db)
        .await?;
    Ok(row.map(|(name, price, read_at_ms)| Product {
        name,
        price,
        read_at_ms,
    }))
}

//! The cached read, and the write that invalidates it.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use stampede::cached;

use crate::database::Database;

/// The product on the front page.
const FEATURED: i64 = 1;

/// Short, so that a short run sees several expiries.
pub const FEATURED_TTL: Duration = Duration::from_secs(3);
const TTL: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Product {
    pub name: String,
    pub price: i64,
    /// When PostgreSQL ran the query, which shows the age of a cached value.
    pub read_at_ms: i64,
}

/// It leaves out the time, or an audit would find every value outdated.
impl PartialEq for Product {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.price) == (&other.name, other.price)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub name: String,
    pub price: i64,
}

/// Each product has an entry of its own, and `ids` holds only those that nobody has or is loading.
/// `product(db, id)` reads one from the same entries.
///
/// Past its `ttl`, callers get the old value while one instance refreshes it. A missing row is cached
/// for `negative_ttl`, and an `Err` never is. `max_concurrency` is below the size of the pool, so
/// misses on many keys at once leave connections for writes.
#[cached(
    ttl = if id == FEATURED { FEATURED_TTL } else { TTL },
    batch(id in ids),
    single = product,
    entry = product_entry,
    strategy = "stale",
    stale = "1m",
    negative_ttl = "30s",
    max_concurrency = 6,
    skip(db),
    name = "product",
    label = "product {id}"
)]
pub async fn products(db: &Database, ids: &[i64]) -> sqlx::Result<HashMap<i64, Product>> {
    query(db.reader(), ids).await
}

/// Creates or replaces a product. The page of its category is invalidated with it.
pub async fn save(db: &Database, id: i64, edit: &Edit) -> sqlx::Result<()> {
    let mut transaction = db.primary.begin().await?;
    sqlx::query(
        "INSERT INTO products (id, name, price) VALUES ($1, $2, $3)
         ON CONFLICT (id) DO UPDATE SET name = $2, price = $3",
    )
    .bind(id)
    .bind(&edit.name)
    .bind(edit.price)
    .execute(&mut *transaction)
    .await?;

    // The product is invalidated even if the client hangs up, or this process is killed, during the commit.
    let write = stampede::cache().write().entry(product_entry(id));
    write.run(transaction.commit()).await
}

/// Wrong on purpose, for audits to find: it invalidates nothing.
pub async fn discount(db: &Database, id: i64) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE products SET price = price - 100 WHERE id = $1").bind(id);
    update.execute(&db.primary).await.map(drop)
}

pub(crate) async fn query(db: &PgPool, ids: &[i64]) -> sqlx::Result<HashMap<i64, Product>> {
    let rows =
        sqlx::query_as("SELECT id, name, price, read_at_ms FROM product_pages WHERE id = ANY($1)")
            .bind(ids)
            .fetch_all(db)
            .await?;
    let entry = |(id, name, price, read_at_ms)| {
        (
            id,
            Product {
                name,
                price,
                read_at_ms,
            },
        )
    };
    Ok(rows.into_iter().map(entry).collect())
}

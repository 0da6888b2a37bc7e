//! A counter that many clients raise at once. Its write stores the new value, so that no load is needed.

use stampede::cached;

use crate::database::Database;

#[cached(ttl = "1h", entry = sold_entry, skip(db), name = "sold")]
pub async fn sold(db: &Database, product: i64) -> sqlx::Result<i64> {
    let query = sqlx::query_scalar("SELECT sold FROM sales WHERE product = $1").bind(product);
    Ok(query.fetch_optional(db.reader()).await?.unwrap_or(0))
}

pub async fn sell(db: &Database, product: i64) -> sqlx::Result<()> {
    let mut transaction = db.primary.begin().await?;
    let sold: i64 = sqlx::query_scalar(
        "INSERT INTO sales VALUES ($1, 1)
         ON CONFLICT (product) DO UPDATE SET sold = sales.sold + 1 RETURNING sold",
    )
    .bind(product)
    .fetch_one(&mut *transaction)
    .await?;
    let write = stampede::cache().write().set(sold_entry(product), sold);
    write.run(transaction.commit()).await
}

//! A list page: a cached value that is made from other cached values.

use serde::{Deserialize, Serialize};
use stampede::cached;

use crate::database::Database;
use crate::products::{Product, products};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// The cheapest first.
    pub products: Vec<Product>,
}

/// The page depends on each product that it read, so a write to one of them invalidates it. The
/// cache cannot see the first query: a write that adds a product to a category must invalidate that
/// category's page itself.
#[cached(
    ttl = "5m",
    max_concurrency = 2,
    skip(db),
    name = "category",
    label = "category {name}"
)]
pub async fn page(db: &Database, name: &str) -> sqlx::Result<Page> {
    let ids: Vec<i64> = sqlx::query_scalar("SELECT id FROM products WHERE category = $1")
        .bind(name)
        .fetch_all(db.reader())
        .await?;
    let mut found = Vec::from_iter(products(db, &ids).await?);
    found.sort_by_key(|(id, product)| (product.price, *id));
    let products = found.into_iter().map(|(_, product)| product).collect();
    Ok(Page { products })
}

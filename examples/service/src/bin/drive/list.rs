//! What a list page of 200 products costs PostgreSQL.

use anyhow::{Result, ensure};
use stampede_service::products::Edit;
use tokio::task::JoinSet;

use crate::eventually;
use crate::instance::Instance;
use crate::postgres::{CATEGORY, PRODUCTS, Postgres};

const PAGE: &str = "/categories/cups";

pub async fn a_cold_page_costs_two_queries(
    instances: &[Instance],
    postgres: &Postgres,
) -> Result<()> {
    // The page need not read this one again.
    instances[0].product("/products/101").await?;
    postgres.reset().await?;

    let callers = instances.iter().cycle().take(30).cloned();
    let requests: JoinSet<_> = callers
        .map(|instance| async move { instance.page(PAGE).await })
        .collect();
    for page in requests.join_all().await {
        let listed = page?.products.len();
        ensure!(listed == 200, "the page lists {listed} products");
    }
    for (id, instance) in (101..=300).zip(instances.iter().cycle()) {
        let name = instance.product(&format!("/products/{id}")).await?.name;
        ensure!(name == format!("Cup {id}"), "product {id} is {name}");
    }

    expect_loads(postgres, 1, 199).await?;
    println!(
        "ok: 30 requests for a page of 200 products, and one for each product, cost two queries"
    );
    Ok(())
}

pub async fn a_write_reloads_the_page_and_one_row(
    instances: &[Instance],
    postgres: &Postgres,
) -> Result<()> {
    postgres.reset().await?;
    let edit = |name: &str| Edit {
        name: name.to_owned(),
        price: 100,
    };
    // The teapot is not on the page.
    instances[0].put("/products/2", &edit("Teapot")).await?;
    instances[0].page(PAGE).await?;

    instances[0]
        .put("/products/200", &edit("Cheap cup"))
        .await?;
    let is_first =
        async |instance: &Instance| Ok(instance.page(PAGE).await?.products[0].name == "Cheap cup");
    ensure!(
        is_first(&instances[0]).await?,
        "the writer read the old page"
    );
    for instance in instances {
        eventually(&format!("the new page on {instance}"), async || {
            is_first(instance).await
        })
        .await?;
    }

    // They are loaded once more if these requests have outlasted `replica_lag`.
    expect_loads(postgres, 2, 1).await?;
    println!(
        "ok: a write to one product changed the page everywhere, and one product was read again"
    );
    Ok(())
}

/// The page's body ran at most so often, and each query for products returned this many rows.
async fn expect_loads(postgres: &Postgres, most: i64, expected_rows: i64) -> Result<()> {
    let (pages, _) = postgres.count(CATEGORY).await?;
    ensure!(
        (1..=most).contains(&pages),
        "the page was loaded {pages} times"
    );
    let (queries, rows) = postgres.count(PRODUCTS).await?;
    ensure!(
        (1..=most).contains(&queries) && rows == queries * expected_rows,
        "{queries} queries read {rows} products, where each was to read {expected_rows}"
    );
    Ok(())
}

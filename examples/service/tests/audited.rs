//! Ordinary tests of the writes, which also check their invalidations. `run` starts the database for them.

use stampede_service::database::Database;
use stampede_service::products::{Edit, discount, product, save};

async fn database() -> Database {
    let url = std::env::var("DATABASE_URL").expect("DATABASE_URL is set");
    Database::connect(&url, &url).await.unwrap()
}

#[tokio::test]
async fn saving_a_product_invalidates_it() {
    let (_cache, db) = (stampede::testing::audited(), database().await);
    for price in [900, 800] {
        save(
            &db,
            50,
            &Edit {
                name: "Jug".into(),
                price,
            },
        )
        .await
        .unwrap();
        product(&db, 50).await.unwrap();
        product(&db, 50).await.unwrap();
    }
}

#[tokio::test]
#[should_panic = r#"`product` served an outdated value for the key "product 51", which differs in `price`"#]
async fn the_discounts_forgotten_invalidation_is_found() {
    let (_cache, db) = (stampede::testing::audited(), database().await);
    save(
        &db,
        51,
        &Edit {
            name: "Mug".into(),
            price: 900,
        },
    )
    .await
    .unwrap();
    product(&db, 51).await.unwrap();
    discount(&db, 51).await.unwrap();
    product(&db, 51).await.unwrap();
}

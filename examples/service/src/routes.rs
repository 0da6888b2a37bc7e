//! The HTTP interface. The handlers call a cached function as they would any other.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use stampede::{Observation, Source};

use crate::database::Database;
use crate::products::{self, Edit, Product};
use crate::unprotected::Unprotected;
use crate::{categories, sales};

type Reply<T> = Result<T, StatusCode>;

pub fn router(db: Database, unprotected: Unprotected, metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/products/{id}", get(read).put(write))
        .route("/products/{id}/discount", post(discount))
        .route("/categories/{name}", get(list))
        .route("/sales/{product}", get(sold).post(sell))
        .route("/metrics", get(async move || metrics.render()))
        .route(
            "/stats",
            get(async || stampede::cache().stats().to_string()),
        )
        .route("/stats.json", get(async || Json(stampede::cache().stats())))
        .with_state(db)
        .route("/unprotected/{id}", get(read_unprotected))
        .with_state(unprotected)
}

async fn read(State(db): State<Database>, Path(id): Path<i64>) -> Reply<impl IntoResponse> {
    let (product, seen) = stampede::observe(products::product(&db, id)).await;
    let body = product
        .map_err(failure)?
        .map(Json)
        .ok_or(StatusCode::NOT_FOUND);
    Ok((cache_headers(&seen[0]), body))
}

async fn list(State(db): State<Database>, Path(name): Path<String>) -> Reply<impl IntoResponse> {
    // `observe` reports the page, and not the calls that its body makes.
    let (page, seen) = stampede::observe(categories::page(&db, &name)).await;
    let body = Json(page.map_err(failure)?);
    Ok((cache_headers(&seen[0]), body))
}

fn cache_headers(seen: &Observation) -> [(&'static str, String); 2] {
    let status = match seen.source {
        _ if seen.stale => "STALE",
        Source::Memory | Source::Redis => "HIT",
        Source::Shared | Source::Load => "MISS",
    };
    [
        ("age", seen.age.as_secs().to_string()),
        ("x-cache", status.to_owned()),
    ]
}

async fn read_unprotected(
    State(mut cache): State<Unprotected>,
    Path(id): Path<i64>,
) -> Reply<Json<Product>> {
    let product = cache.product(id).await.map_err(failure)?;
    product.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn write(
    State(db): State<Database>,
    Path(id): Path<i64>,
    Json(edit): Json<Edit>,
) -> Reply<StatusCode> {
    products::save(&db, id, &edit).await.map_err(failure)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn discount(State(db): State<Database>, Path(id): Path<i64>) -> Reply<()> {
    products::discount(&db, id).await.map_err(failure)
}

async fn sold(State(db): State<Database>, Path(product): Path<i64>) -> Reply<Json<i64>> {
    sales::sold(&db, product).await.map(Json).map_err(failure)
}

async fn sell(State(db): State<Database>, Path(product): Path<i64>) -> Reply<StatusCode> {
    sales::sell(&db, product).await.map_err(failure)?;
    Ok(StatusCode::NO_CONTENT)
}

fn failure(error: impl std::fmt::Display) -> StatusCode {
    tracing::error!(%error, "a request failed");
    StatusCode::INTERNAL_SERVER_ERROR
}

//! One instance: sets up the metrics, the cache and the pool, and serves until it is told to stop.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use stampede::Cache;
use stampede_service::routes;
use stampede_service::unprotected::Unprotected;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let metrics = install_metrics()?;
    let redis_url = setting("REDIS_URL")?;
    install_cache(&redis_url)?;
    let db = connect().await.context("cannot connect to PostgreSQL")?;
    let unprotected = Unprotected::connect(db.clone(), &redis_url)
        .await
        .context("cannot connect to Redis")?;

    let mut terminate = signal(SignalKind::terminate())?;
    let listener =
        TcpListener::bind(env::var("LISTEN").as_deref().unwrap_or("127.0.0.1:0")).await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener, routes::router(db, unprotected, metrics))
        .with_graceful_shutdown(async move {
            terminate.recv().await;
        })
        .await?;

    // This releases our locks, so that other instances need not wait for them to expire.
    stampede::cache().shutdown().await;
    Ok(())
}

fn install_cache(redis_url: &str) -> Result<()> {
    let mut cache = Cache::builder().redis(redis_url).namespace("shop");
    if let Ok(millis) = env::var("REDIS_TIMEOUT_MS") {
        let millis = millis.parse().context("REDIS_TIMEOUT_MS is not valid")?;
        cache = cache.redis_timeout(Duration::from_millis(millis));
    }
    Ok(cache.build()?.install()?)
}

async fn connect() -> Result<PgPool> {
    // Callers share a load, so one stuck query would hold them all. PostgreSQL ends it instead.
    let options: PgConnectOptions = setting("DATABASE_URL")?.parse()?;
    let pool = PgPoolOptions::new()
        .max_connections(10)
        .acquire_timeout(Duration::from_secs(10))
        .connect_with(options.options([("statement_timeout", "5s")]));
    Ok(pool.await?)
}

fn install_metrics() -> Result<PrometheusHandle> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    // Without upkeep, the recorder's histograms grow for as long as nobody reads `/metrics`.
    let handle = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            handle.run_upkeep();
        }
    });
    Ok(metrics)
}

fn setting(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("{name} is not set"))
}

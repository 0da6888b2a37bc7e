//! One instance: sets up the metrics, the cache and the pools, and serves until it is told to stop.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use stampede::{Cache, Config};
use stampede_service::database::{Database, REPLICA_LAG};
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
    // For `replica_lag` after it connects, a process must take every load for one after a write.
    if let Err(error) = stampede::cache().ready().await {
        tracing::warn!(%error, "starting without Redis");
    }
    let db = Database::connect(&setting("DATABASE_URL")?, &setting("STANDBY_URL")?)
        .await
        .context("cannot connect to PostgreSQL")?;
    let unprotected = Unprotected::connect(db.primary.clone(), &redis_url)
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
    let cache = Cache::builder()
        .redis(redis_url)
        .namespace("shop")
        .replica_lag(REPLICA_LAG);
    Ok(cache.config(Config::from_env()?).build()?.install()?)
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

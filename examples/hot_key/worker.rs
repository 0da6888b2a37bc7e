//! A process that makes its share of the calls, on every contender at once.

use std::io::stdin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use stampede::Cache;
use tokio::task::JoinSet;

use crate::contenders::Contender;
use crate::events::{Kind, START, report};
use crate::plain::PlainCache;
use crate::{CALLS_PER_SECOND, RUN_SECONDS};

const HOT_PRODUCT: u64 = 42;

/// The first line of a worker's input. It answers with a line once it is ready, and begins when
/// its input is closed.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub index: u32,
    pub workers: u32,
    pub redis_url: Option<String>,
    pub namespace: String,
}

pub async fn run() -> Result<()> {
    let line = stdin().lines().next().context("no assignment")??;
    let assignment: Assignment = serde_json::from_str(&line)?;
    let plain = match &assignment.redis_url {
        Some(url) => share_through_redis(url, &assignment.namespace)
            .await
            .context("cannot use the server in REDIS_URL (unset it to run without Redis)")?,
        // With no set-up, `#[cached]` works inside the process.
        None => PlainCache::in_memory(),
    };

    println!("ready");
    stdin().lines().next();
    make_calls(&assignment, Arc::new(plain)).await?;
    stampede::cache().shutdown().await;
    Ok(())
}

async fn share_through_redis(url: &str, namespace: &str) -> Result<PlainCache> {
    let cache = Cache::builder().redis(url).namespace(namespace).build()?;
    cache.install()?;
    // A service can skip this: its calls work while Redis is out of reach.
    cache.ready().await?;
    PlainCache::on_redis(url, namespace).await
}

/// Each call starts on time, whether or not earlier ones have been answered.
async fn make_calls(assignment: &Assignment, plain: Arc<PlainCache>) -> Result<()> {
    let mut calls = JoinSet::new();
    let turns = assignment.index..RUN_SECONDS * CALLS_PER_SECOND;
    for turn in turns.step_by(assignment.workers as usize) {
        let due = *START + Duration::from_secs(1) * turn / CALLS_PER_SECOND;
        tokio::time::sleep_until(due.into()).await;
        for contender in Contender::ALL {
            calls.spawn(call(contender, plain.clone()));
        }
    }
    calls.join_all().await.into_iter().collect()
}

async fn call(contender: Contender, plain: Arc<PlainCache>) -> Result<()> {
    let began = Instant::now();
    let price = contender.price(&plain, HOT_PRODUCT).await;
    let price = price.with_context(|| format!("{} failed", contender.name()))?;
    let wait = began.elapsed().as_secs_f64();
    ensure!(price == HOT_PRODUCT * 100, "wrong price: {price}");
    report(contender, Kind::Answered { wait });
    Ok(())
}

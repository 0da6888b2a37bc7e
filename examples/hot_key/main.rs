//! One hot key expires, under a plain get-then-set cache and under each strategy, in real time.
//!
//! ```text
//! cargo run --example hot_key
//! cargo run --example hot_key -- --svg hot-key.svg
//! REDIS_URL=redis://127.0.0.1 cargo run --example hot_key
//! ```
//!
//! The use of the library is in `contenders.rs`. The other files make calls and count them.

mod chart;
mod contenders;
mod events;
mod fleet;
mod plain;
mod table;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};

const LOAD_TIME: Duration = Duration::from_secs(2);
const TTL: Duration = Duration::from_secs(5);
const CALLS_PER_SECOND: u32 = 100;

/// Long enough for every cache to go through one expiry, and none through two.
const RUN_SECONDS: u32 = 13;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => compare(None).await,
        [flag, path] if flag == "--svg" => compare(Some(path.into())).await,
        [flag] if flag == "--worker" => worker::run().await,
        _ => bail!("usage: [REDIS_URL=<url>] cargo run --example hot_key [-- --svg <path>]"),
    }
}

async fn compare(svg: Option<PathBuf>) -> Result<()> {
    let redis_url = env::var("REDIS_URL").unwrap_or_default();
    let redis_url = Some(redis_url.trim().to_owned()).filter(|url| !url.is_empty());
    let fleet = fleet::Fleet::start(redis_url).await?;
    let scenario = format!(
        "One key, {CALLS_PER_SECOND} calls a second, a load of {} s, a ttl of {} s, {}.",
        LOAD_TIME.as_secs(),
        TTL.as_secs(),
        fleet.describe(),
    );
    println!("{scenario}");

    table::print_progress_heading();
    let events = fleet.play(table::print_progress).await?;
    table::print_results(&events);

    if let Some(path) = svg {
        fs::write(&path, chart::draw(&scenario, &events))
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("\nDrew {}", path.display());
    }
    Ok(())
}

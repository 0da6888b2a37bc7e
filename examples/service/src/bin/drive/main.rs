//! Starts three instances, drives them, and checks the results against PostgreSQL.

mod audit;
mod instance;
mod list;
mod load;
mod postgres;
mod writes;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use stampede_service::products::{Edit, FEATURED_TTL};
use tokio::signal::unix::{SignalKind, signal};

use crate::instance::Instance;
use crate::load::{EXPIRIES, REQUESTS_PER_SECOND, SLOW};
use crate::postgres::Postgres;

#[tokio::main]
async fn main() -> Result<()> {
    // Returning drops the instances, which kills them.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = drive() => result,
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn drive() -> Result<()> {
    let [_, program, log, stampede] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: drive <the service's program> <log file> <the stampede program>");
    };
    let mut instances = Vec::new();
    for number in 1..=3 {
        instances.push(Instance::start(program, log).await?);
        println!("Instance {number}  {}", instances[number - 1]);
    }
    let url = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let postgres = Postgres::connect(&url("DATABASE_URL")?, &url("STANDBY_URL")?).await?;

    an_expiry_costs_one_query(&instances, &postgres).await?;
    a_missing_row_is_cached(&instances, &postgres).await?;
    a_write_is_seen_everywhere(&instances).await?;
    list::a_cold_page_costs_two_queries(&instances, &postgres).await?;
    list::a_write_reloads_the_page_and_one_row(&instances, &postgres).await?;
    headers_tell_a_miss_from_a_hit(&instances[0]).await?;
    metrics_are_exported(&instances).await?;

    let stats = instances[0].text("/stats").await?;
    println!("\nGET /stats on the first instance:\n\n{stats}");

    audit::a_forgotten_invalidation_is_found(&instances, stampede).await?;
    writes::a_commit_that_outlives_its_writer_is_seen(&instances, &postgres).await?;
    writes::many_writes_leave_no_old_value(&instances, &postgres).await
}

async fn an_expiry_costs_one_query(instances: &[Instance], postgres: &Postgres) -> Result<()> {
    println!(
        "\nOne product, {REQUESTS_PER_SECOND} requests a second over {} instances, through \
         {EXPIRIES} expiries of a {FEATURED_TTL:?} ttl:\n",
        instances.len(),
    );
    println!("                requests  over {SLOW:?}  queries that PostgreSQL counted");
    let measure = async |name: &str, path| -> Result<i64> {
        instances[0].product(path).await?;
        postgres.reset().await?;
        let traffic = load::through_expiries(instances, path).await?;
        let queries = postgres.queries().await?;
        let (requests, slow) = (traffic.requests, traffic.slow);
        println!("  {name:<12}  {requests:>8}  {slow:>10}  {queries:>31}");
        Ok(queries)
    };
    let unprotected = measure("get-then-set", "/unprotected/1").await?;
    let protected = measure("#[cached]", "/products/1").await?;

    ensure!(
        protected == EXPIRIES as i64,
        "{EXPIRIES} expiries cost {protected} queries"
    );
    ensure!(
        unprotected > protected,
        "the load was too light to cause a stampede"
    );
    println!("\nok: one query per expiry");
    Ok(())
}

async fn a_missing_row_is_cached(instances: &[Instance], postgres: &Postgres) -> Result<()> {
    let requests = 30;
    postgres.reset().await?;
    for instance in instances.iter().cycle().take(requests) {
        let found = instance.find("/products/999").await?;
        ensure!(found.is_none(), "a missing row was read as {found:?}");
    }
    let queries = postgres.queries().await?;
    ensure!(queries == 1, "a missing row cost {queries} queries");
    println!("ok: {requests} requests for a missing row cost one query");
    Ok(())
}

async fn a_write_is_seen_everywhere(instances: &[Instance]) -> Result<()> {
    let path = "/products/2";
    let old = instances[0].product(path).await?;
    // Now each instance has a copy in its memory.
    for instance in instances {
        instance.product(path).await?;
    }

    let (name, price) = (old.name, old.price + 100);
    instances[0].put(path, &Edit { name, price }).await?;
    let new = instances[0].product(path).await?;
    ensure!(new.price == price, "the writer read the old price");

    for instance in instances {
        let has_new_price = async || Ok(instance.product(path).await?.price == price);
        eventually(&format!("the new price on {instance}"), has_new_price).await?;
    }
    println!("ok: every instance saw a write");
    Ok(())
}

async fn headers_tell_a_miss_from_a_hit(instance: &Instance) -> Result<()> {
    for path in ["/products/998", "/categories/plates"] {
        let (status, _) = instance.cache_headers(path).await?;
        ensure!(status == "MISS", "{path} was first a {status}");
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (status, age) = instance.cache_headers(path).await?;
        ensure!(
            status == "HIT" && age >= 1,
            "{path} was then a {status} of age {age}"
        );
    }

    // Nothing has read the featured product since its last refresh.
    tokio::time::sleep(FEATURED_TTL).await;
    let (status, age) = instance.cache_headers("/products/1").await?;
    ensure!(
        status == "STALE" && age >= FEATURED_TTL.as_secs(),
        "an expired product was a {status} of age {age}"
    );
    println!("ok: X-Cache and Age show a miss, a hit and a stale value");
    Ok(())
}

async fn metrics_are_exported(instances: &[Instance]) -> Result<()> {
    let hits = r#"stampede_calls_total{function="product",source="memory"}"#;
    for instance in instances {
        let has_hits = async || Ok(instance.text("/metrics").await?.contains(hits));
        eventually(&format!("{hits} on {instance}"), has_hits).await?;
    }
    println!("ok: every instance answers on /metrics");
    Ok(())
}

async fn eventually(what: &str, test: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !test().await? {
        ensure!(Instant::now() < deadline, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

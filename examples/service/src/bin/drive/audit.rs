//! `stampede audit` on the running instances, after a write that forgets to invalidate.

use std::time::Duration;

use anyhow::{Result, ensure};
use stampede_service::database::REPLICA_LAG;
use tokio::process::Command;
use tokio::time::sleep;

use crate::instance::Instance;

pub async fn a_forgotten_invalidation_is_found(
    instances: &[Instance],
    program: &str,
) -> Result<()> {
    sleep(REPLICA_LAG).await;
    let paths = [101, 102, 103].map(|id| format!("/products/{id}"));
    instances[0].product(&paths[0]).await?;
    instances[0].post("/products/101/discount").await?;

    let traffic = async {
        loop {
            instances[fastrand::usize(..3)]
                .product(&paths[fastrand::usize(..3)])
                .await?;
            sleep(Duration::from_millis(10)).await;
        }
    };
    let mut audit = Command::new(program);
    audit
        .args(["audit", "product", "--for", "15s", "--namespace", "shop"])
        .env("STAMPEDE_REDIS_URL", std::env::var("REDIS_URL")?);
    let output = tokio::select! {
        output = audit.kill_on_drop(true).output() => output?,
        failure = traffic => return failure,
    };
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    println!("\n$ stampede audit product --for 15s\n{text}");
    ensure!(
        text.contains("one that changes `price` does not") && text.contains("product 101\n"),
        "the audit missed it"
    );
    println!("ok: an audit found the write that forgets to invalidate");
    Ok(())
}

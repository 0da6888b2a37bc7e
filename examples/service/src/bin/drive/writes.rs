//! Writers that are killed, whose clients hang up, and that race each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::PgPool;
use stampede_service::database::REPLICA_LAG;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::eventually;
use crate::instance::Instance;
use crate::postgres::Postgres;

/// How long after a commit the value from before it may be served: two leases, and the lag.
const LIMIT: Duration = Duration::from_secs(6).saturating_add(REPLICA_LAG);

/// Each gets two writes at once.
const PRODUCTS: i64 = 5000;
const PRODUCTS_PER_CRASH: i64 = 250;

/// A commit to a product below 0 waits while the advisory lock 1 is held.
const HOLD_COMMITS: &str = "
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON sales INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.product < 0) EXECUTE FUNCTION hold()";

pub async fn a_commit_that_outlives_its_writer_is_seen(
    instances: &[Instance],
    postgres: &Postgres,
) -> Result<()> {
    let db = &postgres.primary;
    sqlx::raw_sql(HOLD_COMMITS).execute(db).await?;
    let is_committing = async || {
        let waiting =
            sqlx::query("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
        Ok(waiting.fetch_optional(db).await?.is_some())
    };
    for (product, is_killed) in [(-1, true), (-2, false)] {
        let mut holder = db.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock(1)")
            .execute(&mut *holder)
            .await?;
        read_everywhere(instances, product).await?;
        let writer = instances[0].clone();
        let request = tokio::spawn(async move { writer.sell(product).await });
        eventually("the commit", is_committing).await?;
        if is_killed {
            instances[0].crash().await?;
        }
        request.abort();
        let old = read_everywhere(instances, product).await?;
        holder.commit().await?;
        sleep(LIMIT).await;
        let new = read_everywhere(instances, product).await?;
        ensure!(
            (&old[..], &new[..]) == (&[0; 3], &[1; 3]),
            "before the commit {old:?} was served, and after it {new:?}"
        );
    }
    println!(
        "ok: every instance saw a commit whose writer was killed, and one whose client hung up"
    );
    Ok(())
}

pub async fn many_writes_leave_no_old_value(
    instances: &[Instance],
    postgres: &Postgres,
) -> Result<()> {
    let (instances, next) = (Arc::<[_]>::from(instances), Arc::new(AtomicI64::new(0)));
    let mut clients = JoinSet::new();
    for _ in 0..8 {
        let (instances, db, next) = (instances.clone(), postgres.primary.clone(), next.clone());
        clients.spawn(async move {
            let mut checks = JoinSet::new();
            while let product @ ..PRODUCTS = next.fetch_add(1, Relaxed) {
                race(&instances, product).await?;
                checks.spawn(is_old(instances.clone(), db.clone(), product));
            }
            checks
                .join_all()
                .await
                .into_iter()
                .map(|old| old.map(i64::from))
                .sum::<Result<i64>>()
        });
    }
    let old = clients.join_all().await.into_iter().sum::<Result<i64>>()?;
    let sum = sqlx::query_scalar("SELECT sum(sold)::bigint FROM sales WHERE product >= 0");
    let committed: i64 = sum.fetch_one(&postgres.primary).await?;
    ensure!(
        old == 0,
        "{old} products were old {LIMIT:?} after their last write"
    );
    ensure!(
        committed > PRODUCTS,
        "only {committed} writes were committed"
    );
    println!(
        "ok: {} racing writes, of which {committed} were committed, with hang-ups and {} kills, left no value old after {LIMIT:?}",
        2 * PRODUCTS,
        PRODUCTS / PRODUCTS_PER_CRASH,
    );
    Ok(())
}

/// Two writes and a read at once, with a read before and after. Requests to a killed instance fail.
async fn race(instances: &[Instance], product: i64) -> Result<()> {
    let any = || &instances[fastrand::usize(..instances.len())];
    let write = async || {
        let hangs_up = fastrand::u8(..10) == 0;
        let patience = Duration::from_millis(if hangs_up {
            fastrand::u64(..40)
        } else {
            30_000
        });
        drop(timeout(patience, any().sell(product)).await);
    };
    drop(any().sold(product).await);
    let _ = tokio::join!(write(), write(), any().sold(product));
    drop(any().sold(product).await);
    if product % PRODUCTS_PER_CRASH == 0 {
        any().crash().await?;
    }
    Ok(())
}

async fn is_old(instances: Arc<[Instance]>, db: PgPool, product: i64) -> Result<bool> {
    sleep(LIMIT).await;
    let query = sqlx::query_scalar("SELECT sold FROM sales WHERE product = $1").bind(product);
    let sold: i64 = query.fetch_optional(&db).await?.unwrap_or(0);
    Ok(read_everywhere(&instances, product)
        .await?
        .iter()
        .any(|&served| served != sold))
}

async fn read_everywhere(instances: &[Instance], product: i64) -> Result<Vec<i64>> {
    let mut served = vec![0; instances.len()];
    for (instance, served) in instances.iter().zip(&mut served) {
        // It may be starting again.
        for tries_left in (0..100).rev() {
            match instance.sold(product).await {
                Ok(sold) => {
                    *served = sold;
                    break;
                }
                Err(error) if tries_left == 0 => return Err(error),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }
    Ok(served)
}

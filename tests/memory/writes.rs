//! Writes, lagging replicas and `refreshed` in one process.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use stampede::{Cache, Rules, after_write, cached, refreshed, testing};
use tokio::time::sleep;

use crate::support::{ms, pass, secs, start};

/// One row on a primary and on a replica.
#[derive(Clone, Default)]
struct Database {
    primary: Arc<AtomicU32>,
    replica: Arc<AtomicU32>,
    loads: Arc<AtomicU32>,
    chooses_primary: bool,
}

impl Database {
    async fn commit(&self, row: u32) -> Result<(), ()> {
        self.primary.store(row, SeqCst);
        self.replica.store(row, SeqCst);
        Ok(())
    }

    fn commit_with_lag(&self, row: u32) {
        self.primary.store(row, SeqCst);
        let replica = self.replica.clone();
        tokio::spawn(async move {
            sleep(ms(299)).await;
            replica.store(row, SeqCst);
        });
    }

    fn loads(&self) -> u32 {
        self.loads.load(SeqCst)
    }
}

#[cached(ttl = "1h", strategy = "xfetch", entry = row_entry, tags("rows"), skip(db))]
async fn row(db: &Database) -> Result<u32, ()> {
    db.loads.fetch_add(1, SeqCst);
    let server = if db.chooses_primary && after_write() {
        &db.primary
    } else {
        &db.replica
    };
    let row = server.load(SeqCst);
    sleep(ms(20)).await;
    Ok(row)
}

#[cached(ttl = "1h", entry = page_entry, skip(db))]
async fn page(db: &Database) -> u32 {
    row(db).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_its_targets_whatever_its_commit_gives() {
    let (_cache, db) = (testing::fresh(), Database::default());
    let writes = [
        || stampede::cache().write().entries([row_entry()]),
        || stampede::cache().write().tags(["other", "rows"]),
    ];
    for (number, write) in (1..).zip(writes) {
        assert_eq!(page(&db).await, number - 1);
        let commit = async { db.commit(number).await.and(Err::<(), _>(())) };
        assert_eq!(write().run(commit).await, Err(()));
        assert_eq!(page(&db).await, number);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_is_stored_only_if_its_commit_succeeds_and_no_other_write_ends_meanwhile() {
    let (_cache, db) = (testing::fresh(), Database::default());
    let write = |row| stampede::cache().write().set(row_entry(), row).tag("rows");
    write(1)
        .set(page_entry(), 10)
        .run(db.commit(1))
        .await
        .unwrap();
    assert_eq!(
        (row(&db).await, page(&db).await, db.loads()),
        (Ok(1), 10, 0)
    );

    write(2).run(async { Err::<(), ()>(()) }).await.unwrap_err();
    assert_eq!(row_entry().peek().await, None);

    let slow = async {
        db.commit(3).await?;
        write(4).run(db.commit(4)).await
    };
    write(3).run(slow).await.unwrap();
    assert_eq!(row(&db).await, Ok(4));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_cancelled_or_panics_invalidates_at_once_and_again_for_a_commit_that_lands_late()
 {
    for panics in [false, true] {
        let (_cache, db) = (testing::fresh(), Database::default());
        row(&db).await.unwrap();
        let commit = async move {
            assert!(!panics, "the commit panics");
            pending::<()>().await;
        };
        let write = start(stampede::cache().write().entry(row_entry()).run(commit)).await;
        write.abort();
        write.await.unwrap_err();
        assert_eq!((row(&db).await, db.loads()), (Ok(0), 2));

        pass(secs(2)).await;
        db.commit(1).await.unwrap();
        pass(secs(1)).await;
        assert_eq!(row(&db).await, Ok(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_set_within_a_second_of_another_tasks_change_only_invalidates() {
    let _cache = testing::fresh();
    row_entry().invalidate().await.unwrap();
    for value in [1, 2] {
        row_entry().set(value).await.unwrap();
        assert_eq!(row_entry().peek().await, Some(value));
    }
    for (wait, expected) in [(ms(900), None), (ms(1100), Some(3))] {
        pass(wait).await;
        tokio::spawn(async { row_entry().set(3).await })
            .await
            .unwrap()
            .unwrap();
        assert_eq!(row_entry().peek().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn under_replica_lag_an_old_row_ends_with_the_lag_and_a_hot_key_loads_twice() {
    for (chooses_primary, kind) in [false, true]
        .into_iter()
        .flat_map(|it| (0..4).map(move |kind| (it, kind)))
    {
        let _cache = testing::fresh_from(Cache::builder().replica_lag(ms(300))).unwrap();
        let (cache, db) = (
            stampede::cache(),
            Database {
                chooses_primary,
                ..Database::default()
            },
        );
        page(&db).await;
        db.commit_with_lag(1);
        match kind {
            0 => cache.write().entry(row_entry()).run(async {}).await,
            1 => cache.invalidate_tag("rows").await.unwrap(),
            2 => row_entry().expire().await.unwrap(),
            _ => cache.clear().await.unwrap(),
        }
        let read = async |at: u32| {
            sleep(ms(1) * at).await;
            (page(&db).await, row(&db).await.unwrap())
        };
        let seen = join_all((0..1000).map(read)).await;
        let old = seen.iter().rposition(|&rows| rows != (1, 1));
        assert!(
            if chooses_primary {
                old.is_none()
            } else {
                matches!(old, Some(280..=310))
            },
            "{kind}: {old:?}"
        );
        assert_eq!(db.loads(), 1 + 2, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_first_loaded_late_in_the_lag_is_kept_until_that_ends() {
    let _cache = testing::fresh_from(Cache::builder().replica_lag(ms(300))).unwrap();
    let db = Database::default();
    db.commit_with_lag(1);
    row_entry().invalidate().await.unwrap();
    for expected in [0, 0, 1] {
        sleep(ms(100)).await;
        assert_eq!(row(&db).await, Ok(expected));
    }
    assert_eq!(db.loads(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_later_write_does_not_lengthen_the_life_of_a_row_that_lacks_an_earlier_one() {
    let _cache = testing::fresh_from(Cache::builder().replica_lag(ms(300))).unwrap();
    let db = Database::default();
    for number in [1, 2] {
        db.commit_with_lag(number);
        row_entry().invalidate().await.unwrap();
        assert_eq!(row(&db).await, Ok(0));
        sleep(ms(180)).await;
    }
    assert_eq!(row(&db).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn refreshed_reaches_inner_values_and_shares_no_load_that_does_not() {
    #[cached(ttl = "1h", refresh_if = reload, skip(db, reload))]
    async fn site(db: &Database, reload: bool) -> u32 {
        sleep(ms(10)).await;
        page(db).await
    }

    let (_cache, db) = (testing::fresh(), Database::default());
    site(&db, false).await;
    db.commit(1).await.unwrap();
    let (first, second, deep) =
        tokio::join!(biased; site(&db, true), site(&db, true), refreshed(site(&db, false)));
    assert_eq!((first, second, deep), (0, 0, 1));
    assert_eq!((row(&db).await, page(&db).await, db.loads()), (Ok(1), 1, 2));
    assert_eq!(refreshed(row_entry().peek()).await, Some(1));
}

#[tokio::test]
async fn each_entry_of_a_write_is_set_or_invalidated_in_its_own_cache() {
    let caches = [(); 3].map(|()| Cache::default());
    let [own, set, invalidated] = caches.each_ref().map(|cache| {
        let rows = cache.function::<u32, u32>("row", Rules::new(secs(3600)));
        rows.build().unwrap()
    });
    for rows in [&own, &set, &invalidated] {
        rows.key(&0).get(async || Ok::<_, ()>(1)).await.unwrap();
    }
    let entries = [&own, &set, &invalidated].map(|rows| rows.key(&0).entry());
    let write = caches[0].write().set(&entries[1], 2).entry(&entries[2]);
    assert_eq!(format!("{write:?}"), "Write { targets: 2, .. }");
    write.run(async { Ok::<_, ()>(()) }).await.unwrap();
    assert_eq!(
        join_all(entries.iter().map(|it| it.peek())).await,
        [Some(1), Some(2), None]
    );

    caches[0]
        .write()
        .set(&entries[0], 3)
        .set(&entries[1], 4)
        .run(async { Ok::<_, ()>(()) })
        .await
        .unwrap();
    assert_eq!(
        (entries[0].peek().await, entries[1].peek().await),
        (Some(3), Some(4))
    );
}

#[tokio::test(start_paused = true)]
async fn invalidate_if_leaves_a_value_that_fails_its_test_and_takes_one_that_passes_once() {
    let (_cache, db) = (testing::fresh(), Database::default());
    assert_eq!(page_entry().invalidate_if(|_| true).await, Ok(false));
    page(&db).await;
    assert_eq!(
        page_entry().invalidate_if(|page| *page == 9).await,
        Ok(false)
    );
    assert_eq!(page_entry().peek().await, Some(0));
    for is_first in [true, false] {
        assert_eq!(
            page_entry().invalidate_if(|page| *page == 0).await,
            Ok(is_first)
        );
    }
}

//! Sharing a run of a batch's body never makes a caller's answer worse than it would have been alone.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use stampede::{Errors, Function, Origin, Rules, Strategy, cached, testing};
use tokio::time::sleep;

use crate::support::{Crowd, LOAD, Trace, ms, pass, secs, start, timed};

/// The ids that each run of a body was given.
#[derive(Clone, Default)]
struct Runs(Arc<Mutex<Vec<Vec<u32>>>>);

impl Runs {
    fn note(&self, ids: &[u32]) {
        self.0.lock().unwrap().push(ids.to_vec());
    }

    fn take(&self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Each id is its own value, but 13 fails the whole run.
    async fn query(&self, ids: &[u32]) -> Result<HashMap<u32, u32>, String> {
        self.note(ids);
        sleep(LOAD).await;
        match ids.contains(&13) {
            true => Err("13 is malformed".to_owned()),
            false => Ok(ids.iter().map(|&id| (id, id)).collect()),
        }
    }
}

fn rows(rules: Rules<Option<u32>>) -> Function<u32, Option<u32>> {
    stampede::cache().function("row", rules).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_shared_run_is_no_wait_under_max_wait() {
    #[cached(ttl = "1h", batch(id in ids), single = row, max_wait = "20ms", skip(runs))]
    async fn rows(runs: &Runs, ids: &[u32]) -> io::Result<HashMap<u32, u32>> {
        runs.query(ids).await.map_err(io::Error::other)
    }

    let (_cache, runs) = (testing::fresh(), Runs::default());
    let answers = join_all((100..300).map(|id| row(&runs, id))).await;
    assert!(answers.iter().all(Result::is_ok));
    assert_eq!(runs.take().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_bad_id_fails_only_the_callers_who_asked_for_it() {
    #[cached(ttl = "1h", batch(id in ids), single = cloned_one, skip(runs))]
    async fn cloned(runs: &Runs, ids: &[u32]) -> Result<HashMap<u32, u32>, String> {
        runs.query(ids).await
    }
    #[cached(ttl = "1h", batch(id in ids), single = unshared_one, skip(runs))]
    async fn unshared(runs: &Runs, ids: &[u32]) -> io::Result<HashMap<u32, u32>> {
        runs.query(ids).await.map_err(io::Error::other)
    }

    let (_cache, runs) = (testing::fresh(), Runs::default());
    let expected = Vec::from_iter((0..32).map(|id| (id != 13).then_some(Some(id))));
    let answers = join_all((0..32).map(|id| cloned_one(&runs, id))).await;
    assert_eq!(
        Vec::from_iter(answers.into_iter().map(Result::ok)),
        expected
    );
    // The first run, five splits, and perhaps one more for the caller of 13.
    assert!(runs.take().len() <= 12);
    let answers = join_all((0..32).map(|id| unshared_one(&runs, id))).await;
    assert_eq!(
        Vec::from_iter(answers.into_iter().map(Result::ok)),
        expected
    );
    assert!(runs.take().len() <= 12);

    let (bad, overlapping) =
        tokio::join!(biased; cloned(&runs, &[101, 13]), cloned(&runs, &[101, 102]));
    assert_eq!(bad, Err("13 is malformed".to_owned()));
    assert_eq!(overlapping, Ok([(101, 101), (102, 102)].into()));
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_is_down_gets_three_runs_and_one_that_hangs_or_pauses_gets_one() {
    let timeout = || Errors::new().timeout(LOAD / 2);
    let pause = || Errors::new().retry_after(|_| Some(secs(1)));
    type Make = fn() -> Errors<io::Error>;
    let cases: [(Make, _); 3] = [
        (|| Errors::new().shared_as_message(), 3),
        (timeout, 1),
        (pause, 1),
    ];
    for (errors, expected) in cases {
        let (_cache, runs) = (testing::fresh(), Runs::default());
        let rows = rows(Rules::new(secs(60)));
        let down = async |ids: Vec<u32>| {
            runs.note(&ids);
            sleep(LOAD).await;
            Err::<Vec<(u32, u32)>, _>(io::Error::other("down"))
        };
        let single = |id| rows.keys([id]).gather().get_with(errors(), &down);
        assert!(
            join_all((0..40).map(single))
                .await
                .iter()
                .all(Result::is_err)
        );
        assert_eq!(runs.take().len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn ids_that_are_equal_and_serialize_differently_each_get_their_own_value() {
    #[cached(ttl = "1h", batch(path in paths), single = is_folder)]
    async fn folders(paths: &[PathBuf]) -> HashMap<PathBuf, bool> {
        let is_folder = |path: &PathBuf| path.to_string_lossy().ends_with('/');
        paths
            .iter()
            .map(|path| (path.clone(), is_folder(path)))
            .collect()
    }

    let _cache = testing::fresh();
    for _ in 0..2 {
        let answers = tokio::join!(is_folder("a/b".into()), is_folder("a/b/".into()));
        assert_eq!(answers, (Some(false), Some(true)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_returns_another_spelling_stores_no_absence_and_its_caller_gets_the_row() {
    #[cached(ttl = "1h", batch(code in codes), skip(runs))]
    async fn regions(runs: &Runs, codes: &[String]) -> HashMap<String, u32> {
        runs.note(&[codes.len() as u32]);
        [("North".to_owned(), 1), ("South".to_owned(), 2)]
            .into_iter()
            .filter(|(name, _)| codes.iter().any(|code| code.eq_ignore_ascii_case(name)))
            .collect()
    }

    let (_cache, runs, trace) = (testing::fresh(), Runs::default(), Trace::start());
    for _ in 0..2 {
        let found = regions(&runs, &["NORTH".to_owned(), "South".to_owned()]).await;
        assert_eq!(
            found,
            [("North".to_owned(), 1), ("South".to_owned(), 2)].into()
        );
    }
    // Only "South" was stored.
    assert_eq!(runs.take(), [[2], [1]]);
    regions(&runs, &["North".to_owned()]).await;
    assert_eq!(runs.take(), [[1]]);
    assert_eq!(trace.warnings().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn calls_that_queue_for_a_permit_share_the_next_run() {
    let api = Origin::new("api").rate(5, secs(1));
    for rules in [
        Rules::new(secs(60)).origin(&api),
        Rules::new(secs(60)).max_concurrency(1),
    ] {
        let (_cache, runs) = (testing::fresh(), Runs::default());
        let (rows, query) = (rows(rules), async |ids: Vec<u32>| runs.query(&ids).await);
        let single = async |id: u32| {
            sleep(ms(10) * id).await;
            rows.keys([100 + id]).gather().get(&query).await.unwrap()[&(100 + id)]
        };
        assert_eq!(
            join_all((0..30).map(single)).await,
            Vec::from_iter(100..130)
        );
        assert!(runs.take().len() <= 4);
    }
}

#[tokio::test(start_paused = true)]
async fn gathering_makes_no_cycle_of_calls_that_have_none() {
    #[cached(ttl = "1h", batch(id in ids), single = node)]
    async fn nodes(ids: &[u32]) -> HashMap<u32, u32> {
        let mut values = HashMap::new();
        for &id in ids {
            values.insert(
                id,
                if id == 7 {
                    boxed_summary().await + 7
                } else {
                    id
                },
            );
        }
        values
    }
    #[cached(ttl = "1h")]
    async fn summary() -> u32 {
        node(5).await.unwrap()
    }
    fn boxed_summary() -> BoxFuture<'static, u32> {
        Box::pin(summary())
    }

    for summary_first in [true, false] {
        let _cache = testing::fresh();
        let calls = async {
            match summary_first {
                true => tokio::join!(biased; summary(), node(7)),
                false => {
                    let (node, summary) = tokio::join!(biased; node(7), summary());
                    (summary, node)
                }
            }
        };
        let (answers, took) = timed(calls).await;
        assert!(
            answers == (5, Some(12)) && took <= ms(10),
            "{answers:?} in {took:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_asks_itself_for_parents_loads_each_id_twice_at_most() {
    #[cached(ttl = "1h", batch(id in ids), single = depth, skip(runs), max_concurrency = limit)]
    async fn depths(runs: &Runs, limit: usize, ids: &[u32]) -> HashMap<u32, u32> {
        runs.note(ids);
        let depths = join_all(ids.iter().map(|&id| below_parent(runs, limit, id))).await;
        ids.iter().copied().zip(depths).collect()
    }
    fn below_parent(runs: &Runs, limit: usize, id: u32) -> BoxFuture<'_, u32> {
        Box::pin(async move {
            if id == 1 {
                0
            } else {
                depth(runs, limit, id / 2).await.unwrap() + 1
            }
        })
    }

    for (by_list, limit) in [(true, 1000), (false, 1000), (true, 1), (false, 1)] {
        let (_cache, runs, ids) = (testing::fresh(), Runs::default(), Vec::from_iter(1..256));
        let calls = async {
            match by_list {
                true => depths(&runs, limit, &ids).await[&255],
                false => {
                    join_all(ids.iter().map(|&id| depth(&runs, limit, id))).await[254].unwrap()
                }
            }
        };
        let (deepest, took) = timed(calls).await;
        assert!(deepest == 7 && took < secs(1), "{deepest} in {took:?}");
        let loaded = runs.take().concat();
        assert!(
            ids.iter()
                .all(|id| loaded.iter().filter(|it| *it == id).count() <= 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_of_any_length_waits_one_timeout_for_a_permit() {
    let (_cache, runs) = (testing::fresh(), Runs::default());
    let rows = rows(
        Rules::new(secs(1))
            .stale_if_error(secs(3600))
            .max_concurrency(1),
    );
    let query = async |ids: Vec<u32>| runs.query(&ids).await.map_err(io::Error::other);
    rows.keys(100..3200).get(&query).await.unwrap();
    let hang = |_| std::future::pending::<Result<Vec<(u32, u32)>, ()>>();
    let busy = rows.clone();
    let _busy = start(async move { busy.keys([0]).get(hang).await }).await;
    pass(secs(2)).await;
    for length in [1000, 1001, 3100] {
        let list = rows
            .keys(100..100 + length)
            .get_with(Errors::new().timeout(secs(1)), &query);
        let (found, took) = timed(list).await;
        assert_eq!((found.unwrap().len(), took), (length as usize, secs(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_whose_value_is_rejected_is_not_repeated_by_a_later_run() {
    let (_cache, runs) = (testing::fresh(), Runs::default());
    let rules = Rules::new(secs(60)).strategy(Strategy::Stale { window: None });
    let rows = rows(rules.batch_size(2).cache_if(|value| *value == Some(0)));
    let get = async |value: u32, latency: Duration| {
        let runs = runs.clone();
        let query = move |ids: Vec<u32>| {
            runs.note(&ids);
            async move {
                sleep(latency).await;
                Ok::<_, ()>(
                    ids.into_iter()
                        .map(move |id| (id, value))
                        .collect::<Vec<_>>(),
                )
            }
        };
        rows.keys(0..100)
            .get_in_background(Errors::new(), query)
            .await
            .unwrap();
    };
    get(0, ms(1)).await;
    pass(secs(60)).await;
    runs.take();
    for round in 0..20 {
        get(1, ms(1 + round % 3 * 2)).await;
        pass(ms(3)).await;
    }
    pass(secs(2)).await;
    assert_eq!(runs.take().concat().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_invalidated_in_the_queue_keeps_its_place() {
    let (_cache, runs) = (testing::fresh(), Runs::default());
    let rows = rows(Rules::new(secs(60)).max_concurrency(1));
    let get = |id: u32| {
        let (rows, runs) = (rows.clone(), runs.clone());
        async move {
            rows.keys([id])
                .get(async |ids| runs.query(&ids).await)
                .await
        }
    };
    let earlier = Crowd::of(6, get);
    pass(ms(1)).await;
    rows.key(&1).entry().invalidate().await.unwrap();
    let (later, took) = timed(get(1)).await;
    assert_eq!((later, took), (Ok([(1, 1)].into()), 2 * LOAD - ms(1)));
    earlier.answers().await;
    assert_eq!(runs.take().concat(), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn an_id_that_panics_takes_down_no_caller_but_its_own_and_the_one_that_ran_it() {
    let _cache = testing::fresh();
    let rows = rows(Rules::new(secs(60)));
    let single = |id| {
        let rows = rows.clone();
        let query = async |ids: Vec<u32>| {
            sleep(LOAD).await;
            assert!(!ids.contains(&10), "10 is malformed");
            Ok::<_, String>(Vec::from_iter(ids.into_iter().map(|id| (id, id))))
        };
        tokio::spawn(async move { rows.keys([id]).gather().get(query).await })
    };
    let answers = join_all((0..20).map(single)).await;
    assert!(answers[10].is_err());
    assert!(answers.iter().filter(|it| it.is_err()).count() <= 2);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_cut_short_for_its_leader_leaves_a_later_caller_its_own_time() {
    let _cache = testing::fresh();
    let rules = Rules::new(secs(1)).stale_if_error(secs(60));
    let rows = rows(rules.max_concurrency(1));
    let single = async |id: u32, after: Duration, took: Duration, value: u32| {
        sleep(after).await;
        let query = async |ids: Vec<u32>| {
            sleep(took).await;
            Ok::<_, io::Error>(Vec::from_iter(ids.into_iter().map(|id| (id, value))))
        };
        let errors = Errors::new().timeout(ms(100));
        let found = rows.keys([id]).gather().get_with(errors, &query).await;
        found.unwrap()[&id]
    };
    tokio::join!(single(1, ms(0), ms(0), 0), single(2, ms(0), ms(0), 0));
    pass(secs(2)).await;

    // The caller of 1 gets the permit with 10 ms left, and takes 2 into its run.
    let answers = tokio::join!(
        single(9, ms(0), ms(95), 1),
        single(1, ms(5), ms(30), 1),
        single(2, ms(90), ms(30), 1),
    );
    assert_eq!(answers, (1, 0, 1));
}

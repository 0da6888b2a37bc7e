//! Lists of keys: one entry for each, and one run of the body for those that are missing.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex};

use stampede::{Errors, Function, Rules, Strategy, testing};

use crate::support::{Crowd, Down, LOAD, Mood, Origin, in_flight, ms, pass, secs, start, timed};

/// Its value for an id is the number of the run that loaded it. Ids from 1,000,000 do not exist.
#[derive(Clone)]
struct Table {
    rows: Function<u32, Option<u32>>,
    origin: Origin,
    runs: Arc<Mutex<Vec<Vec<u32>>>>,
}

const ABSENT: u32 = 1_000_000;

impl Table {
    fn new(rules: Rules<Option<u32>>) -> Self {
        let rows = stampede::cache().function("row", rules).build().unwrap();
        Self {
            rows,
            origin: Origin::new(),
            runs: Arc::default(),
        }
    }

    fn plain() -> Self {
        Self::new(Rules::new(secs(60)))
    }

    async fn query(self, mut ids: Vec<u32>) -> Result<Vec<(u32, u32)>, Down> {
        ids.sort_unstable();
        self.runs.lock().unwrap().push(ids.clone());
        let run = self.origin.try_read().await?;
        Ok(ids
            .into_iter()
            .filter(|id| *id < ABSENT)
            .map(|id| (id, run))
            .collect())
    }

    async fn get(self, ids: impl IntoIterator<Item = u32>) -> Result<HashMap<u32, u32>, Down> {
        let request = self.rows.keys(ids).tags(|id| [format!("row:{id}")]);
        request
            .get_with(Errors::new().cloned(), |ids| self.clone().query(ids))
            .await
    }

    async fn single(self, id: u32) -> Result<Option<u32>, Down> {
        let request = self
            .rows
            .keys([id])
            .tags(|id| [format!("row:{id}")])
            .gather();
        Ok(request
            .get(|ids| self.clone().query(ids))
            .await?
            .remove(&id))
    }

    fn runs(&self) -> Vec<Vec<u32>> {
        self.runs.lock().unwrap().clone()
    }
}

fn map<const N: usize>(pairs: [(u32, u32); N]) -> Result<HashMap<u32, u32>, Down> {
    Ok(pairs.into())
}

#[tokio::test(start_paused = true)]
async fn the_body_gets_each_missing_item_once_and_what_it_leaves_out_is_kept_as_absent() {
    let (_cache, table) = (testing::fresh(), Table::plain());
    assert_eq!(table.clone().get([]).await, map([]));
    assert_eq!(
        table.clone().get([1, 2, 1, ABSENT]).await,
        map([(1, 1), (2, 1)])
    );
    assert_eq!(
        table.clone().get([2, 3, ABSENT]).await,
        map([(2, 1), (3, 2)])
    );
    // What was left out is negative, and so lives a tenth as long.
    pass(secs(6)).await;
    table.clone().get([1, 2, ABSENT]).await.unwrap();
    assert_eq!(table.runs(), [vec![1, 2, ABSENT], vec![3], vec![ABSENT]]);
}

#[tokio::test(start_paused = true)]
async fn no_run_gets_more_than_the_batch_size() {
    let (_cache, table) = (
        testing::fresh(),
        Table::new(Rules::new(secs(60)).batch_size(700)),
    );
    assert_eq!(table.clone().get(0..2500).await.unwrap().len(), 2500);
    assert!(table.runs().iter().all(|run| run.len() <= 700));
    assert_eq!(table.runs().concat(), Vec::from_iter(0..2500));
}

#[tokio::test(start_paused = true)]
async fn lists_that_overlap_in_any_order_load_each_item_once_and_side_by_side() {
    let (_cache, table) = (testing::fresh(), Table::plain());
    let mut random = fastrand::Rng::with_seed(1);
    let lists = Crowd::of(50, |_| {
        table
            .clone()
            .get(Vec::from_iter((0..40).map(|_| random.u32(..200))))
    });
    let (answers, took) = timed(lists.answers()).await;
    assert!(answers.iter().all(Result::is_ok));
    let mut loaded = table.runs().concat();
    let count = loaded.len();
    loaded.sort_unstable();
    loaded.dedup();
    assert_eq!((count, took, in_flight()), (loaded.len(), LOAD, 0));
}

#[tokio::test(start_paused = true)]
async fn a_write_during_a_batch_voids_only_its_own_item() {
    let (cache, table) = (testing::fresh(), Table::plain());
    let first = start(table.clone().get(1..=4)).await;
    table.rows.key(&2).entry().invalidate().await.unwrap();
    cache.invalidate_tag("row:3").await.unwrap();
    first.await.unwrap().unwrap();
    assert_eq!(
        table.clone().get(1..=4).await,
        map([(1, 1), (2, 2), (3, 2), (4, 1)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_cancelled_or_panics_frees_its_keys_for_one_further_run() {
    for mood in [Mood::Hung, Mood::Panicking] {
        let (_cache, table) = (testing::fresh(), Table::plain());
        table.origin.turn(mood);
        let first = start(table.clone().get(1..=4)).await;
        table.origin.turn(Mood::Up);
        let second = start(table.clone().get(2..=4)).await;
        pass(LOAD).await;
        first.abort();
        assert_eq!(second.await.unwrap(), map([(2, 2), (3, 2), (4, 2)]));
        assert_eq!(in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_the_lists_that_waited_unless_every_item_has_a_last_value() {
    let (_cache, table) = (
        testing::fresh(),
        Table::new(Rules::new(secs(1)).stale_if_error(secs(60))),
    );
    table.clone().get([1, 2, ABSENT]).await.unwrap();
    pass(secs(2)).await;
    table.origin.turn(Mood::Down);
    let calls = [vec![1, 2, 3, ABSENT], vec![1, 2, ABSENT], vec![3]]
        .map(|ids| tokio::spawn(table.clone().get(ids)));
    let [all, known, unknown] = calls;
    let answers = [
        all.await.unwrap(),
        known.await.unwrap(),
        unknown.await.unwrap(),
    ];
    // The run is split once, and both halves fail.
    assert_eq!(answers, [Err(Down(4)), map([(1, 1), (2, 1)]), Err(Down(3))]);
    assert_eq!((table.runs().len(), in_flight()), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn refreshes_that_fall_due_together_run_together() {
    let _cache = testing::fresh();
    let table = Table::new(Rules::new(secs(1)).strategy(Strategy::Stale {
        window: Some(secs(60)),
    }));
    let get = async |ids: Vec<u32>| {
        let source = table.clone();
        let request = table.rows.keys(ids).gather();
        timed(request.get_in_background(Errors::new(), move |ids| source.clone().query(ids))).await
    };
    get(vec![1, 2, 3]).await.0.unwrap();
    pass(secs(2)).await;
    assert_eq!(
        get(vec![1, 2, 3]).await,
        (map([(1, 1), (2, 1), (3, 1)]), ms(0))
    );
    pass(secs(2)).await;
    for id in 1..=3 {
        assert_eq!(get(vec![id]).await, (map([(id, 2)]), ms(0)));
    }
    pass(2 * LOAD).await;
    assert_eq!(table.runs(), [[1, 2, 3]; 3]);
}

#[tokio::test(start_paused = true)]
async fn single_calls_that_miss_together_share_one_run_and_join_batches() {
    let (_cache, table) = (testing::fresh(), Table::plain());
    let list = start(table.clone().get(0..50)).await;
    let (values, took) =
        timed(Crowd::of(400, |caller| table.clone().single(caller / 2)).answers()).await;
    let expected = (0..400).map(|caller| Ok(Some(1 + u32::from(caller >= 100))));
    assert_eq!((values, took), (expected.collect(), LOAD + ms(1)));
    assert_eq!(
        table.runs(),
        [Vec::from_iter(0..50), Vec::from_iter(50..200)]
    );
    assert_eq!(timed(table.clone().single(199)).await, (Ok(Some(2)), ms(0)));
    list.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn single_calls_gather_again_if_the_one_that_loads_for_them_is_cancelled() {
    for cancelled_after in [ms(0), ms(50)] {
        let (_cache, table) = (testing::fresh(), Table::plain());
        let runner = Arc::new(Mutex::new(0));
        let mut calls = Vec::new();
        for id in 0..=20 {
            let (table, runner) = (table.clone(), runner.clone());
            let call = async move {
                let query = |ids| {
                    *runner.lock().unwrap() = id;
                    table.clone().query(ids)
                };
                table.rows.keys([id]).gather().get(query).await
            };
            calls.push(start(call).await);
        }
        pass(cancelled_after).await;
        let runner = *runner.lock().unwrap();
        calls.remove(runner as usize).abort();
        for call in calls {
            assert_eq!(call.await.unwrap().unwrap().len(), 1);
        }
        let others = Vec::from_iter((0..=20).filter(|&id| id != runner));
        assert_eq!(table.runs().pop(), Some(others));
    }
}

#[tokio::test(start_paused = true)]
async fn single_calls_for_one_id_with_an_invalidation_between_them_both_get_its_value() {
    let (_cache, table) = (testing::fresh(), Table::plain());
    let after_invalidation = async {
        table.rows.key(&7).entry().invalidate().await.unwrap();
        table.clone().single(7).await
    };
    let values = tokio::join!(biased; table.clone().single(7), after_invalidation);
    assert_eq!(values, (Ok(Some(1)), Ok(Some(1))));
    assert_eq!(table.runs(), [[7]]);
}

#[tokio::test(start_paused = true)]
async fn a_single_call_that_is_no_longer_polled_holds_up_no_other_id() {
    let (_cache, table) = (testing::fresh(), Table::plain());
    let mut parked = Box::pin(table.clone().single(1));
    tokio::select! {
        biased;
        _ = &mut parked => unreachable!("it waits for others to join"),
        () = async {} => {}
    }
    let (answers, took) = timed(Crowd::of(5, |id| table.clone().single(2 + id)).answers()).await;
    assert_eq!(answers, vec![Ok(Some(1)); 5]);
    assert!(took < 2 * LOAD, "{took:?}");

    assert_eq!(parked.await, Ok(Some(1)));
    assert_eq!(table.runs(), [[1, 2, 3, 4, 5, 6]]);
}

#[tokio::test(start_paused = true)]
async fn single_calls_past_the_batch_size_form_runs_side_by_side() {
    let _cache = testing::fresh();
    let table = Table::new(Rules::new(secs(60)).batch_size(10));
    let (_, took) = timed(Crowd::of(50, |id| table.clone().single(id)).answers()).await;
    assert_eq!(Vec::from_iter(table.runs().iter().map(Vec::len)), [10; 5]);
    assert!(took < 2 * LOAD, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_long_list_leaves_the_ids_of_its_later_runs_to_other_callers() {
    let _cache = testing::fresh();
    let table = Table::new(Rules::new(secs(3600)).batch_size(2));
    let long = start(table.clone().get(0..1000)).await;
    assert_eq!(
        timed(table.clone().get([999])).await,
        (map([(999, 2)]), LOAD)
    );
    assert_eq!(long.await.unwrap().unwrap()[&999], 2);
    assert_eq!(table.runs().concat().len(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_list_with_last_values_waits_one_timeout_however_many_runs_it_needs() {
    let _cache = testing::fresh();
    let table = Table::new(
        Rules::new(secs(60))
            .batch_size(100)
            .stale_if_error(secs(600)),
    );
    let last = table.clone().get(0..2500).await.unwrap();
    pass(secs(60)).await;
    table.origin.turn(Mood::Hung);
    let query = async |ids| table.clone().query(ids).await.map_err(io::Error::other);
    let request = table.rows.keys(0..2500).tags(|id| [format!("row:{id}")]);
    let (found, took) = timed(request.get_with(Errors::new().timeout(secs(1)), query)).await;
    assert_eq!(
        (found.unwrap(), took, table.runs().len()),
        (last, secs(1), 26)
    );
    assert_eq!(crate::support::counts("row").errors, 1);
}

#[tokio::test(start_paused = true)]
async fn each_run_takes_one_permit_however_many_items_it_has() {
    let bank = stampede::Origin::new("bank").concurrency(2);
    for rules in [
        Rules::new(secs(60)).origin(&bank),
        Rules::new(secs(60)).max_concurrency(2),
    ] {
        let (_cache, table) = (testing::fresh(), Table::new(rules.batch_size(50)));
        let lists = Crowd::of(4, |list| table.clone().get(list * 100..list * 100 + 100));
        let (_, took) = timed(lists.answers()).await;
        let origin = &table.origin;
        assert_eq!((origin.loads(), origin.peak(), took), (8, 2, 4 * LOAD));
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_call_with_a_value_does_not_queue_for_the_ids_of_others() {
    let _cache = testing::fresh();
    let rules = Rules::new(secs(60)).strategy(Strategy::Stale { window: None });
    let table = Table::new(rules.max_concurrency(1));
    table.clone().single(1).await.unwrap();
    pass(secs(61)).await;
    table.origin.set_latency(secs(10));
    let _busy = start(table.clone().get([2])).await;

    let due = start(timed(table.clone().single(1))).await;
    let cold = start(table.clone().single(3)).await;
    let (value, took) = due.await.unwrap();
    assert!(
        value == Ok(Some(1)) && took < LOAD,
        "{value:?} after {took:?}"
    );
    assert_eq!(cold.await.unwrap(), Ok(Some(3)));
}

#[tokio::test(start_paused = true)]
async fn a_list_has_no_previous_value() {
    let _cache = testing::fresh();
    let table = Table::new(Rules::new(secs(60)).keep_previous());
    table.clone().get([1, 2]).await.unwrap();
    pass(secs(60)).await;
    let query = async |_| Err::<Vec<(u32, u32)>, _>(stampede::previous::<Option<u32>>());
    let request = table.rows.keys([1, 2]).tags(|id| [format!("row:{id}")]);
    assert_eq!(request.get(query).await, Err(None));
}

#[tokio::test(start_paused = true)]
async fn a_list_can_be_refreshed_bypassed_and_labelled() {
    let (cache, table) = (testing::fresh(), Table::plain());
    let request = || table.rows.keys([1, 2]).label(|id| format!("row {id}"));
    let query = |ids| table.clone().query(ids);
    assert_eq!(request().get(query).await, map([(1, 1), (2, 1)]));
    assert_eq!(
        request().refresh_if(true).get(query).await,
        map([(1, 2), (2, 2)])
    );
    assert_eq!(
        request().bypass_if(true).get(query).await,
        map([(1, 3), (2, 3)])
    );
    assert_eq!(request().get(query).await, map([(1, 2), (2, 2)]));
    assert!(cache.stats().hottest.iter().any(|key| key.label == "row 2"));
}

#[tokio::test(start_paused = true)]
async fn the_refreshes_of_a_long_list_retry_no_id_within_its_backoff() {
    let _cache = testing::fresh();
    let rules = Rules::new(secs(60)).strategy(Strategy::Stale { window: None });
    let table = Table::new(rules.batch_size(2));
    let get = async || {
        let loader = table.clone();
        let query = move |ids| loader.clone().query(ids);
        table
            .rows
            .keys(0..100)
            .get_in_background(Errors::new(), query)
            .await
            .unwrap()
    };
    get().await;
    pass(secs(60)).await;
    table.origin.turn(Mood::Down);
    table.runs.lock().unwrap().clear();
    // The first backoff is 75 ms at least.
    for round in 0..20 {
        table.origin.set_latency(ms(1 + round % 3 * 2));
        get().await;
        pass(ms(3)).await;
    }
    let tried = table.runs().concat();
    assert_eq!(tried.len(), HashSet::<&u32>::from_iter(&tried).len());
}

#[tokio::test]
async fn a_burst_of_single_calls_that_keeps_its_runtime_busy_still_shares_runs() {
    for (batch_size, most_runs) in [(50, 15), (1000, 5)] {
        let cache = stampede::Cache::builder().build().unwrap();
        let rules = Rules::new(secs(60)).batch_size(batch_size);
        let table = Table {
            rows: cache.function("row", rules).build().unwrap(),
            origin: Origin::instant(),
            runs: Arc::default(),
        };
        let call = |id| {
            let table = table.clone();
            async move {
                let mut call = std::pin::pin!(table.single(id));
                let slow_poll = |task: &mut std::task::Context<'_>| {
                    std::thread::sleep(ms(1) / 4);
                    call.as_mut().poll(task)
                };
                std::future::poll_fn(slow_poll).await
            }
        };
        Crowd::of(400, call).answers().await;
        assert!(table.runs().len() <= most_runs, "{}", table.runs().len());
    }
}

#[tokio::test(start_paused = true)]
async fn one_call_refreshes_all_of_a_long_list_once_its_origin_is_back() {
    let _cache = testing::fresh();
    let window = Some(secs(3600));
    let table = Table::new(
        Rules::new(secs(60))
            .strategy(Strategy::Stale { window })
            .batch_size(10),
    );
    for mood in [Mood::Up, Mood::Down, Mood::Up] {
        table.origin.turn(mood);
        table.runs.lock().unwrap().clear();
        table.clone().get(0..100).await.unwrap();
        assert_eq!(table.runs().concat().len(), 100, "{mood:?}");
        pass(secs(120)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn single_calls_whose_error_cannot_be_shared_go_on_alone_after_three_runs() {
    let (_cache, table) = (testing::fresh(), Table::plain());
    table.origin.turn(Mood::Down);
    let (answers, took) = timed(Crowd::of(50, |id| table.clone().single(id)).answers()).await;
    assert!(answers.iter().all(Result::is_err));
    assert_eq!(took, 4 * LOAD + ms(1));
    let sizes = Vec::from_iter(table.runs().iter().map(Vec::len));
    assert_eq!(sizes, [vec![50, 25, 25], vec![1; 49]].concat());
}

//! Lists of ids, beside `MGET` with a query written by hand, and beside a DataLoader.

use std::collections::{HashMap, HashSet};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use rig::harness::{RUNTIME, in_task, interleave, micros, now, pick, resident, sleep_until};
use rig::lists::{self, Lists, Reply, Row, Rows, take_queries};
use rig::report::{Samples, at_most, figure, heading, row, table};
use serde::{Deserialize, Serialize};
use stampede::{Cache, cached};
use test_support::{Proxy, Server};
use tokio::task::JoinSet;

use crate::ours::{connect, round_trips_awaited};
use crate::worker::{Request, Worker};

const NAMES: [&str; 3] = ["stampede", "`MGET` by hand", "DataLoader"];
const OURS: usize = 0;
const BY_HAND: usize = 1;
const DATA_LOADER: usize = 2;

#[cached(ttl = "1h", batch(id in ids), skip(cache), cache = cache, single = one_row, entry = entry)]
async fn rows(cache: &Cache, ids: &[u64]) -> HashMap<u64, Arc<Row>> {
    lists::query(ids.to_vec()).await
}

struct Ours(Cache);

impl Lists for Ours {
    fn list<'a>(&'a self, ids: &'a [u64]) -> Reply<'a, Rows> {
        Box::pin(rows(&self.0, ids))
    }

    fn single(&self, id: u64) -> Reply<'_, Option<Arc<Row>>> {
        Box::pin(one_row(&self.0, id))
    }

    fn invalidate<'a>(&'a self, ids: &'a [u64]) -> Reply<'a, ()> {
        let invalidation = stampede::invalidate_all(ids.iter().map(|&id| entry(&self.0, id)));
        Box::pin(async move { invalidation.await.unwrap() })
    }
}

async fn contender(index: usize, url: &str) -> Arc<dyn Lists> {
    match index {
        OURS => Arc::new(Ours(connect(Some(url)).await)),
        BY_HAND => lists::by_hand(url).await,
        _ => lists::data_loader(),
    }
}

fn contenders<const N: usize>(url: &str) -> [Arc<dyn Lists>; N] {
    std::array::from_fn(|index| RUNTIME.block_on(contender(index, url)))
}

/// Ids that nobody has asked for.
fn new_ids(count: u64) -> Vec<u64> {
    let first = u64::from(fastrand::u32(..)) << 20;
    (first..first + count).collect()
}

/// In microseconds.
fn time_list(contender: &Arc<dyn Lists>, ids: &[u64]) -> f64 {
    let (contender, ids) = (contender.clone(), ids.to_vec());
    in_task(micros(async move {
        assert_eq!(contender.list(&ids).await.len(), ids.len())
    }))
}

/// A row of figures, with a limit on stampede's if there is one.
fn compare(name: &str, figures: &[f64], limit: Option<f64>) {
    let cell = |index| match (figures.get(index), limit) {
        (Some(&ours), Some(limit)) if index == OURS => at_most(ours, limit),
        (other, _) => other.copied().map(figure).unwrap_or_default(),
    };
    row(name, (0..NAMES.len()).map(cell));
}

fn medians(results: &[[Samples; 1]]) -> Vec<f64> {
    results.iter().map(|[samples]| samples.median()).collect()
}

pub fn run() {
    heading(
        "Batches",
        "A row has about 80 bytes, and a query takes 5 ms. DataLoader is async-graphql's, whose \
         cache is in process and has no expiry. Round trips are those that the caller waits for.",
    );
    let server = Server::start();
    table("", &NAMES);
    cold(&server);
    overlapping();
    in_redis(&server);
    in_memory(&server.url());
    invalidation(&server.url());
    long_lists();
}

fn cold(server: &Server) {
    let mut all = contenders::<3>(&server.url());
    let results = interleave(pick(9, 3), &mut all, |contender, _| {
        take_queries();
        let time = time_list(contender, &new_ids(200)) / 1e3;
        let queries = take_queries().len();
        let (contender, ids) = (contender.clone(), new_ids(200));
        in_task(async move {
            let call = |id| {
                let contender = contender.clone();
                async move { assert_eq!(contender.single(id).await.unwrap().id, id) }
            };
            ids.into_iter()
                .map(call)
                .collect::<JoinSet<_>>()
                .join_all()
                .await
        });
        [time, queries as f64, take_queries().len() as f64]
    });
    let column = |index: usize| [0, 1, 2].map(|contender| results[contender][index].median());
    compare("A cold list of 200, ms", &column(0), None);
    compare(
        "Over the same by hand: at most 1.4",
        &[column(0)[OURS] / column(0)[BY_HAND]],
        Some(1.4),
    );
    compare("Its queries: 1", &column(1), Some(1.0));
    compare(
        "Its round trips: at most 3",
        &round_trips(server, &new_ids(200)),
        Some(3.0),
    );
    compare(
        "Queries for 200 tasks with one id each: at most 3",
        &column(2),
        Some(3.0),
    );
}

fn round_trips(server: &Server, ids: &[u64]) -> [f64; 2] {
    let proxy = Proxy::start(server.port(), 0);
    contenders(&proxy.url()).map(|contender| {
        // The first call opens connections.
        time_list(&contender, &new_ids(200));
        round_trips_awaited(&proxy, contender.list(ids))
    })
}

#[derive(Serialize, Deserialize)]
pub struct Overlap {
    contender: usize,
    url: String,
    start: f64,
    lists: Vec<Vec<u64>>,
}

impl Overlap {
    /// In a worker. Asks for all the lists at once, and gives the ids that it loaded.
    pub async fn run(self) -> Vec<u64> {
        let contender = contender(self.contender, &self.url).await;
        sleep_until(self.start).await;
        let call = |ids: Vec<u64>| {
            let contender = contender.clone();
            async move { assert_eq!(contender.list(&ids).await.len(), ids.len()) }
        };
        self.lists
            .into_iter()
            .map(call)
            .collect::<JoinSet<_>>()
            .join_all()
            .await;
        take_queries().concat()
    }
}

fn overlapping() {
    let mut workers = [(); 8].map(|()| Worker::idle());
    let lists = [(); 100].map(|()| {
        let mut ids: Vec<_> = (0..1000).collect();
        fastrand::shuffle(&mut ids);
        ids[..200].to_vec()
    });
    let loads = [OURS, BY_HAND, DATA_LOADER].map(|contender| {
        let (server, start) = (Server::start(), now() + 500.0);
        for (index, worker) in workers.iter_mut().enumerate() {
            let lists = lists.iter().skip(index).step_by(8).cloned().collect();
            worker.send(&Request::Overlap(Overlap {
                contender,
                url: server.url(),
                start,
                lists,
            }));
        }
        let loaded: Vec<_> = workers
            .iter_mut()
            .flat_map(Worker::reply::<Vec<u64>>)
            .collect();
        (loaded.len() - loaded.iter().collect::<HashSet<_>>().len()) as f64
    });
    let name = "Repeated loads, when 8 processes ask for 100 lists of 200 out of 1,000 ids: 0";
    compare(name, &loads, Some(0.0));
}

fn in_redis(server: &Server) {
    let lists: Vec<_> = (0..pick(101, 11)).map(|_| new_ids(200)).collect();
    for writer in contenders::<2>(&server.url()) {
        for ids in &lists {
            time_list(&writer, ids);
        }
    }
    let mut readers = contenders::<2>(&server.url());
    take_queries();
    let times = medians(&interleave(lists.len(), &mut readers, |reader, round| {
        [time_list(reader, &lists[round])]
    }));
    assert!(take_queries().is_empty(), "every id is in Redis");
    compare("200 hits in Redis, µs", &times, None);
    compare(
        "Over `MGET`: at most 2",
        &[times[OURS] / times[BY_HAND]],
        Some(2.0),
    );
    compare(
        "Their round trips: 1",
        &round_trips(server, &lists[0]),
        Some(1.0),
    );
}

fn in_memory(url: &str) {
    let ours = Ours(RUNTIME.block_on(connect(Some(url))));
    let (loader, ids) = (RUNTIME.block_on(contender(DATA_LOADER, url)), new_ids(200));
    let hit = async |&id| one_row(&ours.0, id).await.unwrap();
    let call = async |way| match way {
        0 => drop(black_box(ours.list(&ids).await)),
        1 => drop(black_box(loader.list(&ids).await)),
        2 => {
            let mut rows = Rows::with_capacity(ids.len());
            for id in &ids {
                rows.insert(*id, hit(id).await);
            }
            black_box(rows);
        }
        _ => {
            for id in &ids {
                black_box(hit(id).await);
            }
        }
    };
    let times = medians(&interleave(
        pick(1001, 101),
        &mut [0, 1, 2, 3],
        |&mut way, _| [RUNTIME.block_on(micros(call(way)))],
    ));
    row(
        "200 hits in memory, µs",
        [figure(times[0]), String::new(), figure(times[1])],
    );
    compare(
        "Over 200 single hits that fill the same map: at most 1",
        &[times[0] / times[2]],
        Some(1.0),
    );
    compare(
        "Over 200 single hits whose values are dropped",
        &[times[0] / times[3]],
        None,
    );
}

fn invalidation(url: &str) {
    let times = medians(&interleave(
        pick(5, 1),
        &mut contenders::<2>(url),
        |contender, _| {
            let ids = new_ids(5000);
            time_list(contender, &ids);
            let time = RUNTIME.block_on(micros(async { contender.invalidate(&ids).await }));
            take_queries();
            time_list(contender, &ids[..200]);
            assert_eq!(take_queries().concat().len(), 200, "they load again");
            [time / 1e3]
        },
    ));
    compare("Invalidating 5,000, ms", &times, None);
    compare(
        "Over a pipeline of `UNLINK`s: at most 5",
        &[times[OURS] / times[BY_HAND]],
        Some(5.0),
    );
}

fn long_lists() {
    let mut sizes = pick([10_000, 100_000], [2000, 20_000]);
    let results = interleave(pick(3, 1), &mut sizes, |&mut size, _| {
        let server = Server::start();
        let url = server.url();
        Worker::idle().ask::<[f64; 4]>(&Request::LongList { url, size })
    });
    let [short, long] = sizes.map(|size| size.to_string());
    table("One cold list", &[&short, &long, "Target"]);
    let cells = |index: usize, target: &dyn Fn(&Samples, &Samples) -> String| {
        let (short, long) = (&results[0][index], &results[1][index]);
        [short.to_string(), long.to_string(), target(short, long)]
    };
    let linear = |short: &Samples, long: &Samples| at_most(long.over(short), 12.0);
    row("Time, ms: grows at most 12 times", cells(0, &linear));
    row(
        "Peak memory, MiB: grows at most 12 times",
        cells(1, &linear),
    );
    let brief = |_: &Samples, long: &Samples| at_most(long.median(), 50.0);
    row(
        "The longest hit in another task, ms: at most 50",
        cells(2, &brief),
    );
    row("Its longest miss, ms: at most 50", cells(3, &brief));
}

/// In a worker. Gives the time, the memory, and the longest hit and miss of another task.
pub async fn long_list(url: String, size: u64) -> [f64; 4] {
    let ours = Arc::new(Ours(connect(Some(&url)).await));
    let ([before, _], ids, other) = (resident(), new_ids(size), ours.clone());
    unrelated(&other.0, 0).await;
    let list = tokio::spawn(micros(async move {
        assert_eq!(ours.list(&ids).await.len(), ids.len());
    }));
    let mut longest = [0.0_f64; 2];
    for new in (1..).take_while(|_| !list.is_finished()) {
        for (longest, id) in longest.iter_mut().zip([0, new]) {
            *longest = longest.max(micros(unrelated(&other.0, id)).await / 1e3);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let (time, [_, peak]) = (list.await.unwrap() / 1e3, resident());
    [
        time,
        (peak - before) / f64::from(1 << 20),
        longest[0],
        longest[1],
    ]
}

#[cached(ttl = "1h", skip(cache), cache = cache)]
async fn unrelated(cache: &Cache, id: u64) -> u64 {
    id
}

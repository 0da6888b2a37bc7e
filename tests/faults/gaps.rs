//! A process that misses messages learns what they were, and keeps every other copy.

use std::ops::Range;
use std::time::{Duration, Instant};

use stampede::{CacheBuilder, Rules, Tier};
use test_support::{Proxy, Server, Worker, eventually, worker_input};
use tokio::time::sleep;

use crate::rows::{COLD, COPIED, HOUR, Origin, Rows, impatient, warm_keys};
use crate::support::{blocking, on};

/// The rows that change during a gap. The first ten share a tag.
const CHANGED: Range<u64> = 0..15;

/// Changes them, and invalidates them by tag and by key.
async fn change(origin: &Origin, writer: &Rows) {
    for key in CHANGED {
        origin.write(key);
    }
    writer.cache.invalidate_tag(Rows::tag(0)).await.unwrap();
    for key in 10..CHANGED.end {
        for tier in COPIED {
            writer.invalidate(tier, key).await.unwrap();
        }
    }
}

/// Checks that the changed rows, and no others, load again.
async fn assert_only_changes_load(origin: &Origin, reader: &Rows) {
    reader.until_connected().await;
    reader.until_up_to_date(&COPIED, CHANGED).await;
    assert_eq!(reader.old_values(&COPIED, warm_keys()).await, 0);
    assert_eq!(origin.loads(CHANGED.end..warm_keys().end), 0);
}

/// A reader with warm copies behind a proxy, and a writer beside the server.
struct Fleet {
    server: Server,
    proxy: Proxy,
    origin: Origin,
    reader: Rows,
    writer: Rows,
}

impl Fleet {
    async fn warm(reader: impl FnOnce(String) -> CacheBuilder) -> Self {
        let (server, origin) = (Server::start(), Origin::default());
        let proxy = Proxy::start(server.port(), 0);
        let reader = Rows::ready(reader(proxy.url()), &origin).await;
        let writer = Rows::ready(on(server.url()), &origin).await;
        reader.warm(&COPIED, warm_keys()).await;
        server.command("CONFIG RESETSTAT");
        Self {
            server,
            proxy,
            origin,
            reader,
            writer,
        }
    }

    /// Changes rows while a miss meets the fault, and then lets `length` pass.
    async fn change_during(&self, length: Duration, end: impl FnOnce()) {
        let fault = async {
            tokio::join!(self.reader.get(Tier::Both, COLD), sleep(length));
            end();
        };
        let trouble = async { tokio::join!(fault, change(&self.origin, &self.writer)) };
        self.reader.read_during(trouble).await;
    }

    async fn assert_cheap_recovery(&self) {
        assert_only_changes_load(&self.origin, &self.reader).await;
        let commands = self.server.commands();
        assert!(commands <= 1000, "{commands} commands");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_redis_stalls_only_what_was_invalidated_loads_again() {
    let fleet = Fleet::warm(impatient).await;
    fleet.server.process().freeze();
    let thaw = || fleet.server.process().thaw();
    fleet.change_during(Duration::from_millis(1200), thaw).await;
    fleet.assert_cheap_recovery().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_the_link_is_cut_only_what_was_invalidated_loads_again() {
    let fleet = Fleet::warm(on).await;
    fleet.proxy.refuse(true);
    fleet.proxy.cut();
    let mend = || fleet.proxy.refuse(false);
    fleet.change_during(Duration::from_secs(2), mend).await;
    fleet.assert_cheap_recovery().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_the_link_loses_data_in_silence_only_what_was_invalidated_loads_again() {
    let fleet = Fleet::warm(impatient).await;
    fleet.proxy.silence(true);
    let mend = || {
        fleet.proxy.cut();
        fleet.proxy.silence(false);
    };
    fleet.change_during(Duration::from_secs(2), mend).await;
    fleet.assert_cheap_recovery().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn invalidations_arrive_although_the_subscription_delivers_nothing() {
    let fleet = Fleet::warm(on).await;
    fleet.proxy.delay_messages(HOUR);
    change(&fleet.origin, &fleet.writer).await;
    fleet.reader.until_up_to_date(&COPIED, CHANGED).await;
    fleet.proxy.delay_messages(Duration::ZERO);
    fleet.assert_cheap_recovery().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_that_were_kept_through_a_gap_outlive_offline_ttl() {
    const OFFLINE_TTL: Duration = Duration::from_secs(5);
    let fleet = Fleet::warm(|url| on(url).offline_ttl(OFFLINE_TTL)).await;
    fleet.proxy.cut();
    change(&fleet.origin, &fleet.writer).await;
    fleet.reader.read_during(sleep(OFFLINE_TTL)).await;
    assert_only_changes_load(&fleet.origin, &fleet.reader).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_process_is_paused_only_what_was_invalidated_loads_again() {
    let origin = Origin::default();
    if let Some(url) = worker_input() {
        let reader = Rows::ready(impatient(url), &origin).await;
        reader.warm(&COPIED, warm_keys()).await;
        println!("warm");
        // The pause must meet a request on its way, whose time limit then passes.
        let misses = async {
            for key in COLD.. {
                reader.get(Tier::Both, key).await;
                tokio::task::yield_now().await;
            }
        };
        let resumed = tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
        tokio::select! {
            () = reader.read_during(misses) => unreachable!("the keys do not end"),
            _ = resumed => {}
        }
        eventually("every changed row has loaded again", async || {
            reader.old_values(&COPIED, CHANGED).await;
            origin.loads(CHANGED) >= COPIED.len() * CHANGED.count()
        })
        .await;
        reader.until_connected().await;
        reader.old_values(&COPIED, warm_keys()).await;
        return println!("loads {}", origin.loads(CHANGED.end..warm_keys().end));
    }

    let server = Server::start();
    let proxy = Proxy::start(server.port(), 0);
    let writer = Rows::ready(on(server.url()), &origin).await;
    let mut worker = Worker::start(&proxy.url());
    blocking(|| worker.hear("warm"));
    proxy.latency(Duration::from_millis(50));
    for pause in [400, 1500] {
        sleep(Duration::from_millis(300)).await;
        worker.process.freeze();
        change(&origin, &writer).await;
        sleep(Duration::from_millis(pause)).await;
        worker.process.thaw();
    }
    sleep(Duration::from_millis(300)).await;
    worker.tell("resumed");
    assert_eq!(blocking(|| worker.hear("loads")), "0");
}

/// Reads the warm keys until `offline_ttl` has passed. Each must load once, and no more than a
/// share of them in any second.
async fn assert_copies_end_gradually(origin: &Origin, readers: &[&Rows], lost: Instant) {
    let mut rounds = Vec::new();
    while lost.elapsed() < LOST_OFFLINE_TTL {
        rounds.push(Instant::now());
        for reader in readers {
            reader.old_values(&[Tier::Both], warm_keys()).await;
        }
        sleep(Duration::from_millis(20)).await;
    }
    rounds.push(Instant::now());
    for reader in readers {
        assert_eq!(reader.old_values(&[Tier::Both], warm_keys()).await, 0);
    }
    let (loads, keys) = (origin.load_times(warm_keys()), warm_keys().count());
    assert_eq!(loads.len(), keys);
    // A tenth, under the default of 30 s.
    let most = keys * 3 / LOST_OFFLINE_TTL.as_secs() as usize;
    // A copy that loads in one round ended after the round before began. So the loads that a stall
    // heaps up are not taken for copies that ended together.
    let ended_within_a_second = |pair: &[Instant]| {
        let second = pair[1]..pair[0] + Duration::from_secs(1);
        loads.iter().filter(|&time| second.contains(time)).count()
    };
    let busiest = rounds.windows(2).map(ended_within_a_second).max().unwrap();
    assert!(busiest <= most, "{busiest} loads in one second");
}

const LOST_OFFLINE_TTL: Duration = Duration::from_secs(8);

#[tokio::test(flavor = "multi_thread")]
async fn after_an_empty_restart_keys_load_gradually_and_once_in_the_fleet() {
    let (mut server, origin) = (Server::start(), Origin::default());
    let builder = || on(server.url()).offline_ttl(LOST_OFFLINE_TTL);
    let first = Rows::ready(builder(), &origin).await;
    let second = Rows::ready(builder(), &origin).await;
    for reader in [&first, &second] {
        reader.warm(&[Tier::Both], warm_keys()).await;
    }

    blocking(|| server.restart());
    let lost = Instant::now();
    for key in warm_keys() {
        origin.write(key);
    }
    assert_copies_end_gradually(&origin, &[&first, &second], lost).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_missed_more_than_the_log_holds_drops_its_copies_within_offline_ttl() {
    const LOG_LENGTH: u64 = 20_000;
    const OFFLINE_TTL: Duration = Duration::from_secs(10);
    let fleet = Fleet::warm(|url| on(url).offline_ttl(OFFLINE_TTL)).await;
    fleet.proxy.refuse(true);
    fleet.proxy.cut();
    let cut_off = Instant::now();
    change(&fleet.origin, &fleet.writer).await;
    // Neighbours of different functions share no entry of the log.
    let entry = |key| fleet.writer.request(COPIED[key as usize % 2], key).entry();
    let later = (COLD..COLD + LOG_LENGTH + 1000).map(entry);
    stampede::invalidate_all(later).await.unwrap();
    fleet.proxy.refuse(false);
    fleet.reader.until_connected().await;

    sleep(OFFLINE_TTL.saturating_sub(cut_off.elapsed())).await;
    assert_eq!(fleet.reader.old_values(&COPIED, warm_keys()).await, 0);
    // The entries in Redis are still valid, so only the tier without them loads.
    let unchanged = CHANGED.end..warm_keys().end;
    assert_eq!(fleet.origin.loads(unchanged.clone()), unchanged.count());
}

/// How often a page of 100 rows, which is read all the time, is made until its copies have ended.
async fn pages_made_after(fault: impl FnOnce(&mut Server)) -> usize {
    const OFFLINE_TTL: Duration = Duration::from_secs(6);
    let (mut server, origin) = (Server::start(), Origin::default());
    let rows = Rows::ready(on(server.url()).offline_ttl(OFFLINE_TTL), &origin).await;
    let pages = rows.cache.function::<u64, u64>("page", Rules::new(HOUR));
    let (pages, made) = (pages.build().unwrap(), Origin::default());
    let read = async |page: u64| {
        let render = async || {
            for key in page * 100..page * 100 + 100 {
                rows.get(Tier::Both, key).await;
            }
            Ok::<_, ()>(made.write(page))
        };
        pages.key(&page).get(render).await.unwrap()
    };
    let read_all = async || {
        let mut most = 0;
        for page in 0..10 {
            most = most.max(read(page).await);
        }
        most
    };
    read_all().await;

    blocking(|| fault(&mut server));
    let began = Instant::now();
    while began.elapsed() < OFFLINE_TTL {
        read_all().await;
        sleep(Duration::from_millis(5)).await;
    }
    read_all().await as usize - 1
}

#[tokio::test(flavor = "multi_thread")]
async fn after_an_empty_restart_an_outer_value_loads_once_and_not_once_for_each_inner_one() {
    assert_eq!(pages_made_after(Server::restart).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn in_an_outage_an_outer_value_loads_a_few_times_and_not_once_for_each_inner_one() {
    let made = pages_made_after(Server::kill).await;
    assert!((1..=5).contains(&made), "{made}");
}

#[tokio::test(flavor = "multi_thread")]
async fn in_an_outage_a_middle_value_is_not_loaded_for_each_outer_one() {
    const OFFLINE_TTL: Duration = Duration::from_secs(4);
    let (mut server, origin, sections) = (Server::start(), Origin::default(), Origin::default());
    let rows = Rows::ready(on(server.url()).offline_ttl(OFFLINE_TTL), &origin).await;
    let function = |name| {
        rows.cache
            .function::<u64, u64>(name, Rules::new(HOUR))
            .build()
            .unwrap()
    };
    let (page, section) = (function("page"), function("section"));
    server.kill();

    let (began, mut most) = (Instant::now(), 0);
    for number in (0..).take_while(|_| began.elapsed() < OFFLINE_TTL) {
        let render = async || {
            for key in 0..20 {
                let load = async || {
                    rows.get(Tier::Both, key).await;
                    Ok::<_, ()>(sections.write(key))
                };
                most = most.max(section.key(&key).get(load).await?);
            }
            Ok::<_, ()>(0)
        };
        page.key(&number).get(render).await.unwrap();
        sleep(Duration::from_millis(5)).await;
    }
    assert!((2..=4).contains(&most), "{most}");
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_gap_outer_loads_do_not_each_retry_a_failing_inner_one() {
    let (mut server, origin) = (Server::start(), Origin::default());
    let rows = Rows::ready(on(server.url()).offline_ttl(HOUR), &origin).await;
    let function = |name, rules| {
        rows.cache
            .function::<u64, u64>(name, rules)
            .build()
            .unwrap()
    };
    let page = function("page", Rules::new(HOUR));
    let price = function("price", Rules::new(HOUR).stale_if_error(HOUR));
    let load = async || {
        Some(origin.write(0))
            .filter(|loads| *loads == 1 || origin.version(1) > 0)
            .ok_or(())
    };
    price.key(&0).get(load).await.unwrap();

    blocking(|| server.restart());
    eventually("the cache is back", async || {
        rows.is_connected() && !server.keys().is_empty()
    })
    .await;
    for number in 0..100 {
        assert_eq!(
            page.key(&number).get(|| price.key(&0).get(load)).await,
            Ok(1)
        );
    }
    assert!(origin.version(0) < 20, "{}", origin.version(0));

    origin.write(1);
    let mut numbers = 100..;
    eventually("the inner value is loaded again", async || {
        let page = page.key(&numbers.next().unwrap());
        page.get(|| price.key(&0).get(load)).await != Ok(1)
    })
    .await;
}

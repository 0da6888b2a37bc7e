//! A service with no code for the program, which does what a test tells it.

#![expect(unused_variables, reason = "the arguments only make up keys")]

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stampede::{Cache, Origin, Rules, cached};
use tokio::sync::Notify;
use uuid::Uuid;

static LOADS: AtomicU64 = AtomicU64::new(0);
static RELEASE: Notify = Notify::const_new();
static BANK: Origin = Origin::new("bank").concurrency(1);

/// Differs for every run of a body, in any process.
fn load() -> u64 {
    u64::from(std::process::id()) * 1_000_000 + LOADS.fetch_add(1, SeqCst)
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct User {
    tenant: String,
    id: u64,
    load: u64,
}

#[derive(Hash, Serialize, Deserialize)]
struct OrderId(Uuid);

#[derive(Hash, Serialize, Deserialize)]
enum Plan {
    Free,
    Pro,
}

#[cached(
    name = "shop::user",
    ttl = "1h",
    tags("tenant:{tenant}"),
    label = "user {tenant} {id}"
)]
async fn user(tenant: &str, id: u64) -> User {
    User {
        tenant: tenant.to_owned(),
        id,
        load: load(),
    }
}

#[cached(name = "shop::page", ttl = "1h")]
async fn page(id: u64) -> u64 {
    user("acme", id).await;
    load()
}

#[cached(name = "shop::order", ttl = "1h", skip(_pool))]
async fn order(_pool: &(), id: OrderId, plan: Plan, coupon: Option<u32>, gift: bool) -> u64 {
    load()
}

#[cached(name = "shop::local", ttl = "1h", tier = "memory")]
async fn local(id: u64) -> u64 {
    load()
}

#[cached(name = "shop::direct", ttl = "1h", tier = "redis")]
async fn direct(id: u64) -> u64 {
    load()
}

#[cached(name = "shop::prices", ttl = "1h", batch(id in ids))]
async fn prices(ids: &[u64], currency: &str) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, load())).collect()
}

#[cached(name = "shop::missing", ttl = "1h")]
async fn missing(id: u64) -> Option<u64> {
    None
}

#[cached(name = "shop::named", ttl = "1h")]
async fn named(name: &str) -> u64 {
    load()
}

#[cached(name = "shop::rate", ttl = "1h", origin = BANK, retry_after = |_| Some(Duration::from_secs(3000)))]
async fn ask_the_bank(is_busy: bool) -> std::io::Result<u64> {
    if is_busy {
        Err(std::io::Error::other("429"))
    } else {
        Ok(load())
    }
}

struct Repository {
    region: &'static str,
}

impl Repository {
    #[cached(name = "shop::stock", ttl = "1h", skip(self), key(self.region))]
    async fn stock(&self, r#type: i8) -> u64 {
        load()
    }
}

async fn slow(id: u64) -> u64 {
    let rules = Rules::new(Duration::from_secs(3600)).origin(&BANK);
    let function = stampede::cache()
        .function::<u64, u64>("shop::slow", rules)
        .build()
        .unwrap();
    let body = || async {
        RELEASE.notified().await;
        Ok::<_, ()>(load())
    };
    function.key(&id).get(body).await.unwrap()
}

/// In a worker, serves the test's orders and exits. In the test itself, does nothing.
pub fn serve() {
    let Some(settings) = test_support::worker_input() else {
        return;
    };
    test_support::logs("");
    let cache = Cache::builder()
        .config(serde_json::from_str(&settings).unwrap())
        .build()
        .unwrap();
    cache.install().unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    // Without pub/sub this is an error, and the cache works.
    let _ = runtime.block_on(cache.ready());
    println!("reply: null");
    for line in std::io::stdin().lines() {
        let (name, argument): (String, Value) = serde_json::from_str(&line.unwrap()).unwrap();
        println!("reply: {}", runtime.block_on(obey(&cache, &name, argument)));
    }
    std::process::exit(0);
}

async fn obey(cache: &Cache, name: &str, argument: Value) -> Value {
    fn read<T: serde::de::DeserializeOwned>(argument: Value) -> T {
        serde_json::from_value(argument).unwrap()
    }
    match name {
        "user" => {
            let (tenant, id): (String, u64) = read(argument);
            json!(user(&tenant, id).await.load)
        }
        "order" => {
            let (id, plan, coupon, gift) = read(argument);
            json!(order(&(), id, plan, coupon, gift).await)
        }
        "page" => json!(page(read(argument)).await),
        "local" => json!(local(read(argument)).await),
        "direct" => json!(direct(read(argument)).await),
        "price" => {
            let id = read(argument);
            json!(prices(&[id, 99], "EUR").await[&id])
        }
        "stock" => json!(Repository { region: "eu" }.stock(read(argument)).await),
        "closure" => {
            let function = cache
                .function::<(u32, String), u64>("a closure", Rules::new(Duration::from_secs(3600)));
            let load = || async { Ok::<_, ()>(load()) };
            json!(
                function
                    .build()
                    .unwrap()
                    .key(&read(argument))
                    .get(load)
                    .await
                    .unwrap()
            )
        }
        "wide" => {
            let tags = |_: &u64| (0..6000).map(|tag| tag.to_string()).collect::<Vec<_>>();
            let rules = Rules::new(Duration::from_secs(3600)).tags_from(tags);
            let function = cache.function::<u64, u64>("wide", rules).build().unwrap();
            json!(
                function
                    .key(&read(argument))
                    .get(async || Ok::<_, ()>(load()))
                    .await
                    .unwrap()
            )
        }
        "named" => json!(named(&read::<String>(argument)).await),
        "ask the bank" => json!(ask_the_bank(read(argument)).await.is_ok()),
        "missing" => json!(missing(read(argument)).await),
        "as another build" => {
            let rules = Rules::new(Duration::from_secs(3600));
            let function = cache
                .function::<u32, u64>(read::<String>(argument), rules)
                .build()
                .unwrap();
            json!(
                function
                    .key(&7)
                    .get(|| async { Ok::<_, ()>(load()) })
                    .await
                    .unwrap()
            )
        }
        "start slow" => json!(drop(tokio::spawn(slow(read(argument))))),
        "release" => json!(RELEASE.notify_one()),
        "keep calling" => {
            let tenant: String = read(argument);
            user(&tenant, 1).await;
            json!(drop(tokio::spawn(async move {
                loop {
                    user(&tenant, 1).await;
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            })))
        }
        "clear_function" => json!(
            cache
                .clear_function(read::<String>(argument))
                .await
                .err()
                .map(|it| it.to_string())
        ),
        "stats" => json!(cache.stats()),
        "stats table" => json!(cache.stats().to_string()),
        "logs" => json!(test_support::logs(&read::<String>(argument))),
        "pid" => json!(std::process::id()),
        _ => panic!("no such order: {name}"),
    }
}

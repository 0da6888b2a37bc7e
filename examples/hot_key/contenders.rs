//! The same slow load behind a plain cache and behind each strategy.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stampede::cached;

use crate::events::{Kind, report};
use crate::plain::PlainCache;
use crate::{LOAD_TIME, TTL};

/// Everyone who misses loads, until the first of them has stored a value.
async fn get_then_set(cache: &PlainCache, product: u64) -> Result<u64> {
    if let Some(price) = cache.get(product).await? {
        return Ok(price);
    }
    let price = load_price(Contender::Plain, product).await;
    cache.set(product, price, TTL).await?;
    Ok(price)
}

/// At expiry one caller loads, and the rest wait for it.
#[cached(ttl = TTL)]
async fn lock(product: u64) -> u64 {
    load_price(Contender::Lock, product).await
}

/// After expiry callers get the old value, while one refresh runs in the background.
#[cached(ttl = TTL, strategy = "stale")]
async fn stale(product: u64) -> u64 {
    load_price(Contender::Stale, product).await
}

/// Before expiry one caller refreshes the value, and only that caller waits.
#[cached(ttl = TTL, strategy = "xfetch")]
async fn xfetch(product: u64) -> u64 {
    load_price(Contender::XFetch, product).await
}

/// The early refresh runs in the background, so nobody waits and no value is stale.
#[cached(ttl = TTL, strategy = "xfetch", background = true)]
async fn xfetch_in_background(product: u64) -> u64 {
    load_price(Contender::XFetchInBackground, product).await
}

/// The origin. It stands for a slow query.
async fn load_price(contender: Contender, product: u64) -> u64 {
    report(contender, Kind::LoadBegan);
    tokio::time::sleep(LOAD_TIME).await;
    report(contender, Kind::LoadEnded);
    product * 100
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Contender {
    Plain,
    Lock,
    Stale,
    XFetch,
    XFetchInBackground,
}

impl Contender {
    pub const ALL: [Self; 5] = [
        Self::Plain,
        Self::Lock,
        Self::Stale,
        Self::XFetch,
        Self::XFetchInBackground,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "get-then-set",
            Self::Lock => "lock",
            Self::Stale => "stale",
            Self::XFetch => "xfetch",
            Self::XFetchInBackground => "xfetch, background",
        }
    }

    pub async fn price(self, plain: &PlainCache, product: u64) -> Result<u64> {
        Ok(match self {
            Self::Plain => get_then_set(plain, product).await?,
            Self::Lock => lock(product).await,
            Self::Stale => stale(product).await,
            Self::XFetch => xfetch(product).await,
            Self::XFetchInBackground => xfetch_in_background(product).await,
        })
    }
}

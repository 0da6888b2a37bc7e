use stampede::cached;

#[cached(ttl = "5m", beta = 2.0)]
async fn f1(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", strategy = "xfetch", stale = "1m")]
async fn f2(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", tier = "memory", codec = "bincode")]
async fn f3(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", tier = "memory", version = 2)]
async fn f4(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", tier = "memory", serde_only(return))]
async fn f5(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", skip(_id), serde_only(_id))]
async fn f6(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", negative_ttl = "1s")]
async fn f7(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", stale_if_error = "1h")]
async fn f8(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", refresh_if = _force)]
async fn switch_in_the_key(_force: bool) {}

fn main() {}

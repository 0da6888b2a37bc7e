use stampede::cached;

#[cached(ttl = "5m", ttl = "1m")]
async fn f1(_a: u8, _b: u8) {}

#[cached(ttl = "5m", skip(_a), skip(_b))]
async fn f2(_a: u8, _b: u8) {}

#[cached(ttl = "5m", skip(_a, _a))]
async fn f3(_a: u8, _b: u8) {}

fn main() {}

use stampede::cached;

#[cached(ttl = "5m", jitter = 1.5)]
async fn f1() {}

#[cached(ttl = "5m", jitter = -0.1)]
async fn f2() {}

#[cached(ttl = "5m", jitter = "10%")]
async fn f3() {}

#[cached(ttl = "5m", strategy = "xfetch", beta = 0)]
async fn f4() {}

#[cached(ttl = "5m", max_concurrency = 0)]
async fn f5() {}

#[cached(ttl = "5m", version = "2")]
async fn f6() {}

fn main() {}

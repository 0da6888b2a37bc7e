use stampede::cached;

#[cached(ttl = "5m", strategy = "swr")]
async fn f1() {}

#[cached(ttl = "5m", strategy = stale)]
async fn f2() {}

#[cached(ttl = "5m", tier = "disk")]
async fn f3() {}

#[cached(ttl = "5m", codec = "json")]
async fn f4() {}

#[cached(ttl = "5m", name = "")]
async fn f5() {}

#[cached(ttl = "5m", background = "yes")]
async fn f6() {}

fn main() {}

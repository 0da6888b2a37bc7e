use stampede::cached;

#[cached(tll = "5m")]
async fn f1() {}

#[cached(ttl = "5m", stratgy = "stale")]
async fn f2() {}

#[cached(ttl = "5m", sync_writes = true)]
async fn f3() {}

#[cached(time = 60)]
async fn f4() {}

fn main() {}

use stampede::cached;

#[cached()]
async fn f1() {}

#[cached(ttl = 300)]
async fn f2() {}

#[cached(ttl = "300")]
async fn f3() {}

#[cached(ttl = 5m)]
async fn f4() {}

#[cached(ttl = "5M")]
async fn f5() {}

#[cached(ttl = "soon")]
async fn f6() {}

#[cached(ttl = "0s")]
async fn f7() {}

#[cached(ttl = true)]
async fn f8() {}

#[cached(ttl = "5m", timeout = "0ms")]
async fn f9() {}

#[cached(ttl = "5m", negative_ttl = 0)]
async fn f10() {}

fn main() {}

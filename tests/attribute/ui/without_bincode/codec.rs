use stampede::cached;

#[cached(ttl = "5m", codec = "bincode")]
async fn f1() {}

fn main() {}

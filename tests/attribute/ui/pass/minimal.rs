#![forbid(warnings)]

#[stampede::cached(ttl = "5m")]
async fn double(n: u32) -> u32 {
    n * 2
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    assert_eq!(double(2).await, 4);
}

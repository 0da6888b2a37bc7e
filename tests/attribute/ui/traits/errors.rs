use stampede::cached;

#[cached(ttl = "5m", timeout = "1s")]
async fn timeout() -> Result<u8, String> {
    Ok(0)
}

#[cached(ttl = "5m", timeout = "1s")]
async fn infallible() -> u8 {
    0
}

#[cached(ttl = "5m", share_errors = true)]
async fn shared() -> Result<u8, ()> {
    Ok(0)
}

fn main() {}

use stampede::cached;

#[cached(ttl = "5M", skip(_db), entry = user_entry)]
async fn user(_db: &(), id: u64) -> u64 {
    id
}

// Neither call adds an error.
async fn caller() {
    user(&(), 1).await;
    user_entry(1).invalidate().await.unwrap();
}

fn main() {}

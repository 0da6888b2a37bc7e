use stampede::cached;

#[cached(ttl = "5m", migrate_from = String)]
async fn no_conversion() -> u64 {
    7
}

#[cached(ttl = "5m", migrate_from = "u32")]
async fn in_quotes() -> u64 {
    7
}

#[cached(ttl = "5m", migrate_from = u32, tier = "memory")]
async fn never_in_redis() -> u64 {
    7
}

fn main() {}

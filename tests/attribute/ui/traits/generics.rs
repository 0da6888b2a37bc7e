use stampede::cached;

#[cached(ttl = "5m", tier = "memory")]
async fn not_static<T: Clone + Send + Sync>() -> Vec<T> {
    Vec::new()
}

#[cached(ttl = "5m")]
async fn unbounded<K>(_key: K) {}

fn main() {}

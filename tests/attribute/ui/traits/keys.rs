use stampede::cached;

struct Pool;

#[cached(ttl = "5m", entry = neither_entry)]
async fn neither(_db: &Pool) {}

#[cached(ttl = "5m")]
async fn float(_latitude: f64) {}

#[cached(ttl = "5m", skip(point), key(point.0))]
async fn expression(point: (f32, f32)) {}

#[cached(ttl = "5m", serde_only(_db))]
async fn unserializable(_db: &Pool) {}

impl Pool {
    #[cached(ttl = "5m")]
    async fn receiver(&self) {}
}

fn main() {}

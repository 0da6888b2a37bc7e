use stampede::cached;

#[cached(ttl = "5m", skip(conection))]
async fn misspelt(_id: u8, connection: &mut Vec<u8>) {
    connection.clear();
}

#[cached(ttl = "5m", skip(self))]
async fn no_receiver(_id: u8) {}

#[cached(ttl = "5m", serde_only(latitude))]
async fn not_listed() {}

#[cached(ttl = "5m", serde_only(_point.0))]
async fn not_in_key(_point: (f32, f32)) {}

#[cached(ttl = "5m")]
async fn mutable(buffer: &mut Vec<u8>) {
    buffer.clear();
}

struct Counter;

impl Counter {
    #[cached(ttl = "5m")]
    async fn next(&mut self) {}
}

fn main() {}

use stampede::cached;

#[cached(ttl = "5m")]
fn synchronous() {}

#[cached(ttl = "5m")]
struct Item;

trait Source {
    #[cached(ttl = "5m")]
    async fn declared(&self);
}

fn main() {}

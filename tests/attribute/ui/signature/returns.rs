use stampede::cached;

#[cached(ttl = "5m")]
async fn parameter<T: Default>() -> T {
    T::default()
}

#[cached(ttl = "5m", skip(items))]
async fn associated<I: Iterator>(mut items: I) -> I::Item {
    items.next().unwrap()
}

#[cached(ttl = "5m")]
async fn opaque() -> impl Clone {}

#[cached(ttl = "5m")]
async fn borrowed(text: &str) -> &str {
    text
}

#[cached(ttl = "5m")]
async fn borrowed_inside(text: &str) -> Result<Vec<&str>, ()> {
    Ok(vec![text])
}

struct Echo<T>(T);

impl<T: Clone + Send + Sync + 'static> Echo<T> {
    #[cached(ttl = "5m", tier = "memory", skip(self))]
    async fn get(&self) -> T {
        self.0.clone()
    }
}

fn main() {}

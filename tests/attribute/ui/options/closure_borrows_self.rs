use stampede::cached;

struct Search(usize);

impl Search {
    #[cached(ttl = "5m", skip(self), cache_if = |v| v.len() < self.0)]
    async fn run(&self) -> String {
        String::new()
    }
}

fn main() {}

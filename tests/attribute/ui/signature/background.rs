use stampede::cached;

#[cached(ttl = "5m", strategy = "stale", skip(_connection))]
async fn mutable(_connection: &mut Vec<u8>) {}

#[cached(ttl = "5m", background = true)]
async fn nested(_names: &[&str]) {}

#[cached(ttl = "5m", background = true)]
async fn pattern((_a, _b): &(u8, u8)) {}

#[derive(Clone)]
struct Tree;

impl Tree {
    #[cached(ttl = "5m", background = true, skip(self))]
    async fn depth(&self, n: u8) -> u8 {
        if n == 0 { 0 } else { Box::pin(self.depth(n - 1)).await + 1 }
    }
}

fn main() {}

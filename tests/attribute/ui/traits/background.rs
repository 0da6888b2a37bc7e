use stampede::cached;

struct Pool;

#[cached(ttl = "5m", strategy = "stale", skip(_db))]
async fn not_clone(_db: &Pool) {}

#[cached(ttl = "5m", background = true)]
async fn body_not_send() -> u8 {
    let local = std::rc::Rc::new(1);
    std::future::ready(()).await;
    *local
}

#[cached(ttl = "5m", background = true)]
async fn error_not_send() -> Result<u8, std::rc::Rc<str>> {
    Ok(0)
}

#[cached(ttl = "5m", background = true, skip(_client))]
async fn not_static<C: Send>(_client: C) {}

fn main() {}

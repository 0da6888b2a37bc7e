use stampede::cached;

#[cached(ttl = "5m", key("user:{_id}"), skip(_id))]
async fn f1(_id: u64) {}

#[cached(ttl = "5m", name = "user-{_id}", skip(_id))]
async fn f2(_id: u64) {}

// Braces around anything but an argument are text.
#[cached(ttl = "5m", name = "{users}")]
async fn f3(_id: u64) {}

fn main() {}

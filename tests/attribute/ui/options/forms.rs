use stampede::cached;

#[cached("5m")]
async fn f1(_id: u8) {}

#[cached(ttl = "5m" jitter = 0.1)]
async fn f2(_id: u8) {}

#[cached(ttl = "5m", background)]
async fn f3(_id: u8) {}

#[cached(ttl = "5m", skip = _id)]
async fn f4(_id: u8) {}

#[cached(ttl = "5m", key())]
async fn f5(_id: u8) {}

#[cached(ttl = "5m", skip(_id.0))]
async fn f6(_id: u8) {}

#[cached(ttl = "5m", entry = "f_entry")]
async fn f7(_id: u8) {}

#[cached(ttl = "5m", tags("id:{}"))]
async fn f8(_id: u8) {}

#[cached(ttl = "5m", cache_if = true)]
async fn f9(_id: u8) {}

#[cached(ttl = "5m", cache_if = |a, b| a == b)]
async fn f10(_id: u8) {}

#[cached(ttl = "5m", bypass_if = |id| id == 0)]
async fn f11(_id: u8) {}

#[cached(ttl = "5m", entry = f12)]
async fn f12(_id: u8) {}

#[cached(ttl = "5m", version = _id)]
async fn f13(_id: u8) {}

fn main() {}

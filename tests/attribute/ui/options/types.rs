use stampede::cached;

#[cached(ttl = _id)]
async fn f1(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", cache = _id)]
async fn f2(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", refresh_if = _id, skip(_id))]
async fn f3(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", tags("{team}"))]
async fn f4(_id: u8) -> u8 {
    0
}

#[cached(ttl = "5m", weight = |v| *v)]
async fn f5(_id: u8) -> u8 {
    0
}

fn main() {}

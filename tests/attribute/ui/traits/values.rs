use stampede::cached;

struct Plain;

#[cached(ttl = "5m", entry = not_clone_entry, cache_if = |_| true)]
async fn not_clone() -> Result<Plain, String> {
    Ok(Plain)
}

#[cached(ttl = "5m", tier = "memory")]
async fn not_send() -> std::rc::Rc<u8> {
    1.into()
}

#[derive(Clone, PartialEq)]
struct Unserializable;

#[cached(ttl = "5m", entry = not_serde_entry)]
async fn not_serde() -> Unserializable {
    Unserializable
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Incomparable;

#[cached(ttl = "5m")]
async fn not_eq() -> Incomparable {
    Incomparable
}

fn main() {}

use std::collections::HashMap;

use stampede::cached;

type Rows = Vec<u64>;

#[cached(ttl = "5m", batch(id in ids))]
async fn returns_a_list(ids: &[u64]) -> Rows {
    ids.to_vec()
}

struct Client;

#[cached(ttl = "5m", batch(id in ids), skip(_client))]
async fn cannot_run_twice(_client: Client, ids: &[u64]) -> HashMap<u64, u8> {
    ids.iter().map(|id| (*id, 0)).collect()
}

#[cached(ttl = "5m", batch(id in ids), single = other_key)]
async fn other_keys(ids: &[u64]) -> HashMap<String, u8> {
    ids.iter().map(|id| (id.to_string(), 0)).collect()
}

fn main() {}

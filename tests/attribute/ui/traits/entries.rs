use stampede::cached;

#[cached(ttl = "5m", entry = row_entry, skip(team), tags("{team}"))]
async fn row(team: u32, id: u64) -> u64 {
    id
}

async fn set_on_an_address() {
    let _ = row_entry(1).set(5_u64).await;
}

fn main() {}

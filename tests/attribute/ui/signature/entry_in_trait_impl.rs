use stampede::cached;

trait Source {
    async fn get(id: u8) -> u8;
}

impl Source for () {
    #[cached(ttl = "5m", entry = get_entry)]
    async fn get(id: u8) -> u8 {
        id
    }
}

fn main() {}

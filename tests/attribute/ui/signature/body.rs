use stampede::cached;

#[cached(ttl = "5m")]
async fn wrong_tail() -> u8 {
    "one"
}

#[cached(ttl = "5m", background = true)]
async fn wrong_return(early: bool) -> Option<u8> {
    if early {
        return 1;
    }
    None
}

fn main() {}

//! The entry function of a public function passes `missing_docs`.

#![forbid(warnings, missing_docs, missing_debug_implementations)]

/// A user.
#[stampede::cached(ttl = "5m", strategy = "stale", entry = user_entry, tags("team:{team}"))]
pub async fn user(team: u32, name: &str) -> Result<Option<String>, std::io::Error> {
    Ok(Some(name.to_owned()))
}

fn main() {}

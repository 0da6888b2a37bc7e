//! A digest of a type, for now from its name alone.

pub(super) fn of<V>(format: &[u8], human_readable: bool) -> [u8; 16] {
    let text = format!("{format:?} {human_readable} {}", std::any::type_name::<V>());
    xxhash_rust::xxh3::xxh3_128(text.as_bytes()).to_le_bytes()
}

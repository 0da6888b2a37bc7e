//! Made-up values of a size, of the kinds that services cache. Each is the same in every run.

use std::fmt::Write;

use fastrand::Rng;

/// Words from a vocabulary of 5,000, of which a few are frequent and most are rare.
fn words(random: &mut Rng, count: usize) -> String {
    let word = |_| {
        let rank = 5000_f64.powf(random.f64()) as u64;
        let mut letters = Rng::with_seed(rank);
        (0..2 + rank.ilog2() / 2)
            .map(|_| letters.lowercase())
            .collect::<String>()
    };
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}

fn repeat(bytes: usize, item: impl Fn(&mut Rng, u32) -> String) -> String {
    let (mut random, mut text) = (Rng::with_seed(1), String::new());
    while text.len() < bytes {
        let id = random.u32(100_000..999_999);
        let _ = writeln!(text, "{}", item(&mut random, id));
    }
    text.truncate(bytes);
    text
}

/// A list of products.
pub fn html(bytes: usize) -> String {
    repeat(bytes, |random, id| {
        let (name, text, price) = (words(random, 3), words(random, 20), random.u32(100..9999));
        format!(
            "<li class=\"product-card\" data-id=\"{id}\"><a href=\"/products/{id}\"><img src=\"/images/{id}.webp\" \
             alt=\"{name}\" loading=\"lazy\"></a><h3 class=\"product-name\">{name}</h3><p class=\"summary\">{text}</p>\
             <span class=\"price\">{price}</span><button class=\"button primary\" type=\"submit\">Add</button></li>"
        )
    })
}

pub fn json(bytes: usize) -> String {
    repeat(bytes, |random, id| {
        let (uuid, title, time) = (random.u128(..), words(random, 6), random.u32(..86_400));
        format!(
            r#"{{"id":{id},"uuid":"{uuid:032x}","title":"{title}","status":"open","updated_at":{time},"tags":["a","b"]}},"#
        )
    })
}

pub fn rows(bytes: usize) -> String {
    repeat(bytes, |random, id| {
        format!(
            "{id},{},{},{:.2},EUR",
            words(random, 2),
            random.u16(..),
            random.f32() * 500.0
        )
    })
}

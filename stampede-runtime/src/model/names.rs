//! Names and other text as a person gives them.

/// The function that has this name, or else the first whose path ends in it.
pub(crate) fn find_named<'a, T>(
    functions: &'a [T],
    name: &str,
    path: fn(&T) -> &str,
) -> Option<&'a T> {
    let ends_with_name = |function: &&T| {
        let start = path(function).strip_suffix(name);
        start.is_some_and(|start| start.ends_with("::"))
    };
    let exact = functions.iter().find(|function| path(function) == name);
    exact.or_else(|| functions.iter().find(ends_with_name))
}

/// Up to three of `known` that are a few edits from `typed`, or whose path's last part is. Nearest
/// first, without regard to case.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let typed = typed.to_lowercase();
    let allowed = (last_part(&typed).chars().count() / 3).max(1);
    let mut near: Vec<_> = known
        .into_iter()
        .filter_map(|name| {
            let lower = name.to_lowercase();
            let whole = strsim::osa_distance(&typed, &lower);
            let last = strsim::osa_distance(last_part(&typed), last_part(&lower));
            (whole.min(last) <= allowed).then_some((whole.min(last), whole, name))
        })
        .collect();
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(3).map(|(.., name)| name).collect()
}

/// Docker's `--env-file` passes on the quotes that a shell would remove.
pub(crate) fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text).trim()
}

fn last_part(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn a_slip_finds_its_name_and_an_unrelated_word_finds_none() {
        let known = ["shop::user", "shop::users", "shop::price", "admin::user"];
        assert_eq!(nearest("shop::pirce", known), ["shop::price"]);
        assert_eq!(nearest("Price", known), ["shop::price"]);
        assert_eq!(nearest("shop.price", known), ["shop::price"]);
        assert_eq!(
            nearest("shp::user", known),
            ["shop::user", "admin::user", "shop::users"]
        );
        assert!(nearest("shop::order", known).is_empty());
    }
}

//! Finds the arguments of a format string.

use std::ops::Range;

/// Where `text` names an argument, in order: `id` and `width` in `"{id:>width$}"`. For `{}` the
/// range is empty. Malformed text yields what it can, and is left for `format!` to refuse.
pub fn placeholders(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(brace) = text[from..].find('{') {
        let start = from + brace + 1;
        if text[start..].starts_with('{') {
            from = start + 1;
            continue;
        }
        let Some(length) = text[start..].find('}') else {
            break;
        };
        let inside = &text[start..start + length];
        let argument = inside.split(':').next().unwrap_or(inside);
        found.push(start..start + argument.trim_end().len());
        for (dollar, _) in inside.match_indices('$').filter(|it| it.0 > argument.len()) {
            let before =
                inside[..dollar].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
            // A leading zero is the flag for padding.
            let name = inside[before.len()..dollar].trim_start_matches('0');
            if !name.is_empty() {
                found.push(start + dollar - name.len()..start + dollar);
            }
        }
        from = start + length + 1;
    }
    found
}

#[cfg(test)]
mod tests {
    fn names(text: &str) -> Vec<&str> {
        super::placeholders(text)
            .into_iter()
            .map(|range| &text[range])
            .collect()
    }

    #[test]
    fn names_fields_and_widths_are_found() {
        assert_eq!(
            names("é{a}:{self.b:?}{c:>0w$.p$}{}"),
            ["a", "self.b", "c", "w", "p", ""]
        );
    }

    #[test]
    fn escaped_and_unclosed_braces_name_nothing() {
        assert_eq!(names("{{a}} {{{b}}} {c"), ["b"]);
    }
}

//! Tags and labels: turns a format string or an expression into an expression of type `String`.

use proc_macro2::Span;
use quote::{format_ident, quote};
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit, LitStr, Result, parse_quote_spanned};

use super::syntax::Written;
use crate::inspect::placeholders;

pub fn string(option: &Written, expr: &Expr) -> Result<Expr> {
    let span = Span::mixed_site().located_at(expr.span());
    match expr {
        Expr::Lit(ExprLit {
            lit: Lit::Str(template),
            ..
        }) => format(option, template, span),
        _ => Ok(parse_quote_spanned!(span=> ::std::string::ToString::to_string(&(#expr)))),
    }
}

/// `format!` captures only plain names, so each field becomes a named argument:
///
/// ```text
/// "{self.tenant}:{id}"   =>   format!("{__field0}:{id}", __field0 = self.tenant)
/// ```
fn format(option: &Written, template: &LitStr, span: Span) -> Result<Expr> {
    let mut text = template.value();
    let mut fields = Vec::new();
    for range in placeholders(&text).into_iter().rev() {
        let argument = &text[range.clone()];
        if argument.chars().all(|c| c.is_ascii_digit()) {
            return Err(option.expected(template, "a format string that names its arguments"));
        }
        if argument.contains('.') {
            let field: Expr = LitStr::new(argument, template.span()).parse()?;
            let name = format_ident!("__field{}", fields.len());
            text.replace_range(range, &name.to_string());
            fields.push(quote!(#name = #field));
        }
    }
    // Only the user's own token lets rustc point inside the string.
    let template = if fields.is_empty() {
        template.clone()
    } else {
        LitStr::new(&text, template.span())
    };
    Ok(parse_quote_spanned!(span=> ::std::format!(#template #(, #fields)*)))
}

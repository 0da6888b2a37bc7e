//! A background load runs on a copy of the receiver, and `self` cannot be bound by `let`. So the
//! body calls it by another name.

use proc_macro2::{Group, Spacing, TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, ExprPath, Ident, Item, Lit, LitStr, Macro};

use crate::inspect::placeholders;

const NAME: &str = "__stampede_self";

/// Returns the new name, with the hygiene of `receiver`.
pub fn in_block(block: &mut Block, receiver: &Ident) -> Ident {
    Rename.visit_block_mut(block);
    Ident::new(NAME, receiver.span())
}

struct Rename;

impl VisitMut for Rename {
    fn visit_expr_path_mut(&mut self, expr: &mut ExprPath) {
        if expr.path.is_ident("self") {
            let name = &mut expr.path.segments[0].ident;
            *name = Ident::new(NAME, name.span());
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        call.tokens = in_tokens(call.tokens.clone());
    }

    /// A nested item has a `self` of its own, unless it defines a macro.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(definition) = item {
            visit_mut::visit_item_macro_mut(self, definition);
        }
    }
}

fn in_tokens(tokens: TokenStream) -> TokenStream {
    let mut renamed = TokenStream::new();
    let mut tokens = tokens.into_iter().peekable();
    let mut in_function = false;
    while let Some(token) = tokens.next() {
        let token = match token {
            TokenTree::Ident(word) if word == "fn" => {
                // Without a name it is the type of a function pointer.
                in_function = matches!(tokens.peek(), Some(TokenTree::Ident(_)));
                word.into()
            }
            TokenTree::Group(group) if in_function => {
                in_function = group.delimiter() != proc_macro2::Delimiter::Brace;
                group.into()
            }
            TokenTree::Group(group) => {
                let mut inner = Group::new(group.delimiter(), in_tokens(group.stream()));
                inner.set_span(group.span());
                inner.into()
            }
            TokenTree::Ident(word) if word == "self" && is_value(tokens.peek()) => {
                Ident::new(NAME, word.span()).into()
            }
            TokenTree::Literal(literal) => match Lit::new(literal.clone()) {
                Lit::Str(text) => in_format_string(&text)
                    .map_or(literal, |it| it.token())
                    .into(),
                _ => literal.into(),
            },
            other => other,
        };
        renamed.extend([token]);
    }
    renamed
}

/// Not in `self::path`, nor in `self = value`, which names a field in tracing's macros.
fn is_value(next: Option<&TokenTree>) -> bool {
    let Some(TokenTree::Punct(next)) = next else {
        return true;
    };
    !matches!(
        (next.as_char(), next.spacing()),
        (':', Spacing::Joint) | ('=', Spacing::Alone)
    )
}

fn in_format_string(literal: &LitStr) -> Option<LitStr> {
    let original = literal.value();
    let mut text = original.clone();
    for range in placeholders(&original).into_iter().rev() {
        if &original[range.clone()] == "self" {
            text.replace_range(range, NAME);
        }
    }
    (text != original).then(|| LitStr::new(&text, literal.span()))
}

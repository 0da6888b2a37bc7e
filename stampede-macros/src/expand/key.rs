//! Where a call's entry lives: its key and its cache. The function and its entry function share
//! this code, so they cannot disagree.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident};
use syn::Attribute;

use super::{private, runtime, variables};
use crate::model::Cached;

struct Part<'a> {
    cfgs: Vec<&'a Attribute>,
    /// The user's text, for errors to point at.
    text: TokenStream,
    reference: TokenStream,
    is_self: bool,
}

/// Binds `__key`.
pub fn key(cached: &Cached) -> TokenStream {
    let private = private(cached);
    let (mut addresses, mut variants) = (TokenStream::new(), TokenStream::new());
    for (
        position,
        Part {
            cfgs,
            text,
            reference,
            is_self,
        },
    ) in parts(cached).enumerate()
    {
        let part = format_ident!("__part{position}", span = Span::mixed_site());
        let serde_only = cached.is_serde_only(&text);
        let check = match (serde_only, is_self) {
            (true, _) => code_at!(text => serde_only_part),
            (false, true) => code_at!(text => receiver_part),
            (false, false) => code_at!(text => key_part),
        };
        // Bound first, so that a temporary in the expression lasts for both of its uses.
        addresses.extend(code_at! { text =>
            #(#cfgs)* let __part = #reference;
            #(#cfgs)* let #part = #private::#check(__part);
            #(#cfgs)* __key.address(#part);
        });
        if !serde_only {
            variants.extend(code_at!(text => #(#cfgs)* __key.variant(#part);));
        }
    }
    if addresses.is_empty() {
        return code!(let __key = #private::Key::new(););
    }
    code! {
        let mut __key = #private::Key::new();
        { #addresses #variants }
    }
}

fn parts(cached: &Cached) -> impl Iterator<Item = Part<'_>> {
    let arguments = (cached.function.variables())
        .filter(|(argument, variable)| cached.is_keyed(argument, variable))
        .map(|(argument, variable)| Part {
            cfgs: argument.attributes("cfg"),
            text: variable.name.to_token_stream(),
            reference: variables::borrow(argument, variable),
            is_self: variable.is_self(),
        });
    let expressions = cached.options.key.iter().map(|expr| Part {
        cfgs: Vec::new(),
        text: expr.to_token_stream(),
        reference: code_at!(expr => &(#expr)),
        is_self: false,
    });
    arguments.chain(expressions)
}

/// Binds `__cache`, by deref coercion from whatever the user's expression gives.
pub fn cache(cached: &Cached) -> TokenStream {
    let (runtime, private) = (runtime(cached), private(cached));
    let cache = match cached.options.cache.as_ref().map(|it| &it.value) {
        Some(cache) => code_at!(cache => &(#cache)),
        None => code!(&#private::current()),
    };
    code!(let __cache: &#runtime::Cache = #cache;)
}

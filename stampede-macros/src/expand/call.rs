//! The cached function: a synchronous lookup that gives the value or the future of a miss.
//!
//! The arguments move into the lookup, and the miss is awaited outside the `match`. So the
//! function's future holds its arguments and a few pointers, however large the body's future is.

use proc_macro2::TokenStream;
use syn::{Expr, FnArg, ItemFn, Stmt};

use super::{errors, identity, key, load, private, rules};
use crate::function::Function;
use crate::model::Cached;

pub fn function(cached: &Cached) -> ItemFn {
    let load = load::future(cached);
    let finish = match cached.options.background() {
        Some(_) => code!(__types.join(__load.await)),
        // Held across the `await`, they shorten the compiler's proof that nested calls are `Send`.
        None => code! {
            let (__errors_type, __body_type, __load) = __load.with_types();
            __types.join((__load.await, __errors_type, __body_type).0)
        },
    };
    let body = one_key(cached, load, finish);
    with_body(cached, &cached.function, body)
}

/// The body of a function over one key. `load` makes `__load` from `__call` and `__errors`, and
/// `finish` makes the result from that.
pub fn one_key(cached: &Cached, load: TokenStream, finish: TokenStream) -> TokenStream {
    let private = private(cached);
    let types = identity::types(cached, &cached.function.returns);
    let identity = identity::identity(cached);
    let key = key::key(cached);
    let hit = code!(return ::core::result::Result::Ok(__types.hit(__value)));
    let lookup = lookup(cached, key::cache(cached), hit);
    let errors = errors::errors(cached);
    code! {
        #types
        let __load = match #private::attempt(move || {
            #identity
            #key
            #lookup
            #errors
            ::core::result::Result::Err(#load)
        }) {
            ::core::result::Result::Ok(__value) => return __value,
            ::core::result::Result::Err(__load) => __load,
        };
        #finish
    }
}

/// Looks up `__key`. A hit leaves through `hit`, with `__value`, and a miss binds `__call`.
pub fn lookup(cached: &Cached, cache: TokenStream, hit: TokenStream) -> TokenStream {
    let private = private(cached);
    let mode = mode(cached);
    let times = rules::times(cached);
    let (before, for_hits, times) = if cached.options.hits_need_rules() {
        let for_hits = code!(::core::option::Option::Some(&__times));
        (Some(code!(let __times = #times;)), for_hits, code!(__times))
    } else {
        (None, code!(::core::option::Option::None), times)
    };
    let rules = rules::for_calls(cached, times);
    let tags = rules::tags(cached);
    let label = match cached.options.label.as_ref().map(|it| &it.value) {
        Some(label) => code!(::core::option::Option::Some(#label)),
        None => code!(::core::option::Option::None),
    };
    code! {
        #before
        let __miss = {
            #cache
            match #private::lookup(__cache, __identity, &__key, #mode, #for_hits) {
                ::core::result::Result::Ok(__value) => { #hit; }
                ::core::result::Result::Err(__miss) => __miss,
            }
        };
        let __call = __miss.call(#rules, #tags, #label);
    }
}

pub fn with_body(cached: &Cached, function: &Function, body: TokenStream) -> ItemFn {
    let mut item = function.with_body(vec![Stmt::Expr(Expr::Verbatim(body), None)]);
    for (input, argument) in item.sig.inputs.iter_mut().zip(&function.arguments) {
        *input = argument.input.clone();
        // Where the body binds `self` anew, its `mut` goes along.
        if let FnArg::Receiver(receiver) = input
            && cached.runs_on_copies()
        {
            receiver.mutability = None;
        }
    }
    item
}

fn mode(cached: &Cached) -> TokenStream {
    let private = private(cached);
    let mut mode = code!(#private::Mode::Read);
    // The last is tested first.
    for (option, chosen) in [
        (&cached.options.refresh_if, code!(Forced)),
        (&cached.options.bypass_if, code!(Bypass)),
    ] {
        if let Some(condition) = option.as_ref().map(|it| &it.value) {
            mode =
                code_at!(condition => if (#condition) { #private::Mode::#chosen } else { #mode });
        }
    }
    mode
}

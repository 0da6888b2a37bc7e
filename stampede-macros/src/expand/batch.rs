//! The two functions of a batch. Both put their misses into a `Batch`, which runs the body.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::token::Brace;
use syn::{Ident, ItemFn, parse_quote};

use super::{call, errors, identity, key, load, private, private_at, variables};
use crate::inspect::Variables;
use crate::model::Cached;
use crate::one_item::List;

/// The function as it was written. `one` is its form over one item.
pub fn function(batch: &Cached, one: &Cached, list: &List) -> ItemFn {
    let private = private(one);
    let types = identity::types(one, &one.function.returns);
    let [new_batch, checked_types] =
        [code!(__batch), code!(__types)].map(|it| with_checked_key(one, list, it));
    let identity = identity::identity(one);
    let (others, cache) = (key::of_other_arguments(one), key::cache(one));
    let key = key::of_item(one, code!(__item));
    let item = (one.item()).filter(|it| Variables::of(one.options.expressions()).contains(it));
    let item = item.map(|item| code!(let #item = ::core::clone::Clone::clone(__item);));
    let hit = code!(__batch.hit(__item, __value); continue);
    let lookup = call::lookup(one, code!(let __cache = &__cache;), hit);
    let (errors, load) = (errors::errors(one), load::batch_future(one));

    let items = variables::borrow(&list.argument, &list.argument.variables[0]);
    let items = code_at!(list.argument.ty => ::core::iter::IntoIterator::into_iter(#items));
    let (returns, private_there) = (&list.returns, private_at(one, &list.returns));
    let returns = code_at!(returns => <#returns as #private_there::BatchReturn>);
    let body = code! {
        #types
        let __load = {
            #identity
            #others
            let __cache = { #cache ::core::clone::Clone::clone(__cache) };
            let __items = #items;
            let __batch = #private::Batch::new(#returns::map(::core::iter::ExactSizeIterator::len(&__items)));
            let mut __batch = #new_batch;
            for (__index, __item) in ::core::iter::Iterator::enumerate(__items) {
                if #private::should_yield(__index) {
                    #private::yield_now().await;
                }
                #key
                #item
                #lookup
                __batch.miss(__item, __call);
            }
            let __batch = match __batch.complete() {
                ::core::result::Result::Ok(__map) => return #returns::join(::core::result::Result::Ok(__map)),
                ::core::result::Result::Err(__batch) => __batch,
            };
            #errors
            let __types = #checked_types;
            #load
        };
        #returns::join(__load.await)
    };

    let mut item = call::with_body(one, &batch.function, body);
    if one.options.single.is_some() {
        // A program may call only the `single` function. rustc does not report an unused item whose
        // span, which ends in these braces, is from a macro.
        let braces = Span::call_site().located_at(item.block.span());
        item.block.brace_token = Brace(braces);
    }
    item
}

/// The function that `single = name` asks for.
pub fn single(one: &Cached) -> Option<ItemFn> {
    let private = private(one);
    let (item, load) = (one.item()?, load::batch_future(one));
    let types = with_checked_key(one, one.list.as_ref()?, code!(__types));
    let load = code!({
        let __types = #types;
        let mut __batch = #private::Batch::new(#private::OneValue(::core::option::Option::None));
        __batch.miss(&#item, __call);
        __batch.gather(&__others);
        #load
    });
    let finish = code!(__types.join(__load.await.map(|__one| __one.0)));
    single_with_body(one, call::one_key(one, load, finish))
}

/// Stands in for it after an error, so that its callers add no errors of their own.
pub fn single_stub(one: &Cached) -> Option<ItemFn> {
    let values = one.function.variables().map(|(argument, variable)| {
        let (cfgs, value) = (argument.attributes("cfg"), variables::value(variable));
        code!(#(#cfgs)* let _ = &#value;)
    });
    single_with_body(one, code!(#(#values)* ::core::unreachable!()))
}

fn single_with_body(one: &Cached, body: TokenStream) -> Option<ItemFn> {
    let name: &Ident = &one.options.single.as_ref()?.value;
    let batch = one.function.name().unraw();
    if name.unraw() == batch {
        return None;
    }
    let mut item = call::with_body(one, &one.function, body);
    item.sig.ident = name.clone();
    one.function.declare_returns(&mut item.sig);
    (item.attrs).retain(|it| it.path().is_ident("cfg") || it.path().is_ident("allow"));
    let doc = format!(
        "`{batch}` for one item, from the same entries. Calls that miss together share one load."
    );
    item.attrs.push(parse_quote!(#[doc = #doc]));
    Some(item)
}

/// The value, whose type is lost after one error if the map's key is not the item.
fn with_checked_key(one: &Cached, list: &List, value: TokenStream) -> TokenStream {
    let (returns, private) = (&list.returns, private_at(one, &list.returns));
    let collection = list.collection();
    code_at!(returns => #private::MapProbe::<<#collection as #private::ItemList>::Item, #returns>::PROBE.checked(#value))
}

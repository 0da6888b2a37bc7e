//! What is the same in every call of one instance of the function: its types and its identity.

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Attribute, GenericParam, Type};

use super::{private, private_at, variables};
use crate::inspect::{Names, types};
use crate::model::Cached;
use crate::options::{Codec, Tier};

/// Binds `__types`, which carries the types of the value and the error. Neither can be named here,
/// since the return type may be an alias.
pub fn types(cached: &Cached, returns: &Type) -> TokenStream {
    let private = private_at(cached, returns);
    let mut types = code_at! { returns =>
        let __types = #private::Returns::<#returns>::PROBE.types().checked();
    };
    if types::is_one_name(returns) && cached.options.cache_if.is_none() {
        types.extend(code_at!(returns => __types.require_known_type();));
    }
    types
}

/// Binds `__identity`. The closure's own type tells the engine the function's path, `Self` and
/// instance, so it must stand in the function itself.
pub fn identity(cached: &Cached) -> TokenStream {
    let private = private(cached);
    let options = &cached.options;
    let function = cached.function.name().unraw().to_string();

    let mut source = DefaultHasher::new();
    (cached.function.item.to_token_stream().to_string()).hash(&mut source);
    let source = source.finish().wrapping_add(cached.repeats);

    let mut settings = super::argument_names::setting(cached);
    settings.extend(code!(.source(::core::module_path!(), #source)));
    if let Some(name) = options.name.as_ref().map(|it| &it.value) {
        settings.extend(code!(.name(#name)));
    }
    if let Some(version) = options.version.as_ref().map(|it| &it.value) {
        settings.extend(code!(.version(#version)));
    }
    let codec = codec(cached);
    settings.extend(match options.tier() {
        Tier::Both => codec,
        Tier::Memory => code!(.tier(#private::Tier::Memory) #codec),
        Tier::Redis => code!(.tier(#private::Tier::Redis) #codec),
    });
    let generics = generics(cached);

    code! {
        let __identity = {
            static __STAMPEDE_SITE: #private::Site = #private::Site::new();
            __STAMPEDE_SITE.identity(|| {
                let __place = ::core::concat!(::core::file!(), ":", ::core::line!(), ":", ::core::column!());
                let __definition = __types.definition(__place, #function) #settings;
                #generics
                __definition
            })
        };
    }
}

/// The setting that says how values are encoded or, where they never are, how they are weighed and compared.
fn codec(cached: &Cached) -> TokenStream {
    let returns = &cached.function.returns;
    if cached.options.tier() == Tier::Memory {
        let equality = code!(__types.comparer_probe().by_equality());
        return match cached.options.weight {
            // Its `Serialize` may be slow, or take a lock.
            Some(_) => code!(.comparer(#equality)),
            None => {
                let weigher = code_at!(returns => __types.weight_probe().weigher());
                code!(.weigher(#weigher).comparer(__types.comparer_probe().and_by_serialized_form(#equality)))
            }
        };
    }
    let bincode = (cached.options.codec.as_ref()).filter(|it| it.value == Codec::Bincode);
    let format = match bincode {
        Some(option) => code_at!(option.name => __types.bincode()),
        None => code_at!(returns => __types.message_pack()),
    };
    let codec = if cached.value_is_serde_only() {
        code_at!(returns => #format.serde_only())
    } else {
        code_at!(returns => #format.compared())
    };
    match cached.options.migrate_from.as_ref().map(|it| &it.value) {
        Some(old) => {
            let conversion = code_at!(old => __types.migration_probe::<#old>().conversion());
            code!(.migrating_codec(#codec, #conversion))
        }
        None => code!(.codec(#codec)),
    }
}

/// Adds each generic argument that picks a value, those of `impl Trait` included.
fn generics(cached: &Cached) -> TokenStream {
    let mut steps = TokenStream::new();
    let mut add = |cfgs: Vec<&Attribute>, step: TokenStream| {
        steps.extend(code!(#(#cfgs)* let __definition = __definition.#step;));
    };
    fn cfgs(attributes: &[Attribute]) -> Vec<&Attribute> {
        attributes
            .iter()
            .filter(|it| it.path().is_ident("cfg"))
            .collect()
    }

    let signature = &cached.function.item.sig;
    if signature.receiver().is_some() || Names::of([signature]).contains("Self") {
        add(Vec::new(), code!(self_type::<Self>()));
    }
    let parameters = &signature.generics.params;
    for parameter in parameters.iter().filter(|it| cached.distinguishes(it)) {
        match parameter {
            GenericParam::Type(it) => {
                let name = &it.ident;
                add(cfgs(&it.attrs), code!(type_argument::<#name>()));
            }
            GenericParam::Const(it) => {
                let name = &it.ident;
                add(cfgs(&it.attrs), code!(const_argument(#name)));
            }
            GenericParam::Lifetime(_) => {}
        }
    }
    for (argument, variable) in cached.function.variables() {
        if cached.type_distinguishes(argument) {
            let value = variables::borrow(argument, variable);
            let step = code!(type_argument_of(#value));
            add(argument.attributes("cfg"), step);
        }
    }
    steps
}

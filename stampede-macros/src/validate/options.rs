//! Options that are missing, or that have no effect beside the others.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::{Error, Expr};

use crate::errors::Errors;
use crate::inspect::{Variables, placeholders, types};
use crate::model::{Cached, is_return};
use crate::options::{Given, Options, Strategy, Tier};

/// The engine's limit on the tags of one entry.
const MOST_TAGS: usize = 256;

pub fn check(cached: &Cached, errors: &mut Errors) {
    let options = &cached.options;
    if options.ttl.is_none() {
        let message =
            r#"`ttl` is required; say how long a value is fresh, as in `#[cached(ttl = "5m")]`"#;
        errors.push(Error::new(Span::call_site(), message));
    }
    if let Some(extra) = options.tags.get(MOST_TAGS) {
        errors.at(
            extra,
            format!("an entry has at most {MOST_TAGS} tags; use fewer, wider ones"),
        );
    }
    new_names(cached, errors);
    strategy(options, errors);
    tier(options, errors);
    captures(cached, errors);
    switches(cached, errors);
    name(cached, errors);
}

/// Options that declare a function or a variable.
fn new_names(cached: &Cached, errors: &mut Errors) {
    let options = &cached.options;
    let function = cached.function.name().unraw();
    for (option, suffix) in [(&options.entry, "entry"), (&options.single, "one")] {
        if let Some(Given { name, value }) = option
            && value.unraw() == function
        {
            errors.at(
                value,
                format!("`{name}` names a second function; write `{name} = {function}_{suffix}`"),
            );
        }
    }
    if let (Some(entry), Some(single)) = (&options.entry, &options.single)
        && entry.value.unraw() == single.value.unraw()
    {
        let name = single.value.unraw();
        errors.at(
            &entry.value,
            format!("`single` has this name; write `entry = {name}_entry`"),
        );
    }
    if let Some(Given { value: name, .. }) = &options.previous {
        if cached.function.variables().any(|(_, it)| it.is(name)) {
            errors.at(name, format!("`previous` declares a variable, and `{name}` is an argument; choose another name"));
        } else if let Some(expr) = options
            .expressions()
            .find(|it| Variables::of([*it]).contains(name))
        {
            errors.at(
                expr,
                format!(
                    "only the body sees `{name}`; return what this needs as a part of the value"
                ),
            );
        }
    }
}

fn name(cached: &Cached, errors: &mut Errors) {
    let Some(Given { value, .. }) = &cached.options.name else {
        return;
    };
    let text = value.value();
    let is_argument = |place: &str| {
        let root = place.split('.').next().unwrap_or(place);
        (cached.function.variables()).any(|(_, it)| it.name.unraw() == root)
    };
    if placeholders(&text)
        .into_iter()
        .any(|at| is_argument(&text[at]))
    {
        let message = "`name` is no format string, since it names the function and not a key; \
                       the arguments are in the key already, and `label` shows them in statistics";
        errors.at(value, message);
    }
}

/// A switch that is in the key would refresh an entry of its own, which no other call reads.
fn switches(cached: &Cached, errors: &mut Errors) {
    if let Some(Given {
        value: value @ Expr::Path(switch),
        ..
    }) = &cached.options.refresh_if
        && let Some(name) = switch.path.get_ident()
        && (cached.function.variables())
            .any(|(argument, it)| it.is(name) && cached.is_keyed(argument, it))
    {
        let message = format!(
            "`{name}` is in the key, so `refresh_if` would replace an entry that other calls do \
             not read; add `skip({name})`"
        );
        errors.at(value, message);
    }
}

fn strategy(options: &Options, errors: &mut Errors) {
    if options.strategy() != Strategy::Stale {
        no_effect(
            &options.stale,
            "under this `strategy`; remove either",
            errors,
        );
    }
    if options.strategy() != Strategy::XFetch {
        no_effect(
            &options.beta,
            r#"without `strategy = "xfetch"`; add that, or remove it"#,
            errors,
        );
    }
}

fn tier(options: &Options, errors: &mut Errors) {
    if options.tier() != Tier::Memory {
        return;
    }
    let unencoded = r#"under `tier = "memory"`, where values are not encoded; remove it"#;
    no_effect(&options.codec, unencoded, errors);
    let unshared = r#"under `tier = "memory"`, where no entry outlives its build; remove it"#;
    no_effect(&options.version, unshared, errors);
    no_effect(&options.migrate_from, unshared, errors);
    if let Some(value) = options.serde_only.iter().find(|it| is_return(it)) {
        errors.at(
            value,
            format!("`serde_only(return)` has no effect {unencoded}"),
        );
    }
}

pub fn no_effect<T>(option: &Option<Given<T>>, reason: &str, errors: &mut Errors) {
    if let Some(Given { name, .. }) = option {
        errors.at(name, format!("`{name}` has no effect {reason}"));
    }
}

/// Options whose expressions cannot see every argument.
fn captures(cached: &Cached, errors: &mut Errors) {
    let mentioned = |expr: &Expr| {
        let mentions = Variables::of([expr]);
        (cached.function.variables()).filter(move |(_, it)| mentions.contains(&it.name))
    };
    if let Some(version) = &cached.options.version
        && let Some((_, variable)) = mentioned(&version.value).next()
    {
        let message = format!(
            "`version` is read once, so it cannot depend on `{}`; move this to `key(..)`",
            variable.name
        );
        errors.at(&version.value, message);
    }
    for Given { name, value } in
        (cached.options.value_functions()).chain(cached.options.error_functions())
    {
        let borrows_self = matches!(value, Expr::Closure(_))
            && mentioned(value).any(|(argument, variable)| {
                variable.is_self() && types::Features::of(&argument.ty).borrows
            });
        if borrows_self {
            let message = format!(
                "`{name}` may run after the call, so it cannot borrow `self`; copy what it needs \
                 first, as in `{name} = {{ let limit = self.limit; move |v| .. }}`"
            );
            errors.at(value, message);
        }
    }
}

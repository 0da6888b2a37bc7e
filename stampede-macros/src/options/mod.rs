//! The attribute's options, each checked by itself. How they combine is for `validate`.

mod batch;
mod duration;
mod syntax;
mod text;
mod values;

use proc_macro2::TokenStream;
use syn::{Error, Expr, Ident, LitStr, Path, Result, Type};

pub use self::batch::Batch;
pub use self::duration::Time;
use self::syntax::Written;
pub use self::values::{Codec, Strategy, Tier};
use crate::errors::Errors;

/// An option's value with its name as the user wrote it, for errors to point at.
#[derive(Clone)]
pub struct Given<T> {
    pub name: Ident,
    pub value: T,
}

#[derive(Clone, Default)]
pub struct Options {
    pub ttl: Option<Given<Time>>,
    pub jitter: Option<Given<Expr>>,
    pub strategy: Option<Given<Strategy>>,
    pub stale: Option<Given<Time>>,
    pub beta: Option<Given<Expr>>,
    pub background: Option<Given<bool>>,
    pub negative_ttl: Option<Given<Time>>,
    pub negative_if: Option<Given<Expr>>,
    pub skip: Vec<Ident>,
    pub key: Vec<Expr>,
    pub serde_only: Vec<Expr>,
    pub name: Option<Given<LitStr>>,
    pub version: Option<Given<Expr>>,
    pub migrate_from: Option<Given<Type>>,
    pub tier: Option<Given<Tier>>,
    pub weight: Option<Given<Expr>>,
    pub cache: Option<Given<Expr>>,
    pub entry: Option<Given<Ident>>,
    /// Expressions of type `String`, as is `label`.
    pub tags: Vec<Expr>,
    pub ttl_from: Option<Given<Expr>>,
    pub cache_if: Option<Given<Expr>>,
    pub bypass_if: Option<Given<Expr>>,
    pub refresh_if: Option<Given<Expr>>,
    pub max_concurrency: Option<Given<Expr>>,
    pub timeout: Option<Given<Time>>,
    pub stale_if_error: Option<Given<Time>>,
    pub share_errors: Option<Given<bool>>,
    pub label: Option<Given<Expr>>,
    pub codec: Option<Given<Codec>>,
    pub batch: Option<Given<Batch>>,
    pub batch_size: Option<Given<Expr>>,
    pub single: Option<Given<Ident>>,
    pub propagate: Option<Given<bool>>,
    pub tags_from: Option<Given<Expr>>,
    pub origin: Option<Given<Expr>>,
    pub max_wait: Option<Given<Time>>,
    pub retry_after: Option<Given<Expr>>,
    pub negative_error: Option<Given<Expr>>,
    pub previous: Option<Given<Ident>>,
    pub offline_ttl: Option<Given<Time>>,
    pub krate: Option<Given<Path>>,
}

type Setter = fn(&mut Options, &Written) -> Result<()>;

/// Every option: its name, a use of it for errors to show, and how to read it.
#[rustfmt::skip]
const OPTIONS: &[(&str, &str, Setter)] = &[
    ("ttl", r#" = "5m""#, |o, w| w.set(&mut o.ttl, duration::positive)),
    ("jitter", " = 0.1", |o, w| w.set(&mut o.jitter, values::jitter)),
    ("strategy", r#" = "stale""#, |o, w| w.set(&mut o.strategy, values::strategy)),
    ("stale", r#" = "1m""#, |o, w| w.set(&mut o.stale, duration::positive)),
    ("beta", " = 1.0", |o, w| w.set(&mut o.beta, values::beta)),
    ("background", " = true", |o, w| w.set(&mut o.background, values::boolean)),
    ("negative_ttl", r#" = "30s""#, |o, w| w.set(&mut o.negative_ttl, duration::any)),
    ("negative_if", " = |v| v.is_empty()", |o, w| w.set(&mut o.negative_if, values::function)),
    ("skip", "(db, self)", |o, w| w.fill(&mut o.skip, values::identifier)),
    ("key", "(self.tenant)", |o, w| w.fill(&mut o.key, values::key_part)),
    ("serde_only", "(filter, return)", |o, w| w.fill(&mut o.serde_only, values::expression)),
    ("name", r#" = "user""#, |o, w| w.set(&mut o.name, values::name)),
    ("version", " = 2", |o, w| w.set(&mut o.version, values::version)),
    ("migrate_from", " = v1::User", |o, w| w.set_type(&mut o.migrate_from)),
    ("tier", r#" = "memory""#, |o, w| w.set(&mut o.tier, values::tier)),
    ("weight", " = |v| v.len()", |o, w| w.set(&mut o.weight, values::function)),
    ("cache", " = self.cache", |o, w| w.set(&mut o.cache, values::expression)),
    ("entry", " = user_entry", |o, w| w.set(&mut o.entry, values::identifier)),
    ("tags", r#"("team:{team}")"#, |o, w| w.fill(&mut o.tags, text::string)),
    ("ttl_from", " = |v| v.expires_in", |o, w| w.set(&mut o.ttl_from, values::function)),
    ("cache_if", " = |v| v.complete", |o, w| w.set(&mut o.cache_if, values::function)),
    ("bypass_if", " = preview", |o, w| w.set(&mut o.bypass_if, values::condition)),
    ("refresh_if", " = force", |o, w| w.set(&mut o.refresh_if, values::condition)),
    ("max_concurrency", " = 10", |o, w| w.set(&mut o.max_concurrency, values::count)),
    ("timeout", r#" = "2s""#, |o, w| w.set(&mut o.timeout, duration::positive)),
    ("stale_if_error", r#" = "1h""#, |o, w| w.set(&mut o.stale_if_error, duration::positive)),
    ("share_errors", " = true", |o, w| w.set(&mut o.share_errors, values::boolean)),
    ("label", r#" = "user {id}""#, |o, w| w.set(&mut o.label, text::string)),
    ("codec", r#" = "bincode""#, |o, w| w.set(&mut o.codec, values::codec)),
    ("batch", "(id in ids)", |o, w| w.each(&mut o.batch)),
    ("batch_size", " = 500", |o, w| w.set(&mut o.batch_size, values::count)),
    ("single", " = user", |o, w| w.set(&mut o.single, values::identifier)),
    ("propagate", " = false", |o, w| w.set(&mut o.propagate, values::boolean)),
    ("tags_from", r#" = |v| [format!("team:{}", v.team)]"#, |o, w| w.set(&mut o.tags_from, values::function)),
    ("origin", " = BANK", |o, w| w.set(&mut o.origin, values::origin)),
    ("max_wait", r#" = "2s""#, |o, w| w.set(&mut o.max_wait, duration::any)),
    ("retry_after", " = |e| e.retry_after()", |o, w| w.set(&mut o.retry_after, values::error_function)),
    ("negative_error", " = |e| e.is_not_found()", |o, w| w.set(&mut o.negative_error, values::error_function)),
    ("previous", " = old", |o, w| w.set(&mut o.previous, values::identifier)),
    ("offline_ttl", r#" = "1h""#, |o, w| w.set(&mut o.offline_ttl, duration::any)),
    ("crate", " = my_stampede", |o, w| w.set(&mut o.krate, values::path)),
];

impl Options {
    /// Keeps every option that is well formed, and reports the others.
    pub fn parse(tokens: TokenStream, errors: &mut Errors) -> Self {
        let mut options = Self::default();
        let mut seen = Vec::new();
        for (name, value) in syntax::split(tokens, errors) {
            let Some(&(known, example, set)) = OPTIONS.iter().find(|option| name == option.0)
            else {
                errors.push(unknown(&name));
                continue;
            };
            if seen.contains(&known) {
                errors.at(&name, format!("`{name}` is given twice; keep one"));
                continue;
            }
            seen.push(known);
            if let Err(error) = set(&mut options, &Written::new(name, value, example)) {
                errors.push(error);
            }
        }
        options
    }

    pub fn strategy(&self) -> Strategy {
        let implied = if self.stale.is_some() {
            Strategy::Stale
        } else {
            Strategy::Lock
        };
        self.strategy.as_ref().map_or(implied, |it| it.value)
    }

    pub fn tier(&self) -> Tier {
        self.tier.as_ref().map_or(Tier::Both, |it| it.value)
    }

    /// The option that sends loads to the background, if one does.
    pub fn background(&self) -> Option<&Ident> {
        match (&self.background, &self.strategy) {
            (Some(background), _) => background.value.then_some(&background.name),
            (None, Some(strategy)) => (strategy.value == Strategy::Stale).then_some(&strategy.name),
            (None, None) => self.stale.as_ref().map(|it| &it.name),
        }
    }

    /// The options that are functions of the value. Each is named as its method on `Rules`.
    pub fn value_functions(&self) -> impl Iterator<Item = &Given<Expr>> {
        [
            &self.negative_if,
            &self.cache_if,
            &self.ttl_from,
            &self.weight,
            &self.tags_from,
        ]
        .into_iter()
        .flatten()
    }

    /// The options that are functions of the error.
    pub fn error_functions(&self) -> impl Iterator<Item = &Given<Expr>> {
        self.retry_after.iter().chain(&self.negative_error)
    }

    /// Whether a hit must know the rules, since they may not be those that the value was stored under,
    /// or keep it out of its caller's dependencies.
    pub fn hits_need_rules(&self) -> bool {
        let is_literal = |expr: &Expr| matches!(expr, Expr::Lit(_));
        !self.times().all(is_literal) || self.propagate.as_ref().is_some_and(|it| !it.value)
    }

    /// The expressions that decide how long a value is served.
    fn times(&self) -> impl Iterator<Item = &Expr> {
        let times = [
            &self.ttl,
            &self.stale,
            &self.negative_ttl,
            &self.stale_if_error,
        ];
        (times.into_iter().flatten())
            .filter_map(|time| time.value.expression())
            .chain(self.jitter.iter().chain(&self.beta).map(|it| &it.value))
    }

    /// The expressions that decide how a value is stored.
    pub fn storing(&self) -> impl Iterator<Item = &Expr> {
        self.times()
            .chain(
                self.offline_ttl
                    .iter()
                    .filter_map(|it| it.value.expression()),
            )
            .chain(self.value_functions().map(|it| &it.value))
            .chain(&self.tags)
    }

    /// The expressions that have one value for a call, however many items it has.
    pub fn for_whole_batch(&self) -> impl Iterator<Item = &Expr> {
        let plain = [
            &self.cache,
            &self.max_concurrency,
            &self.origin,
            &self.batch_size,
        ];
        let times = self.timeout.iter().chain(&self.max_wait);
        (plain.into_iter().flatten().chain(self.error_functions()))
            .map(|it| &it.value)
            .chain(times.filter_map(|it| it.value.expression()))
            .chain(&self.key)
    }

    /// Every expression that is evaluated among the arguments.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let per_item = [&self.bypass_if, &self.refresh_if, &self.label];
        self.storing()
            .chain(per_item.into_iter().flatten().map(|it| &it.value))
            .chain(self.for_whole_batch())
    }
}

fn unknown(name: &Ident) -> Error {
    let known = || OPTIONS.iter().map(|option| option.0);
    let fix = match crate::inspect::nearest(&name.to_string(), known()) {
        // What the cached crate calls it.
        _ if name == "time" => "did you mean `ttl`?".to_owned(),
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the options are {}", known().collect::<Vec<_>>().join(", ")),
    };
    Error::new_spanned(name, format!("unknown option `{name}`; {fix}"))
}

//! Who a cached function is: its name, which invalidation acts on, and its variant, which picks
//! the values that suit this build.

mod path;

use std::any::{TypeId, type_name};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::digest::Digest;
use crate::base::sync::locked;
use crate::encoding::codec::{Codec, Comparer};
use crate::engine::codec::{AnyCodec, AnyComparer, AnyMigration, Migration, WeighBy, Weigher};
use crate::model::policy::Tier;
use crate::model::refusal::Refusal;
use crate::model::value::Value;

/// A function as its author described it.
pub struct Definition {
    place: &'static str,
    function: &'static str,
    module: &'static str,
    /// A hash of the function's tokens.
    source: u64,
    name: Option<&'static str>,
    arguments: &'static [&'static str],
    version: u64,
    tier: Tier,
    codec: Option<Arc<dyn AnyCodec>>,
    weigher: Option<Arc<dyn Weigher>>,
    comparer: Option<Arc<dyn AnyComparer>>,
    migration: Option<Arc<dyn AnyMigration>>,
    generics: Vec<String>,
    /// Two types can have one name, so inside the process they are told apart by these.
    types: Vec<TypeId>,
}

/// One instantiation of one definition.
pub struct Identity {
    /// Small and dense among the attribute's identities, so that a cache can index by it.
    pub(crate) index: usize,
    pub(crate) name: String,
    pub(crate) place: &'static str,
    /// The names of the key's parts, in the order of the address. Empty for a closure.
    pub(crate) arguments: &'static [&'static str],
    pub(crate) tier: Tier,
    pub(crate) variant: Digest,
    pub(crate) codec: Option<Arc<dyn AnyCodec>>,
    pub(crate) weigher: Option<Arc<dyn Weigher>>,
    pub(crate) comparer: Option<Arc<dyn AnyComparer>>,
    /// With the variant of the builds that returned the older type.
    pub(crate) migration: Option<(Arc<dyn AnyMigration>, Digest)>,
}

impl Definition {
    /// `place` is the file, line and column; `function` the last part of the path.
    pub fn new<V: Value>(place: &'static str, function: &'static str) -> Self {
        Self {
            place,
            function,
            module: "",
            source: 0,
            name: None,
            arguments: &[],
            version: 0,
            tier: Tier::Both,
            codec: None,
            weigher: None,
            comparer: None,
            migration: None,
            generics: Vec::new(),
            types: vec![TypeId::of::<V>()],
        }
    }

    /// What tells apart two functions that are declared in one body and so have one path.
    pub fn source(self, module: &'static str, source: u64) -> Self {
        Self {
            module,
            source,
            ..self
        }
    }

    /// Replaces the path.
    pub fn name(self, name: &'static str) -> Self {
        Self {
            name: Some(name),
            ..self
        }
    }

    /// Names the key's parts, for operators to type.
    pub fn arguments(self, arguments: &'static [&'static str]) -> Self {
        Self { arguments, ..self }
    }

    /// Part of the variant.
    pub fn version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// Where the values are kept.
    pub fn tier(self, tier: Tier) -> Self {
        Self { tier, ..self }
    }

    /// Without one, the values stay in memory.
    pub fn codec<V: Value>(self, codec: Codec<V>) -> Self {
        Self {
            comparer: Some(Arc::new(codec.comparer())),
            codec: Some(Arc::new(codec)),
            ..self
        }
    }

    /// As [`codec`](Self::codec), and a value of the older type is converted where there is none of this one.
    pub fn migrating_codec<Old: Serialize + DeserializeOwned + 'static, V: Value>(
        mut self,
        codec: Codec<V>,
        convert: fn(Old) -> V,
    ) -> Self {
        self.migration = Some(Arc::new(Migration(codec.sibling(), convert)));
        self.codec(codec)
    }

    /// Compares values where there is no codec.
    pub fn comparer<V: Value>(mut self, comparer: Comparer<V>) -> Self {
        self.comparer = comparer.is_able().then(|| Arc::new(comparer) as _);
        self
    }

    /// Weighs values where there is neither a codec nor a `weight` rule.
    pub fn weigher<V: Value>(mut self, weigh: fn(&V) -> Result<usize, Refusal>) -> Self {
        self.weigher = Some(Arc::new(WeighBy(weigh)));
        self
    }

    /// Tells apart two types of one name. The name itself is in the path.
    pub fn self_type<T: ?Sized>(mut self) -> Self {
        let id = typeid::of::<T>();
        self.types.push(id);
        if path::is_ambiguous(type_name::<T>()) {
            // The id is the same in every process of one build. Another build has a miss.
            self.generics.push(format!("{id:?}"));
        }
        self
    }

    /// Adds a generic argument to the variant.
    pub fn type_argument<T: ?Sized>(mut self) -> Self {
        self.generics.push(path::normalize(type_name::<T>()));
        self.self_type::<T>()
    }

    /// Adds an `impl Trait` argument's type to the variant.
    pub fn type_argument_of<T: ?Sized>(self, _: &T) -> Self {
        self.type_argument::<T>()
    }

    /// Adds a const generic argument to the variant.
    pub fn const_argument(mut self, value: impl fmt::Debug) -> Self {
        self.generics.push(format!("{value:?}"));
        self
    }

    pub(crate) fn identify(self, name: String, index: usize) -> Identity {
        let version = self.version.to_le_bytes();
        let shape = self
            .codec
            .as_ref()
            .map(|codec| codec.shape())
            .unwrap_or_default();
        let variant = |shape: [u8; 16]| {
            let generics = self.generics.iter().map(String::as_bytes);
            Digest::of(
                &[&version[..], &shape]
                    .into_iter()
                    .chain(generics)
                    .collect::<Vec<_>>(),
            )
        };
        Identity {
            index,
            name,
            place: self.place,
            arguments: self.arguments,
            tier: self.tier,
            variant: variant(shape),
            migration: self.migration.map(|it| (it.clone(), variant(it.shape()))),
            codec: self.codec,
            weigher: self.weigher,
            comparer: self.comparer,
        }
    }

    /// The one identity of this definition, whichever closure asks: the function's own, its entry
    /// function's, or that of an instantiation which differs only in a skipped argument's type.
    fn intern(mut self, marker: &str) -> &'static Identity {
        type Distinction = (&'static str, String, String, Vec<String>, Vec<TypeId>);
        static KNOWN: LazyLock<Mutex<HashMap<Distinction, &Identity>>> =
            LazyLock::new(Mutex::default);

        let path = path::of_function(marker, self.function);
        let name = self.name.map_or_else(|| path.clone(), str::to_owned);
        if self.name.is_some() && path.contains('<') {
            // One definition serves every `Self` of a trait or a generic `impl`, under one name.
            self.generics.push(path::parent(&path).to_owned());
        }
        let scope = path::parent(marker);
        if self.name.is_none() && path::is_in_body(scope, self.module) {
            // Functions from one macro call have one place, and those from two may have one source.
            self.generics
                .push(format!("{} {}", self.place, self.source));
        }
        if path::has_ambiguous_std_type(scope) {
            self.generics.push(scope.to_owned());
        }
        let path = [scope, self.function].concat();
        let distinction = (
            self.place,
            path,
            name.clone(),
            self.generics.clone(),
            self.types.clone(),
        );
        // Outside the lock, because tracing a shape runs the user's `Deserialize`.
        let identity = self.identify(name, 0);

        let mut known = locked(KNOWN.lock());
        let index = known.len();
        // Leaked once per instantiation, which the program's text bounds.
        known
            .entry(distinction)
            .or_insert_with(|| Box::leak(Box::new(Identity { index, ..identity })))
    }
}

/// The identities met at one place in a program.
///
/// A `static` in a generic function serves all its instantiations, so this is a list. It is only
/// ever appended to, and mostly has one item.
#[derive(Default)]
pub struct Site(OnceLock<(TypeId, &'static Identity, Box<Site>)>);

impl Site {
    /// An empty list.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The type of `define` is the marker: its name carries the path, `Self` and the generics.
    #[inline]
    pub fn identity<F: FnOnce() -> Definition>(&self, define: F) -> &'static Identity {
        let marker = typeid::of::<F>();
        let mut site = self;
        while let Some((known, identity, next)) = site.0.get() {
            if *known == marker {
                return identity;
            }
            site = next;
        }
        site.append(marker, type_name::<F>(), define())
    }

    #[cold]
    fn append(&self, marker: TypeId, name: &str, definition: Definition) -> &'static Identity {
        let identity = definition.intern(name);
        let mut site = self;
        loop {
            let (known, _, next) = site.0.get_or_init(|| (marker, identity, Box::default()));
            if *known == marker {
                return identity;
            }
            site = next;
        }
    }
}

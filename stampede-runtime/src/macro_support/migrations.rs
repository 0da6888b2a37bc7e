//! The probe for `migrate_from`. It finds the type that the older build stored, and how to convert that.
//!
//! Nobody can write `From` between two `Option`s or two `Vec`s, so those are converted item by item.

use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::types::Types;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be made from `{Old}`",
    label = "a stored value of this type is converted with `From`",
    note = "implement `From<{Old}>` for the value, or for the item of its `Option` or `Vec`"
)]
pub trait MadeFrom<Old> {}

#[diagnostic::do_not_recommend]
impl<Old, V: From<Old>> MadeFrom<Old> for V {}

/// An `Option` or a `Vec`.
pub trait Container {
    type Item;
    type Of<T>;
    fn convert<T>(old: Self::Of<T>) -> Self
    where
        Self::Item: From<T>;
}

impl<I> Container for Option<I> {
    type Item = I;
    type Of<T> = Option<T>;

    fn convert<T>(old: Option<T>) -> Self
    where
        I: From<T>,
    {
        old.map(I::from)
    }
}

impl<I> Container for Vec<I> {
    type Item = I;
    type Of<T> = Vec<T>;

    fn convert<T>(old: Vec<T>) -> Self
    where
        I: From<T>,
    {
        old.into_iter().map(I::from).collect()
    }
}

/// Declares probes, each of which dereferences to the next.
macro_rules! probes {
    ($probe:ident, $next:ident $(, $rest:ident)*) => {
        pub struct $probe<Old, V>($next<Old, V>);

        impl<Old, V> Deref for $probe<Old, V> {
            type Target = $next<Old, V>;

            fn deref(&self) -> &$next<Old, V> {
                &self.0
            }
        }

        probes!($next $(, $rest)*);
    };
    ($last:ident) => {
        pub struct $last<Old, V>(PhantomData<fn(Old) -> V>);
    };
}

probes!(WholeValue, NamedItem, NamedContainer, Unconvertible);

impl<Old, V: From<Old>> WholeValue<Old, V> {
    pub fn conversion(&self) -> fn(Old) -> V {
        V::from
    }
}

impl<Old, V: Container<Item: From<Old>>> NamedItem<Old, V> {
    pub fn conversion(&self) -> fn(V::Of<Old>) -> V {
        V::convert
    }
}

impl<Old: Container, V: Container<Item: From<Old::Item>, Of<Old::Item> = Old>>
    NamedContainer<Old, V>
{
    pub fn conversion(&self) -> fn(Old) -> V {
        V::convert
    }
}

impl<Old, V> Unconvertible<Old, V> {
    /// No call of it compiles.
    pub fn conversion(&self) -> fn(Old) -> V
    where
        V: MadeFrom<Old>,
    {
        unreachable!("method lookup comes here only if there is no `From`")
    }
}

impl<R, V, E> Types<R, V, E> {
    pub fn migration_probe<Old: Serialize + DeserializeOwned>(self) -> WholeValue<Old, V> {
        WholeValue(NamedItem(NamedContainer(Unconvertible(PhantomData))))
    }
}

//! Probes for the ways to compare a value under `tier = "memory"`, which needs neither `PartialEq` nor `Serialize`.

use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;

use super::types::Types;
use crate::encoding::codec::Comparer;

pub struct ComparerProbe<V>(WithoutTrait<V>);

pub struct WithoutTrait<V>(PhantomData<fn() -> V>);

impl<V: PartialEq + 'static> ComparerProbe<V> {
    pub fn by_equality(&self) -> Comparer<V> {
        Comparer::NONE.by_equality()
    }
}

impl<V: Serialize + 'static> ComparerProbe<V> {
    pub fn and_by_serialized_form(&self, comparer: Comparer<V>) -> Comparer<V> {
        comparer.by_serialized_form()
    }
}

impl<V> Deref for ComparerProbe<V> {
    type Target = WithoutTrait<V>;

    fn deref(&self) -> &WithoutTrait<V> {
        &self.0
    }
}

impl<V: 'static> WithoutTrait<V> {
    pub fn by_equality(&self) -> Comparer<V> {
        Comparer::NONE
    }

    pub fn and_by_serialized_form(&self, comparer: Comparer<V>) -> Comparer<V> {
        comparer
    }
}

impl<R, V, E> Types<R, V, E> {
    pub fn comparer_probe(self) -> ComparerProbe<V> {
        ComparerProbe(WithoutTrait(PhantomData))
    }
}

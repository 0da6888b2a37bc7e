//! What a part of a key needs.
//!
//! Each function returns its argument under an opaque type that has the bounds, so a missing one
//! is reported here alone, and not again where the part is written.

use std::hash::Hash;

use serde::Serialize;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key: it needs `Serialize + Hash`",
    label = "this is in the key",
    note = "if the result does not depend on it, as with a pool or a client, add it to `skip(..)`",
    note = "otherwise add `#[derive(serde::Serialize, Hash)]`; `Hash` tells apart what serde leaves out",
    note = "if it cannot have `Hash`, as a float or a map, and serde shows all of it, add it to `serde_only(..)`"
)]
pub trait KeyPart: Serialize + Hash {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + Hash + ?Sized> KeyPart for T {}

#[inline(always)]
pub fn key_part<T: KeyPart + ?Sized>(part: &T) -> &(impl Serialize + Hash + ?Sized) {
    part
}

#[diagnostic::on_unimplemented(
    message = "`self` is part of the cache key, so `{Self}` needs `Serialize + Hash`",
    label = "two instances may give different results",
    note = "add `skip(self)`, and name the fields that the result depends on, as in `key(self.tenant)`",
    note = "or add `#[derive(serde::Serialize, Hash)]`"
)]
pub trait KeyReceiver: Serialize + Hash {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + Hash + ?Sized> KeyReceiver for T {}

#[inline(always)]
pub fn receiver_part<T: KeyReceiver + ?Sized>(part: &T) -> &(impl Serialize + Hash + ?Sized) {
    part
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key: under `serde_only` it still needs `Serialize`",
    label = "this is in the key",
    note = "add `#[derive(serde::Serialize)]`",
    note = "or, if the result does not depend on it, move it to `skip(..)`"
)]
pub trait SerializedPart: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> SerializedPart for T {}

#[inline(always)]
pub fn serde_only_part<T: SerializedPart + ?Sized>(part: &T) -> &(impl Serialize + ?Sized) {
    part
}

//! This process's side of the `stampede` program: overrides, reports and the catalogue of functions.

pub mod catalogue;
pub mod control;
pub mod overrides;

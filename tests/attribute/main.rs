//! The attribute, as its users meet it: what it accepts, what it keys on, and what it refuses.

mod arguments;
mod background;
mod compile_errors;
mod entry;
mod future;
mod items;
mod keys;
mod lints;
mod options;
mod other_macros;
mod returns;
mod support;

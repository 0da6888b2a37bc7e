//! The steps that `resolve.rs` takes. Each does the work for one need of the state machine, for the keys
//! that have it, and tells them what came of it.

pub mod audit;
mod background;
pub mod commit;
pub mod gather;
pub mod give_up;
pub mod join;
pub mod load;
pub mod permit;
pub mod refresh;
pub mod remote;
mod run;
pub mod serve;
pub mod wait;

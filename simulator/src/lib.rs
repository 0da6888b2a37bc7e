//! Runs several processes of the real library on a simulated network, clock and Redis, and checks what
//! they did against the library's guarantees.
//!
//! ```text
//! seed -> plan -> run -> history -> check -> shrink the plan -> timeline
//! ```

pub mod check;
pub mod history;
pub mod plan;
pub mod redis;
pub mod run;
pub mod search;
pub mod timeline;

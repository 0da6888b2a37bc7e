//! What every layer uses: time, digests, locks and the background thread.

pub mod clock;
pub mod digest;
pub mod driver;
#[cfg(stampede_simulation)]
pub mod simulation;
pub mod sync;

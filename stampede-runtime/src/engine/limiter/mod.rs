//! The limits on running bodies: a function's `max_concurrency`, and an origin's.
//!
//! A body is *admitted* while fewer bodies than the limit are. It then *works*, but for the time that it waits
//! for a nested call, when it *lends* its permit. A load that some body with a permit is waiting for may
//! *borrow* any lent permit, in any process. So no more bodies work than the limit allows, new callers cannot
//! pile up behind a slow nested call, and nothing that holds a permit ever waits for another: no order
//! of nesting can deadlock.

mod limit;
mod origins;
mod permit;
mod queue;
mod share;

pub(super) use self::limit::Limit;
pub(super) use self::origins::Origins;
pub(super) use self::permit::{Applicable, Permit};
pub(super) use self::queue::{Needs, Want};

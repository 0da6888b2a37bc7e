//! Behaviour in one process, with no Redis.

//! Several caches and processes on one healthy Redis.

//! Redis failing, and the topologies that it comes in. Every server here is a real one.

mod cluster;
mod credentials;
mod eviction;
mod gaps;
mod lifecycle;
mod neighbours;
mod nodes;
mod outages;
mod queue;
mod refusals;
mod rollbacks;
mod rows;
mod sentinel;
mod services;
mod slow_links;
mod support;
mod tls;
mod transports;

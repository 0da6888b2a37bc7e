//! Random reads, writes, cancellations and faults on several caches, with every read checked
//! against the guarantees on age and on invalidation.
//!
//! `HISTORY_OPERATIONS` sets the length of each run and `HISTORY_SEED` its seed. The seed fixes
//! what each client and the network choose to do, but not how the system interleaves them.

mod client;
mod functions;
mod ledger;
mod network;
mod run;

use self::network::Network;
use self::run::run;

#[test]
fn no_read_breaks_a_guarantee_while_connections_are_delayed_silenced_and_cut() {
    run(Network::healthy_server);
}

#[test]
fn no_read_breaks_a_guarantee_while_the_server_is_also_killed_and_frozen() {
    run(Network::failing_server);
}

#[test]
fn no_read_breaks_a_guarantee_on_a_cluster() {
    run(Network::cluster);
}

//! This build and the last release on one Redis, as in a fleet that is upgraded one process at a
//! time. `scripts/test-upgrade` builds the release and runs these tests.
//!
//! Each call names the version that its body would find, so a result shows who loaded it.

mod peer;

use std::process::Command;
use std::time::Duration;

use test_support::{Proxy, Server, Worker, block_until, worker_input};

/// Longer than any wait here, so that a copy cannot end by this route unnoticed.
const NEVER_OFFLINE: Duration = Duration::from_secs(3600);

const FAILS: u64 = 0;
const NOTHING: u64 = 0;

#[derive(Clone, Copy, Debug)]
enum Build {
    Released,
    New,
}

const BOTH_WAYS: [[Build; 2]; 2] = [[Build::Released, Build::New], [Build::New, Build::Released]];

struct Peer(Worker);

impl Peer {
    fn start(build: Build, url: &str, offline_ttl: Duration) -> Self {
        let mut peer = Self::connecting(build, url, offline_ttl);
        peer.run("ready", "both", "-", NOTHING);
        peer
    }

    fn connecting(build: Build, url: &str, offline_ttl: Duration) -> Self {
        let mut worker = match build {
            Build::New => Worker::start(""),
            Build::Released => {
                let program = std::env::var("RELEASED_PEER").expect("run `scripts/test-upgrade`");
                Worker::spawn(&mut Command::new(program))
            }
        };
        worker.tell(&format!("{url} {}", offline_ttl.as_millis()));
        Self(worker)
    }

    fn run(&mut self, verb: &str, tier: &str, key: &str, version: u64) -> u64 {
        self.0.tell(&format!("{verb} {tier} {key} {version} 0"));
        self.result()
    }

    fn result(&mut self) -> u64 {
        self.0.hear("result").parse().unwrap()
    }

    /// Returns once the body runs. It then takes a second.
    fn begin_load(&mut self, tier: &str, key: &str, version: u64) {
        self.0.tell(&format!("get {tier} {key} {version} 1000"));
        self.0.hear("loading");
    }

    /// Returns once this process has heard all that `sender` has sent so far.
    fn catch_up_with(&mut self, sender: &mut Self) {
        self.run("get", "memory", "marker", 1);
        sender.run("invalidate", "memory", "marker", NOTHING);
        block_until("the marker's invalidation is heard", || {
            self.run("peek", "memory", "marker", NOTHING) == NOTHING
        });
    }
}

/// Runs `test` in the test's process. A worker serves as the new build instead.
fn unless_worker(test: impl FnOnce()) {
    match worker_input() {
        Some(_) => peer::serve(),
        None => test(),
    }
}

/// Runs `test` with each build as the first peer and the other as the second.
fn both_ways(test: impl Fn(&mut Peer, &mut Peer)) {
    unless_worker(|| {
        for builds in BOTH_WAYS {
            println!("{builds:?}");
            let server = Server::start();
            let [mut first, mut second] =
                builds.map(|build| Peer::start(build, &server.url(), NEVER_OFFLINE));
            test(&mut first, &mut second);
        }
    });
}

/// Both peers hold version 1 of a key, whichever loaded it. After the writer's `verb` with version
/// 2, a call of the reader's whose body would find `origin` must return `expected`.
fn crosses(verb: &str, tiers: &[&str], origin: u64, expected: u64) {
    both_ways(|writer, reader| {
        for tier in tiers {
            for loader in ["writer", "reader"] {
                let key = &format!("{tier}-{loader}");
                if loader == "writer" {
                    writer.run("get", tier, key, 1);
                }
                assert_eq!(reader.run("get", tier, key, 1), 1);
                assert_eq!(writer.run("get", tier, key, 1), 1);
                assert_eq!(reader.run("get", tier, key, 9), 1);

                writer.run(verb, tier, key, 2);
                if *tier != "redis" {
                    reader.catch_up_with(writer);
                }
                assert_eq!(reader.run("get", tier, key, origin), expected, "{key}");
            }
        }
    });
}

const EVERY_TIER: &[&str] = &["redis", "both", "memory"];
const SHARED_TIERS: &[&str] = &["redis", "both"];

#[test]
fn each_build_reads_the_entries_of_the_other() {
    both_ways(|writer, reader| {
        for tier in SHARED_TIERS {
            assert_eq!(writer.run("get", tier, "key", 1), 1);
            assert_eq!(reader.run("peek", tier, "key", NOTHING), 1);
            assert_eq!(reader.run("get", tier, "key", 2), 1);
        }
    });
}

#[test]
fn a_compressed_value_is_neither_misread_nor_replaced() {
    unless_worker(|| {
        let server = Server::start();
        let [mut new, mut old] =
            [Build::New, Build::Released].map(|it| Peer::start(it, &server.url(), NEVER_OFFLINE));
        assert_eq!(new.run("get", "redis", "new-first", 1001), 1001);
        assert_eq!(old.run("get", "redis", "new-first", 1002), 1002);
        assert_eq!(old.run("get", "redis", "old-first", 1003), 1003);
        for _ in 0..3 {
            assert_eq!(new.run("get", "redis", "new-first", 9), 1001);
            assert_eq!(old.run("get", "redis", "new-first", 9), 1002);
            assert_eq!(new.run("get", "redis", "old-first", 9), 1003);
        }
        new.run("invalidate", "redis", "new-first", NOTHING);
        assert_eq!(old.run("get", "redis", "new-first", 4), 4);
    });
}

#[test]
fn one_load_is_shared_between_the_builds() {
    both_ways(|holder, waiter| {
        for tier in SHARED_TIERS {
            holder.begin_load(tier, "key", 1);
            assert_eq!(waiter.run("get", tier, "key", 2), 1);
            assert_eq!(holder.result(), 1);
        }
    });
}

#[test]
fn invalidate_crosses() {
    crosses("invalidate", EVERY_TIER, FAILS, NOTHING);
}

#[test]
fn invalidations_that_are_sent_together_cross() {
    both_ways(assert_each_of_many_crosses);
}

#[test]
fn they_also_cross_from_a_process_that_may_not_subscribe() {
    unless_worker(|| {
        let server = Server::start();
        server.command("ACL SETUSER deaf on >password ~* &* +@all -subscribe");
        let url = server.url().replace("//", "//deaf:password@");
        let mut reader = Peer::start(Build::Released, &server.url(), NEVER_OFFLINE);
        let mut writer = Peer::connecting(Build::New, &url, NEVER_OFFLINE);
        assert_each_of_many_crosses(&mut writer, &mut reader);
    });
}

fn assert_each_of_many_crosses(writer: &mut Peer, reader: &mut Peer) {
    let keys = Vec::from_iter((0..100).map(|key| key.to_string()));
    for key in &keys {
        assert_eq!(reader.run("get", "both", key, 1), 1);
    }
    writer.run("invalidate_each", "both", &keys.join(","), NOTHING);
    reader.catch_up_with(writer);
    for key in &keys {
        assert_eq!(reader.run("get", "both", key, 2), 2, "{key}");
    }
}

#[test]
fn invalidate_tag_crosses() {
    crosses("invalidate_tag", EVERY_TIER, FAILS, NOTHING);
}

#[test]
fn clear_function_crosses() {
    crosses("clear_function", EVERY_TIER, FAILS, NOTHING);
}

#[test]
fn clear_crosses() {
    crosses("clear", EVERY_TIER, FAILS, NOTHING);
}

#[test]
fn expire_crosses_and_keeps_the_value_for_a_failing_origin() {
    crosses("expire", EVERY_TIER, 3, 3);
    crosses("expire", EVERY_TIER, FAILS, 1);
}

#[test]
fn set_crosses() {
    crosses("set", SHARED_TIERS, 3, 2);
    crosses("set", &["memory"], 3, 3);
}

#[test]
fn refresh_if_crosses() {
    crosses("refresh_if", SHARED_TIERS, 3, 2);
}

#[test]
fn an_invalidation_voids_the_other_builds_running_load() {
    both_ways(|writer, loader| {
        for verb in ["invalidate", "invalidate_tag"] {
            loader.begin_load("both", verb, 1);
            writer.run(verb, "both", verb, NOTHING);
            assert_eq!(loader.result(), 1);
            assert_eq!(writer.run("get", "both", verb, 2), 2);
            loader.catch_up_with(writer);
            assert_eq!(loader.run("get", "both", verb, 3), 2);
        }
    });
}

#[test]
fn each_build_reads_from_the_log_what_the_other_invalidated_while_it_was_cut_off() {
    unless_worker(|| {
        for [sender, cut_off] in BOTH_WAYS {
            let server = Server::start();
            let proxy = Proxy::start(server.port(), 0);
            let mut sender = Peer::start(sender, &server.url(), NEVER_OFFLINE);
            let mut cut_off = Peer::start(cut_off, &proxy.url(), NEVER_OFFLINE);
            let cases = [
                ("invalidate", "both"),
                ("invalidate", "memory"),
                ("invalidate_tag", "both"),
            ];
            for (verb, tier) in cases.into_iter().chain([("kept", "memory")]) {
                assert_eq!(cut_off.run("get", tier, verb, 1), 1);
            }

            proxy.refuse(true);
            proxy.cut();
            for (verb, tier) in cases {
                sender.run(verb, tier, verb, NOTHING);
            }
            proxy.refuse(false);
            cut_off.catch_up_with(&mut sender);
            for (verb, tier) in cases {
                assert_eq!(cut_off.run("get", tier, verb, 2), 2, "{verb} in {tier}");
            }
            assert_eq!(cut_off.run("get", "memory", "kept", 2), 1);
        }
    });
}

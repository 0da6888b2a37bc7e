//! `doctor`.

use serde_json::json;
use test_support::{Cluster, Server};

use crate::support::{Deployment, assert_has, deploy};

/// Adds the user of `docs/operating.md`, with these further rules.
pub fn add_user(server: &Server, rules: &str) -> Deployment {
    let manual = include_str!("../../../docs/operating.md");
    let acl = manual
        .lines()
        .find(|line| line.starts_with("ACL SETUSER shop"))
        .unwrap();
    server.command(&format!("{acl}{rules}"));
    let url = server.url().replace("://", "://shop:password@");
    Deployment::new(json!({ "redis_url": url }))
}

#[track_caller]
fn diagnosis(deployment: &Deployment) -> String {
    let run = deployment.run("doctor");
    assert_eq!(run.code, Some(1), "{run:?}");
    run.out
}

#[test]
fn a_healthy_server_passes_and_only_the_doctors_own_namespace_is_used() {
    let (server, shop) = deploy();
    assert_has(&shop.ok("doctor"), "no process uses the namespace `shop`");
    let is_doctors = |key: &String| {
        key.starts_with("shop:doctor:") && server.query::<i64>(&format!("PTTL {key}")) > 0
    };
    assert!(server.keys().iter().all(is_doctors), "{:?}", server.keys());
    let _service = shop.start();
    shop.top_of(1);
    let checks = shop.json("doctor")["checks"].as_array().unwrap().clone();
    assert_eq!(checks.len(), 7);
    assert!(
        checks.iter().all(|check| check["outcome"] == "ok"),
        "{checks:?}"
    );
}

#[test]
fn each_missing_permission_is_named_with_the_rule_that_grants_it() {
    let server = Server::start();
    for (rules, fix) in [
        (
            " -hkeys -get -time",
            "ACL SETUSER <user> +get +hkeys +time\n",
        ),
        (" -eval -evalsha", "ACL SETUSER <user> +eval +evalsha\n"),
        (" -evalsha", "ACL SETUSER <user> +eval +evalsha\n"),
        (" -ping", "ACL SETUSER <user> +ping\n"),
        (" resetkeys ~other:*", "ACL SETUSER <user> ~shop:*\n"),
    ] {
        assert_has(&diagnosis(&add_user(&server, rules)), fix);
    }
    assert_has(
        &add_user(&server, " -subscribe").ok("doctor"),
        "&shop:events +publish +subscribe",
    );
}

#[test]
fn a_server_that_cannot_serve_a_cache_is_told_apart_by_its_fix() {
    let at = |url: String| diagnosis(&Deployment::new(json!({ "redis_url": url })));
    let mut server = Server::with("requirepass secret");
    assert_has(&at(server.url()), "put the password in the URL");
    let wrong = at(server.url().replace("://", "://:hunter2@"));
    assert_has(&wrong, "correct the user or the password");
    assert!(!wrong.contains("hunter2"));

    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", server.port()));
    assert_has(&at(replica.url()), "this is a replica");
    let full = Server::with("maxmemory 1");
    assert_has(&at(full.url()), "raise `maxmemory`");
    server.kill();
    assert_has(&at(server.url()), "check the host, the port");
}

#[test]
fn a_node_of_a_cluster_is_not_taken_for_a_single_server() {
    let cluster = Cluster::start(false);
    for url in cluster.urls() {
        assert_has(
            &diagnosis(&Deployment::new(json!({ "redis_url": url }))),
            "add --cluster",
        );
    }
}

#[test]
fn an_unused_namespace_is_told_apart_from_an_error_of_redis() {
    let (server, shop) = deploy();
    assert_has(
        &shop.ok("doctor --namespace loading-dock"),
        "compare its namespace",
    );
    server.command("SET shop:{log} text");
    assert_has(&diagnosis(&shop), "WRONGTYPE");
}

#[test]
fn a_server_that_has_every_command_and_cannot_run_the_real_scripts_fails() {
    let server = Server::start();
    server.command("ACL SETUSER shop on >password ~shop:doctor:[0-9]* ~shop:{log}* &* +@all");
    let url = server.url().replace("://", "://shop:password@");
    let out = diagnosis(&Deployment::new(json!({ "redis_url": url })));
    assert_has(&out, "all that the cache sends are allowed");
    assert_has(&out, "a value was not stored or not read");
}

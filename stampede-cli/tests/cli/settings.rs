//! The environment and the options, which the program reads through `Config::from_env`.

use serde_json::json;

use crate::support::{Deployment, assert_has, deploy};

#[test]
fn there_is_no_default_server() {
    let error = Deployment(json!({ "namespace": "shop" })).fails("invalidate --tag t");
    assert_has(&error, "no Redis is named: give --redis");
}

#[test]
fn an_unknown_or_bad_variable_is_named() {
    let (_server, shop) = deploy();
    for (setting, value, expected) in [
        (
            "memory_limt",
            "1GB",
            "`STAMPEDE_MEMORY_LIMT` is not a setting of stampede: did you mean `STAMPEDE_MEMORY_LIMIT`?",
        ),
        ("lease", "3", "`STAMPEDE_LEASE` has no unit"),
        ("redis", "localhost", "`STAMPEDE_REDIS` is not a setting"),
        (
            "tls_client_key",
            "-----BEGIN",
            "`STAMPEDE_TLS_CLIENT_KEY` needs `STAMPEDE_TLS_CLIENT_CERTIFICATE`",
        ),
    ] {
        assert_has(&shop.with(setting, value).fails("functions"), expected);
    }
}

#[test]
fn variables_are_read_as_env_files_and_kubernetes_leave_them() {
    let (server, shop) = deploy();
    shop.start().call("direct", 1);
    let shop = (shop
        .with("redis_url", &format!("\"{}\"\r", server.url()))
        .with("namespace", " 'shop' "))
    .with("tls_ca", "")
    .with("redis_cluster", "")
    .with("version", "0.2")
    .with("port", "udp://10.0.0.1:53")
    .with("redis_service_host", "redis")
    .with("redis_port", "tcp://redis:6379")
    .with("redis_port_6379_tcp_proto", "tcp");
    shop.ok("invalidate --tag t");
    shop.with("namespace", "other")
        .ok("invalidate --tag t --namespace shop");
}

#[test]
fn a_misplaced_password_is_not_printed() {
    let (server, shop) = deploy();
    shop.start().call("direct", 1);
    let url = server.url().replace("://", "://user:hunter2@");
    for line in [
        format!("{url} top"),
        format!("top --redis {url}"),
        format!("ttl f {url} --json"),
        "top redis://localhost?password=hunter2".to_owned(),
        "top redis://localhost?pass=a@hunter2".to_owned(),
        "top localhost:6380,Password=hunter2,ssl=True".to_owned(),
        "top :hunter2@localhost".to_owned(),
    ] {
        let error = shop.fails(&line);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_primarys_password_may_come_from_another_source_than_the_sentinels() {
    let (server, shop) = deploy();
    let with_password = |it: Deployment| it.with("sentinel_primary_password", "secret");
    let line = format!("doctor --sentinel main --redis {}", server.url());
    let run = with_password(Deployment::new(json!({}))).run(&line);
    assert_eq!(run.err, "");
    assert_has(&run.out, "connection");
    assert_has(
        &with_password(shop).fails("doctor"),
        "needs `redis_sentinel`",
    );
}

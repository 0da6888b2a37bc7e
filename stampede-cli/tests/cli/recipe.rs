//! The manual's recipe for other languages, run as it is printed, with `redis-cli`.

use std::process::Command;

use serde_json::json;
use test_support::{Cluster, Server};

use crate::support::{Deployment, assert_has};

const MANUAL: &str = include_str!("../../../docs/redis-format.md");

fn block(language: &str) -> &'static str {
    let (_, recipe) = MANUAL
        .split_once("## Invalidating from another language")
        .unwrap();
    let (_, rest) = recipe.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

fn digest(parts: &[&[u8]]) -> [u8; 16] {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher
            .update(&(part.len() as u32).to_le_bytes())
            .update(part);
    }
    hasher.finalize().as_bytes()[..16].try_into().unwrap()
}

fn hex(digest: [u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(digest))
}

fn follow_recipe(server: &Server, function: &str, digest: [u8; 16]) {
    std::fs::write(server.directory().join("invalidate.lua"), block("lua")).unwrap();
    let output = Command::new("sh")
        .args(["-ec", block("sh")])
        .current_dir(server.directory())
        .envs([
            ("URL", &*server.url()),
            ("NAMESPACE", "shop"),
            ("FUNCTION", function),
            ("DIGEST", &hex(digest)),
        ])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn invalidates_everywhere(server: &Server, deployment: &Deployment) {
    let namespace = digest(&[b"namespace", b"shop"]);
    let tag = digest(&[b"tag", &namespace, b"tenant:acme"]);
    let function = digest(&[b"function", &namespace, b"shop::user"]);
    let address = digest(&[
        &function,
        &[&b"\x0f\x04acme\x05"[..], &42_u64.to_le_bytes()].concat(),
    ]);
    assert_has(block("python"), &hex(tag));
    assert_has(block("python"), &hex(address));

    // Copies do not end by themselves while the test runs.
    let mut service = deployment.with("offline_ttl", "1h").start();
    let (mut page, mut user) = (service.call("page", 42), service.call("user", ("acme", 42)));
    let other = service.call("local", 1);
    for (function, digest) in [("shop::user", address), ("", tag), ("", function)] {
        follow_recipe(server, function, digest);
        user = service.reloads("user", ("acme", 42), &user);
        page = service.reloads("page", 42, &page);
    }
    assert_eq!(service.call("local", 1), other);
}

#[test]
fn the_recipe_reaches_a_process_that_hears_no_messages() {
    crate::service::serve();
    let server = Server::start();
    invalidates_everywhere(&server, &crate::doctor::add_user(&server, " -subscribe"));
}

#[test]
fn the_recipe_works_on_a_cluster() {
    crate::service::serve();
    let cluster = Cluster::start(false);
    let deployment = Deployment::new(json!({ "redis_cluster": cluster.urls().join(",") }));
    invalidates_everywhere(&cluster.nodes[0], &deployment);
}

//! `pause`, `ttl` and `resume`.

use serde_json::json;
use test_support::block_until;

use crate::support::{Service, assert_has, deploy};

fn serves_stored_values(service: &mut Service, function: &str) -> bool {
    service.call(function, 1) == service.call(function, 1)
}

fn overrides(service: &mut Service) -> usize {
    service.call("stats", ())["overrides"]
        .as_array()
        .unwrap()
        .len()
}

#[test]
fn a_pause_reaches_every_tier_and_later_processes_until_it_is_ended() {
    let (_server, shop) = deploy();
    let mut early = shop.start();
    let functions = ["page", "local", "direct"];
    let user = early.call("user", ("other", 1));
    for function in functions {
        assert!(serves_stored_values(&mut early, function));
        assert_has(
            &shop.ok(&format!("pause shop::{function} --for 1h")),
            "is paused for ",
        );
    }
    block_until("the pauses arrive", || overrides(&mut early) == 3);
    let mut late = shop.start();
    for service in [&mut early, &mut late] {
        assert!(
            functions
                .iter()
                .all(|function| !serves_stored_values(service, function))
        );
        assert_eq!(service.call("user", ("other", 1)), user);
    }
    assert_has(&shop.ok("top --once"), "shop::local is paused for ");
    assert_has(
        early.call("stats table", ()).as_str().unwrap(),
        "shop::local is paused for ",
    );

    for function in functions {
        assert_has(
            &shop.ok(&format!("resume shop::{function}")),
            "is back to its own rules",
        );
    }
    assert_has(&shop.ok("resume shop::page"), "has no override");
    for service in [&mut early, &mut late] {
        block_until("the pauses end", || overrides(service) == 0);
        assert!(
            functions
                .iter()
                .all(|function| serves_stored_values(service, function))
        );
        let logged = service.call("logs", r#"function="shop::local""#);
        let logged = logged
            .as_array()
            .unwrap()
            .iter()
            .filter(|line| line.as_str().unwrap().contains("operator"));
        assert_eq!(
            logged.count(),
            2,
            "one line for the pause, and one for its end"
        );
    }
}

#[test]
fn a_lowered_ttl_ends_values_that_were_already_stored() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    for function in ["page", "local", "direct"] {
        let old = service.call(function, 1);
        let said = shop.json(&format!("ttl shop::{function} 200ms --for 1h"));
        assert_eq!(said["overrides"][0]["ttl_ms"], json!(200.0));
        let new = service.reloads(function, 1, &old);
        service.reloads(function, 1, &new);
    }
}

#[test]
fn an_override_lapses_even_while_redis_is_away() {
    let (mut server, shop) = deploy();
    let mut service = shop.with("offline_ttl", "1h").start();
    service.call("local", 1);
    shop.ok("pause shop::local --for 3s");
    block_until("the pause arrives", || {
        service.call("logs", "is paused") != json!([])
    });
    server.kill();
    block_until("the pause lapses", || {
        serves_stored_values(&mut service, "local")
    });
    assert_eq!(overrides(&mut service), 0);
}

#[test]
fn an_override_does_not_wait_for_a_slow_heartbeat() {
    let (_server, shop) = deploy();
    let mut service = shop
        .with("heartbeat", "1h")
        .with("offline_ttl", "4h")
        .start();
    let old = service.call("local", 1);
    shop.ok("pause shop::local");
    service.reloads("local", 1, &old);
}

#[test]
fn a_paused_function_still_shares_its_loads_between_processes() {
    let (_server, shop) = deploy();
    let (mut loader, mut waiter) = (shop.start(), shop.start());
    let count =
        |service: &mut Service, name: &str| service.call("stats", ())["functions"][0][name].clone();
    loader.call("start slow", 1);
    loader.call("release", ());
    block_until("a value is stored", || {
        shop.run("show shop::slow key=1").out.contains("fresh for")
    });
    shop.ok("pause shop::slow");
    block_until("the pause arrives", || {
        overrides(&mut loader) + overrides(&mut waiter) == 2
    });

    loader.call("start slow", 1);
    block_until("the stored value is passed over", || {
        count(&mut loader, "loads") == 2
    });
    waiter.call("start slow", 1);
    block_until("the other process waits", || {
        waiter.call("logs", "wait{") != json!([])
    });
    loader.call("release", ());
    block_until("it is answered", || count(&mut waiter, "shared") == 1);
    assert_eq!(count(&mut waiter, "loads"), 0);
}

#[test]
fn an_override_that_no_process_confirms_is_a_failure() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    service.call("local", 1);
    block_until("the function is listed", || {
        shop.ok("functions").contains("shop::local")
    });
    shop.top_of(1);
    service.0.process.freeze();
    let run = shop.impatient().run("pause shop::local");
    assert_has(&run.out, "confirmed by 0 of 1");
    assert_eq!(run.code, Some(1));
}

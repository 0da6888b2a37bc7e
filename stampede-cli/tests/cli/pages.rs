//! Overrides and `show` on values that have tags, or are made from others.

use crate::support::{assert_has, deploy};

#[test]
fn an_override_reaches_the_values_that_are_made_from_its_function() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    let (mut page, other) = (service.call("page", 1), service.call("direct", 1));
    for command in ["pause shop::user", "ttl shop::user 1ms"] {
        shop.ok(command);
        page = service.reloads("page", 1, &page);
        assert_eq!(service.call("direct", 1), other);
        assert_has(&shop.ok("show shop::page id=1"), "override shop::user is ");
        shop.ok("resume shop::user");
        assert_eq!(service.call("page", 1), page);
    }
}

#[test]
fn show_names_the_inputs_and_knows_of_an_invalidated_tag() {
    let (_server, shop) = deploy();
    shop.start().call("page", 1);
    assert_has(&shop.ok("show shop::page id=1"), "uses     shop::user\n");
    let valid = || {
        ["shop::page id=1", "shop::user tenant=acme id=1"]
            .map(|key| shop.json(&format!("show {key}"))["variants"][0]["valid"].clone())
    };
    assert_eq!(valid(), [true, true]);
    shop.ok("invalidate --tag tenant:acme");
    assert_eq!(valid(), [false, false]);
}

#[test]
fn show_decrypts_with_the_key_and_sweep_deletes_what_is_invalid() {
    let (_server, without_key) = deploy();
    let shop = without_key.with("encryption_keys", &"ab".repeat(32));
    let (mut service, tenant) = (shop.start(), "acme".repeat(500));
    service.call("user", (&tenant, 1));
    service.call("page", 1);
    let show = format!("show shop::user id=1 tenant={tenant}");
    assert_has(&shop.ok(&show), &format!("\"tenant\": \"{tenant}\""));
    assert_has(
        &without_key.ok(&show),
        "it is encrypted: set STAMPEDE_ENCRYPTION_KEYS",
    );
    assert_has(
        &shop.with("encryption_keys", &"cd".repeat(32)).ok(&show),
        "none of these keys decrypts it",
    );

    shop.ok("invalidate --tag tenant:acme");
    assert_has(&without_key.ok("sweep"), "deleted 2 invalidated values");
    assert_has(&shop.ok("show shop::page id=1"), "Redis holds nothing");
    assert_eq!(shop.json(&show)["variants"][0]["valid"], true);
    assert_has(
        &shop.fails("sweep --namespace shpo"),
        "no process has used the namespace",
    );
}

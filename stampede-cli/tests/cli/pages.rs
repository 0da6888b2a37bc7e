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

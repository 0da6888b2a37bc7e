//! `limit`, and `resume --origin`.

use test_support::block_until;

use crate::support::{Service, assert_has, deploy};

fn running(service: &mut Service) -> u64 {
    service.call("stats", ())["origins"][0]["running"]
        .as_u64()
        .unwrap_or(0)
}

#[test]
fn a_limit_is_raised_everywhere_until_it_is_ended() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    (0..4).for_each(|id| drop(service.call("start slow", id)));
    block_until("one runs", || running(&mut service) == 1);
    assert_has(
        &shop.fails("limit bnak --concurrency 3"),
        "did you mean `bank`?",
    );
    assert_has(&shop.fails("limit bank --rate 20"), "as in 20/s");

    assert_has(
        &shop.ok("limit bank --concurrency 3 --rate 20/s --for 1h"),
        "bank is limited to 3 at once and 20 in 1s for ",
    );
    block_until("three run", || running(&mut service) == 3);
    let origin = &shop.top_of(1)["origins"][0];
    assert_eq!(
        (
            &origin["concurrency"],
            &origin["rate_per_second"],
            &origin["waiting"]
        ),
        (&3.into(), &20.0.into(), &1.into())
    );

    let mut late = shop.start();
    late.call("start slow", 9);
    assert_has(
        &shop.ok("limit bank --concurrency 5"),
        "confirmed by 2 of 2",
    );
    block_until("all run", || {
        running(&mut service) + running(&mut late) == 5
    });
    assert_has(&shop.ok("resume --origin bank"), "bank has its own limits");
    assert_eq!(shop.top_of(2)["origins"][0]["concurrency"], 1);
}

#[test]
fn a_pause_is_shown_and_can_be_ended() {
    let (_server, shop) = deploy();
    let mut services = [shop.start(), shop.start()];
    services[0].call("ask the bank", true);
    assert!(
        services
            .iter_mut()
            .all(|it| it.call("ask the bank", false) == false)
    );
    assert!(shop.top_of(2)["origins"][0]["paused_ms"].as_u64() > Some(1_000_000));
    assert_has(&shop.ok("doctor"), "bank has asked for a pause");

    shop.ok("resume --origin bank");
    assert!(
        services
            .iter_mut()
            .all(|it| it.call("ask the bank", false) == true)
    );
    assert!(!shop.ok("doctor").contains("pause"));
}

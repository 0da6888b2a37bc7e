//! `functions`, `show` and `invalidate`.

use serde_json::json;
use test_support::{Cluster, Sentinels, Server, Twemproxy, block_until, free_port};

use crate::support::{Deployment, assert_has, deploy};

const ORDER: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

#[test]
fn a_typed_key_is_shown_and_then_invalidated_in_every_process() {
    let (server, shop) = deploy();
    let (mut one, mut two) = (shop.start(), shop.start());
    let old = one.call("user", ("acme", 42));
    assert_eq!(two.call("user", ("acme", 42)), old);
    let other = two.call("user", ("acme", 43));

    let shown = &shop.json("show shop::user id=42 tenant=acme")["variants"][0];
    assert_eq!(
        shown["value"],
        json!({ "tenant": "acme", "id": 42, "load": old })
    );
    assert_eq!(
        (&shown["state"], &shown["tags"]),
        (&json!("fresh"), &json!(1))
    );
    let life = shown["age_ms"].as_u64().unwrap() + shown["fresh_for_ms"].as_u64().unwrap();
    assert!(life.abs_diff(3_600_000) < 1000, "{shown}");

    let said = shop.ok("invalidate shop::user tenant=acme id=42");
    assert_eq!(
        said,
        "invalidated 1 key of shop::user; Redis held 1 entry\n"
    );
    assert_has(
        &shop.ok("show shop::user tenant=acme id=42"),
        "Redis holds nothing",
    );
    let new = one.reloads("user", ("acme", 42), &old);
    assert_eq!(two.reloads("user", ("acme", 42), &old), new);
    assert_eq!(two.call("user", ("acme", 43)), other);
    assert_eq!(server.calls("scan") + server.calls("keys"), 0);
}

#[test]
fn every_kind_of_function_and_argument_can_be_typed() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    let cases = [
        (
            "order",
            json!([ORDER, "Pro", 5, true]),
            format!("shop::order id={ORDER} plan=Pro coupon=5 gift=true"),
        ),
        (
            "order",
            json!([ORDER, "Free", null, false]),
            format!("shop::order id={ORDER} plan=free coupon=none gift=false"),
        ),
        (
            "user",
            json!(["a b=\"c", 1]),
            r#"shop::user 'tenant=a b="c' id=1"#.to_owned(),
        ),
        (
            "price",
            json!(1),
            "shop::prices id=1 currency=EUR".to_owned(),
        ),
        (
            "stock",
            json!(-1),
            "shop::stock region=eu type=-1".to_owned(),
        ),
        (
            "stock",
            json!(2),
            "shop::stock self.region=eu type=2".to_owned(),
        ),
        ("local", json!(1), "shop::local id=1".to_owned()),
        ("direct", json!(1), "shop::direct id=1".to_owned()),
        (
            "closure",
            json!([7, "x"]),
            r#"'a closure' 'key=[7, "x"]'"#.to_owned(),
        ),
    ];
    for (name, argument, key) in &cases {
        let old = service.call(name, argument);
        assert_eq!(service.call(name, argument), old);
        shop.ok(&format!("invalidate {key}"));
        service.reloads(name, argument, &old);
    }
    let listed = shop.ok("functions");
    assert_has(
        &listed,
        "shop::order   id=<uuid> plan=<Free | Pro> coupon=<u32 | null> gift=<bool>\n",
    );
    assert_has(&listed, "a closure     key=<[u32, string]>\n");
}

#[test]
fn a_mistake_is_an_error_with_the_nearest_name_and_invalidates_nothing() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    let old = service.call("direct", 1);
    service.call("user", ("acme", 1));
    for (line, expected) in [
        (
            "invalidate shop::dirct id=1",
            "did you mean `shop::direct`?",
        ),
        ("invalidate direct --all", "did you mean `shop::direct`?"),
        ("pause shop::usr", "did you mean `shop::user`?"),
        ("show shop::user tenat=acme id=1", "did you mean `tenant`?"),
        ("invalidate shop::direct", "the argument `id` is missing"),
        ("invalidate shop::direct id=one", "the key is: id=<u64>"),
        ("show shop::direct 42", "the key is: id=<u64>"),
        (
            "invalidate shop::direct --stdin",
            "standard input has no keys",
        ),
        ("invalidate shop::direct id=1 --all", "cannot be used with"),
        (
            "invalidate --tag t --namespace shoq",
            "no process has used the namespace `shoq`",
        ),
    ] {
        assert_has(&shop.fails(line), expected);
    }
    let error: serde_json::Value =
        serde_json::from_str(&shop.fails("show nothing --json")).unwrap();
    assert_has(error["error"].as_str().unwrap(), "no function `nothing`");

    let run = shop.feed("invalidate shop::direct --stdin", "id=1\nid=-2\n");
    assert_eq!(run.code, Some(1));
    assert_has(&run.err, "nothing was invalidated, because of line 2");
    assert_eq!(service.call("direct", 1), old);
}

#[test]
fn standard_input_gives_one_key_a_line() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    let old = [1, 2, 3].map(|id| service.call("user", ("a b", id)));
    let input = "\u{feff}tenant='a b' id=1\r\n\r\n# a comment\r\n{\"tenant\": \"a b\", \"id\": 2}\r\ntenant=c\tid=9\ntenant=c\tid=9";
    let run = shop.feed("invalidate shop::user --stdin", input);
    assert_eq!(
        run.out,
        "invalidated 3 keys of shop::user; Redis held 2 entries\nnote: skipped 1 line that begins with `#`; quote a value that does\n",
        "{run:?}"
    );
    service.reloads("user", ("a b", 1), &old[0]);
    service.reloads("user", ("a b", 2), &old[1]);
    assert_eq!(service.call("user", ("a b", 3)), old[2]);
}

#[test]
fn a_tag_or_a_function_is_invalidated_with_the_values_made_from_it() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    let (page, other) = (service.call("page", 1), service.call("user", ("other", 1)));
    assert_eq!(
        shop.json("show shop::page id=1")["variants"][0]["state"],
        "fresh"
    );

    assert_eq!(
        shop.ok("invalidate --tag tenant:acme --tag tenant:acne"),
        "invalidated the tag `tenant:acme`\ninvalidated the tag `tenant:acne`, but no entry in Redis had it\n"
    );
    assert_eq!(
        shop.json("show shop::page id=1")["variants"][0]["state"],
        "invalidated"
    );
    service.reloads("page", 1, &page);
    assert_eq!(service.call("user", ("other", 1)), other);

    shop.ok("invalidate shop::user --all");
    assert_has(
        &shop.ok("show shop::user tenant=other id=1"),
        "invalidated, so the next call loads",
    );
    service.reloads("user", ("other", 1), &other);
}

#[test]
fn show_says_when_any_invalidation_would_end_a_value() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    service.call("wide", 1);
    service.call("page", 1);
    assert_has(&shop.ok("show wide key=1"), "any invalidation ends it");
    assert_has(&shop.ok("show shop::page id=1"), "uses     shop::user");
}

#[test]
fn show_names_the_process_that_is_loading() {
    let (_server, shop) = deploy();
    let (_idle, mut loader) = (shop.start(), shop.start());
    loader.call("start slow", 1);
    let expected = format!("(pid {}), whose lock has", loader.call("pid", ()));
    block_until("the loader is named", || {
        shop.run("show shop::slow key=1").out.contains(&expected)
    });
}

#[test]
fn functions_are_known_after_their_processes_end_and_after_redis_loses_the_list() {
    let (server, shop) = deploy();
    let mut service = shop.start();
    service.call("user", ("hush", 1));
    let lists = || server.query::<Vec<String>>("KEYS *:functions:*");
    block_until("the function is listed", || !lists().is_empty());
    for key in lists() {
        assert!(server.query::<i64>(&format!("PTTL {key}")) > 0);
        let fields = server.query::<Vec<String>>(&format!("HKEYS {key}"));
        assert_eq!(fields, ["shop::user 0f05 tenant id"]);
        server.command(&format!("DEL {key}"));
    }
    block_until("the function is listed again", || {
        shop.run("show shop::user tenant=hush id=1").code == Some(0)
    });
    drop(service);
    assert_has(
        &shop
            .impatient()
            .ok("invalidate shop::user tenant=hush id=1"),
        "Redis held 1 entry",
    );
}

#[test]
fn clear_function_names_the_function_of_the_fleet_that_was_probably_meant() {
    let (_server, shop) = deploy();
    let (mut user, mut admin) = (shop.start(), shop.start());
    let old = user.call("user", ("acme", 1));
    assert_has(&shop.ok("functions"), "shop::user");
    for service in [&mut user, &mut admin] {
        let error = service.call("clear_function", "shop::usr");
        assert_has(error.as_str().unwrap(), "`shop::user`");
    }
    assert_eq!(
        admin.call("clear_function", "billing::not_called_yet"),
        json!(null)
    );
    assert_eq!(admin.call("clear_function", "shop::user"), json!(null));
    user.reloads("user", ("acme", 1), &old);
}

#[test]
fn a_key_that_fits_only_one_build_and_finds_no_entry_is_not_a_success() {
    let (_server, shop) = deploy();
    let (mut old, mut new) = (shop.start(), shop.start());
    old.call("as another build", "shop::direct");
    new.call("direct", 1);
    shop.top_of(2);
    assert_has(
        &shop.fails("invalidate shop::direct key=1"),
        "the key is: id=<u64>",
    );
    assert_has(
        &shop.ok("invalidate shop::direct id=1"),
        "Redis held 1 entry",
    );
}

#[test]
fn invalidate_finds_a_type_that_redis_has_lost_although_another_fits() {
    let (server, shop) = deploy();
    let (mut wide, mut narrow) = (shop.start(), shop.start());
    let lists = || server.query::<Vec<String>>("KEYS *:functions:*");
    wide.call("start slow", 7);
    block_until("the u64 is listed", || !lists().is_empty());
    for key in lists() {
        server.command(&format!("DEL {key}"));
    }
    narrow.call("as another build", "shop::slow");
    block_until("the u32 is listed", || !lists().is_empty());
    assert_has(
        &shop.ok("invalidate shop::slow key=7"),
        "the text matches 2 keys",
    );
}

#[test]
fn show_says_that_a_value_is_an_absence_and_that_its_function_is_paused() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    service.call("missing", 1);
    assert_has(&shop.ok("show shop::missing id=1"), "a cached absence");
    shop.ok("pause shop::missing");
    assert_has(
        &shop.ok("show shop::missing id=1"),
        "shop::missing is paused for",
    );
    let shown = shop.json("show shop::missing id=1");
    assert_eq!(shown["overrides"][0]["function"], "shop::missing");
}

fn every_command_works(shop: &Deployment) {
    let mut service = shop.start();
    for id in 0..6 {
        let old = service.call("user", ("acme", id));
        let key = format!("shop::user tenant=acme id={id}");
        assert_eq!(
            shop.json(&format!("show {key}"))["variants"][0]["value"]["load"],
            old
        );
        shop.ok(&format!("invalidate {key}"));
        service.reloads("user", ("acme", id), &old);
    }
    for id in 0..6 {
        service.call("page", id);
        assert_has(&shop.ok(&format!("show shop::page id={id}")), "fresh for");
    }
    let old = service.call("user", ("acme", 1));
    shop.ok("pause shop::user");
    service.reloads("user", ("acme", 1), &old);
    assert_eq!(shop.top_of(1)["functions"][0]["name"], "shop::user");
    assert_eq!(shop.json("doctor")["ok"], true);
}

#[test]
fn every_command_works_on_a_cluster() {
    crate::service::serve();
    let cluster = Cluster::start(false);
    every_command_works(&Deployment::new(
        json!({ "redis_cluster": cluster.urls().join(",") }),
    ));

    let (url, bare) = (&cluster.urls()[0], Deployment(json!({})));
    assert_has(
        &bare.ok(&format!(
            "functions --cluster --redis {url} --namespace shop"
        )),
        "shop::user",
    );
}

#[test]
fn every_command_works_through_a_sharding_proxy() {
    crate::service::serve();
    let proxy = Twemproxy::start();
    every_command_works(&Deployment::new(json!({ "redis_url": proxy.url() })));
}

#[test]
fn every_command_works_under_sentinels() {
    crate::service::serve();
    let sentinels = Sentinels::start();
    let settings = json!({ "redis_sentinel": sentinels.urls().join(" "), "sentinel_master": Sentinels::MASTER });
    every_command_works(&Deployment::new(settings));
}

#[test]
fn every_command_works_over_tls_with_certificates_from_files_or_variables() {
    crate::service::serve();
    let (server, port) = (Server::start(), free_port());
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let file = |name: &str| server.directory().join(name).display().to_string();
    std::fs::write(file("certificate"), &certificate).unwrap();
    std::fs::write(file("key"), key).unwrap();
    for setting in [
        "cert-file certificate",
        "key-file key",
        "ca-cert-file certificate",
        &format!("port {port}"),
    ] {
        server.command(&format!("CONFIG SET tls-{setting}"));
    }

    let shop = Deployment::new(json!({ "redis_url": format!("rediss://127.0.0.1:{port}") }));
    assert_has(&shop.run("doctor").out, "set STAMPEDE_TLS_CA");
    let shop = shop
        .with("tls_ca", &file("certificate"))
        .with("tls_client_key", &file("key"));
    every_command_works(&shop.with("tls_client_certificate", &certificate));
}

#[test]
fn every_command_works_under_the_documented_acl_even_without_pub_sub() {
    crate::service::serve();
    for restriction in ["", " -publish -subscribe"] {
        let server = Server::start();
        let login = crate::doctor::add_user(&server, restriction);
        every_command_works(&login);
    }
}

#[test]
fn each_line_is_a_key_however_it_ends_and_a_sole_argument_needs_no_name() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    let names = ["ada", "O'Brien & son", "YQ=="];
    for input in [
        "name=ada\rname=\"O'Brien & son\"\rname=YQ==\r",
        "ada\r\nO'Brien & son\r\n\"YQ==\"",
        "ada\rO'Brien & son\rYQ==",
    ] {
        let old = names.map(|name| service.call("named", name));
        assert_has(
            &shop.feed("invalidate shop::named --stdin", input).out,
            "3 keys of shop::named; Redis held 3 entries",
        );
        names
            .iter()
            .zip(old)
            .for_each(|(name, old)| drop(service.reloads("named", name, &old)));
    }
    assert_has(
        &shop.feed("invalidate shop::named --stdin", "nmae=ada").err,
        "did you mean `name`?",
    );
    service.call("direct", 7);
    assert_has(
        &shop.feed("invalidate shop::direct --stdin", "7\n 8\n").out,
        "2 keys of shop::direct; Redis held 1 entry",
    );
}

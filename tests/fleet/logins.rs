//! Passwords, and URLs that are shared with other clients.

use test_support::logs;

use crate::support::{Fleet, builder};

#[tokio::test]
async fn a_password_is_taken_whole_from_the_url_or_from_beside_it() {
    let fleet = Fleet::start();
    let acl = [
        "SETUSER",
        "shop",
        "on",
        ">secret'",
        ">a/b#c?\"",
        "~*",
        "&*",
        "+@all",
    ];
    redis::cmd("ACL")
        .arg(&acl[..])
        .exec(&mut fleet.server.connect())
        .unwrap();
    let (url, address) = (
        fleet.server.url(),
        format!("127.0.0.1:{}", fleet.server.port()),
    );
    for builder in [
        builder(&format!("{url}?user=shop&password=secret'")),
        builder(&format!("\"{address},user=shop,password=secret'\"")),
        builder(&url).redis_user("shop").redis_password("a/b#c?\""),
        builder(&format!("redis://shop@{address}")).redis_password("a/b#c?\""),
    ] {
        fleet.node_with(builder).await;
    }
    let wrong = builder(&url)
        .redis_user("shop")
        .redis_password("secret")
        .build()
        .unwrap();
    assert!(
        wrong
            .ready()
            .await
            .unwrap_err()
            .to_string()
            .contains("WRONGPASS")
    );
    let both = builder(&format!("{url}?password=one")).redis_password("two");
    assert!(
        both.build()
            .unwrap_err()
            .to_string()
            .contains("`redis_password`")
    );
}

#[tokio::test]
async fn parameters_for_other_clients_get_one_warning() {
    let (fleet, _) = (Fleet::start(), logs(""));
    let url = format!("{}?family=4&health_check_interval=30", fleet.server.url());
    fleet.node_with(builder(&url)).await;
    fleet
        .node_with(builder(&format!(
            "127.0.0.1:{},connectTimeout=5000",
            fleet.server.port()
        )))
        .await;
    for name in [
        "`family`, the option `health_check_interval`",
        "`connectTimeout`",
    ] {
        assert_eq!(logs(name).len(), 1, "{name}");
    }
}

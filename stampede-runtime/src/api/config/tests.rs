use serde_json::json;

use super::*;
use crate::api::cache::Cache;

fn read(settings: serde_json::Value) -> Result<Config, String> {
    serde_json::from_value(settings).map_err(|error| error.to_string())
}

fn applied(settings: serde_json::Value) -> String {
    format!("{:?}", Cache::builder().config(read(settings).unwrap()))
}

#[test]
fn each_setting_does_what_its_setter_does() {
    let by_hand = Cache::builder()
        .namespace("shop")
        .memory_limit(256 << 20)
        .redis_timeout(Duration::from_millis(100))
        .lease(Duration::from_millis(1500))
        .patience(Duration::from_secs(90))
        .heartbeat(Duration::from_secs(5))
        .replica_lag(Duration::from_millis(300))
        .audit(0.01)
        .compression(false)
        .offline_ttl(Duration::ZERO);
    let settings = json!({
        "namespace": "shop", "memory_limit": "256 MiB", "redis_timeout": "100ms",
        "lease": "1.5s", "patience": "1m 30s", "offline_ttl": 0, "heartbeat": "5s",
        "replica_lag": "300ms", "audit": 0.01, "compression": false,
    });
    assert_eq!(applied(settings), format!("{by_hand:?}"));
}

#[test]
fn a_setting_that_is_absent_null_or_empty_keeps_the_builders_value() {
    let builder = || Cache::builder().namespace("shop").memory_limit(1 << 20);
    let config = read(json!({ "namespace": null, "memory_limit": " ", "tls_ca": "" })).unwrap();
    assert_eq!(
        format!("{:?}", builder().config(config)),
        format!("{:?}", builder())
    );
}

#[test]
fn names_and_units_are_read_as_people_write_them() {
    let clean = applied(json!({ "memory_limit": "256 MiB", "lease": "90s" }));
    for settings in [
        json!({ "memory-limit": "256Mi", "lease": "1.5 min" }),
        json!({ "memoryLimit": 268_435_456, "Lease": " 90 Seconds\r\n" }),
        json!({ "MEMORY_LIMIT": "\"0.25gib\"", "lease": "'1m30s'" }),
    ] {
        assert_eq!(applied(settings.clone()), clean, "{settings}");
    }
}

#[test]
fn a_bad_setting_is_named_with_its_fix() {
    for (settings, expected) in [
        (
            json!({ "leese": "3s" }),
            "`leese` is not a setting of stampede: did you mean `lease`?",
        ),
        (
            json!({ "colour": 1 }),
            "the settings are namespace, memory_limit",
        ),
        (json!({ "lease": 3 }), "`lease` has no unit"),
        (json!({ "lease": 1.5 }), "`lease` must be text with a unit"),
        (json!({ "lease": "1,5s" }), "`lease` is not a duration"),
        (json!({ "lease": "-1s" }), "`lease` is not a duration"),
        (
            json!({ "lease": "5M" }),
            "`lease` could be in minutes or months",
        ),
        (json!({ "memory_limit": 256 }), "`memory_limit` has no unit"),
        (
            json!({ "memory_limit": "1,5 GB" }),
            "`memory_limit` is not a size",
        ),
        (
            json!({ "memory_limit": "50%" }),
            "`memory_limit` is not a size",
        ),
        (json!({ "audit": 5 }), "`audit` is not a share from 0 to 1"),
        (json!({ "namespace": ["a"] }), "`namespace` takes one value"),
        (json!({ "lease": "1s", "LEASE": "2s" }), "is given twice"),
    ] {
        let error = read(settings).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn no_error_and_no_debug_output_shows_a_value() {
    let url = "redis://user:hunter2@localhost";
    let mut texts = vec![format!("{:?}", read(json!(url)))];
    texts.push(format!("{:?}", read(json!({ url: null }))));
    for Setting(name, ..) in SETTINGS {
        for value in [
            json!(url),
            json!([url]),
            json!([url, 1]),
            json!({ url: url }),
        ] {
            texts.push(format!("{:?}", read(json!({ *name: value }))));
        }
    }
    assert!(texts.iter().any(|text| text.starts_with("Ok")));
    for text in texts {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_setting_is_refused_exactly_when_its_feature_is_off() {
    let error = read(json!({ "tls_ca": "/no/such/file" })).unwrap_err();
    let expected = match cfg!(feature = "tls") {
        true => "`tls_ca` is neither PEM text nor a file of it",
        false => "`tls_ca` needs stampede's cargo feature `tls`",
    };
    assert!(error.contains(expected), "{error}");
}

#[cfg(all(feature = "cluster", feature = "sentinel"))]
#[test]
fn settings_that_clash_or_lack_their_partner_are_named() {
    assert_eq!(
        read(json!({ "redis_url": "a", "redis_cluster": ["b"] })).unwrap_err(),
        "`redis_url` and `redis_cluster` are both set: keep one"
    );
    assert_eq!(
        read(json!({ "redis_sentinel": "a, b" })).unwrap_err(),
        "`redis_sentinel` needs `sentinel_master`"
    );
}

#[cfg(feature = "cluster")]
#[test]
fn a_list_of_urls_is_split_outside_passwords() {
    let azure = "host:6380,password=a2V5=,ssl=True,abortConnect=False";
    assert_eq!(urls(azure), [azure]);
    assert_eq!(
        urls("redis://a?db=1,b:2?db=1"),
        ["redis://a?db=1", "b:2?db=1"]
    );
    assert_eq!(urls("a:1,b:2, c:3\nd:4,"), ["a:1", "b:2", "c:3", "d:4"]);
    assert_eq!(
        urls("redis://:p,w@a,redis://b,redis://u:,,@c"),
        ["redis://:p,w@a", "redis://b", "redis://u:,,@c"]
    );
}

#[test]
fn a_password_that_was_read_as_a_number_is_refused() {
    assert_eq!(
        read(json!({ "sentinel_primary_password": 0x1F })).unwrap_err(),
        "`sentinel_primary_password` must be text, in quotes"
    );
}

#[cfg(feature = "encryption")]
#[test]
fn keys_are_read_in_hex_and_base64_and_never_shown() {
    let (hex, base64) = ("FB".repeat(32), format!("{}+/s=", "+/v7".repeat(10)));
    let url_safe = base64.replace('+', "-").replace('/', "_").replace('=', "");
    assert_eq!(
        units::keys(&format!("{hex}, {base64}\n{url_safe}")),
        Ok(vec![[0xfb; 32]; 3])
    );
    let shown = applied(json!({ "encryption_keys": [hex] }));
    assert!(
        shown.contains("1 keys") && !shown.contains("251"),
        "{shown}"
    );
    let error = read(json!({ "encryption_keys": [&hex, &hex[2..]] })).unwrap_err();
    assert!(
        error.contains("number 2") && !error.contains("FB"),
        "{error}"
    );
    assert!(Cache::builder().encryption_keys([]).build().is_err());
    for empty in [json!([]), json!([""]), json!(" ")] {
        assert!(
            read(json!({ "encryption_keys": empty }))
                .unwrap_err()
                .contains("has no key")
        );
    }
}

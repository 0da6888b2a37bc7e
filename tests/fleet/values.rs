//! Which values make the trip through Redis, and what becomes of those that cannot.

use std::sync::Arc;

use redis::Commands;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stampede::cached;
use test_support::{SOON, eventually, logs};

use crate::support::{Down, Fleet, Node, spawn};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Lossy {
    #[serde(skip)]
    row: u32,
}

#[tokio::test]
async fn a_value_that_does_not_read_back_stays_in_its_cache_with_one_warning() {
    #[cached(ttl = "1h", name = "lossy-and-logged", skip(node), cache = node.cache)]
    async fn lossy(node: &Node, _id: u32) -> Result<Lossy, Down> {
        node.origin.read().await.map(|row| Lossy { row })
    }
    logs("");
    let fleet = Fleet::start();
    let node = fleet.node().await;
    for id in [1, 2, 3, 1, 2, 3] {
        assert_eq!(lossy(&node, id).await, Ok(Lossy { row: 1 }));
    }
    assert_eq!(fleet.origin.loads(), 3);
    let mut warnings = logs("lossy-and-logged");
    warnings.retain(|line| line.contains("WARN"));
    assert!(
        matches!(&warnings[..], [line] if line.contains("read back")),
        "{warnings:?}"
    );

    for record in fleet.records() {
        let stored = fleet
            .server
            .connect()
            .hexists(&record.key, record.value_field());
        assert_eq!(stored, Ok(false));
    }
    fleet.origin.write();
    assert_eq!(lossy(&fleet.node().await, 1).await, Ok(Lossy { row: 2 }));
}

#[tokio::test]
async fn caches_that_waited_for_a_value_that_does_not_read_back_load_side_by_side() {
    #[cached(ttl = "1h", skip(node), cache = node.cache)]
    async fn lossy(node: &Node) -> Result<Lossy, Down> {
        node.origin.read().await.map(|row| Lossy { row })
    }
    let fleet = Fleet::start();
    let nodes = [fleet.node().await, fleet.node().await, fleet.node().await];
    let [first, second, third] = [(); 3].map(|()| fleet.origin.hold_next_load());
    let calls = nodes.each_ref().map(|node| spawn!(lossy(&node)));
    fleet.until_a_cache_waits_for_the_lock().await;

    first.release();
    let took = eventually("both load", async || fleet.origin.loads() == 3).await;
    assert!(took < SOON, "one waited out its patience");
    drop((second, third));
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(Lossy { row: 1 }));
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Page {
    text: String,
    /// Plain MessagePack reads `Some(None)` as `None`.
    author: Option<Option<u32>>,
    /// bincode cannot read a value that this leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    links: Vec<u32>,
}

#[cached(ttl = "1h", skip(node, page), cache = node.cache)]
async fn as_message_pack(node: &Node, page: &Page) -> Result<Arc<Page>, Down> {
    node.origin.read().await.map(|_| Arc::new(page.clone()))
}

#[cached(ttl = "1h", codec = "bincode", skip(node, page), cache = node.cache)]
async fn as_bincode(node: &Node, page: &Page) -> Result<Arc<Page>, Down> {
    node.origin.read().await.map(|_| Arc::new(page.clone()))
}

/// Whether a second cache gets the value without a load: under MessagePack, and under bincode.
async fn is_shared(page: Page) -> (bool, bool) {
    let fleet = Fleet::start();
    let nodes = [fleet.node().await, fleet.node().await];
    for node in &nodes {
        assert!(*as_message_pack(node, &page).await.unwrap() == page);
    }
    let first_loads = fleet.origin.loads();
    for node in &nodes {
        assert!(*as_bincode(node, &page).await.unwrap() == page);
    }
    (first_loads == 1, fleet.origin.loads() - first_loads == 1)
}

fn page() -> Page {
    Page {
        text: "ünï☃\0\r\n".to_owned(),
        author: Some(Some(7)),
        links: vec![1, 2],
    }
}

#[tokio::test]
async fn both_codecs_share_small_values_and_one_of_4_mib() {
    assert_eq!(is_shared(page()).await, (true, true));
    let text = "x".repeat(4 << 20);
    assert_eq!(is_shared(Page { text, ..page() }).await, (true, true));
}

#[tokio::test]
async fn both_codecs_share_some_of_none_in_a_field() {
    let author = Some(None);
    assert_eq!(is_shared(Page { author, ..page() }).await, (true, true));
}

#[tokio::test]
async fn bincode_keeps_out_of_redis_a_value_that_it_would_change() {
    let links = Vec::new();
    assert_eq!(is_shared(Page { links, ..page() }).await, (true, false));
}

#[tokio::test]
async fn a_list_with_a_json_null_in_one_row_is_shared_and_equal() {
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct Row {
        extra: Option<Value>,
    }
    fn expected() -> Vec<Row> {
        [None, Some(Value::Null), Some(json!({"a": null}))]
            .map(|extra| Row { extra })
            .into()
    }
    #[cached(ttl = "1h", skip(node), cache = node.cache)]
    async fn rows(node: &Node) -> Result<Vec<Row>, Down> {
        node.origin.read().await.map(|_| expected())
    }
    let fleet = Fleet::start();
    for node in [fleet.node().await, fleet.node().await] {
        assert_eq!(rows(&node).await, Ok(expected()));
    }
    assert_eq!(fleet.origin.loads(), 1);
}

#[cfg(unix)]
#[tokio::test]
async fn a_path_that_is_not_utf_8_is_cached_in_each_process_and_shared_once_the_warning_is_followed()
 {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    #[cached(ttl = "1h", name = "keyed-by-path", entry = local_entry, skip(node), cache = node.cache)]
    async fn local(node: &Node, _file: &Path) -> Result<u32, Down> {
        node.origin.read().await
    }
    #[cached(ttl = "1h", skip(node, file), key(file.as_os_str()), cache = node.cache)]
    async fn shared(node: &Node, file: &Path) -> Result<u32, Down> {
        node.origin.read().await
    }
    logs("");
    let file = Path::new(OsStr::from_bytes(b"caf\xe9"));
    let fleet = Fleet::start();
    let nodes = [fleet.node().await, fleet.node().await];
    for node in [&nodes[0], &nodes[1], &nodes[0], &nodes[1]] {
        assert_eq!(local(node, file).await, Ok(1));
    }
    assert_eq!(fleet.origin.loads(), 2);
    let mut warnings = logs("keyed-by-path");
    warnings.retain(|line| line.contains("WARN"));
    let names_the_fix = |line: &String| line.contains("`_file`") && line.contains("as_os_str()");
    assert!(
        warnings.len() == 2 && warnings.iter().all(names_the_fix),
        "{warnings:?}"
    );

    for node in &nodes {
        assert_eq!(shared(node, file).await, Ok(1));
    }
    assert_eq!(fleet.origin.loads(), 3);

    fleet.origin.write();
    local_entry(&nodes[0], file).invalidate().await.unwrap();
    eventually("the other copy goes", async || {
        local(&nodes[1], file).await == Ok(2)
    })
    .await;
}

#[tokio::test]
async fn values_that_cannot_be_shared_are_counted_and_the_warning_names_the_field() {
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct User {
        #[serde(rename(deserialize = "mail"))]
        email: Option<String>,
    }
    #[cached(ttl = "1h", name = "renamed-one-way", skip(node), cache = node.cache)]
    async fn users(node: &Node, id: u32) -> Result<Vec<User>, Down> {
        let email = (id > 0).then(|| "ada@example.com".to_owned());
        node.origin.read().await.map(|_| vec![User { email }])
    }
    logs("");
    let fleet = Fleet::start();
    let node = fleet.node().await;
    for id in [0, 1, 2, 0, 1, 2] {
        assert_eq!(users(&node, id).await.unwrap()[0].email.is_some(), id > 0);
    }
    assert_eq!(fleet.origin.loads(), 3);
    assert_eq!(node.cache.stats().functions[0].unshared, 2);
    let mut warnings = logs("renamed-one-way");
    warnings.retain(|line| line.contains("WARN"));
    assert!(
        matches!(&warnings[..], [line] if line.contains("`email`") && !line.contains("ada@")),
        "{warnings:?}"
    );
}

//! A look at what is in Redis. Apart from `format.rs`, only this knows the order of a record's words.

use std::time::Duration;

use redis::Commands;
use test_support::eventually;

use super::{Fleet, NAMESPACE};

const LOADED: usize = 3;
const FRESH: usize = 4;
const KEPT: usize = 6;
const HOLDER: usize = 12;
const WAITING: usize = 15;

/// The record of one variant of one entry.
pub struct Record {
    pub key: String,
    pub field: String,
    words: Vec<String>,
}

impl Record {
    pub fn value_field(&self) -> String {
        self.field.replacen("r:", "v:", 1)
    }

    pub fn fresh_for(&self) -> Duration {
        Duration::from_millis(self.time(FRESH) - self.time(LOADED))
    }

    pub fn kept_for(&self) -> Duration {
        Duration::from_millis(self.time(KEPT) - self.time(LOADED))
    }

    pub fn holder(&self) -> &str {
        &self.words[HOLDER]
    }

    fn time(&self, word: usize) -> u64 {
        self.words[word].parse().unwrap()
    }
}

pub fn is_entry_key(word: &str) -> bool {
    let others = [":version:", ":{log}", ":origin:", ":events"];
    word.starts_with(NAMESPACE) && !others.iter().any(|kind| word.contains(kind))
}

impl Fleet {
    pub fn version_keys(&self) -> Vec<String> {
        self.server.query(&format!("KEYS {NAMESPACE}:version:*"))
    }

    pub fn entry_keys(&self) -> Vec<String> {
        let mut keys = self.server.keys();
        keys.retain(|key| is_entry_key(key));
        keys
    }

    pub fn records(&self) -> Vec<Record> {
        let (mut redis, mut records) = (self.server.connect(), Vec::new());
        for key in self.entry_keys() {
            let fields: Vec<(String, Vec<u8>)> = redis.hgetall(&key).unwrap();
            for (field, text) in fields {
                if field.starts_with("r:") {
                    let text = String::from_utf8(text).unwrap();
                    records.push(Record {
                        key: key.clone(),
                        field,
                        words: text.split(' ').map(str::to_owned).collect(),
                    });
                }
            }
        }
        records
    }

    /// The only record.
    #[track_caller]
    pub fn record(&self) -> Record {
        let mut records = self.records();
        assert_eq!(records.len(), 1);
        records.remove(0)
    }

    pub async fn until_a_cache_waits_for_the_lock(&self) {
        eventually("a cache waits for the lock", async || {
            let records = self.records();
            records.iter().any(|record| record.words[WAITING] == "1")
        })
        .await;
    }

    /// Moves every value's life, as if it had been loaded this many seconds later.
    pub fn shift_lives(&self, seconds: i64) {
        for mut record in self.records() {
            for word in LOADED..=KEPT {
                let time = record
                    .time(word)
                    .checked_add_signed(seconds * 1000)
                    .unwrap();
                record.words[word] = time.to_string();
            }
            let mut redis = self.server.connect();
            let () = redis
                .hset(&record.key, &record.field, record.words.join(" "))
                .unwrap();
        }
    }

    #[track_caller]
    pub fn assert_every_key_expires(&self) {
        let (keys, mut redis) = (self.server.keys(), self.server.connect());
        assert!(!keys.is_empty());
        for key in keys {
            assert_ne!(redis.pttl(&key), Ok(-1), "{key} has no expiry");
        }
    }
}

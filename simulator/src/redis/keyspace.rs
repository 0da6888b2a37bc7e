//! Strings and hashes with expiries, and the commands on them.

use std::collections::BTreeMap;

use super::resp::{Reply, number};

const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

type Hash = BTreeMap<Vec<u8>, Vec<u8>>;

/// The data of one server.
#[derive(Clone, Default)]
pub struct Keyspace(BTreeMap<Vec<u8>, Stored>);

#[derive(Clone)]
struct Stored {
    data: Data,
    /// The last millisecond in which it exists.
    expires: Option<i64>,
}

#[derive(Clone)]
enum Data {
    String(Vec<u8>),
    Hash(Hash),
}

impl Keyspace {
    /// Every key, in order.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        self.0.keys().cloned().collect()
    }

    /// Deletes a key, as an eviction does.
    pub fn remove(&mut self, key: &[u8]) {
        self.0.remove(key);
    }

    pub(super) fn contains(&mut self, key: &[u8], now: i64) -> bool {
        self.live(key, now).is_some()
    }

    pub(super) fn lacks_expiry(&self, key: &[u8]) -> bool {
        self.0.get(key).is_some_and(|it| it.expires.is_none())
    }

    pub(super) fn move_to(&mut self, other: &mut Self, key: &[u8]) {
        other.0.extend(self.0.remove_entry(key));
    }

    /// `now` is in milliseconds. The error is the text of an error reply.
    pub(super) fn execute(
        &mut self,
        name: &str,
        arguments: &[Vec<u8>],
        now: i64,
    ) -> Result<Reply, String> {
        let count = |count: usize| Reply::Integer(count as i64);
        Ok(match (name, arguments) {
            ("GET", [key]) => Reply::bulk_or_nil(self.string(key, now)?),
            ("MGET", [_, ..]) => {
                let get = |key: &Vec<u8>| Reply::bulk_or_nil(self.string(key, now).unwrap_or(None));
                Reply::Array(arguments.iter().map(get).collect())
            }
            ("SET", [key, value, option, life]) if option == b"PX" => {
                let life = Some(number(life)?).filter(|&life| life > 0);
                let stored = Stored {
                    data: Data::String(value.clone()),
                    expires: Some(now + life.ok_or("ERR invalid expire time in 'set' command")?),
                };
                self.0.insert(key.clone(), stored);
                Reply::ok()
            }
            ("UNLINK", [_, ..]) => {
                let unlink =
                    |key: &&Vec<u8>| self.contains(key, now) && self.0.remove(*key).is_some();
                count(arguments.iter().filter(unlink).count())
            }
            // One step gives every key, and the caller passes over those that do not match.
            ("SCAN", _) => {
                let keys = self.0.keys().map(Reply::bulk).collect();
                Reply::Array(vec![Reply::bulk("0"), Reply::Array(keys)])
            }
            ("PTTL", [key]) => Reply::Integer(match self.live(key, now) {
                Some(stored) => stored.expires.map_or(-1, |expires| expires - now),
                None => -2,
            }),
            ("PEXPIRE", [key, life]) => {
                let life = number(life)?;
                let found = self.live(key, now).map(|it| it.expires = Some(now + life));
                if life <= 0 {
                    self.remove(key);
                }
                count(found.iter().count())
            }
            ("HGET", [key, field]) => {
                Reply::bulk_or_nil(self.hash(key, now)?.and_then(|it| it.get(field)))
            }
            ("HMGET", [key, fields @ ..]) if !fields.is_empty() => {
                let hash = self.hash(key, now)?;
                let get = |field| Reply::bulk_or_nil(hash.as_ref().and_then(|it| it.get(field)));
                Reply::Array(fields.iter().map(get).collect())
            }
            ("HKEYS", [key]) => {
                let fields = self.hash(key, now)?.into_iter().flat_map(|it| it.keys());
                Reply::Array(fields.map(Reply::bulk).collect())
            }
            ("HSET", [key, pairs @ ..]) if !pairs.is_empty() && pairs.len() % 2 == 0 => {
                if !self.contains(key, now) {
                    let (data, expires) = (Data::Hash(Hash::new()), None);
                    self.0.insert(key.clone(), Stored { data, expires });
                }
                let hash = self.hash(key, now)?.expect("it has just been made");
                let is_new =
                    |pair: &&[Vec<u8>]| hash.insert(pair[0].clone(), pair[1].clone()).is_none();
                count(pairs.chunks(2).filter(is_new).count())
            }
            ("HDEL", [key, fields @ ..]) if !fields.is_empty() => {
                let Some(hash) = self.hash(key, now)? else {
                    return Ok(count(0));
                };
                let removed = fields.iter().filter_map(|it| hash.remove(it)).count();
                if hash.is_empty() {
                    self.remove(key);
                }
                count(removed)
            }
            _ => panic!("the model has no {name} with {} arguments", arguments.len()),
        })
    }

    fn live(&mut self, key: &[u8], now: i64) -> Option<&mut Stored> {
        if self
            .0
            .get(key)?
            .expires
            .is_some_and(|expires| expires < now)
        {
            self.remove(key);
        }
        self.0.get_mut(key)
    }

    fn string(&mut self, key: &[u8], now: i64) -> Result<Option<&Vec<u8>>, &'static str> {
        match self.live(key, now).map(|it| &it.data) {
            Some(Data::String(string)) => Ok(Some(string)),
            Some(Data::Hash(_)) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    fn hash(&mut self, key: &[u8], now: i64) -> Result<Option<&mut Hash>, &'static str> {
        match self.live(key, now).map(|it| &mut it.data) {
            Some(Data::Hash(hash)) => Ok(Some(hash)),
            Some(Data::String(_)) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }
}

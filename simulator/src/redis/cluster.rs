//! Which server holds which key, and the redirections that tell a client so.

use super::keyspace::Keyspace;
use super::node::{Node, keys_of};
use super::resp::Reply;

const SLOTS: usize = 16384;
const PRIMARIES: usize = 3;
const FIRST_PORT: u16 = 7000;

/// One server, or a cluster of three primaries with a replica each.
pub struct Servers {
    /// On a cluster, the nodes `n` and `n + 3` take turns as the primary of shard `n`.
    pub nodes: Vec<Node>,
    /// For each shard, its primary.
    primaries: Vec<usize>,
    /// For each slot, its shard. It is empty for one server.
    shards: Vec<u8>,
    /// The slots that are migrating, in order, and the shard that is importing them.
    migration: Option<(Vec<usize>, usize)>,
}

/// The hash slot of a key.
pub fn slot(key: &[u8]) -> usize {
    let tag = || {
        let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    usize::from(crc16::State::<crc16::XMODEM>::calculate(
        tag().unwrap_or(key),
    )) % SLOTS
}

impl Servers {
    /// One server.
    pub fn single() -> Self {
        Self {
            nodes: vec![Node::default()],
            primaries: vec![0],
            shards: Vec::new(),
            migration: None,
        }
    }

    /// A cluster whose shards each have a third of the slots.
    pub fn cluster() -> Self {
        let shard = |slot| {
            (1..PRIMARIES)
                .filter(|shard| slot >= shard * SLOTS / PRIMARIES)
                .count()
        };
        Self {
            nodes: (0..2 * PRIMARIES).map(|_| Node::default()).collect(),
            primaries: (0..PRIMARIES).collect(),
            shards: (0..SLOTS).map(|slot| shard(slot) as u8).collect(),
            migration: None,
        }
    }

    /// The port that a node listens on.
    pub fn port(node: usize) -> u16 {
        FIRST_PORT + node as u16
    }

    /// The node that is a shard's primary. One server is the primary of every shard.
    pub fn primary(&self, shard: usize) -> usize {
        self.primaries[shard % self.primaries.len()]
    }

    /// The node that owns a key's slot.
    pub fn owner(&self, key: &[u8]) -> usize {
        self.primary(self.shards.get(slot(key)).map_or(0, |&shard| shard.into()))
    }

    /// Makes a shard's replica its primary, with this data. One server keeps its address.
    pub fn fail_over(&mut self, shard: usize, keyspace: Keyspace) {
        let (old, count) = (self.primary(shard), self.primaries.len());
        let new = (old + count) % self.nodes.len();
        self.nodes[old].restart(Keyspace::default());
        self.nodes[new].restart(keyspace);
        self.primaries[shard % count] = new;
    }

    /// Begins to move the slots that pass `test` to a shard, after finishing any earlier migration.
    pub fn begin_migration(&mut self, test: impl Fn(usize) -> bool, to: usize) {
        self.finish_migration();
        let moves = |&slot: &usize| test(slot) && usize::from(self.shards[slot]) != to;
        self.migration = Some(((0..self.shards.len()).filter(moves).collect(), to));
    }

    /// Moves those keys of the migrating slots that pass `test`.
    pub fn migrate_keys(&mut self, mut test: impl FnMut(&[u8]) -> bool) {
        let Some((slots, to)) = &self.migration else {
            return;
        };
        let target = self.primary(*to);
        for &source in self.primaries.iter().filter(|&&node| node != target) {
            let [source, target] = self
                .nodes
                .get_disjoint_mut([source, target])
                .expect("they differ");
            for key in source.keyspace.keys() {
                if slots.binary_search(&slot(&key)).is_ok() && test(&key) {
                    source.keyspace.move_to(&mut target.keyspace, &key);
                }
            }
        }
    }

    /// Moves the remaining keys, and gives the slots to their new shard.
    pub fn finish_migration(&mut self) {
        self.migrate_keys(|_| true);
        if let Some((slots, to)) = self.migration.take() {
            slots
                .into_iter()
                .for_each(|slot| self.shards[slot] = to as u8);
        }
    }

    /// Carries out a command on a node, or redirects it. `asking` says that `ASKING` came just before.
    pub fn execute(
        &mut self,
        node: usize,
        command: &[Vec<u8>],
        asking: bool,
        micros: i64,
    ) -> Reply {
        match &command[0][..] {
            b"ASKING" => Reply::ok(),
            b"CLUSTER" => self.slot_map(),
            _ => match self.redirect(node, keys_of(command), asking, micros / 1000) {
                Some(error) => Reply::Error(error),
                None => self.nodes[node].execute(command, micros),
            },
        }
    }

    /// A key of the command that is on the node and has no expiry.
    pub fn key_without_expiry<'a>(
        &self,
        node: usize,
        command: &'a [Vec<u8>],
    ) -> Option<&'a Vec<u8>> {
        keys_of(command)
            .iter()
            .find(|key| self.nodes[node].keyspace.lacks_expiry(key))
    }

    fn redirect(
        &mut self,
        node: usize,
        keys: &[Vec<u8>],
        asking: bool,
        now: i64,
    ) -> Option<String> {
        let first = keys.first().filter(|_| !self.shards.is_empty())?;
        let (owner, first_slot) = (self.owner(first), slot(first));
        if keys.iter().any(|key| slot(key) != first_slot) {
            return Some("CROSSSLOT Keys in request don't hash to the same slot".to_owned());
        }
        let importer = (self.migration.as_ref())
            .filter(|(slots, _)| slots.binary_search(&first_slot).is_ok())
            .map(|(_, to)| self.primary(*to));
        let keyspace = &mut self.nodes[node].keyspace;
        let missing = keys
            .iter()
            .filter(|key| !keyspace.contains(key, now))
            .count();
        let to = |code, node| Some(format!("{code} {first_slot} redis:{}", Self::port(node)));
        let try_again =
            || Some("TRYAGAIN Multiple keys request during rehashing of slot".to_owned());
        match importer {
            Some(importer) if node == owner && missing == keys.len() => to("ASK", importer),
            Some(_) if node == owner && missing > 0 => try_again(),
            Some(importer) if node == importer && asking => {
                try_again().filter(|_| missing > 0 && keys.len() > 1)
            }
            _ if node == owner => None,
            _ => to("MOVED", owner),
        }
    }

    /// The reply to `CLUSTER SLOTS`.
    fn slot_map(&self) -> Reply {
        let address = |node| {
            Reply::Array(vec![
                Reply::bulk("redis"),
                Reply::Integer(Self::port(node).into()),
            ])
        };
        let mut first = 0;
        let range = |slots: &[u8]| {
            let (primary, start) = (self.primary(slots[0].into()), first);
            first += slots.len() as i64;
            let replica = (primary + PRIMARIES) % self.nodes.len();
            Reply::Array(vec![
                Reply::Integer(start),
                Reply::Integer(first - 1),
                address(primary),
                address(replica),
            ])
        };
        Reply::Array(self.shards.chunk_by(|a, b| a == b).map(range).collect())
    }
}

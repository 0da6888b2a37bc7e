//! Holds the model of Redis to a real server: the same commands get the same replies from both.

use redis::{Connection, ConnectionLike, Value};
use simulator::plan::{Plan, Topology};
use simulator::redis::{Command, Refusal, Reply, Servers, slot};
use simulator::run::{Exchange, run_recorded};
use test_support::{Cluster, Server};

/// Goes before each script on the real server, and gives it the recorded time.
///
/// Expiries are stretched a millionfold, so that none passes by the server's own clock. The half
/// that is added makes `PTTL` round to the model's answer.
const RECORDED_CLOCK: &str = "
local now = { table.remove(ARGV, #ARGV - 1), table.remove(ARGV) }
local function stretch(ms) return string.format('%d', ms * 1e6 + (ms + 0 > 0 and 5e5 or 0)) end
local function through(call)
  return function(name, ...)
    local words = { ... }
    if name == 'TIME' then return now end
    if name == 'SET' or name == 'PEXPIRE' then words[#words] = stretch(words[#words]) end
    local reply = call(name, unpack(words))
    return name == 'PTTL' and reply > 0 and math.floor(reply / 1e6) or reply
  end
end
local redis = { call = through(redis.call), pcall = through(redis.pcall) }
";

/// Takes this many milliseconds off every stretched expiry.
const PASS_TIME: &str = "
for _, key in ipairs(redis.call('KEYS', '*')) do
  redis.call('PEXPIRE', key, string.format('%d', redis.call('PTTL', key) - ARGV[1] * 1e6))
end";

/// Runs a command that is no script under that clock.
const PLAIN: &str = "return redis.pcall(unpack(ARGV))";

/// A reply, with only the code of an error. The texts differ between versions.
fn comparable(value: Value) -> Value {
    match value {
        Value::ServerError(error) => Value::SimpleString(format!("error {}", error.code())),
        Value::Array(items) => Value::Array(items.into_iter().map(comparable).collect()),
        value => value,
    }
}

fn modelled(reply: &Reply) -> Value {
    let mut bytes = Vec::new();
    reply.encode(&mut bytes);
    comparable(redis::parse_redis_value(&bytes).unwrap())
}

fn real(connection: &mut Connection, command: &[Vec<u8>]) -> Value {
    let packed = redis::Cmd::new().arg(command).get_packed_command();
    comparable(connection.req_packed_command(&packed).unwrap())
}

fn sorted_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    lines.sort_unstable();
    lines
}

fn words(text: &str) -> Command {
    text.split(' ').map(Into::into).collect()
}

/// A real server and the model, side by side.
struct Pair {
    server: Server,
    connection: Connection,
    model: Servers,
    sources: std::collections::HashMap<Vec<u8>, Vec<u8>>,
    refusal: Option<Refusal>,
    millis: i64,
}

impl Pair {
    fn new() -> Self {
        let server = Server::start();
        let (connection, model) = (server.connect(), Servers::single());
        Self {
            server,
            connection,
            model,
            sources: Default::default(),
            refusal: None,
            millis: 0,
        }
    }

    fn clear(&mut self) {
        self.refuse(None);
        self.server.command("FLUSHALL");
        self.model.nodes[0].keyspace = Default::default();
    }

    fn refuse(&mut self, refusal: Option<Refusal>) {
        if std::mem::replace(&mut self.refusal, refusal) == refusal {
            return;
        }
        let is = |kind| u8::from(refusal == Some(kind));
        self.server.command(&format!(
            "CONFIG SET maxmemory {}",
            is(Refusal::OutOfMemory)
        ));
        self.server.command(&format!(
            "CONFIG SET min-replicas-to-write {}",
            is(Refusal::NoReplicas)
        ));
        self.server.command(&match refusal {
            // Nothing listens there, so it keeps its data.
            Some(Refusal::ReadOnly) => format!("REPLICAOF 127.0.0.1 {}", test_support::free_port()),
            _ => "REPLICAOF NO ONE".to_owned(),
        });
        self.model.nodes[0].refusal = refusal;
    }

    /// Sends the command to both, and returns the reply that they agree on.
    #[track_caller]
    fn compare(&mut self, command: &Command, micros: i64, refusal: Option<Refusal>) -> Value {
        let passed = micros / 1000 - std::mem::replace(&mut self.millis, micros / 1000);
        if passed > 0 {
            self.refuse(None);
            redis::cmd("EVAL")
                .arg(PASS_TIME)
                .arg(0)
                .arg(passed)
                .exec(&mut self.connection)
                .unwrap();
        }
        self.refuse(refusal);

        let (source, rest) = match &command[0][..] {
            b"EVAL" => {
                let hash = sha1_smol::Sha1::from(&command[1]).hexdigest();
                self.sources.insert(hash.into(), command[1].clone());
                (command[1].clone(), command[2..].to_vec())
            }
            b"EVALSHA" => (self.sources[&command[1]].clone(), command[2..].to_vec()),
            _ => (PLAIN.into(), [&words("0"), &command[..]].concat()),
        };
        let script = [RECORDED_CLOCK.as_bytes(), &source].concat();
        let time = words(&format!("{} {}", micros / 1_000_000, micros % 1_000_000));
        let expected = real(
            &mut self.connection,
            &[&[b"EVAL".to_vec(), script], &rest[..], &time].concat(),
        );

        let found = modelled(&self.model.execute(0, command, false, micros));
        let shown: Vec<_> = command
            .iter()
            .map(|word| word.escape_ascii().to_string())
            .collect();
        match (&found, &expected) {
            // A claim joins records in the order of a hash's fields, which Redis does not define.
            (Value::BulkString(found), Value::BulkString(expected))
                if command.contains(&b"claim".into()) =>
            {
                assert_eq!(sorted_lines(found), sorted_lines(expected), "for {shown:?}");
            }
            _ => assert_eq!(found, expected, "for {shown:?}"),
        }
        found
    }
}

#[test]
fn the_commands_of_simulated_runs_get_the_same_replies_from_a_real_server() {
    let (mut pair, mut compared, mut refused) = (Pair::new(), 0, Vec::new());
    let plans = (0..)
        .map(Plan::draw)
        .filter(|plan| plan.topology == Topology::Server && !plan.no_pub_sub && !plan.sweeps);
    for plan in plans {
        let exchanges = run_recorded(&plan).1;
        let has_news = |it: &Exchange| {
            it.refusal
                .is_some_and(|refusal| !refused.contains(&refusal))
        };
        if compared > 20_000 && !exchanges.iter().any(has_news) {
            continue;
        }
        pair.clear();
        for Exchange {
            micros,
            refusal,
            command,
            ..
        } in exchanges
        {
            if command[0] != b"SUBSCRIBE" {
                let reply = pair.compare(&command, micros, refusal);
                let is_error =
                    matches!(reply, Value::SimpleString(text) if text.starts_with("error"));
                refused.extend(refusal.filter(|it| is_error && !refused.contains(it)));
                compared += 1;
            }
        }
        if compared > 20_000 && refused.len() == 3 {
            break;
        }
    }
    assert!(
        pair.sources.len() >= 12,
        "only {} scripts were compared",
        pair.sources.len()
    );
}

#[test]
fn expiries_and_keys_of_the_wrong_type_get_the_same_replies_from_a_real_server() {
    let mut pair = Pair::new();
    let commands = "SET s 1 PX 2; HSET h a 1 b 2; HSET h a 3 c 4; PTTL h; PEXPIRE h 3; PTTL s; PTTL none; PEXPIRE none 5; \
        GET h; MGET s h none; HGET s a; HMGET s a; HSET s a 1; HDEL s a; HKEYS s; HKEYS h; HKEYS none; HMGET none a b; \
        SET t 1 PX 0; HSET e a 1; HDEL e a b; PTTL e; SET u 1 PX 9; UNLINK u u none; SET z 1 PX 9; PEXPIRE z 0; GET z";
    for command in commands.split("; ") {
        pair.compare(&words(command), 1000, None);
    }
    let left = [3000, 4000, 5000]
        .map(|micros| ["PTTL s", "PTTL h"].map(|it| pair.compare(&words(it), micros, None)));
    assert_eq!(
        left,
        [[0, 1], [-2, 0], [-2, -2]].map(|times| times.map(Value::Int))
    );
}

#[test]
fn a_migrating_slot_gets_the_same_redirections_from_a_real_cluster() {
    let (cluster, mut model) = (Cluster::start(false), Servers::cluster());
    let (source, moving) = (model.owner(b"{log}"), slot(b"{log}"));
    let (target, bystander) = ((source + 1) % 3, (source + 2) % 3);
    let ids: Vec<String> = cluster
        .nodes
        .iter()
        .map(|node| node.query("CLUSTER MYID"))
        .collect();
    let migrate = |key: &str| {
        let port = cluster.nodes[target].port();
        cluster.nodes[source].command(&format!("MIGRATE 127.0.0.1 {port} {key} 0 60000"));
    };
    let mut seen = Vec::new();
    let mut compare = |model: &mut Servers, node: usize, asking: bool, command: &str| {
        let mut connection = cluster.nodes[node].connect();
        if asking {
            real(&mut connection, &words("ASKING"));
        }
        let expected = real(&mut connection, &words(command));
        let found = modelled(&model.execute(node, &words(command), asking, 0));
        assert_eq!(
            found, expected,
            "for {command} on node {node}, asking: {asking}"
        );
        seen.push(found);
    };
    compare(&mut model, source, false, "SET {log}a 1 PX 600000");
    compare(&mut model, source, false, "SET {log}b 2 PX 600000");
    let mut ask_everyone = |model: &mut Servers| {
        let commands = [
            "GET {log}a",
            "GET {log}b",
            "MGET {log}a {log}b",
            "MGET {log}c {log}d",
            "EVAL return(1) 2 {log}a {log}c",
            "MGET {log}a other",
        ];
        for node in [source, target, bystander] {
            for (command, asking) in commands.iter().flat_map(|it| [(it, false), (it, true)]) {
                compare(model, node, asking, command);
            }
        }
    };

    ask_everyone(&mut model);
    cluster.nodes[target].command(&format!(
        "CLUSTER SETSLOT {moving} IMPORTING {}",
        ids[source]
    ));
    cluster.nodes[source].command(&format!(
        "CLUSTER SETSLOT {moving} MIGRATING {}",
        ids[target]
    ));
    model.begin_migration(|slot| slot == moving, target);
    ask_everyone(&mut model);
    migrate("{log}a");
    model.migrate_keys(|key| key == b"{log}a");
    ask_everyone(&mut model);
    migrate("{log}b");
    for node in [target, source, bystander] {
        cluster.nodes[node].command(&format!("CLUSTER SETSLOT {moving} NODE {}", ids[target]));
    }
    model.finish_migration();
    ask_everyone(&mut model);

    for code in ["MOVED", "ASK", "TRYAGAIN", "CROSSSLOT"] {
        assert!(
            seen.contains(&Value::SimpleString(format!("error {code}"))),
            "no {code}"
        );
    }
}

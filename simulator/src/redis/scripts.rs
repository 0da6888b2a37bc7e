//! Runs scripts under Lua 5.1 or 5.4, with Redis's conversions between replies and Lua's values.

use std::cell::RefCell;
use std::collections::HashMap;

use mlua::{Function, Lua, Table, Value, Variadic};

use super::node::Node;
use super::resp::Reply;

/// Defines `redis.call`, forbids global variables as Redis does, and returns what runs a script.
const PRELUDE: &str = "
function redis.call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end
local function undefined(_, name) error('no global variable ' .. name) end
setmetatable(_G, { __index = undefined, __newindex = undefined })
return function(script, keys, arguments)
  rawset(_G, 'KEYS', keys)
  rawset(_G, 'ARGV', arguments)
  local ran, result = pcall(script)
  if ran or type(result) == 'table' then return result end
  error(result)
end";

/// Scripts keep no state, so all servers on a thread share one interpreter.
struct Interpreter {
    lua: Lua,
    run: Function,
    compiled: RefCell<HashMap<String, Function>>,
}

/// The server that is running a script, and its time.
struct Caller(Node, i64);

thread_local! {
    static INTERPRETER: Interpreter = Interpreter::new().expect("the prelude is valid");
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new();
        let pcall = lua.create_function(|lua, words: Variadic<Value>| {
            let command: Vec<_> = words.iter().map(to_word).collect();
            let mut caller = lua.app_data_mut::<Caller>().expect("a script is running");
            let Caller(node, micros) = &mut *caller;
            to_lua(lua, node.call(&command, *micros))
        })?;
        (lua.globals()).set("redis", lua.create_table_from([("pcall", pcall)])?)?;
        let (run, compiled) = (lua.load(PRELUDE).eval()?, RefCell::default());
        Ok(Self { lua, run, compiled })
    }

    fn strings(&self, words: &[Vec<u8>]) -> Table {
        let strings = words.iter().map(mlua::LuaString::wrap);
        self.lua
            .create_sequence_from(strings)
            .expect("there is memory")
    }
}

/// Returns the script's hash.
pub(super) fn compile(source: &[u8]) -> String {
    let hash = sha1_smol::Sha1::from(source).hexdigest();
    INTERPRETER.with(|it| {
        let compile = || {
            it.lua
                .load(source)
                .into_function()
                .expect("the script compiles")
        };
        it.compiled
            .borrow_mut()
            .entry(hash.clone())
            .or_insert_with(compile);
    });
    hash
}

/// Panics on an error in the script's own code, which is a fault of the library.
pub(super) fn run(
    node: &mut Node,
    hash: &str,
    keys: &[Vec<u8>],
    arguments: &[Vec<u8>],
    micros: i64,
) -> Reply {
    INTERPRETER.with(|it| {
        it.lua.set_app_data(Caller(std::mem::take(node), micros));
        let script = &it.compiled.borrow()[hash];
        let result = it
            .run
            .call((script, it.strings(keys), it.strings(arguments)));
        Caller(*node, _) = it.lua.remove_app_data().expect("it was set above");
        from_lua(&result.unwrap_or_else(|error| panic!("a script failed: {error}")))
    })
}

fn to_word(value: &Value) -> Vec<u8> {
    match value {
        Value::String(string) => string.as_bytes().to_vec(),
        Value::Integer(number) => number.to_string().into(),
        Value::Number(number) => number.to_string().into(),
        other => panic!("a script gave a command the argument {other:?}"),
    }
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Integer(number) => Value::Number(number as f64),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Status(word) => Value::Table(lua.create_table_from([("ok", word)])?),
        Reply::Error(message) => Value::Table(lua.create_table_from([("err", message)])?),
        Reply::Array(items) => {
            let items: mlua::Result<Vec<_>> = items.into_iter().map(|it| to_lua(lua, it)).collect();
            Value::Table(lua.create_sequence_from(items?)?)
        }
    })
}

fn from_lua(value: &Value) -> Reply {
    match value {
        Value::Boolean(true) => Reply::Integer(1),
        Value::Integer(number) => Reply::Integer(*number),
        Value::Number(number) => Reply::Integer(*number as i64),
        Value::String(string) => Reply::bulk(string.as_bytes()),
        Value::Table(table) => match (
            table.raw_get::<Option<String>>("err"),
            table.raw_get::<Option<String>>("ok"),
        ) {
            (Ok(Some(message)), _) => Reply::Error(message),
            (_, Ok(Some(word))) => Reply::Status(word),
            _ => Reply::Array(
                table
                    .sequence_values()
                    .flatten()
                    .map(|it| from_lua(&it))
                    .collect(),
            ),
        },
        _ => Reply::Nil,
    }
}

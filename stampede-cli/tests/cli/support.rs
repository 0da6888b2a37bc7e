//! Running the program, and the service's processes.

use std::io::Write;
use std::process::{Command, Stdio};

use serde::Serialize;
use serde_json::{Value, json};
use test_support::{Server, Worker, block_until};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_stampede");

/// The settings that a fleet and its operator share.
#[derive(Clone)]
pub struct Deployment(pub Value);

pub struct Service(pub Worker);

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// In the test, a server and the settings for it. A worker serves from here and does not return.
pub fn deploy() -> (Server, Deployment) {
    crate::service::serve();
    let server = Server::start();
    let deployment = Deployment::new(json!({ "redis_url": server.url() }));
    (server, deployment)
}

impl Deployment {
    pub fn new(settings: Value) -> Self {
        // A busy machine must not look like an outage, or like a process that has died.
        Self(settings)
            .with("namespace", "shop")
            .with("redis_timeout", "20s")
            .with("lease", "1m")
    }

    /// For a command that would otherwise wait long for a process that cannot answer.
    pub fn impatient(&self) -> Self {
        self.with("redis_timeout", "1s")
    }

    pub fn with(&self, setting: &str, value: &str) -> Self {
        let mut settings = self.0.clone();
        settings[setting] = value.into();
        Self(settings)
    }

    pub fn start(&self) -> Service {
        let mut worker = Worker::start(&self.0.to_string());
        worker.hear("reply:");
        Service(worker)
    }

    pub fn variables(&self) -> impl Iterator<Item = (String, &str)> {
        let settings = self.0.as_object().unwrap().iter();
        settings.map(|(name, value)| {
            (
                format!("STAMPEDE_{}", name.to_uppercase()),
                value.as_str().unwrap(),
            )
        })
    }

    /// `line` is split as a shell would.
    pub fn feed(&self, line: &str, input: &str) -> Run {
        let mut child = Command::new(PROGRAM)
            .args(shlex::split(line).unwrap())
            .env_clear()
            .envs(self.variables())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run {
            code: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    pub fn run(&self, line: &str) -> Run {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let run = self.run(line);
        assert_eq!((run.code, &*run.err), (Some(0), ""), "{line}: {}", run.out);
        run.out
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// What it wrote to standard error.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let run = self.run(line);
        assert!(
            matches!(run.code, Some(1 | 2)) && run.out.is_empty(),
            "{line}: {run:?}"
        );
        run.err
    }

    /// `top --once`, once this many processes answer in time.
    #[track_caller]
    pub fn top_of(&self, processes: usize) -> Value {
        let mut top = Value::Null;
        block_until("every process reports", || {
            top = self.json("top --once");
            top["processes"].as_array().unwrap().len() == processes
        });
        top
    }
}

impl Service {
    pub fn call(&mut self, name: &str, argument: impl Serialize) -> Value {
        self.0.tell(&json!([name, argument]).to_string());
        serde_json::from_str(&self.0.hear("reply:")).unwrap()
    }

    /// Waits until the call no longer gives `old`, and returns what it gives.
    #[track_caller]
    pub fn reloads(&mut self, name: &str, argument: impl Serialize, old: &Value) -> Value {
        let mut new = Value::Null;
        block_until(&format!("{name} is loaded again"), || {
            new = self.call(name, &argument);
            new != *old
        });
        new
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

//! What this program and the processes tell each other through Redis, by keys whose names are
//! known: nothing is scanned. `docs/redis-format.md` describes them.

pub mod report;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use redis::FromRedisValue;
use stampede::__admin::{Admin, Command, Control, Lua};
use stampede::CacheBuilder;
use tokio::time::{Instant, sleep};

use self::report::Report;
use crate::key::Signature;
use crate::text::suggestion;

static READ: Lua = Lua::new(include_str!("lua/read.lua"));
static EDIT: Lua = Lua::new(include_str!("lua/edit.lua"));

/// How long a request stands. A process answers it once.
const REPORTING: Duration = Duration::from_secs(3);

/// How long a process is waited for: two heartbeats, in case it hears no messages.
pub const REPORT_WAIT: Duration = Duration::from_millis(1100);

const POLL: Duration = Duration::from_millis(50);

pub struct Fleet {
    pub admin: Admin,
    log: String,
}

/// What Redis says at one moment.
pub struct State {
    /// Redis's time, in milliseconds.
    pub now: u64,
    pub control: Control,
    pub processes: Vec<String>,
    has_log: bool,
}

/// The reports that answer one request.
pub struct Answers {
    pub state: State,
    pub reports: Vec<Report>,
}

/// A line of `control` to write, or to remove if `lasts` is zero.
pub struct Edit {
    pub subject: String,
    pub rest: String,
    pub lasts: Duration,
}

/// Each function's signatures: one, unless builds differ.
pub struct Catalogue(pub BTreeMap<String, Vec<Signature>>);

/// The error when Redis has no log for this namespace.
#[derive(Debug)]
pub struct UnusedNamespace(String);

impl Edit {
    /// Asks processes for their `report`, for its `labels` too, or to write their `functions`.
    pub fn request(what: &str) -> Self {
        Self {
            subject: what.to_owned(),
            rest: String::new(),
            lasts: REPORTING,
        }
    }
}

impl Fleet {
    pub fn new(builder: CacheBuilder) -> Result<Self> {
        let admin = Admin::new(builder)?.context(
            "no Redis is named: give --redis URL and --namespace NAME, or set STAMPEDE_REDIS_URL and STAMPEDE_NAMESPACE",
        )?;
        let log = format!("{}:{{log}}", admin.namespace());
        Ok(Self { admin, log })
    }

    pub async fn query<T: FromRedisValue>(&self, command: Command) -> Result<T> {
        self.query_all(vec![command])
            .await?
            .pop()
            .context("Redis sent no reply")
    }

    pub async fn query_all<T: FromRedisValue>(&self, commands: Vec<Command>) -> Result<Vec<T>> {
        let replies = self
            .admin
            .redis
            .send(commands)
            .await
            .map_err(redis_failed)?;
        let parse = |reply| T::from_redis_value(reply).context("Redis sent an unexpected reply");
        replies.into_iter().map(parse).collect()
    }

    /// Fails if no process has used the namespace, which is then likely to be misspelt.
    pub async fn state(&self) -> Result<State> {
        let keys = [self.log.clone(), format!("{}:processes", self.log)];
        let read = async || {
            let (now, has_log, control, processes): (_, _, Vec<u8>, _) =
                match self.query(Command::script(&READ, &keys)).await {
                    // The slot is migrating, and the list of processes is not where the log is.
                    Err(error) if error.to_string().contains("TRYAGAIN") => {
                        self.query(Command::script(&READ, &keys[..1])).await?
                    }
                    reply => reply?,
                };
            let control = Control::parse(&control, now);
            anyhow::Ok(State {
                now,
                control,
                processes,
                has_log,
            })
        };
        // After a flush, the next heartbeat makes the log again.
        let deadline = Instant::now() + REPORT_WAIT;
        loop {
            match read().await? {
                state if state.has_log => return Ok(state),
                _ if Instant::now() > deadline => bail!(self.unused()),
                _ => sleep(POLL).await,
            }
        }
    }

    /// Changes `control`, and waits for each process to report after reading it.
    pub async fn ask(&self, edits: Vec<Edit>) -> Result<Answers> {
        // A fleet that allows Redis more time needs more to answer, but the request does not last.
        let wait = self.admin.redis_timeout.clamp(REPORT_WAIT, REPORTING);
        self.ask_within(edits, wait).await
    }

    pub async fn ask_within(&self, mut edits: Vec<Edit>, wait: Duration) -> Result<Answers> {
        self.state().await?;
        edits.push(Edit::request("report"));
        let edit = Command::script(&EDIT, std::slice::from_ref(&self.log))
            .arg(format!("{}:events", self.admin.namespace()));
        let edit = edits.into_iter().fold(edit, |edit, line| {
            edit.arg((line.subject, line.rest, line.lasts.as_millis() as u64))
        });
        let asked_at = self
            .query::<Option<u64>>(edit)
            .await?
            .with_context(|| self.unused())?;

        // A process that has only just connected joins the list with the heartbeat that this brings on.
        sleep(POLL).await;
        let (state, deadline) = (self.state().await?, Instant::now() + wait);
        let (mut waiting, mut reports) = (state.processes.clone(), Vec::new());
        while !waiting.is_empty() && Instant::now() < deadline {
            let get = |process| Command::new("GET", &format!("{}:report:{process}", self.log));
            let texts: Vec<Option<Vec<u8>>> =
                self.query_all(waiting.iter().map(get).collect()).await?;
            let mut texts = texts.into_iter();
            waiting.retain(|process| {
                let report = texts
                    .next()
                    .flatten()
                    .and_then(|text| Report::parse(process, &text));
                let answer = report
                    .filter(|report| report.request_end >= asked_at + REPORTING.as_millis() as u64);
                answer.map(|report| reports.push(report)).is_none()
            });
            if !waiting.is_empty() {
                sleep(POLL).await;
            }
        }
        reports.sort_by(|a, b| (&a.host, a.pid, &a.id).cmp(&(&b.host, b.pid, &b.id)));
        Ok(Answers { state, reports })
    }

    /// The catalogue, after running processes have added what Redis may have lost.
    pub async fn refreshed_catalogue(&self) -> Result<Catalogue> {
        let answers = self.ask(vec![Edit::request("functions")]).await?;
        self.catalogue(answers.state.now).await
    }

    /// Runs `find` on the function's signatures. It fails only after a look at the refreshed catalogue.
    pub async fn resolve<T>(
        &self,
        function: &str,
        find: impl Fn(&[Signature]) -> Result<T>,
    ) -> Result<T> {
        let stored = self.catalogue(self.state().await?.now).await?;
        match stored.signatures(function).and_then(&find) {
            Ok(found) => Ok(found),
            Err(_) => find(self.refreshed_catalogue().await?.signatures(function)?),
        }
    }

    pub async fn catalogue(&self, now: u64) -> Result<Catalogue> {
        let mut functions = BTreeMap::<_, Vec<_>>::new();
        for entry in self
            .admin
            .redis
            .catalogue(now)
            .await
            .map_err(redis_failed)?
        {
            let signatures = functions.entry(entry.function).or_default();
            Signature::learn(signatures, &entry.arguments, &entry.outline);
        }
        functions.retain(|_, signatures| !signatures.is_empty());
        Ok(Catalogue(functions))
    }

    fn unused(&self) -> UnusedNamespace {
        UnusedNamespace(self.admin.namespace().to_owned())
    }
}

impl fmt::Display for UnusedNamespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "no process has used the namespace `{}` on this Redis lately: check the namespace and the URL",
            self.0
        )
    }
}

pub fn redis_failed(cause: String) -> anyhow::Error {
    anyhow!("Redis failed: {cause}\n`stampede doctor` names the fix")
}

impl Catalogue {
    pub fn signatures(&self, function: &str) -> Result<&[Signature]> {
        self.0.get(function).map(Vec::as_slice).with_context(|| {
            let near = suggestion(function, self.0.keys().map(String::as_str));
            format!(
                "the fleet has used no function `{function}`{near}\n`stampede functions` lists them"
            )
        })
    }
}

impl Answers {
    /// Processes that are on the list and did not answer. One that was killed stays on it for 15 s.
    pub fn silent(&self) -> usize {
        self.state.processes.len() - self.reports.len()
    }
}

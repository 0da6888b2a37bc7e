//! A plan and its parts in words.

use std::fmt::{Display, Formatter, Result};

use super::{Action, Interruption};
use super::{
    Content, FaultKind, Function, Key, Mode, Plan, Request, Sharing, Step, Strategy, Topology,
    Write,
};

impl Display for Key {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "f{}({})", self.function, self.id)
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let ids: Vec<_> = self.ids.iter().map(ToString::to_string).collect();
        write!(f, "f{}({})", self.function, ids.join(", "))?;
        f.write_str(match self.mode {
            Mode::Read => "",
            Mode::Single => " as a single",
            Mode::Refresh => " with refresh_if",
            Mode::Bypass => " with bypass_if",
            Mode::Peek => " by peek",
        })
    }
}

impl Display for Write {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Invalidate(key) => write!(f, "invalidate {key}"),
            Self::InvalidateAll(keys) => write!(f, "invalidate_all {}", list(keys)),
            Self::InvalidateIf(key) => write!(f, "invalidate_if {key}"),
            Self::Expire(key) => write!(f, "expire {key}"),
            Self::Set(key) => write!(f, "set {key}"),
            Self::InvalidateTag(tag) => write!(f, "invalidate_tag {tag}"),
            Self::ClearFunction(function) => write!(f, "clear_function f{function}"),
            Self::Clear => f.write_str("clear"),
            Self::Guarded(target, commit) => {
                write!(f, "a commit of {} ms, and {target}", commit.length)
            }
        }
    }
}

impl Step {
    /// What it does to the fleet from outside. Calls and writes are in the history instead.
    pub fn describe(&self) -> Option<String> {
        let process = self.process;
        Some(match self.action {
            Action::Call(_, Some((after, Interruption::Park(length)))) => {
                format!(
                    "{after} ms from now, p{process} stops polling its next call for {length} ms"
                )
            }
            Action::Call(..) | Action::Write(_) => return None,
            Action::Trouble(function, trouble, length) => {
                format!("the body of f{function}: {trouble:?}, for {length} ms")
            }
            Action::Override(function, None, length) => {
                format!("an operator pauses f{function} for {length} ms")
            }
            Action::Override(function, Some(ttl), length) => {
                format!("an operator gives f{function} a ttl of {ttl} ms for {length} ms")
            }
            Action::Fault(fault, length) => {
                let target = match fault.kind {
                    kind if kind.hits_process() => format!("p{process}"),
                    FaultKind::Flush | FaultKind::LostMessages => "Redis".to_owned(),
                    _ => format!("shard {}", fault.shard),
                };
                let lag = if fault.lag > 0 {
                    format!(", lag {} ms", fault.lag)
                } else {
                    String::new()
                };
                format!("FAULT {:?} of {target} for {length} ms{lag}", fault.kind)
            }
        })
    }
}

/// The fleet and its functions, without the steps.
impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let redis = match self.topology {
            Topology::NoRedis => "no Redis".to_owned(),
            Topology::Server => format!("one server, up to {} ms away", self.latency),
            Topology::Cluster => format!("a cluster, up to {} ms away", self.latency),
        };
        let pub_sub = if self.no_pub_sub { ", no pub/sub" } else { "" };
        let memory = if self.small_memory {
            ", little memory"
        } else {
            ""
        };
        writeln!(f, "processes: {}, {redis}{pub_sub}{memory}", self.processes)?;
        if self.replica_lag > 0 {
            let choice = if self.chooses_primary {
                ", unless after_write"
            } else {
                ""
            };
            writeln!(
                f,
                "bodies read a replica that is {} ms behind{choice}",
                self.replica_lag
            )?;
        }
        for (is_so, line) in [
            (self.audits, "hits are audited"),
            (self.sweeps, "each process sweeps"),
            (self.migrates, "the others migrate from the type of p0"),
            (self.refreshes_inputs, "a refresh reaches the inputs"),
        ] {
            if is_so {
                writeln!(f, "{line}")?;
            }
        }
        for (index, function) in self.functions.iter().enumerate() {
            writeln!(f, "f{index}: {}", self.options(function).join(", "))?;
        }
        for key in self.keys() {
            let row = self.row(key);
            if !row.inputs.is_empty() {
                writeln!(f, "{key} is made from {}", list(&row.inputs))?;
            }
            if row.content != Content::Present {
                writeln!(f, "{key} is {:?}", row.content)?;
            }
        }
        Ok(())
    }
}

impl Plan {
    fn options(&self, it: &Function) -> Vec<String> {
        let origin = it.origin.map(|index| {
            let origin = self.origins[index];
            let concurrency = origin
                .concurrency
                .map(|limit| format!(" ({limit} at once)"));
            let rate = origin
                .rate
                .map(|(loads, period)| format!(" ({loads} in {period} ms)"));
            format!(
                "origin {index}{}{}",
                concurrency.unwrap_or_default(),
                rate.unwrap_or_default()
            )
        });
        let time = |name: &str, time: Option<u64>| time.map(|time| format!("{name} {time} ms"));
        let flag = |name: &str, is_on: bool| is_on.then(|| name.to_owned());
        let options = [
            time("ttl", Some(it.ttl)),
            it.batch_size.map(|size| format!("batch_size {size}")),
            flag("jitter", it.jitter),
            time("stale", Some(it.stale()).filter(|&window| window > 0)),
            flag("xfetch", it.strategy == Strategy::XFetch),
            flag("background", it.background),
            flag(
                &format!("tier {:?}", it.tier),
                it.tier != stampede::Tier::Both,
            ),
            time("stale_if_error", it.stale_if_error),
            time("ttl_from", it.ttl_from),
            flag("previous", it.previous),
            it.tags.map(|tags| format!("tags {tags:?}")),
            flag("propagate = false", it.detached),
            origin,
            it.max_concurrency
                .map(|limit| format!("max_concurrency {limit}")),
            time("max_wait", it.max_wait),
            time("timeout", it.timeout),
            time("retry_after", it.retry_after),
            flag(
                &format!("errors {:?}", it.sharing),
                it.sharing != Sharing::None,
            ),
        ];
        options.into_iter().flatten().collect()
    }
}

fn list(keys: &[Key]) -> String {
    keys.iter()
        .map(Key::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

//! One process: a cache, the plan's functions on it, and its part of the plan's calls and writes.

use std::cell::RefCell;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use stampede::{Cache, Errors, Origin, Rules};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::builds::{as_old_build, old};
use super::recorder::{self, Open};
use super::{body, environment, origin, server};
use crate::history::{Answer, CallOf, Failure, ProcessId, Source, Value};
use crate::plan::{
    Action, Commit, Function, HEARTBEAT, Interruption, Key, LEASE, Millis, Mode, OFFLINE_TTL,
    PATIENCE, Plan, REDIS_TIMEOUT, Request, Sharing, Strategy, Tags, Topology, Write,
};
use crate::redis::Servers;

/// Room for three or four values.
const SMALL_MEMORY: usize = 1200;

/// The most reactions in one process, since each can cause more.
const MAX_REACTIONS: u32 = 40;

/// The longest time between two sweeps of one process.
const SWEEP_PAUSE: Millis = 300;

pub struct Process {
    pub plan: Arc<Plan>,
    id: ProcessId,
    cache: Cache,
    functions: Vec<stampede::Function<usize, Option<Value>>>,
    reactions: AtomicU32,
    runtime: Handle,
}

thread_local! {
    static LIVING: RefCell<Vec<Arc<Process>>> = const { RefCell::new(Vec::new()) };
}

pub fn host(index: usize) -> String {
    format!("p{index}")
}

pub async fn main(plan: Arc<Plan>, index: usize) -> turmoil::Result {
    let id = ProcessId {
        index,
        started: environment::now(),
    };
    environment::spawn(id, async move {
        let process = Arc::new(Process::new(plan.clone(), id));
        LIVING.with_borrow_mut(|living| living.push(process.clone()));
        let cache = process.cache.clone();
        environment::spawn(id, async move { drop(cache.ready().await) });
        if plan.sweeps {
            let cache = process.cache.clone();
            environment::spawn(id, async move {
                loop {
                    drop(cache.sweep().await);
                    sleep(ms(fastrand::u64(1..SWEEP_PAUSE))).await;
                }
            });
        }
        for step in plan
            .steps
            .iter()
            .filter(|step| step.process == index && step.at >= id.started)
        {
            if environment::now() < step.at {
                sleep(ms(step.at - environment::now())).await;
            }
            environment::spawn(id, process.clone().act(step.action.clone()));
        }
    });
    pending().await
}

/// Call it when the process is killed.
pub fn forget(index: usize) {
    LIVING.with_borrow_mut(|living| living.retain(|process| process.id.index != index));
}

pub fn forget_all() {
    LIVING.take();
}

/// Notes any cache that is over its limit or, if all calls have ended, still holds something for one.
pub fn inspect(is_idle: bool) {
    for process in LIVING.with_borrow(Clone::clone) {
        if !is_idle && !process.plan.small_memory {
            continue;
        }
        let stats = environment::enter(process.id, || process.cache.stats());
        for function in stats.functions.iter().filter(|_| is_idle) {
            recorder::edit(|it| {
                it.audits = (
                    it.audits.0 + function.audited,
                    it.audits.1 + function.outdated,
                );
                it.migrations += function.migrations;
            });
        }
        let in_flight: usize = stats.functions.iter().map(|it| it.in_flight).sum();
        let permits: u32 = stats.origins.iter().map(|it| it.running + it.waiting).sum();
        let excess = if stats.memory.bytes > stats.memory.limit {
            format!("holds {} bytes, over its limit", stats.memory.bytes)
        } else if is_idle && (in_flight, permits) != (0, 0) {
            format!(
                "has no calls, but {in_flight} keys in flight and {permits} permits held or wanted"
            )
        } else {
            continue;
        };
        let excess = (
            environment::now(),
            format!("p{} {excess}", process.id.index),
        );
        recorder::edit(|history| history.excesses.push(excess));
    }
}

impl Process {
    fn new(plan: Arc<Plan>, id: ProcessId) -> Self {
        let mut builder = Cache::builder()
            .namespace(server::NAMESPACE)
            .redis_timeout(ms(REDIS_TIMEOUT))
            .heartbeat(ms(HEARTBEAT))
            .lease(ms(LEASE))
            .offline_ttl(ms(OFFLINE_TTL))
            .patience(ms(PATIENCE))
            .replica_lag(ms(plan.replica_lag))
            .audit(u8::from(plan.audits).into());
        if plan.small_memory {
            builder = builder.memory_limit(SMALL_MEMORY);
        }
        let url = |node| format!("redis://{}:{}", server::HOST, Servers::port(node));
        builder = match plan.topology {
            Topology::NoRedis => builder,
            Topology::Server => builder.redis(url(0)),
            Topology::Cluster => builder.redis_cluster([0, 1].map(url)),
        };
        let cache = builder.build().expect("the settings are valid");
        let declare = |(index, function): (usize, &Function)| {
            let builder = cache.function(format!("f{index}"), rules(&plan, function));
            let builder = builder.tier(function.tier);
            let function = match (plan.migrates, id.index) {
                (false, _) => builder.build(),
                (true, 0) => as_old_build(|| builder.build()),
                (true, _) => {
                    builder.build_migrating_from(|value: Option<old::Value>| value.map(|it| it.0))
                }
            };
            function.expect("the rules are valid")
        };
        let functions = plan.functions.iter().enumerate().map(declare).collect();
        Self {
            plan,
            id,
            cache,
            functions,
            reactions: AtomicU32::new(0),
            runtime: Handle::current(),
        }
    }

    /// Perhaps has some processes act now: with one of the plan's calls or writes, or with a call like `nested`.
    pub fn react(self: &Arc<Self>, nested: Option<&Request>) {
        let other = LIVING.with_borrow(|living| fastrand::choice(living).cloned());
        for process in other.iter().chain([self]) {
            if fastrand::u8(..100) >= self.plan.reactions
                || self.reactions.fetch_add(1, Relaxed) >= MAX_REACTIONS
            {
                continue;
            }
            let step = fastrand::choice(&self.plan.steps).map(|step| &step.action);
            let action = match (nested.filter(|_| fastrand::u8(..4) > 0), step) {
                (Some(request), _) if process.id != self.id => Action::Call(request.clone(), None),
                (Some(request), _) => {
                    let ids = vec![fastrand::usize(
                        ..self.plan.functions[request.function].rows.len(),
                    )];
                    Action::Call(Request { ids, ..*request }, None)
                }
                (None, Some(Action::Call(request, _))) => Action::Call(request.clone(), None),
                (None, Some(write @ Action::Write(_))) => write.clone(),
                (None, _) => continue,
            };
            let _its_host = process.runtime.enter();
            environment::spawn(process.id, process.clone().act(action));
        }
    }

    async fn act(self: Arc<Self>, action: Action) {
        match action {
            Action::Call(request, None) => drop(self.call(request, None).await),
            Action::Call(request, Some((after, interruption))) => {
                let mut call = self.call(request, None);
                if let (Err(_), Interruption::Park(length)) =
                    (timeout(ms(after), &mut call).await, interruption)
                {
                    sleep(ms(length)).await;
                    drop(call.await);
                }
            }
            Action::Write(write) => {
                let span = Open::begin(|history| &mut history.writes, write.clone());
                let cancelled_after = match write {
                    Write::Guarded(_, commit) => commit.cancelled_after,
                    _ => None,
                };
                let write = self.write(write, span.index);
                let Ok(result) = timeout(ms(cancelled_after.unwrap_or(1 << 30)), write).await
                else {
                    return;
                };
                span.finish(result.map_or(Some(false), |applied| applied.then_some(true)));
            }
            Action::Trouble(..) | Action::Override(..) | Action::Fault(..) => {}
        }
    }

    /// `outer` is the load whose body makes the call.
    pub fn call(
        self: Arc<Self>,
        request: Request,
        outer: Option<usize>,
    ) -> BoxFuture<'static, Answer> {
        let is_deep =
            self.plan.refreshes_inputs && request.mode == Mode::Refresh && outer.is_none();
        let call = async move {
            let mut caught_up = None;
            if self.plan.catches_up && outer.is_none() && fastrand::bool() {
                let began = recorder::moment();
                caught_up = self.cache.catch_up().await.ok().map(|()| began);
            }
            let span = Open::begin(
                |history| &mut history.calls,
                CallOf {
                    request: request.clone(),
                    outer,
                    caught_up,
                },
            );
            let answer = match (
                request.mode,
                self.plan.functions[request.function].batch_size,
            ) {
                (Mode::Peek, _) => {
                    let found = self
                        .request(request.keys().next().expect("it has one"))
                        .entry()
                        .peek()
                        .await;
                    Ok(found.flatten().into_iter().collect())
                }
                (_, None) => self.call_plain(&request, span.index).await,
                (_, Some(_)) => self.call_batch(&request, span.index).await,
            };
            span.finish(answer)
        };
        match is_deep {
            true => Box::pin(stampede::refreshed(call)),
            false => Box::pin(call),
        }
    }

    async fn call_plain(self: &Arc<Self>, request: &Request, call: usize) -> Answer {
        let (key, process) = (request.keys().next().expect("it has one"), self.clone());
        let function = &self.plan.functions[key.function];
        let load = move || async move { Ok(body::run(process, call, vec![key]).await?.pop()) };
        let request = (self.request(key))
            .refresh_if(request.mode == Mode::Refresh && !self.plan.refreshes_inputs)
            .bypass_if(request.mode == Mode::Bypass);
        let value = match function.background {
            true => request.get_in_background(errors(function), load).await,
            false => request.get_with(errors(function), load).await,
        };
        Ok(value?.into_iter().collect())
    }

    async fn call_batch(self: &Arc<Self>, request: &Request, call: usize) -> Answer {
        let (index, process) = (request.function, self.clone());
        let function = &self.plan.functions[index];
        let load = move |ids: Vec<usize>| {
            let keys = ids
                .into_iter()
                .map(|id| Key {
                    function: index,
                    id,
                })
                .collect();
            let run = body::run(process.clone(), call, keys);
            async { Ok(run.await?.into_iter().map(|value| (value.key.id, value))) }
        };
        let mut batch = (self.functions[index].keys(request.ids.clone()))
            .tags(|&id| (function.tags == Some(Tags::OfKey)).then(|| tag(id)))
            .refresh_if(request.mode == Mode::Refresh && !self.plan.refreshes_inputs)
            .bypass_if(request.mode == Mode::Bypass);
        if request.mode == Mode::Single {
            batch = batch.gather();
        }
        let mut found = match function.background {
            true => batch.get_in_background(errors(function), load).await?,
            false => batch.get_with(errors(function), load).await?,
        };
        let values = request
            .ids
            .iter()
            .filter_map(|id| found.remove(id))
            .collect();
        assert!(found.is_empty(), "a call got ids that it did not ask for");
        Ok(values)
    }

    /// `Ok(false)` if its condition did not hold.
    async fn write(&self, write: Write, index: usize) -> Result<bool, stampede::Error> {
        let entry = |key| self.request(key).entry();
        let (source, rejected) = (Source::Set(index), false);
        let changes = !matches!(write, Write::Expire(_) | Write::InvalidateIf(_));
        let change = (self.plan.audits && changes).then(|| origin::prepare(&write));
        let land = |after| change.inspect(|&change| origin::land(change, after));
        if !matches!(write, Write::Guarded(..)) {
            land(0);
        }
        let value = |key| {
            Some(Value {
                key,
                source,
                rejected,
                data: change,
            })
        };
        match write {
            Write::Invalidate(_) if self.plan.forgets => return Ok(false),
            Write::Invalidate(key) => entry(key).invalidate().await?,
            Write::InvalidateAll(keys) => {
                stampede::invalidate_all(keys.into_iter().map(entry)).await?
            }
            // After an error it is not known whether the condition held.
            Write::InvalidateIf(key) => {
                return Ok(entry(key).invalidate_if(|_| true).await == Ok(true));
            }
            Write::Expire(key) => entry(key).expire().await?,
            Write::Set(key) => entry(key).set(value(key)).await?,
            Write::Guarded(target, Commit { length, .. }) => {
                let commit = async {
                    let lands = environment::now() + length / 2;
                    recorder::edit(|history| _ = history.commits.insert(index, lands));
                    land(length / 2);
                    sleep(ms(length)).await;
                    Ok(())
                };
                let write = self.cache.write();
                match *target {
                    Write::Invalidate(key) => write.entry(entry(key)).run(commit).await?,
                    Write::Set(key) => write.set(entry(key), value(key)).run(commit).await?,
                    Write::InvalidateTag(id) => write.tag(tag(id)).run(commit).await?,
                    other => unreachable!("{other} is no target"),
                }
            }
            Write::InvalidateTag(id) => self.cache.invalidate_tag(tag(id)).await?,
            Write::ClearFunction(function) => self.functions[function].clear().await?,
            Write::Clear => self.cache.clear().await?,
        }
        Ok(true)
    }

    fn request(&self, key: Key) -> stampede::Request<'_, Option<Value>> {
        let request = self.functions[key.function].key(&key.id);
        match self.plan.functions[key.function].tags {
            Some(Tags::OfKey) => request.tag(tag(key.id)),
            _ => request,
        }
    }
}

fn rules(plan: &Plan, function: &Function) -> Rules<Option<Value>> {
    let strategy = match function.strategy {
        Strategy::Lock => stampede::Strategy::Lock,
        Strategy::Stale(window) => stampede::Strategy::Stale {
            window: Some(ms(window)),
        },
        Strategy::XFetch => stampede::Strategy::XFetch { beta: 1.0 },
    };
    let mut rules = Rules::<Option<Value>>::new(ms(function.ttl))
        .strategy(strategy)
        .jitter(if function.jitter { 0.5 } else { 0.0 })
        .negative_if(Option::is_none)
        .negative_ttl(ms(function.life(true)))
        .stale_if_error(ms(function.stale_if_error.unwrap_or(0)))
        .cache_if(|value| value.is_none_or(|it| !it.rejected))
        .propagate(!function.detached)
        .batch_size(function.batch_size.unwrap_or(1));
    if let Some(cap) = function.ttl_from {
        rules = rules.ttl_from(move |_| ms(cap));
    }
    if function.previous {
        rules = rules.keep_previous();
    }
    if function.tags == Some(Tags::OfValue) {
        rules = rules.tags_from(|value| value.map(|it| tag(it.key.id)));
    }
    if let Some(limit) = function.max_concurrency {
        rules = rules.max_concurrency(limit);
    }
    if let Some(index) = function.origin {
        let (limits, mut origin) = (
            plan.origins[index],
            Origin::named(format!("origin {index}")),
        );
        if let Some(limit) = limits.concurrency {
            origin = origin.concurrency(limit);
        }
        if let Some((loads, period)) = limits.rate {
            origin = origin.rate(loads, ms(period));
        }
        rules = rules.origin(&origin);
    }
    rules
}

fn errors(function: &Function) -> Errors<Failure> {
    let mut errors = match function.sharing {
        Sharing::None => Errors::new(),
        Sharing::Cloned => Errors::new().cloned(),
        Sharing::Message => Errors::new().shared_as_message(),
    };
    if let Some(limit) = function.max_wait {
        errors = errors.max_wait(ms(limit));
    }
    if let Some(limit) = function.timeout {
        errors = errors.timeout(ms(limit));
    }
    if let Some(pause) = function.retry_after {
        errors = errors
            .retry_after(move |error| matches!(error, Failure::Throttled(_)).then(|| ms(pause)));
    }
    errors.negative_if(|error| matches!(error, Failure::NotFound(_)))
}

fn tag(id: usize) -> String {
    format!("tag {}", id % 2)
}

pub fn ms(time: Millis) -> Duration {
    Duration::from_millis(time)
}

//! One origin's queue in this process.
//!
//! One task per origin tells Redis what the process holds and wants, and hands out what it is granted.
//! So any number of callers cost one request at a time, and that request also renews the permits.
//! Without Redis, the same task grants this process's share by itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::share::Share;
use crate::base::clock::{FOREVER, Time};
use crate::base::digest::Digest;
use crate::base::driver;
use crate::base::sync::locked;
use crate::engine::Engine;
use crate::model::error::{Error, ErrorKind};
use crate::model::origin::Limits;
use crate::redis::{PermitGrant, PermitRequest};
use crate::stats::OriginStats;

/// A waiting process asks again this often, which keeps its place among the others.
const POLL: Duration = Duration::from_millis(200);

/// A round looks at this many waiters, however long the queue is.
const WINDOW: usize = 256;

/// Past this many origins, the idle ones are forgotten with their statistics.
const MANY_ORIGINS: usize = 1024;

#[derive(Default)]
pub(in crate::engine) struct Origins(Mutex<BTreeMap<String, Arc<OriginQueue>>>);

pub(super) struct OriginQueue {
    name: String,
    digest: Digest,
    state: Mutex<QueueState>,
    /// Wakes the task.
    changed: Notify,
    paused: Notify,
}

#[derive(Clone, Copy)]
pub(super) struct Need {
    /// It runs on its caller's permit, so only the rate and a pause concern it.
    pub borrows: bool,
    /// Otherwise it is turned away unless a permit is free.
    pub waits: bool,
    /// It can be given an error, and so does not wait out a pause.
    pub refusable: bool,
}

/// Counts as running until it is dropped.
pub(super) struct OriginPermit(Option<Arc<OriginQueue>>);

struct QueuedLoad {
    need: Need,
    granted: oneshot::Sender<OriginPermit>,
    /// A request to Redis has counted it.
    asked: bool,
}

struct QueueState {
    limits: Limits,
    /// Those that borrow come first.
    queue: VecDeque<QueuedLoad>,
    running: u32,
    has_task: bool,
    paused_until: Time,
    /// Redis did not answer the last request that told it of the pause.
    pause_unshared: bool,
    share: Share,
    refusals: u64,
    pauses: u64,
}

/// One exchange with Redis.
struct Round {
    began: Time,
    request: PermitRequest,
    /// What the process's share allows, if that still applies.
    share: Option<PermitGrant>,
}

impl Origins {
    /// The origin of this name. Of two declarations with one name, the lower limits hold.
    pub(super) fn get(&self, engine: &Engine, name: &str, limits: Limits) -> Arc<OriginQueue> {
        let mut origins = locked(self.0.lock());
        if let Some(origin) = origins.get(name) {
            locked(origin.state.lock()).limits.lower_to(limits);
            return origin.clone();
        }
        if origins.len() >= MANY_ORIGINS && origins.len().is_power_of_two() {
            let now = engine.now();
            // A task or a permit would hold it too.
            origins.retain(|_, it| {
                Arc::strong_count(it) > 1 || locked(it.state.lock()).delays_next_start(now)
            });
        }
        let state = QueueState {
            limits,
            queue: VecDeque::new(),
            running: 0,
            has_task: false,
            paused_until: Time::MIN,
            pause_unshared: false,
            share: Share::new(),
            refusals: 0,
            pauses: 0,
        };
        let origin = OriginQueue {
            name: name.to_owned(),
            digest: Digest::of(&[b"origin", &engine.namespace.0, name.as_bytes()]),
            state: Mutex::new(state),
            changed: Notify::new(),
            paused: Notify::new(),
        };
        origins
            .entry(name.to_owned())
            .or_insert(Arc::new(origin))
            .clone()
    }

    /// Tells Redis of the pauses that began while it was away.
    pub fn share_pauses(&self, engine: &Arc<Engine>) {
        for origin in locked(self.0.lock()).values() {
            let mut state = locked(origin.state.lock());
            if state.pause_unshared {
                origin.start_task(&mut state, engine);
            }
        }
    }

    pub fn stats(&self, now: Time) -> Vec<OriginStats> {
        let stats = |origin: &Arc<OriginQueue>| {
            let state = locked(origin.state.lock());
            OriginStats {
                name: origin.name.clone(),
                running: state.running,
                waiting: state
                    .queue
                    .iter()
                    .filter(|queued| queued.is_waiting())
                    .count() as u32,
                limits: state.limits,
                refusals: state.refusals,
                pauses: state.pauses,
                paused_for: state.paused_until.since(now),
            }
        };
        locked(self.0.lock()).values().map(stats).collect()
    }
}

impl OriginQueue {
    /// The error says that the origin is paused, or for a need that does not wait, busy.
    pub async fn acquire(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        need: Need,
    ) -> Result<OriginPermit, Error> {
        let (granted, permit) = oneshot::channel();
        {
            let mut state = locked(self.state.lock());
            let paused = engine.now() < state.paused_until;
            let overtakes = !need.borrows
                && state
                    .queue
                    .back()
                    .is_some_and(|last| last.is_waiting() && !last.need.borrows);
            // Past the window no round would answer it soon.
            let is_busy = overtakes || !need.borrows && state.queue.len() >= WINDOW;
            if paused && need.refusable || !need.waits && (paused || is_busy) {
                return Err(self.pause_error());
            }
            // A new waiter behind others changes nothing that the task could act on.
            if !overtakes {
                self.changed.notify_one();
            }
            let place = if need.borrows {
                state.queue.partition_point(|queued| queued.need.borrows)
            } else {
                state.queue.len()
            };
            let asked = false;
            state.queue.insert(
                place,
                QueuedLoad {
                    need,
                    granted,
                    asked,
                },
            );
            self.start_task(&mut state, engine);
        }
        permit.await.map_err(|_| self.pause_error())
    }

    pub fn pause(&self, engine: &Engine, pause: Duration) {
        let pause = pause.min(FOREVER);
        engine
            .redis
            .iter()
            .for_each(|redis| redis.pause(self.digest, pause));
        let mut state = locked(self.state.lock());
        self.note_pause(&mut state, engine.now(), pause);
        self.changed.notify_one();
    }

    pub async fn until_paused(&self, engine: &Engine) -> Error {
        loop {
            let paused = self.paused.notified();
            if engine.now() < locked(self.state.lock()).paused_until {
                return self.pause_error();
            }
            paused.await;
        }
    }

    pub fn note_refusal(&self) {
        locked(self.state.lock()).refusals += 1;
    }

    fn start_task(self: &Arc<Self>, state: &mut QueueState, engine: &Arc<Engine>) {
        if !std::mem::replace(&mut state.has_task, true) {
            let task = self.clone().serve(engine.clone());
            driver::spawn_on(&engine.settings.clock.runtime(), task);
        }
    }

    fn pause_error(&self) -> Error {
        Error::new(
            ErrorKind::Overloaded,
            format_args!("the origin `{}` has asked for a pause", self.name),
        )
    }

    fn note_pause(&self, state: &mut QueueState, now: Time, pause: Duration) {
        if !pause.is_zero() && now + pause > state.paused_until {
            // Redis may still report the last moments of a pause that has ended here.
            let is_new = state.paused_until <= now && state.paused_until + POLL < now + pause;
            state.pauses += u64::from(is_new);
            state.paused_until = now + pause;
            self.paused.notify_waiters();
        }
    }

    /// Runs until the process holds and wants nothing.
    async fn serve(self: Arc<Self>, engine: Arc<Engine>) {
        let (settings, redis) = (&engine.settings, engine.redis.as_ref());
        loop {
            let round = self.begin_round(&engine);
            let wakeups = redis.map(|redis| redis.wakeups());
            let answer = match redis {
                Some(redis) => redis.request_permits(self.digest, round.to_send()).await,
                None => None,
            };
            let Some(retry_in) = self.end_round(&round, answer, &engine) else {
                return;
            };
            let delay = retry_in.min(if redis.is_some() {
                POLL.min(settings.lease / 3)
            } else {
                FOREVER
            });
            let listener = redis
                .zip(wakeups)
                .filter(|_| round.request.waiting + round.request.borrowers > 0)
                .map(|(redis, since)| redis.listen(vec![self.digest], since));
            let news = async {
                match &listener {
                    Some(listener) => listener.wait(delay, 0).await,
                    None => settings.clock.sleep(delay).await,
                }
            };
            tokio::select! {
                () = self.changed.notified() => {}
                () = news => {}
            }
        }
    }

    fn begin_round(&self, engine: &Engine) -> Round {
        let (mut state, now) = (locked(self.state.lock()), engine.now());
        let mut front = Vec::new();
        while front.len() < WINDOW
            && let Some(queued) = state.queue.pop_front()
        {
            if !queued.granted.is_closed() {
                front.push(QueuedLoad {
                    asked: true,
                    ..queued
                });
            }
        }
        state.put_back(front);
        state.share.processes = engine.redis.as_ref().map_or(1, |redis| redis.processes());
        let request = state.request(now);
        Round {
            began: now,
            request,
            share: (state.share.still_applies(now, engine.settings.lease))
                .then(|| state.share.grant(request, now)),
        }
    }

    /// Hands out what Redis granted, or without an answer the process's share. Returns when to ask
    /// again, or `None` if the task is to end.
    fn end_round(
        self: &Arc<Self>,
        round: &Round,
        answer: Option<PermitGrant>,
        engine: &Engine,
    ) -> Option<Duration> {
        let (mut state, now) = (locked(self.state.lock()), engine.now());
        let (request, current) = (round.request, state.request(now));
        let mut grant = answer.unwrap_or_else(|| state.share.grant(current, now));
        if answer.is_none() || round.share.is_some() {
            state.share.spend(request.limits, grant, now);
        } else {
            state.share.reset_rate();
        }
        match answer {
            Some(answer) => (state.share).note_answer(request, answer, now + engine.settings.lease),
            None if engine.redis.is_some() => state.share.note_offline(now),
            None => {}
        }
        // Counted from the request, so that a pause does not grow by each round trip.
        self.note_pause(&mut state, round.began, grant.paused_for);
        let paused = now < state.paused_until;
        state.pause_unshared = paused && answer.is_none() && engine.redis.is_some();

        let (mut served, mut left) = (Vec::new(), Vec::new());
        let (permits, lent) = (grant.permits, grant.borrowers);
        let window = state
            .queue
            .len()
            .min(if paused { usize::MAX } else { WINDOW });
        for queued in state.queue.drain(..window) {
            let need = queued.need;
            let available = if need.borrows {
                &mut grant.borrowers
            } else {
                &mut grant.permits
            };
            if !paused && *available > 0 && !queued.granted.is_closed() {
                *available -= 1;
                let permit = OriginPermit((!need.borrows).then(|| self.clone()));
                served.push((queued.granted, permit));
            } else if !(paused && need.refusable || !need.waits && (paused || queued.asked)) {
                left.push(queued);
            }
        }
        state.put_back(left);
        state.running += permits - grant.permits;

        // The task ends once Redis has been told that this process holds and wants nothing.
        let has_nothing = state.queue.is_empty() && state.running == 0;
        let is_idle = has_nothing && request.running + request.wanted + permits == 0;
        let must_ask_again = match state.queue.front() {
            Some(first) => !first.asked,
            None => has_nothing || request.waiting > permits || request.borrowers > lent,
        } || grant.permits > 0;
        state.has_task = !is_idle;
        let retry_in = match (paused, must_ask_again) {
            (_, true) => Duration::ZERO,
            (true, _) => state.paused_until.since(now),
            _ if state.queue.is_empty() => FOREVER,
            _ => [grant.retry_in, round.share.and_then(|it| it.retry_in)]
                .into_iter()
                .flatten()
                .max()
                .unwrap_or(FOREVER),
        };
        drop(state);
        for (granted, permit) in served {
            drop(granted.send(permit));
        }
        (!is_idle).then_some(retry_in)
    }
}

impl QueuedLoad {
    fn is_waiting(&self) -> bool {
        self.need.waits && !self.granted.is_closed()
    }
}

impl QueueState {
    fn delays_next_start(&self, now: Time) -> bool {
        now < self.paused_until || self.share.is_ahead_of(now)
    }

    fn put_back(&mut self, front: Vec<QueuedLoad>) {
        (front.into_iter().rev()).for_each(|queued| self.queue.push_front(queued));
    }

    fn request(&self, now: Time) -> PermitRequest {
        let count = |test: fn(&Need) -> bool| {
            let window = self.queue.iter().take(WINDOW);
            window.filter(|queued| test(&queued.need)).count() as u32
        };
        PermitRequest {
            limits: self.limits,
            running: self.running,
            wanted: count(|need| !need.borrows),
            waiting: count(|need| !need.borrows && need.waits),
            borrowers: count(|need| need.borrows),
            // Sent each time, so that a Redis that was away or has lost it learns of it.
            pause: self.paused_until.since(now),
        }
    }
}

impl Round {
    fn to_send(&self) -> PermitRequest {
        self.share.map_or(self.request, |share| PermitRequest {
            wanted: share.permits,
            waiting: self.request.waiting.min(share.permits),
            borrowers: share.borrowers,
            ..self.request
        })
    }
}

impl Drop for OriginPermit {
    fn drop(&mut self) {
        if let Some(origin) = &self.0 {
            locked(origin.state.lock()).running -= 1;
            origin.changed.notify_one();
        }
    }
}

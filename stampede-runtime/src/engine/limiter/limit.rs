//! One limit in this process.
//!
//! One task per limit tells Redis what the process holds and wants, and hands out what it is granted.
//! So any number of callers cost one request at a time, and that request also renews the permits.
//! Without Redis, the process's share stands in for its answer.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::queue::{Needs, Queue, Want};
use super::share::Share;
use crate::base::clock::{Clock, FOREVER, Time};
use crate::base::digest::Digest;
use crate::base::driver;
use crate::base::sync::locked;
use crate::model::origin::{LONGEST_PAUSE, Limits};
use crate::model::settings::Settings;
use crate::redis::{PermitGrant, PermitRequest, Redis};
use crate::stats::OriginStats;

/// A waiting process asks again this often, which keeps its place among the others.
const POLL: Duration = Duration::from_millis(200);

pub(crate) struct Limit {
    /// Redis and the limit's name there, if it holds for the fleet.
    shared: Option<(Arc<Redis>, Digest)>,
    clock: Clock,
    lease: Duration,
    state: Mutex<LimitState>,
    /// Wakes the task.
    changed: Notify,
    paused: Notify,
}

struct LimitState {
    limits: Limits,
    /// An operator's, and their end.
    replacement: Option<(Limits, Time)>,
    /// The last request to end a pause that has been followed.
    resumed: u64,
    queue: Queue<oneshot::Sender<Grant>>,
    admitted: u32,
    working: u32,
    has_task: bool,
    paused_until: Time,
    /// Redis did not answer the last request that told it of the pause.
    pause_unshared: bool,
    share: Share,
    refusals: u64,
    pauses: u64,
}

/// A body that borrows or resumes is not admitted anew.
pub(super) struct Grant {
    pub admitted: Option<Counted>,
    pub working: Counted,
}

/// Counts a body as admitted, or as working, until it is dropped.
pub(super) struct Counted(Arc<Limit>, fn(&mut LimitState) -> &mut u32);

/// A place in the queue, which is given up when this is dropped.
pub(super) struct Place<'a> {
    limit: &'a Limit,
    number: u64,
}

/// One exchange with Redis.
struct Round {
    began: Time,
    request: PermitRequest,
    /// Those from this number on came too late for it.
    next_number: u64,
    /// What the process's share allows, if that still applies.
    share: Option<PermitGrant>,
}

impl Limit {
    pub fn new(
        limits: Limits,
        settings: &Settings,
        shared: Option<(Arc<Redis>, Digest)>,
    ) -> Arc<Self> {
        let state = LimitState {
            limits,
            replacement: None,
            resumed: 0,
            queue: Queue::new(),
            admitted: 0,
            working: 0,
            has_task: false,
            paused_until: Time::MIN,
            pause_unshared: false,
            share: Share::new(),
            refusals: 0,
            pauses: 0,
        };
        Arc::new(Self {
            shared,
            clock: settings.clock.clone(),
            lease: settings.lease,
            state: Mutex::new(state),
            changed: Notify::new(),
            paused: Notify::new(),
        })
    }

    /// Joins the queue, to start or with `None` to resume. The receiver fails if it is turned away.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        want: Option<Want>,
    ) -> Option<(Place<'_>, oneshot::Receiver<Grant>)> {
        let (mut state, (sender, grant)) = (self.state(), oneshot::channel());
        let is_paused = self.clock.now() < state.paused_until;
        // One who waits behind others changes nothing that the task could act on.
        let is_behind =
            want.is_some_and(|it| it.needs == Needs::NewPermit) && state.queue.waiting() > 0;
        if want
            .is_some_and(|it| is_paused && it.is_refusable || !it.waits && (is_paused || is_behind))
        {
            return None;
        }
        let number = state.queue.push(want, sender);
        drop(state);
        if !is_behind {
            if self.shared.is_none() {
                self.end_round(&self.begin_round(), None);
            }
            self.wake();
        }
        Some((
            Place {
                limit: self,
                number,
            },
            grant,
        ))
    }

    /// Waits for a turn of the rate, for a body that has its permit. `false` if the origin is paused.
    pub(super) async fn another_turn(self: &Arc<Self>) -> bool {
        if self.state().limits(self.clock.now()).rate.is_none() {
            return true;
        }
        let want = Want {
            needs: Needs::Turn,
            waits: true,
            is_refusable: true,
        };
        match self.enqueue(Some(want)) {
            Some((_place, grant)) => grant.await.is_ok(),
            None => false,
        }
    }

    /// Counts a body as working, whatever the limit says.
    pub(super) fn seize(self: &Arc<Self>) -> Counted {
        let working = self.count(&mut self.state(), |it| &mut it.working);
        self.wake();
        working
    }

    pub(super) fn limits_concurrency(&self) -> bool {
        self.state().limits(self.clock.now()).concurrency.is_some()
    }

    /// No body starts for this long, in any process.
    pub fn pause(&self, pause: Duration) {
        let pause = pause.min(LONGEST_PAUSE);
        self.shared
            .iter()
            .for_each(|(redis, name)| redis.pause(*name, pause));
        self.note_pause(&mut self.state(), self.clock.now(), pause);
        self.changed.notify_one();
    }

    pub(super) fn is_paused(&self) -> bool {
        self.clock.now() < self.state().paused_until
    }

    pub(super) async fn until_paused(&self) {
        loop {
            let paused = self.paused.notified();
            if self.is_paused() {
                return;
            }
            paused.await;
        }
    }

    /// Counts a caller who gave up on a permit.
    pub fn note_refusal(&self) {
        self.state().refusals += 1;
    }

    pub(super) fn lower_to(&self, limits: Limits) {
        self.state().limits.lower_to(limits);
    }

    pub(super) fn replace_limits(&self, replacement: Option<(Limits, Time)>) {
        self.state().replacement = replacement;
        self.changed.notify_one();
    }

    /// Ends the pause, once for each request.
    pub(super) fn resume(&self, request: u64) {
        let mut state = self.state();
        if std::mem::replace(&mut state.resumed, request) != request {
            state.paused_until = Time::MIN;
            self.changed.notify_one();
        }
    }

    /// Tells Redis of a pause that began while it was away.
    pub(super) fn share_pause(self: &Arc<Self>) {
        if self.state().pause_unshared {
            self.wake();
        }
    }

    pub(super) fn delays_next_start(&self) -> bool {
        self.is_paused() || self.state().share.is_ahead_of(self.clock.now())
    }

    pub(super) fn stats(&self, name: &str) -> OriginStats {
        let state = self.state();
        OriginStats {
            name: name.to_owned(),
            running: state.admitted.max(state.working),
            waiting: state.queue.waiting(),
            limits: state.limits(self.clock.now()),
            refusals: state.refusals,
            pauses: state.pauses,
            paused_for: state.paused_until.since(self.clock.now()),
        }
    }

    fn state(&self) -> MutexGuard<'_, LimitState> {
        locked(self.state.lock())
    }

    fn count(
        self: &Arc<Self>,
        state: &mut LimitState,
        counter: fn(&mut LimitState) -> &mut u32,
    ) -> Counted {
        *counter(state) += 1;
        Counted(self.clone(), counter)
    }

    /// Has the task take another look, and starts one if there is anything for it to do.
    fn wake(self: &Arc<Self>) {
        let mut state = self.state();
        if state.has_task {
            self.changed.notify_one();
        } else if self.shared.is_some() || !state.queue.is_empty() {
            state.has_task = true;
            drop(state);
            driver::spawn_on(&self.clock.runtime(), self.clone().serve());
        }
    }

    fn note_pause(&self, state: &mut LimitState, now: Time, pause: Duration) {
        if !pause.is_zero() && now + pause > state.paused_until {
            // Redis may still report the last moments of a pause that has ended here.
            let is_new = state.paused_until <= now && state.paused_until + POLL < now + pause;
            state.pauses += u64::from(is_new);
            state.paused_until = now + pause;
            self.paused.notify_waiters();
        }
    }

    /// Runs until nobody waits, and Redis knows that the process holds nothing.
    async fn serve(self: Arc<Self>) {
        loop {
            let Some((redis, name)) = &self.shared else {
                let retry_in = self.end_round(&self.begin_round(), None);
                if self.retires(true) {
                    return;
                }
                self.clock
                    .until(self.clock.now() + retry_in, self.changed.notified())
                    .await;
                continue;
            };
            let (round, wakeups) = (self.begin_round(), redis.wakeups());
            let answer = redis.request_permits(*name, round.to_send()).await;
            let retry_in = self.end_round(&round, answer).min(POLL).min(self.lease / 3);
            let PermitRequest {
                admitted,
                working,
                wanted,
                resuming,
                ..
            } = round.request;
            if self.retires(admitted + working + wanted + resuming == 0) {
                return;
            }
            let listener = redis.listen(
                Vec::from_iter((wanted + resuming > 0).then_some(*name)),
                wakeups,
            );
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = listener.wait(retry_in, 0), if wanted + resuming > 0 => {}
                () = self.clock.sleep(retry_in) => {}
            }
        }
    }

    fn retires(&self, redis_is_told: bool) -> bool {
        let mut state = self.state();
        let holds_nothing = self.shared.is_none() || state.admitted + state.working == 0;
        state.has_task = !(redis_is_told && holds_nothing && state.queue.is_empty());
        !state.has_task
    }

    fn begin_round(&self) -> Round {
        let (mut state, now) = (self.state(), self.clock.now());
        state.share.processes = self
            .shared
            .as_ref()
            .map_or(1, |(redis, _)| redis.processes());
        let request = state.request(now);
        Round {
            began: now,
            request,
            next_number: state.queue.next_number,
            share: (state.share.still_applies(now, self.lease))
                .then(|| state.share.grant(request, now)),
        }
    }

    /// Hands out what Redis granted, or without an answer the process's share. Returns when to ask again.
    fn end_round(self: &Arc<Self>, round: &Round, answer: Option<PermitGrant>) -> Duration {
        let (mut state, now) = (self.state(), self.clock.now());
        let (request, current) = (round.request, state.request(now));
        let mut grant = answer.unwrap_or_else(|| state.share.grant(current, now));
        if answer.is_none() || round.share.is_some() {
            state.share.spend(request.limits, grant, now);
        } else {
            state.share.reset_rate();
        }
        match answer {
            Some(answer) => state.share.note_answer(request, answer, now + self.lease),
            None if self.shared.is_some() => state.share.note_offline(now),
            None => {}
        }
        // Counted from the request, so that a pause does not grow by each round trip.
        self.note_pause(&mut state, round.began, grant.paused_for);
        let is_paused = now < state.paused_until;
        state.pause_unshared = is_paused && answer.is_none() && self.shared.is_some();

        let granted = (grant.permits + grant.borrowers + grant.resumed) as usize;
        if is_paused {
            (grant.permits, grant.borrowers) = (0, 0);
        }
        let served = state.queue.serve(grant);
        let count = |(waiter, is_admitted): (_, bool)| {
            let admitted = is_admitted.then(|| self.count(&mut state, |it| &mut it.admitted));
            (
                waiter,
                Grant {
                    admitted,
                    working: self.count(&mut state, |it| &mut it.working),
                },
            )
        };
        let served: Vec<(oneshot::Sender<_>, _)> = served.into_iter().map(count).collect();
        let turned_away = state.queue.turn_away(round.next_number, is_paused);

        // Redis counts what nobody took, and a place that is no longer wanted, until it is told.
        let has_left_its_place =
            state.queue.is_empty() && (request.waiting + request.resuming) as usize > granted;
        let retry_in = match grant.retry_in.max(round.share.and_then(|it| it.retry_in)) {
            _ if served.len() < granted || has_left_its_place => Duration::ZERO,
            _ if is_paused => state.paused_until.since(now),
            _ if state.queue.is_empty() => FOREVER,
            _ if !served.is_empty() && state.queue.next_number > round.next_number => {
                Duration::ZERO
            }
            retry_in => retry_in.unwrap_or(FOREVER),
        };
        drop((state, turned_away));
        served
            .into_iter()
            .for_each(|(waiter, grant)| drop(waiter.send(grant)));
        retry_in
    }
}

impl LimitState {
    fn limits(&self, now: Time) -> Limits {
        let replacement = self
            .replacement
            .filter(|&(_, end)| now < end)
            .unwrap_or_default()
            .0;
        Limits {
            concurrency: replacement.concurrency.or(self.limits.concurrency),
            rate: replacement.rate.or(self.limits.rate),
        }
    }

    fn request(&self, now: Time) -> PermitRequest {
        self.queue.request(PermitRequest {
            limits: self.limits(now),
            admitted: self.admitted,
            working: self.working,
            // Sent each time, so that a Redis that was away or has lost it learns of it.
            pause: self.paused_until.since(now),
            ..PermitRequest::default()
        })
    }
}

impl Round {
    fn to_send(&self) -> PermitRequest {
        self.share.map_or(self.request, |share| PermitRequest {
            wanted: share.permits + share.borrowers,
            waiting: self.request.waiting.min(share.permits + share.borrowers),
            borrowers: self.request.borrowers.min(share.permits + share.borrowers),
            resuming: share.resumed,
            ..self.request
        })
    }
}

impl Place<'_> {
    pub fn let_borrow(&self) {
        self.limit.state().queue.let_borrow(self.number);
        self.limit.changed.notify_one();
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.limit.state();
        if state.queue.remove(self.number).is_some() && state.queue.is_empty() {
            self.limit.changed.notify_one();
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        *(self.1)(&mut self.0.state()) -= 1;
        self.0.changed.notify_one();
    }
}

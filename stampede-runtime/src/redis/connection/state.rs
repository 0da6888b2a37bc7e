//! The state that users see, which sums up the nodes' health, and the waits for it to change.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use super::Connection;
use crate::base::sync::locked;
use crate::model::error::{Error, ErrorKind};
use crate::model::observation::RedisState;
use crate::redis::transport::Health;

/// How long after its last refusal Redis counts as well again.
const REFUSAL_MEMORY: Duration = Duration::from_secs(5);

/// How many nodes' faults the state names.
const MAX_CAUSES: usize = 3;

pub(super) struct Status {
    state: RedisState,
    /// How many checks of a node, or attempts to find the nodes, have failed.
    failed_attempts: u64,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            state: RedisState::Connecting,
            failed_attempts: 0,
        }
    }
}

impl Connection {
    pub fn state(&self) -> RedisState {
        self.status.borrow().state.clone()
    }

    pub async fn first_attempt(self: &Arc<Self>) {
        let has_ended = || self.status.borrow().state != RedisState::Connecting;
        if !has_ended() {
            let deadline = self.start() + self.settings.redis_timeout;
            let attempt = Box::pin(self.until(has_ended));
            self.settings.clock.until(deadline, attempt).await;
        }
    }

    pub async fn ready(self: &Arc<Self>) -> Result<(), Error> {
        self.start();
        let enough = self.attempt_again();
        self.until(|| match self.state() {
            RedisState::Connecting => false,
            RedisState::ShutDown => true,
            RedisState::Down(_) | RedisState::Degraded(_) => self.failed_attempts() >= enough,
            _ => !self.client.any_node(|node| !node.is_up()),
        })
        .await;
        match self.state() {
            RedisState::Connected => Ok(()),
            state => Err(Error::new(
                ErrorKind::Redis,
                format_args!("Redis is {state}"),
            )),
        }
    }

    /// Brings the next attempts forward. Returns the count of failed ones that shows that a new one has failed.
    pub(super) fn attempt_again(&self) -> u64 {
        if self.failed_attempts() == 0 && self.state() == RedisState::Connecting {
            return 1;
        }
        let mut nodes = self.client.nodes();
        nodes.retain(|node| node.is(|health| health.cause().is_some()));
        nodes.iter().for_each(|node| node.hurry.notify_one());
        self.hurry.notify_waiters();
        // An attempt that is under way may have begun before Redis came up; the next one has not.
        self.failed_attempts() + nodes.len().max(1) as u64 + 1
    }

    pub(super) fn failed_attempts(&self) -> u64 {
        self.status.borrow().failed_attempts
    }

    pub(super) fn note_failed_attempt(&self) {
        self.status.send_modify(|it| it.failed_attempts += 1);
    }

    pub(super) fn notify(&self) {
        self.status.send_modify(|_| {});
    }

    /// `test` is asked again whenever the state, a node or the outbox changes.
    pub(super) async fn until(&self, mut test: impl FnMut() -> bool) {
        let mut status = self.status.subscribe();
        while !test() {
            let _sender_lives = status.changed().await;
        }
    }

    pub(super) fn note_closed(&self) {
        self.client.close();
        let mut outbox = locked(self.outbox.lock());
        self.set_state(RedisState::ShutDown);
        outbox.give_up(u64::MAX, &format!("it is {}", self.state()));
        self.listeners.wake_all();
    }

    /// Lets calls use the nodes that lack no invalidation, and brings the state up to date.
    pub(super) fn refresh(&self, mut has_changed: bool) {
        let (outbox, nodes) = (locked(self.outbox.lock()), self.client.nodes());
        for node in nodes.iter().filter(|_| !outbox.has_late()) {
            has_changed |= node.update(|it| (*it == Health::Recovering).then_some(Health::Up));
        }
        let healths: Vec<_> = nodes.iter().map(|node| node.health()).collect();
        self.set_state(self.summary(&healths).unwrap_or_else(|| self.state()));
        drop(outbox);
        if has_changed {
            self.listeners.wake_all();
        }
    }

    /// `None` if it stays as it is.
    fn summary(&self, healths: &[Health]) -> Option<RedisState> {
        let any = |health| healths.contains(&health);
        let undiscovered = locked(self.discovery_failure.lock()).clone();
        let causes: Vec<_> = healths
            .iter()
            .filter_map(Health::cause)
            .take(MAX_CAUSES)
            .collect();
        let cause = (!causes.is_empty()).then(|| causes.join("; "));
        let refusal = locked(self.refusal.lock()).clone();
        let refusal = refusal.filter(|&(_, at)| self.now() < at + REFUSAL_MEMORY);
        Some(match (self.state(), cause.or(undiscovered)) {
            (RedisState::ShutDown, _) => return None,
            (RedisState::Connecting, _) if any(Health::Connecting) => return None,
            (_, Some(cause)) if any(Health::Up) => RedisState::Degraded(cause),
            (_, Some(cause)) => RedisState::Down(cause),
            _ if healths.is_empty() || healths.iter().any(|it| *it != Health::Up) => return None,
            _ => match (refusal, locked(self.pub_sub_denial.lock()).clone()) {
                (Some((cause, _)), _) => RedisState::Refusing(cause),
                (_, Some(cause)) => RedisState::NoPubSub(cause),
                _ => RedisState::Connected,
            },
        })
    }

    /// A new kind of state is logged first, so that whoever sees the state also finds it in the log.
    fn set_state(&self, state: RedisState) {
        let (namespace, offline_ttl) = (&*self.settings.namespace, self.settings.offline_ttl);
        match &state {
            _ if discriminant(&state) == discriminant(&self.state()) => {}
            RedisState::Connected | RedisState::ShutDown => {
                tracing::info!(target: "stampede", namespace, "Redis is {state}");
            }
            RedisState::Down(_) | RedisState::Degraded(_)
                if self.events.copies() > 0 && !self.reaches(&self.keys.log) =>
            {
                // A copy is trusted for three quarters of `offline_ttl` on average.
                let (copies, half) = (self.events.copies(), offline_ttl / 2);
                let rate = copies as f64 / (0.75 * offline_ttl.as_secs_f64());
                tracing::warn!(target: "stampede", namespace, "Redis is {state}. If that lasts over {half:?}, this process's {copies} copies will cost up to {rate:.0} loads a second. To lower that, raise `offline_ttl` or give the origin limits");
            }
            _ => tracing::warn!(target: "stampede", namespace, "Redis is {state}"),
        }
        self.status.send_modify(|status| status.state = state);
    }
}

//! A second key beside the log. Losing both tells a flush from an eviction, and its expiry shows
//! whether a process that writes no log is alive.

use std::time::Duration;

use super::{Connection, parse};
use crate::base::clock::Time;
use crate::base::digest::Token;
use crate::base::sync::locked;
use crate::model::invalidation::Invalidation;
use crate::redis::format::{Keys, script};
use crate::redis::transport::{Class, Client, Request, Script};

static PULSE: Script = script!("pulse.lua");
static MEMORY: Script = script!("memory.lua");

/// The log and the pulse count as lost together within this time. Nodes are flushed one by one.
const FLUSH_WINDOW: Duration = Duration::from_secs(10);

/// Losses of both that are this close to each other are taken for evictions.
const EVICTION_WINDOW: Duration = Duration::from_secs(60);

/// The longest expiry that the pulse is given. Only release 0.1 sets a longer one, of a day.
const HALF_A_DAY_MS: i64 = 12 * 3600 * 1000;

pub(super) fn expiry_request(keys: &Keys) -> Request {
    Request::command("PTTL", &keys.pulse)
}

/// Whether, by the reply to [`expiry_request`], a process of release 0.1 may be running.
pub(super) fn may_have_unlogged_sender(reply: &redis::Value) -> bool {
    !matches!(reply, redis::Value::Int(0..=HALF_A_DAY_MS))
}

#[derive(Default)]
pub(super) struct Pulse {
    token: Option<String>,
    log_lost_at: Option<Time>,
    pulse_lost_at: Option<Time>,
    both_lost_at: Option<Time>,
}

#[derive(Default)]
pub(super) struct PulseReading {
    /// It is not the one that was read last.
    pub lost: bool,
    /// When a process of release 0.1, which writes no log, was last alive.
    pub unlogged_sender: Option<Time>,
}

impl Pulse {
    /// Reads it, and makes or renews it. The error is the cause.
    pub async fn read(
        &mut self,
        connection: &Connection,
        client: &Client,
    ) -> Result<PulseReading, String> {
        let request = Request::script(&PULSE, &[&connection.keys.pulse])
            .arg((Token::random().to_string(), HALF_A_DAY_MS));
        let (token, idle): (String, i64) = parse(
            client
                .send(Class::Background, vec![request])
                .await
                .remove(0),
        )?;
        let idle = u64::try_from(idle).ok().map(Duration::from_millis);
        Ok(PulseReading {
            lost: self
                .token
                .replace(token.clone())
                .is_some_and(|last| last != token),
            unlogged_sender: idle.map(|idle| connection.now() - idle),
        })
    }

    /// Clears this process's copies if Redis has lost both the log and the pulse, and not by eviction.
    pub async fn look_for_flush(
        &mut self,
        connection: &Connection,
        client: &Client,
        log_lost: bool,
        pulse_lost: bool,
    ) {
        let now = connection.now();
        let within = |time: Option<Time>, window| time.is_some_and(|time| now <= time + window);
        self.log_lost_at = log_lost.then_some(now).or(self.log_lost_at);
        self.pulse_lost_at = pulse_lost.then_some(now).or(self.pulse_lost_at);
        if !within(self.log_lost_at.min(self.pulse_lost_at), FLUSH_WINDOW) {
            return;
        }
        (self.log_lost_at, self.pulse_lost_at) = (None, None);
        let repeated = within(self.both_lost_at.replace(now), EVICTION_WINDOW);

        let request = Request::script(&MEMORY, &[&connection.keys.log]);
        let is_full = parse(
            client
                .send(Class::Background, vec![request])
                .await
                .remove(0),
        );
        // Without `INFO`, only a loss that repeats or a refused write shows that Redis is full.
        let refusal = locked(connection.refusal.lock()).clone();
        let refused_at = refusal.and_then(|(cause, at)| cause.contains("OOM").then_some(at));
        if !is_full.unwrap_or(repeated || within(refused_at, FLUSH_WINDOW)) {
            connection.versions.forget_all();
            connection.apply(&Invalidation::of_scope(connection.namespace));
            connection.listeners.wake_all();
        }
    }
}

//! This process's equal share of an origin's limits, which it keeps to while Redis is away.

use std::time::Duration;

use crate::base::clock::Time;
use crate::model::origin::Limits;
use crate::redis::{PermitGrant, PermitRequest};

pub(super) struct Share {
    /// How many processes the limits are divided among.
    pub processes: u32,
    /// The rate's next start.
    next_start: Time,
    /// When Redis last failed to answer.
    offline_at: Time,
    /// Until then another process may still be running more than its share, so this one runs no more
    /// than `held_limit`, as it last did.
    held_until: Time,
    held_limit: u32,
}

impl Share {
    pub fn new() -> Self {
        Self {
            processes: 1,
            next_start: Time::MIN,
            offline_at: Time::MIN,
            held_until: Time::MIN,
            held_limit: 0,
        }
    }

    /// For one lease after an outage, others may still use their shares without Redis knowing.
    pub fn still_applies(&self, now: Time, lease: Duration) -> bool {
        now < self.offline_at + lease
    }

    /// Whether earlier starts still count against the rate.
    pub fn is_ahead_of(&self, now: Time) -> bool {
        now < self.next_start
    }

    pub fn note_offline(&mut self, now: Time) {
        self.offline_at = now;
    }

    pub fn note_answer(&mut self, request: PermitRequest, answer: PermitGrant, lease_end: Time) {
        (self.held_until, self.held_limit) =
            if answer.most_elsewhere > self.concurrency(request.limits) {
                (
                    lease_end,
                    request.admitted.max(request.working) + answer.permits,
                )
            } else {
                (Time::MIN, 0)
            };
    }

    /// As much of the request as the share allows now.
    pub fn grant(&mut self, request: PermitRequest, now: Time) -> PermitGrant {
        let mut limit = self.concurrency(request.limits);
        if now < self.held_until {
            limit = limit.min(self.held_limit);
        }
        let (interval, tolerance) = self.spacing(request.limits);
        if self.next_start == Time::MIN && self.processes > 1 {
            // Processes lose Redis together, and must not all start a load at that moment.
            self.next_start = now + tolerance + interval.mul_f64(fastrand::f64());
        }
        let earliest = self.next_start.max(now) - tolerance;
        let starts = match interval.as_nanos() {
            _ if !request.pause.is_zero() || now < earliest => 0,
            0 => u32::MAX,
            interval => (now.since(earliest).as_nanos() / interval + 1) as u32,
        };
        // As in `permits.lua`, with no other process.
        let resumed = request.resuming.min(limit.saturating_sub(request.working));
        let reserved = request.working + request.resuming;
        let lent = request.admitted.min(limit).saturating_sub(reserved);
        let borrowers = request.borrowers.min(starts).min(lent + request.turns);
        let free = limit.saturating_sub(request.admitted.max(reserved + borrowers));
        let permits = (request.wanted - borrowers)
            .min(starts - borrowers)
            .min(free);
        let next = earliest + interval.saturating_mul(permits + borrowers);
        PermitGrant {
            permits,
            borrowers,
            resumed,
            retry_in: (next > now).then(|| next.since(now)),
            ..PermitGrant::default()
        }
    }

    /// Counts the grant's starts against the rate.
    pub fn spend(&mut self, limits: Limits, grant: PermitGrant, now: Time) {
        let starts = grant.permits + grant.borrowers;
        if starts > 0 {
            self.next_start =
                self.next_start.max(now) + self.spacing(limits).0.saturating_mul(starts);
        }
    }

    /// The next outage begins with a random delay again.
    pub fn reset_rate(&mut self) {
        self.next_start = Time::MIN;
    }

    fn concurrency(&self, limits: Limits) -> u32 {
        limits
            .concurrency
            .map_or(u32::MAX, |limit| (limit / self.processes).max(1))
    }

    /// The time between two starts in this process, and how much sooner a burst may come.
    fn spacing(&self, limits: Limits) -> (Duration, Duration) {
        let (interval, burst) = limits.spacing();
        let interval = interval * self.processes;
        (interval, interval * ((burst / self.processes).max(1) - 1))
    }
}

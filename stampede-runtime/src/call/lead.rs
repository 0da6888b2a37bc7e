//! What a flight's leader does before it loads: look in memory again, ask Redis, pass the gate.

use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use super::load::{Load, Stake};
use super::shared::Answer;
use super::{Context, Mode};
use crate::flight::Turn;
use crate::gate::{Gate, Permit};
use crate::instance::Outcome;
use crate::memory::Held;
use crate::remote::Want;
use crate::stats::{Count, Served};

/// How long to leave a refresh to the process that holds its lock, before looking again.
const BUSY_PAUSE: Range<Duration> = Duration::from_millis(20)..Duration::from_secs(1);

pub(super) enum Led {
    /// No load was needed. The waiters have the value too.
    Value(Held, Served),
    Load(Load),
    /// The turn was given up, because the work is being done or has been done elsewhere.
    Declined,
}

impl Context {
    /// Leads for a caller who has no value.
    pub(super) async fn lead(&self, turn: Turn<Outcome>) -> Led {
        let mut permit = None;
        loop {
            let (want, old) = match self.mode {
                Mode::Refresh => (Want::Replace, None),
                // After a failure here, queueing for the lock again would add up every process's rounds.
                _ if turn.seat().progress().failures > 0 => (Want::Barge, self.recall()),
                _ => (Want::Wait, self.recall()),
            };
            let old = match old {
                Some(held) if self.now() < held.life.stale => {
                    return self.hand_out(turn, held, Count::MemoryHit);
                }
                old => old,
            };
            let (lock, old) = match self.ask_redis(&turn, want, None, &mut permit).await {
                Answer::Value(held, tier) => return self.copy_and_hand_out(turn, held, tier),
                Answer::Load(lock, shared_old) => (lock, shared_old.or(old)),
                Answer::Busy => return Led::Declined,
            };
            if let Some(permit) = permit.take().or_else(|| self.try_gate()) {
                return Led::Load(Load::new(
                    permit,
                    Stake {
                        turn,
                        lock,
                        old,
                        refresh: false,
                    },
                ));
            }
            // A lock held in the queue would keep processes with free permits from loading.
            drop(lock);
            permit = Box::pin(self.queue_at_gate(&turn)).await;
            if permit.is_none() {
                return Led::Declined;
            }
        }
    }

    /// Leads the refresh of `old`. This never waits: not for the gate, and not for a lock.
    pub(super) async fn lead_refresh(&self, turn: Turn<Outcome>, old: &Held) -> Led {
        if let Some(held) = self
            .recall()
            .filter(|held| held.life.fresh > old.life.fresh && self.now() < held.life.stale)
        {
            return self.hand_out(turn, held, Count::MemoryHit);
        }
        let Some(permit) = self.try_gate() else {
            return Led::Declined;
        };
        match self
            .ask_redis(&turn, Want::Refresh, Some(old), &mut None)
            .await
        {
            Answer::Value(held, tier) => self.copy_and_hand_out(turn, held, tier),
            Answer::Load(lock, _) => {
                // `old` was read before this turn's stamp was taken, so the stamp cannot speak for it.
                let old = if self.keeps_copies() {
                    self.recall()
                } else {
                    Some(old.clone())
                };
                Led::Load(Load::new(
                    permit,
                    Stake {
                        turn,
                        lock,
                        old,
                        refresh: true,
                    },
                ))
            }
            Answer::Busy => {
                let pause = (old.life.delta / 4).clamp(BUSY_PAUSE.start, BUSY_PAUSE.end);
                self.with_copy(|copy| copy.postpone_attempts(self.now() + pause));
                Led::Declined
            }
        }
    }

    pub(super) fn gate(&self) -> Option<&Gate> {
        let limit = self.policy.max_concurrency?;
        Some(self.instance.family.gate.get_or_init(|| Gate::new(limit)))
    }

    pub(super) async fn enter_gate(&self) -> Permit {
        match self.gate() {
            Some(gate) if !gate.is_entered(&self.entered) => gate.enter().await,
            _ => Permit::default(),
        }
    }

    fn try_gate(&self) -> Option<Permit> {
        match self.gate() {
            Some(gate) if !gate.is_entered(&self.entered) => gate.try_enter(),
            _ => Some(Permit::default()),
        }
    }

    /// `None` if the flight finishes first.
    async fn queue_at_gate(&self, turn: &Turn<Outcome>) -> Option<Permit> {
        let settings = &self.core().settings;
        let mut permit = pin!(self.enter_gate());
        loop {
            tokio::select! {
                permit = &mut permit => return Some(permit),
                () = turn.seat().until(|progress| progress.lenders > 0 || progress.finished) => {
                    return (!turn.seat().progress().finished).then(Permit::default);
                }
                // A second leader would only queue behind this one, and then load beside it.
                () = settings.clock.sleep(settings.patience / 2) => turn.note_progress(self.now()),
            }
        }
    }

    fn copy_and_hand_out(&self, turn: Turn<Outcome>, held: Held, tier: Count) -> Led {
        if self.keeps_copies()
            && let Ok(weight) = self.weigh(&held.value)
        {
            self.copy(&held, weight, turn.seat().stamp(), turn.rank());
        }
        self.hand_out(turn, held, tier)
    }

    fn hand_out(&self, turn: Turn<Outcome>, held: Held, tier: Count) -> Led {
        let now = self.now();
        let served = Served::from(tier, &held.life, now);
        // It is past its stale window only if it stands in for a failing origin.
        let end = if now < held.life.stale {
            held.life.stale
        } else {
            held.life.kept
        };
        let good_for = self.good_for(held.confirmed).min(end);
        turn.finish(|| Outcome::Value {
            value: held.value.clone(),
            good_for,
            served,
        });
        Led::Value(held, served)
    }
}

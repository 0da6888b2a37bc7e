//! The lock on an entry, from its claim through its renewals to its release.
//!
//! A [`Lock`] is also the ticket to store. It may store if nothing has invalidated the entry since
//! the claim and no later load has stored, whether or not its lease still runs.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::commands::millis;
use super::link::Link;
use super::record::{self, Reading};
use super::scripts::{CLAIM, RENEW, SETTLE};
use super::session::Session;
use super::{Ask, Claim, Order, Place, Reach, Settled, Settlement, Stored, Want, names};
use crate::clock::Time;
use crate::digest::Token;
use crate::fence::Change;

/// Dropping it releases the lock, by best effort; its expiry is the guarantee.
pub(crate) struct Lock {
    ticket: Arc<Ticket>,
    keeper: AbortHandle,
    ending: Option<Ending>,
}

struct Ticket {
    link: Arc<Link>,
    place: Place,
    token: Token,
    fence: String,
    /// Its number among the entry's loads.
    number: u64,
    stamp: String,
    claimed: Reading,
    granted: Time,
}

enum Ending {
    Settle(Settlement, Reach),
    Fail,
    Abandon,
}

/// What `claim.lua` replies: verdict, now, record, payload, and three that depend on the verdict.
pub(super) type Reply = (String, u64, Vec<u8>, Vec<u8>, String, u64, String);

pub(super) async fn claim(link: Arc<Link>, session: Arc<Session>, place: Place, ask: Ask) -> Claim {
    let want = match ask.want {
        Want::Wait => "wait",
        Want::Barge => "barge",
        Want::Refresh => "refresh",
        Want::Replace => "replace",
    };
    let token = Token::random();
    let (settings, mut sent) = (&link.settings, Time::MIN);
    let request = async {
        sent = link.now();
        let hold = settings.longest_load();
        let (keys, stamp) = session.keys_and_stamp(&place, hold).await?;
        let [reject, oust] = [ask.reject, ask.oust]
            .map(|token| token.map_or_else(String::new, |token| token.to_string()));
        let lease = millis(settings.lease.min(settings.patience));
        let arguments = (
            names::variant(&place),
            stamp,
            want,
            token.to_string(),
            reject,
            oust,
            lease,
            millis(hold),
        );
        CLAIM
            .run::<Reply>(&session.connection, &keys, arguments)
            .await
    };
    let Ok((verdict, redis, record, payload, word, number, stamp)) =
        session.request(0, request).await
    else {
        return Claim::Unavailable;
    };
    let claimed = Reading { redis, sent };
    let stored = record::parse(&record, payload, claimed).map(|(stored, _)| stored);
    match (&*verdict, stored) {
        ("found", Some(stored)) => Claim::Found(Stored {
            failing: number > 0,
            ..stored
        }),
        ("busy", _) => Claim::Busy {
            holder: Token::parse(&word).unwrap_or(token),
            ended: number,
            lease_left: Duration::from_millis(stamp.parse().unwrap_or(0) + 1),
        },
        ("granted", stored) => {
            let granted = link.now();
            let ticket = Arc::new(Ticket {
                link,
                place,
                token,
                fence: word,
                number,
                stamp,
                claimed,
                granted,
            });
            let keeper = ticket.link.spawn(ticket.clone().keep()).abort_handle();
            Claim::Granted(
                Lock {
                    ticket,
                    keeper,
                    ending: Some(Ending::Abandon),
                },
                stored,
            )
        }
        _ => Claim::Unavailable,
    }
}

impl Lock {
    /// Stores or not, and releases. Cancel safe: once polled, it goes ahead.
    pub async fn settle(mut self, settlement: Settlement, reach: Reach) -> Settled {
        self.ending = None;
        let settling = self
            .ticket
            .link
            .spawn(self.ticket.clone().settle(settlement, reach));
        settling.await.unwrap_or(Settled::Unavailable)
    }

    /// Releases after a failed load, and returns when the lock was claimed.
    pub fn fail(mut self) -> Time {
        self.ending = Some(Ending::Fail);
        self.ticket.claimed.sent
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(ending) = self.ending.take() {
            self.ticket.link.spawn(self.ticket.clone().end(ending));
        }
        self.keeper.abort();
    }
}

impl Ticket {
    /// Renews the lease until `patience` is up or the lock is lost. Releases it if the cache closes.
    async fn keep(self: Arc<Self>) {
        let renewals = async {
            while self.renew().await {}
            std::future::pending().await
        };
        tokio::select! {
            () = renewals => {}
            () = self.link.closing.cancelled() => drop(self.clone().end(Ending::Abandon).await),
        }
    }

    /// Waits for the time to renew, and does. `false` when there is no point in doing so again.
    async fn renew(&self) -> bool {
        let (link, settings) = (&self.link, &self.link.settings);
        tokio::time::sleep(settings.lease / 3).await;
        let left = (self.granted + settings.patience).since(link.now());
        if left.is_zero() {
            return false;
        }
        // The lock may well outlast a lost connection.
        let Some(session) = link.session() else {
            return true;
        };
        let keys = [session
            .names
            .entry(&self.place.function, self.place.address)];
        let arguments = (
            names::variant(&self.place),
            self.token.to_string(),
            millis(left.min(settings.lease)),
        );
        session
            .request(0, RENEW.run(&session.connection, &keys, arguments))
            .await
            .unwrap_or(true)
    }

    async fn settle(self: Arc<Self>, settlement: Settlement, reach: Reach) -> Settled {
        let replaces = !matches!(
            (&settlement, reach),
            (Settlement::Skip, _) | (_, Reach::Waiters)
        );
        let settled = self.clone().end(Ending::Settle(settlement, reach)).await;
        if replaces {
            if let Settled::Unavailable = settled {
                let function = Some(self.place.function.clone());
                let order = Order {
                    change: Change::Invalidate,
                    scope: self.place.address,
                    function,
                };
                self.link.clone().owe(order);
            }
            // Our own copy goes like everyone's, and with it any read of the old value under way.
            self.link.fences.invalidate(self.place.address);
        }
        settled
    }

    async fn end(self: Arc<Self>, ending: Ending) -> Settled {
        let Some(session) = self.link.session() else {
            return Settled::Unavailable;
        };
        let (action, reach) = match &ending {
            Ending::Settle(Settlement::Store { .. }, reach) => ("store", *reach),
            Ending::Settle(Settlement::Skip, _) => ("skip", Reach::Waiters),
            Ending::Settle(Settlement::Discard, reach) => ("discard", *reach),
            Ending::Fail => ("fail", Reach::Waiters),
            Ending::Abandon => ("abandon", Reach::Waiters),
        };
        let reach = match reach {
            Reach::Waiters => "waiters",
            Reach::Copies => "copies",
            Reach::Variants => "variants",
        };
        let (mut times, mut bytes, mut kept): ([u64; 5], &[u8], _) = ([0; 5], &[], Duration::ZERO);
        if let Ending::Settle(Settlement::Store { payload, life }, _) = &ending {
            // Counted from the claim, so that a write that is held up on its way gains no life by it.
            let loaded = self.claimed.redis + life.loaded.since(self.granted).as_millis() as u64;
            let [fresh, stale, longest] = [life.fresh, life.stale, life.kept]
                .map(|end| end.since(life.loaded).as_millis() as u64);
            (times, bytes) = (
                [loaded, fresh, stale, longest, life.delta.as_micros() as u64],
                payload,
            );
            kept = life.kept.since(life.loaded);
        }

        let mut at = Time::MIN;
        let request = async {
            at = self.link.now();
            let (keys, stamp) = session.keys_and_stamp(&self.place, kept).await?;
            let ticket = (
                self.token.to_string(),
                &self.fence,
                self.number,
                &self.stamp,
            );
            let [wake, drop] = [None, Some(Change::Invalidate)]
                .map(|change| session.message(change, self.place.address));
            let news = (&session.names.channel, wake, drop);
            let lease = millis(self.link.settings.lease);
            let arguments = (
                names::variant(&self.place),
                stamp,
                ticket,
                action,
                reach,
                news,
                lease,
                &times,
                bytes,
            );
            SETTLE.run(&session.connection, &keys, arguments).await
        };
        match session.request(bytes.len(), request).await {
            Ok(true) => Settled::Accepted {
                at,
                id: (action == "store").then_some(self.token),
            },
            Ok(false) => Settled::Fenced {
                claimed: self.claimed.sent,
            },
            Err(_) => Settled::Unavailable,
        }
    }
}

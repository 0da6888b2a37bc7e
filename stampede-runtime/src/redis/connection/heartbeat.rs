//! The heartbeat, which reads from the log whatever the messages missed.
//!
//! A heartbeat can fail at any request. So each step acts at once on what it finds, and only the last
//! one tells the copies that they are up to date.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::log::{LogPage, Query};
use super::{Connection, parse};
use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::redis::format::{Message, Position, millis, script};
use crate::redis::transport::{Class, Failure, Node, Request, Script, Subscription};

static HEARTBEAT: Script = script!("log.lua", "heartbeat.lua");

/// The marker and the list of processes are renewed once in this many periods.
const RENEWAL_PERIODS: u32 = 10;

/// A subscription is replaced if this many heartbeats in a row find entries and it delivers none.
const MAX_UNHEARD: u32 = 3;

/// What one heartbeat leaves to the next. Each method's error is the cause.
pub(super) struct Follower<'a> {
    connection: &'a Connection,
    node: Arc<Node>,
    renewed_at: Time,
    /// When the count of processes last rose or was confirmed.
    counted_at: Time,
    unheard: u32,
    /// The last heartbeat found another log than the one before it.
    log_was_replaced: bool,
}

/// How this process has been connected since the last heartbeat.
#[derive(Clone, Copy)]
pub(super) enum Continuity<'s> {
    /// Any message may have been missed, and the server may be another.
    NewConnection,
    /// The connection has held, but messages may have been missed.
    Unsubscribed,
    /// Every message will arrive, whatever has become of the log.
    Subscribed(&'s Subscription),
}

/// What the log's pages showed.
struct Findings {
    latency: Duration,
    has_new_entries: bool,
    log_was_replaced: bool,
}

impl<'s> Continuity<'s> {
    fn is_new(self) -> bool {
        matches!(self, Self::NewConnection)
    }

    fn subscription(self) -> Option<&'s Subscription> {
        match self {
            Self::Subscribed(subscription) => Some(subscription),
            _ => None,
        }
    }
}

impl<'a> Follower<'a> {
    pub fn new(connection: &'a Connection, node: Arc<Node>) -> Self {
        Self {
            connection,
            node,
            renewed_at: Time::MIN,
            counted_at: connection.now(),
            unheard: 0,
            log_was_replaced: false,
        }
    }

    pub fn is_renewal_due(&self, now: Time) -> bool {
        self.renewed_at + self.renewal_period() <= now
    }

    pub fn note_renewal(&mut self, has_renewed: bool, at: Time) {
        if has_renewed {
            self.renewed_at = at;
        }
    }

    /// Brings this process up to date, and queues what the log has lost. Returns how long Redis took to answer.
    pub async fn beat(
        &mut self,
        continuity: Continuity<'_>,
        checkpoint: &mut Checkpoint<'_>,
        renews: bool,
    ) -> Result<Duration, String> {
        let connection = self.connection;
        let (_following, began) = (connection.following.lock().await, connection.now());
        let number = connection.beats_begun.fetch_add(1, SeqCst) + 1;
        if continuity.is_new() {
            // The others may not be back yet.
            (self.renewed_at, self.counted_at) = (Time::MIN, began);
        }
        connection.versions.make_room();
        let messages = async {
            match continuity.subscription() {
                Some(subscription) => Ok(connection.drain(subscription).await),
                None => Ok(true),
            }
        };
        // Connecting is left cheap, since a whole fleet may do it at once.
        let log = self.follow_log(continuity, checkpoint, renews && !continuity.is_new());
        let (has_held, found) = tokio::try_join!(messages, log)?;
        if !has_held && found.log_was_replaced {
            connection.note_gap();
        }
        let was_replaced_before =
            std::mem::replace(&mut self.log_was_replaced, found.log_was_replaced);
        connection.release_held(began, found.log_was_replaced || was_replaced_before);
        connection.heard_at.set(began);
        connection.events.alive(began);
        connection.last_good_beat.store(number, SeqCst);
        connection.notify();

        match continuity.subscription() {
            Some(subscription) if found.has_new_entries => {
                let has_heard = std::mem::take(&mut locked(connection.inbox.lock()).has_heard);
                self.unheard = if has_heard { 0 } else { self.unheard + 1 };
                if self.unheard >= MAX_UNHEARD {
                    subscription.close();
                }
            }
            Some(_) => {}
            None => self.unheard = 0,
        }
        Ok(found.latency)
    }

    async fn follow_log(
        &mut self,
        continuity: Continuity<'_>,
        checkpoint: &mut Checkpoint<'_>,
        renews: bool,
    ) -> Result<Findings, String> {
        let (connection, began) = (self.connection, self.connection.now());
        let is_subscribed = continuity.subscription().is_some();
        let query = locked(connection.log.lock()).query(is_subscribed);
        let presence = renews.then(|| 3 * self.renewal_period());
        let (page, processes, has_due_writes) = self.read_page(query, presence).await?;
        let latency = connection.now().since(began);
        self.count_processes(processes, began);

        let (known, epoch) = (query.after.epoch, page.head.epoch);
        let log_was_replaced = epoch != known;
        if log_was_replaced {
            self.renewed_at = Time::MIN;
            if !is_subscribed {
                connection.note_gap();
            }
            if !continuity.is_new() && known != 0 {
                checkpoint.look_for_flush().await;
            }
        }
        self.note_renewal(renews, began);

        let (was_emptied, mut has_new_entries) =
            (std::mem::take(&mut checkpoint.was_emptied), false);
        if known == 0 {
            locked(connection.log.lock()).start(page, began);
        } else {
            if log_was_replaced {
                // If Redis has the marker and not our log, it may be from a snapshot.
                // A node in doubt may need the entries that are about to be forgotten.
                let kept_data = continuity.is_new() && !was_emptied
                    || connection.client.any_node(Node::is_in_doubt);
                locked(connection.log.lock()).restart(epoch, kept_data);
            }
            has_new_entries = self.read_to_end(is_subscribed, query, page).await?;
        }
        let lost = locked(connection.log.lock()).take_lost();
        let applied = locked(connection.log.lock()).applied();
        connection.resend(lost, &self.node, continuity.is_new());
        connection.applied.send_replace(applied);
        if has_due_writes {
            connection
                .claim_due_writes(&self.node, continuity.is_new())
                .await?;
        }
        Ok(Findings {
            latency,
            has_new_entries,
            log_was_replaced,
        })
    }

    /// Applies this page and those after it. Returns whether they had entries that were new here.
    async fn read_to_end(
        &self,
        is_subscribed: bool,
        mut query: Query,
        mut page: LogPage,
    ) -> Result<bool, String> {
        let (connection, mut has_new_entries) = (self.connection, false);
        loop {
            // A page for the query of another log has no entries.
            if page.head.epoch == query.after.epoch {
                let progress = locked(connection.log.lock()).advance(query, page, connection.now());
                for entry in &progress.new_entries {
                    connection.apply_entry(entry);
                    has_new_entries = true;
                }
                if progress.gap {
                    connection.note_gap();
                }
                if progress.caught_up {
                    return Ok(has_new_entries);
                }
            }
            query = locked(connection.log.lock()).query(is_subscribed);
            (page, ..) = self.read_page(query, None).await?;
            if page.head.epoch != query.after.epoch {
                // It is lost again already. The next heartbeat starts on the new one.
                if !is_subscribed {
                    connection.note_gap();
                }
                return Ok(has_new_entries);
            }
        }
    }

    /// Reads a page, the count of processes, and whether a write may be due. With `presence`, this process counts for that long.
    ///
    /// It is a write, so it fails on a primary that has become a replica.
    async fn read_page(
        &self,
        query: Query,
        presence: Option<Duration>,
    ) -> Result<(LogPage, u32, bool), String> {
        let (connection, keys) = (self.connection, &self.connection.keys);
        let ask = |keys: &[&String], presence: Option<Duration>| {
            let request = Request::script(&HEARTBEAT, keys)
                .arg((query.after.epoch, query.after.number, query.check))
                .arg(presence.map(|life| (connection.sender.to_string(), millis(life))));
            connection.watch_queue(
                &self.node,
                connection.client.ask(Class::Background, request),
            )
        };
        let mut reply = ask(
            &[&keys.log, &keys.writes, &keys.processes][..2 + usize::from(presence.is_some())],
            presence,
        )
        .await;
        if reply.as_ref().is_err_and(Failure::needs_single_keys) {
            reply = ask(&[&keys.log], None).await;
        }
        let (epoch, number, checked, texts, processes, text, redis_now, is_due): HeartbeatReply =
            parse(reply)?;
        connection.follow_control(&text, epoch, redis_now);
        let entry = |text: &[u8]| match Message::parse(text)? {
            Message::Invalidation(entry, position) => Some((entry, position?)),
            Message::Wake(_) => None,
        };
        let page = LogPage {
            head: Position { epoch, number },
            checked: entry(&checked),
            entries: texts
                .iter()
                .flatten()
                .filter_map(|text| entry(text))
                .collect(),
        };
        Ok((page, processes, is_due))
    }

    fn renewal_period(&self) -> Duration {
        self.connection.period() * RENEWAL_PERIODS
    }

    /// A count that falls is believed only after a while, since Redis may just have lost the list.
    fn count_processes(&mut self, count: u32, now: Time) {
        let processes = &self.connection.processes;
        if count >= processes.load(Relaxed) || self.counted_at + 2 * self.renewal_period() <= now {
            processes.store(count.max(1), Relaxed);
            self.counted_at = now;
        }
    }
}

/// The epoch, the head, the checked message, the messages, the count of processes, `control`, the time, a due write.
type HeartbeatReply = (
    u64,
    u64,
    Vec<u8>,
    Vec<Option<Vec<u8>>>,
    u32,
    Vec<u8>,
    u64,
    bool,
);

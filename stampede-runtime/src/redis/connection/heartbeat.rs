//! The heartbeat, which reads from the log whatever the messages missed.
//!
//! A heartbeat can fail at any request. So each step acts at once on what it finds, and only the last
//! one tells the copies that they are up to date.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::timeout;

use super::checkpoints::Checkpoints;
use super::inbox::Inbox;
use super::log::{LogPage, Query};
use super::pulse::{Pulse, PulseReading};
use super::{Connection, Phase, parse};
use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::redis::format::{Message, Position, millis, script};
use crate::redis::transport::{Class, Client, Request, Script, Subscription};

static HEARTBEAT: Script = script!("log.lua", "heartbeat.lua");

const FASTEST_HEARTBEAT: Duration = Duration::from_millis(20);

/// While Redis is slow it is probed this often.
const PROBE: Duration = Duration::from_millis(100);

/// The pulse and the list of processes are renewed once in this many periods.
const RENEWAL_PERIODS: u32 = 10;

/// A process of release 0.1 touches the pulse twice a second, so it may be alive this long after.
const UNLOGGED_SENDER_SLACK: Duration = Duration::from_secs(1);

/// A subscription is replaced if this many heartbeats in a row find entries and it delivers none.
const MAX_UNHEARD: u32 = 3;

/// What one heartbeat leaves to the next. Each method's error is the cause, and ends the session.
pub(super) struct Follower<'a> {
    connection: &'a Connection,
    inbox: Inbox<'a>,
    checkpoints: Checkpoints,
    pulse: Pulse,
    alive_at: Time,
    renewed_at: Time,
    /// When the count of processes last rose or was confirmed.
    counted_at: Time,
    unheard: u32,
}

/// How this process has been connected since the last heartbeat.
#[derive(Clone, Copy)]
pub(super) enum Continuity<'s> {
    /// Any message may have been missed, and the server may be another.
    NewConnection,
    /// The connection has held, but it hears no messages.
    Unsubscribed,
    /// Every message will arrive, whatever has become of the log.
    Subscribed(&'s Subscription),
}

impl Continuity<'_> {
    fn is_new(self) -> bool {
        matches!(self, Self::NewConnection)
    }

    fn is_subscribed(self) -> bool {
        matches!(self, Self::Subscribed(_))
    }
}

impl<'a> Follower<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            inbox: Inbox::new(connection),
            checkpoints: Checkpoints::default(),
            pulse: Pulse::default(),
            alive_at: Time::MIN,
            renewed_at: Time::MIN,
            counted_at: Time::MIN,
            unheard: 0,
        }
    }

    pub fn inbox(&self) -> Inbox<'a> {
        self.inbox.clone()
    }

    /// The pause before the next heartbeat.
    pub fn period(&self) -> Duration {
        match self.connection.phase() {
            Phase::Slow => self.regular_period().min(PROBE),
            _ => self.regular_period(),
        }
    }

    /// Brings this process up to date, and queues what Redis has lost. Returns how long Redis took to
    /// answer.
    pub async fn beat(
        &mut self,
        client: &Client,
        continuity: Continuity<'_>,
    ) -> Result<Duration, String> {
        let (connection, inbox) = (self.connection, self.inbox());
        if continuity.is_new() {
            inbox.note_new_connection();
            self.checkpoints.recover(&inbox, client).await?;
            (self.unheard, self.renewed_at) = (0, Time::MIN);
            // The others may not be back yet.
            self.counted_at = connection.now();
        }
        let began = connection.now();
        connection.versions.forget_all();
        let messages = async {
            match continuity {
                Continuity::Subscribed(subscription) => inbox.drain(subscription).await,
                _ => Ok(()),
            }
        };
        let ((), (latency, found_entries)) =
            tokio::try_join!(messages, self.follow_log(client, continuity))?;
        connection.events.alive(began);
        self.alive_at = began;

        if found_entries && continuity.is_subscribed() {
            self.unheard = if inbox.take_heard() {
                0
            } else {
                self.unheard + 1
            };
        }
        if self.unheard >= MAX_UNHEARD {
            return Err("the subscription delivers nothing".to_owned());
        }
        Ok(latency)
    }

    /// Takes this process off the list. The reply also shows that Redis has every earlier request.
    pub async fn leave(&self, client: &Client) {
        let Connection { keys, sender, .. } = self.connection;
        let request = Request::command("HDEL", &keys.processes).arg(sender.to_string());
        client.send(Class::Call, vec![request]).await;
    }

    /// Returns how long Redis took to answer, and whether the log had entries that were new here.
    async fn follow_log(
        &mut self,
        client: &Client,
        continuity: Continuity<'_>,
    ) -> Result<(Duration, bool), String> {
        let (connection, began) = (self.connection, self.connection.now());
        // Connecting is left cheap, since a whole fleet may do it at once.
        let renews = !continuity.is_new() && self.renewed_at + self.renewal_period() <= began;
        let presence = renews.then(|| 3 * self.renewal_period());
        let query = locked(connection.log.lock()).query(continuity.is_subscribed());
        let each_node = try_join(
            self.checkpoints.advance(&self.inbox, client),
            read_log(connection, client, query, presence),
        );
        let ((), (page, processes)) = watch_queue(connection, each_node).await?;
        let latency = connection.now().since(began);
        self.count_processes(processes, began);
        if renews {
            self.renewed_at = began;
        } else if page.head.epoch != query.after.epoch {
            self.renewed_at = Time::MIN;
        }

        let (known, epoch) = (query.after.epoch, page.head.epoch);
        let log_lost = epoch != known;
        let mut pulse = PulseReading::default();
        if renews || log_lost || !continuity.is_subscribed() {
            pulse = watch_queue(connection, self.pulse.read(connection, client)).await?;
            self.checkpoints.old_release_ran = pulse.unlogged_sender.is_some();
        }
        let missed_unlogged = (pulse.unlogged_sender)
            .is_some_and(|alive| alive + UNLOGGED_SENDER_SLACK >= self.alive_at);
        if !continuity.is_subscribed() && (log_lost || missed_unlogged) {
            connection.events.gap();
        }
        if !continuity.is_new() && (log_lost || pulse.lost) {
            let look = (self.pulse).look_for_flush(connection, client, log_lost, pulse.lost);
            watch_queue(connection, look).await;
        }

        let emptied = std::mem::take(&mut self.checkpoints.log_node_emptied);
        let mut found_entries = false;
        if known == 0 {
            locked(connection.log.lock()).start(page, began);
        } else {
            if log_lost {
                // If Redis has the pulse and not our log, it may be from a snapshot.
                let kept_data = continuity.is_new() && !pulse.lost && !emptied;
                locked(connection.log.lock()).restart(epoch, kept_data);
            }
            found_entries = self.read_to_end(client, continuity, query, page).await?;
        }
        let mut log = locked(connection.log.lock());
        let (lost, applied) = (log.take_lost(), log.applied());
        drop(log);
        self.inbox.resend(lost, continuity.is_new());
        connection.applied.send_replace(applied);
        Ok((latency, found_entries))
    }

    /// Applies this page and those after it. Returns whether they had entries that were new here.
    async fn read_to_end(
        &self,
        client: &Client,
        continuity: Continuity<'_>,
        mut query: Query,
        mut page: LogPage,
    ) -> Result<bool, String> {
        let (connection, mut found_entries) = (self.connection, false);
        loop {
            // A page for the query of another log has no entries.
            if page.head.epoch == query.after.epoch {
                let progress = locked(connection.log.lock()).advance(query, page, connection.now());
                for entry in &progress.new_entries {
                    self.inbox.apply(entry);
                    found_entries = true;
                }
                if progress.gap {
                    connection.events.gap();
                }
                if progress.caught_up {
                    return Ok(found_entries);
                }
            }
            query = locked(connection.log.lock()).query(continuity.is_subscribed());
            (page, _) = watch_queue(connection, read_log(connection, client, query, None)).await?;
            if page.head.epoch != query.after.epoch {
                // It is lost again already. The next heartbeat starts on the new one.
                if !continuity.is_subscribed() {
                    connection.events.gap();
                }
                return Ok(found_entries);
            }
        }
    }

    fn regular_period(&self) -> Duration {
        // Copies are trusted for half of `offline_ttl` at least, and must not lapse between two beats.
        let settings = &self.connection.settings;
        settings
            .heartbeat
            .min(settings.offline_ttl / 4)
            .max(FASTEST_HEARTBEAT)
    }

    fn renewal_period(&self) -> Duration {
        self.regular_period() * RENEWAL_PERIODS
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

/// The epoch, the head, the checked message, the messages, the count of processes, `control`, the time.
type HeartbeatReply = (u64, u64, Vec<u8>, Vec<Option<Vec<u8>>>, u32, Vec<u8>, u64);

/// Reads a page and the count of processes. With `presence`, this process counts for that long.
///
/// It is a write, so it fails on a primary that has become a replica.
async fn read_log(
    connection: &Connection,
    client: &Client,
    query: Query,
    presence: Option<Duration>,
) -> Result<(LogPage, u32), String> {
    let request = Request::script(
        &HEARTBEAT,
        &[&connection.keys.log, &connection.keys.processes],
    )
    .arg((query.after.epoch, query.after.number, query.check))
    .arg(presence.map(|life| (connection.sender.to_string(), millis(life))));
    let reply = client
        .send(Class::Background, vec![request])
        .await
        .remove(0);
    let (epoch, number, checked, texts, processes, text, redis_now): HeartbeatReply = parse(reply)?;
    connection.follow_control(client, &text, epoch, redis_now);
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
    Ok((page, processes))
}

/// Opens the breaker if `request` takes too long. Renewals wait in the same queue as a heartbeat, so
/// behind a longer one leases would lapse. A queue can form ahead of any of a heartbeat's requests.
async fn watch_queue<T>(connection: &Connection, request: impl Future<Output = T>) -> T {
    let settings = &connection.settings;
    let limit = settings.redis_timeout.max(settings.lease / 3);
    let mut request = pin!(request);
    if let Ok(reply) = timeout(limit, &mut request).await {
        return reply;
    }
    connection.slow_down(&format!("requests queue for more than {limit:?}"));
    request.await
}

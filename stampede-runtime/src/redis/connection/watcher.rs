//! The checks of one node, which connect to it, repair it and let calls use it again. On the node that
//! has the log, each check includes a heartbeat.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::checkpoint::Checkpoint;
use super::heartbeat::{Continuity, Follower};
use super::{Backoff, Connection};
use crate::base::clock::Time;
use crate::base::sync::locked;
use crate::redis::transport::{Class, Health, Node, Request, Subscription};

/// While a node is slow it is checked this often.
const PROBE: Duration = Duration::from_millis(100);

/// How soon a subscription is tried again: after one that was denied, and after one that was made.
const RETRY_DENIED: Duration = Duration::from_secs(5);
const RETRY_CUT: Duration = Duration::from_millis(250);

struct Watcher<'a> {
    connection: &'a Connection,
    node: Arc<Node>,
    checkpoint: Checkpoint<'a>,
    follower: Follower<'a>,
    subscription: Option<Subscription>,
    subscribe_at: Time,
}

/// Returns when the node is retired.
pub(super) async fn watch(connection: &Connection, node: Arc<Node>) {
    let mut watcher = Watcher {
        connection,
        checkpoint: Checkpoint::new(connection, node.clone()),
        follower: Follower::new(connection, node.clone()),
        node: node.clone(),
        subscription: None,
        subscribe_at: Time::MIN,
    };
    tokio::select! {
        biased;
        () = node.until(|health| *health == Health::Retired) => {}
        () = watcher.run() => {}
    }
}

impl Watcher<'_> {
    async fn run(&mut self) {
        let (connection, node, mut backoff) =
            (self.connection, self.node.clone(), Backoff::default());
        let is_down = |health: &Health| matches!(health, Health::Down(_));
        loop {
            let was_in_doubt = node.is_in_doubt();
            match self.check().await {
                Ok(latency) => self.settle(latency),
                Err(cause) => node.fail(&cause),
            }
            let pause = match node.health() {
                Health::Slow(_) => connection.period().min(PROBE),
                // The first checkpoint after a repair.
                _ if was_in_doubt && connection.client.is_cluster() => Duration::ZERO,
                _ if self.wants_subscription() => self
                    .subscribe_at
                    .since(connection.now())
                    .min(connection.period()),
                _ => connection.period(),
            };
            if node.is(|health| health.cause().is_some()) {
                connection.note_failed_attempt();
            }
            let news = async {
                tokio::select! {
                    biased;
                    () = node.until(is_down) => {}
                    cause = node.closed() => node.fail(&cause),
                    () = node.hurry.notified() => {}
                }
            };
            drop(with_messages(connection, &node, &self.subscription, timeout(pause, news)).await);
            if node.is(is_down) {
                let pause = timeout(backoff.next(connection.now()), node.hurry.notified());
                drop(with_messages(connection, &node, &self.subscription, pause).await);
            }
        }
    }

    /// Returns how long the node took to answer. The error is the cause.
    async fn check(&mut self) -> Result<Duration, String> {
        let (connection, node) = (self.connection, &self.node.clone());
        if node.reconnect() || !self.has_log() {
            (self.subscription, self.subscribe_at) = (None, Time::MIN);
        }
        let (began, in_doubt) = (connection.now(), node.is_in_doubt());
        let renews = self.follower.is_renewal_due(began);
        let reading = self.checkpoint.read(in_doubt, renews);
        let reading = with_messages(connection, node, &self.subscription, reading).await?;
        if !self.has_log() {
            let latency = reading.latency;
            // A slow node is sent no deletions, so it cannot be repaired.
            if !in_doubt || self.is_prompt(latency) {
                self.checkpoint.repair(reading, in_doubt).await;
            }
            self.follower.note_renewal(renews, began);
            return Ok(latency);
        }

        let repair = self.checkpoint.repair(reading, in_doubt);
        with_messages(connection, node, &self.subscription, repair).await;
        let is_new = self.subscribe().await;
        let continuity = match &self.subscription {
            _ if in_doubt => Continuity::NewConnection,
            Some(subscription) if !is_new => Continuity::Subscribed(subscription),
            _ => Continuity::Unsubscribed,
        };
        let beat = self.follower.beat(continuity, &mut self.checkpoint, renews);
        let latency = with_messages(connection, node, &self.subscription, beat).await?;
        if is_new {
            connection.listeners.wake_all();
        }
        if is_new || in_doubt {
            connection.sharding.forget();
            locked(connection.clock.lock()).take();
        }
        // A proxy that denies pub/sub is taken to shard.
        if self.subscription.is_some() && !connection.client.is_cluster() {
            with_messages(
                connection,
                node,
                &self.subscription,
                connection.probe_sharding(),
            )
            .await;
        } else {
            connection.sharding.forget();
        }
        Ok(latency)
    }

    /// Moves towards `Up` after a check that took `latency`.
    fn settle(&self, latency: Duration) {
        let (connection, node) = (self.connection, &self.node);
        let limit = connection.settings.redis_timeout;
        let changed = node.update(|health| match health {
            Health::Up | Health::Recovering => None,
            _ if !self.is_prompt(latency) => {
                Some(Health::Slow(format!("no answer within {limit:?}")))
            }
            _ if node.is_in_doubt() => None,
            _ => Some(Health::Recovering),
        });
        connection.refresh(changed);
    }

    /// With no margin, a node that answers just at the limit would be used and left in turn.
    fn is_prompt(&self, latency: Duration) -> bool {
        let limit = self.connection.settings.redis_timeout;
        latency <= limit - limit / 8
    }

    fn has_log(&self) -> bool {
        (self.connection.client).owns(&self.node, &self.connection.keys.log)
    }

    fn wants_subscription(&self) -> bool {
        self.has_log()
            && self
                .subscription
                .as_ref()
                .is_none_or(Subscription::is_closed)
    }

    /// Subscribes if that is needed and due, and returns whether it has.
    async fn subscribe(&mut self) -> bool {
        let (connection, channel) = (self.connection, &self.connection.keys.channel);
        self.subscription.take_if(|it| it.is_closed());
        if self.subscription.is_some() || connection.now() < self.subscribe_at {
            return false;
        }
        let subscribe = async {
            let subscription = self.node.subscribe(channel).await?;
            // Peers with our login count on our messages.
            let hello = Request::command("PUBLISH", channel).arg("hello");
            let hello = async { Ok(self.node.ask(Class::Background, hello).await?) };
            tokio::try_join!(subscription.ping(), hello)?;
            Ok::<_, String>(subscription)
        };
        // A proxy may deny pub/sub by hanging up, which is no outage if commands still work.
        let (subscription, denial, pause) = match subscribe.await {
            Ok(subscription) => (Some(subscription), None, RETRY_CUT),
            Err(cause) => (None, Some(cause), RETRY_DENIED),
        };
        *locked(connection.pub_sub_denial.lock()) = denial;
        (self.subscription, self.subscribe_at) = (subscription, connection.now() + pause);
        self.subscription.is_some()
    }
}

/// Applies messages while `work` runs. The end of the subscription brings the next check forward.
async fn with_messages<T>(
    connection: &Connection,
    node: &Node,
    subscription: &Option<Subscription>,
    work: impl Future<Output = T>,
) -> T {
    let hear = async {
        if let Some(subscription) = subscription.as_ref().filter(|it| !it.is_closed()) {
            while let Some(text) = subscription.next().await {
                connection.hear(&text);
            }
            node.hurry.notify_one();
        }
        pending().await
    };
    tokio::select! {
        biased;
        output = work => output,
        never = hear => never,
    }
}

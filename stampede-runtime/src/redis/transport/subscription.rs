//! The messages of one channel, on a connection of their own.

use std::future::{pending, poll_fn};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::StreamExt;
use redis::aio::{PubSub, PubSubSink, PubSubStream};
use redis::{RedisConnectionInfo, RedisResult, Value};

use super::credentials::Renewals;
use super::dial::{Dialer, ServerAddress};
use super::request::Timeouts;
use super::silence::Monitor;
use super::socket::explain;
use crate::base::sync::locked;

/// For one task. Its methods are cancel safe, and each error is the cause.
pub(crate) struct Subscription {
    monitor: Arc<Monitor>,
    sink: PubSubSink,
    messages: Mutex<PubSubStream>,
    renewals: Renewals,
}

impl Subscription {
    pub(super) async fn open(
        dialer: &Dialer,
        address: &ServerAddress,
        timeouts: Timeouts,
        channel: &str,
    ) -> Result<Self, String> {
        let monitor = Monitor::new(address, timeouts);
        let open = async {
            let (stream, login, renewals) = dialer.dial(&monitor).await?;
            let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
            let info = login.iter().fold(silent, |info, it| it.added_to(info));
            let subscribe = async {
                let mut connection = PubSub::new(&info, stream).await.map_err(explain)?;
                connection.subscribe(channel).await.map_err(explain)?;
                Ok::<_, String>((connection.split(), renewals))
            };
            monitor.step(subscribe).await
        };
        let ((sink, messages), renewals) =
            open.await.map_err(|cause: String| monitor.close(cause))?;
        Ok(Self {
            monitor,
            sink,
            messages: Mutex::new(messages),
            renewals,
        })
    }

    /// The next payload, or `None` once it is to be replaced. A subscribed connection accepts no `AUTH`,
    /// so that is also when the credentials are renewed.
    pub async fn next(&self) -> Option<Vec<u8>> {
        let mut renewals = self.renewals.clone();
        let message = tokio::select! {
            biased;
            message = poll_fn(|task| self.poll_message(task)) => message,
            Some(_) = renewals.next() => None,
            _ = self.monitor.closed.wait() => None,
        };
        if message.is_none() {
            self.close();
        }
        message
    }

    /// The next payload, if it has arrived.
    pub async fn try_next(&self) -> Option<Vec<u8>> {
        let look = poll_fn(|task| match self.poll_message(task) {
            Poll::Pending => Poll::Ready(None),
            ready => ready,
        });
        tokio::task::coop::unconstrained(look).await
    }

    /// Resolves after every earlier message is available. If it fails, the subscription is closed.
    pub async fn ping(&self) -> Result<(), String> {
        let (mut sink, _owed) = (self.sink.clone(), self.monitor.expect_reply(0));
        let result = tokio::select! {
            biased;
            reply = sink.ping() => (reply as RedisResult<Value>).and_then(Value::extract_error).map_err(explain),
            cause = self.monitor.watch() => Err(cause),
            // Messages count as progress, and go on arriving if only the way to Redis is cut.
            Err(cause) = self.monitor.step(pending::<Result<(), String>>()) => Err(cause),
        };
        result.map(drop).map_err(|cause| self.monitor.close(cause))
    }

    pub fn close(&self) {
        self.monitor.close("the subscription was cut");
    }

    pub fn is_closed(&self) -> bool {
        self.monitor.closed.initialized()
    }

    fn poll_message(&self, task: &mut std::task::Context<'_>) -> Poll<Option<Vec<u8>>> {
        let message = locked(self.messages.lock()).poll_next_unpin(task);
        message.map(|message| Some(message?.get_payload_bytes().to_vec()))
    }
}

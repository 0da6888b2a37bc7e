//! Requests that were sent together, and their replies as they come in.
//!
//! The sender waits once for all of them. It also decodes the replies and frees the requests, so
//! little memory is allocated on one thread and freed on another.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use bytes::Bytes;
use tokio::sync::SetOnce;

use super::request::{Class, Failure, Reply, Request};
use super::resp::{self, RawReply};
use crate::base::clock::DriverInstant as Instant;
use crate::base::sync::locked;

pub(super) const CLOSED: &str = "the connection was closed";

pub(super) struct Pipeline {
    requests: Vec<Request>,
    class: Class,
    created: Instant,
    progress: Mutex<PipelineProgress>,
    /// For requests that do not time out: why a call would have.
    pub silence: SetOnce<String>,
}

struct PipelineProgress {
    replies: Vec<RawReply>,
    missing: usize,
    sender: Option<Waker>,
}

/// A request that has no reply yet. It is kept, since it may have to be sent again.
pub(super) struct InFlight {
    pipeline: Arc<Pipeline>,
    index: usize,
    completed: bool,
    pub redirections: u32,
    /// Whether it follows an `ASK` redirection.
    pub asking: bool,
    /// A script is sent as its source, and not its hash.
    pub with_source: bool,
    /// When it was last put on a socket.
    pub enqueued: Instant,
}

impl Pipeline {
    pub fn new(class: Class, requests: Vec<Request>) -> Arc<Self> {
        let progress = PipelineProgress {
            replies: vec![Ok(Bytes::new()); requests.len()],
            missing: requests.len(),
            sender: None,
        };
        Arc::new(Self {
            requests,
            class,
            created: Instant::now(),
            progress: Mutex::new(progress),
            silence: SetOnce::new(),
        })
    }

    /// Call it once, and give each to a socket.
    pub fn start(self: &Arc<Self>) -> impl Iterator<Item = InFlight> {
        (0..self.requests.len()).map(|index| InFlight {
            pipeline: self.clone(),
            index,
            completed: false,
            redirections: 0,
            asking: false,
            with_source: false,
            enqueued: self.created,
        })
    }

    pub async fn replies(self: Arc<Self>) -> Vec<Reply> {
        let decode = |reply: RawReply| resp::decode(&reply?);
        self.raw_replies().await.into_iter().map(decode).collect()
    }

    pub async fn raw_replies(self: Arc<Self>) -> Vec<RawReply> {
        let replies = poll_fn(|cx| {
            let mut progress = locked(self.progress.lock());
            if progress.missing == 0 {
                return Poll::Ready(std::mem::take(&mut progress.replies));
            }
            progress.sender = Some(cx.waker().clone());
            Poll::Pending
        });
        replies.await
    }
}

impl InFlight {
    pub fn request(&self) -> &Request {
        &self.pipeline.requests[self.index]
    }

    pub fn class(&self) -> Class {
        self.pipeline.class
    }

    pub fn created(&self) -> Instant {
        self.pipeline.created
    }

    /// It has had no answer in time. A call gives up, though the request may still be carried out.
    pub fn time_out(&mut self, cause: &str) {
        match self.class() {
            Class::Background => drop(self.pipeline.silence.set(cause.to_owned())),
            Class::Call | Class::Bulk => self.complete(Err(Failure::Timeout(cause.to_owned()))),
        }
    }

    /// Only the first reply counts.
    pub fn complete(&mut self, reply: RawReply) {
        if std::mem::replace(&mut self.completed, true) {
            return;
        }
        let mut progress = locked(self.pipeline.progress.lock());
        progress.replies[self.index] = reply;
        progress.missing -= 1;
        if progress.missing == 0
            && let Some(sender) = progress.sender.take()
        {
            drop(progress);
            sender.wake();
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if !self.completed {
            self.complete(Err(Failure::Disconnected(CLOSED.to_owned())));
        }
    }
}

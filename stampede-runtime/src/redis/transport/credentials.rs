//! The user and password of a connection, and their renewal before they expire.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use redis::RedisConnectionInfo;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::request::Request;
use crate::base::driver;

/// The least time between two calls of the source, and the most after repeated failures or rejections.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(8);
const SOURCE_TIMEOUT: Duration = Duration::from_secs(30);

/// A login for Redis, as the source given to [`credentials`](crate::CacheBuilder::credentials)
/// returns it. Its `Debug` form leaves the password out.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    user: Option<String>,
    password: String,
    expiry: Option<SystemTime>,
}

impl Credentials {
    /// A password or a token, for this user or else for Redis's default user.
    pub fn new(user: Option<&str>, password: impl Into<String>) -> Self {
        Self {
            user: user.map(str::to_owned),
            password: password.into(),
            expiry: None,
        }
    }

    /// Says when the password stops working. Without this it is kept until Redis refuses it.
    pub fn expires_at(mut self, time: SystemTime) -> Self {
        self.expiry = Some(time);
        self
    }

    /// As [`expires_at`](Self::expires_at), counted from now.
    pub fn expires_in(mut self, time: Duration) -> Self {
        self.expiry = SystemTime::now().checked_add(time);
        self
    }

    fn time_left(&self) -> Duration {
        let left = |expiry: SystemTime| expiry.duration_since(SystemTime::now());
        self.expiry
            .map_or(Duration::MAX, |expiry| left(expiry).unwrap_or_default())
    }

    pub(super) fn added_to(&self, info: RedisConnectionInfo) -> RedisConnectionInfo {
        let info = self
            .user
            .iter()
            .fold(info, RedisConnectionInfo::set_username);
        info.set_password(&self.password)
    }

    pub(super) fn request(&self) -> Request {
        Request::keyless("AUTH").arg(&self.user).arg(&self.password)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .field("expiry", &self.expiry)
            .finish_non_exhaustive()
    }
}

pub(crate) type CredentialSource =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>;

/// `None` until the source has answered.
type Latest = Option<Result<Credentials, String>>;

pub(super) enum Login {
    Fixed(Option<Credentials>),
    Renewed {
        source: CredentialSource,
        /// Set on first use, which starts the task that asks the source.
        latest: OnceLock<watch::Receiver<Latest>>,
        rejected: Arc<Notify>,
    },
}

impl Login {
    pub fn renewed(source: CredentialSource) -> Self {
        Self::Renewed {
            source,
            latest: OnceLock::new(),
            rejected: Arc::default(),
        }
    }

    /// Those for a new connection, if it needs any.
    pub async fn current(&self) -> Result<Option<Credentials>, String> {
        if let Self::Fixed(credentials) = self {
            return Ok(credentials.clone());
        }
        let mut latest = self.latest().expect("the login is not fixed");
        let latest = latest.wait_for(Option::is_some).await;
        let latest = latest.map_err(|error| error.to_string())?.clone();
        latest.transpose()
    }

    /// The credentials that replace the present ones.
    pub fn renewals(&self) -> Renewals {
        let mut latest = self.latest();
        latest.iter_mut().for_each(watch::Receiver::mark_unchanged);
        Renewals(latest)
    }

    /// Has the source asked again soon.
    pub fn rejected(&self) {
        if let Self::Renewed { rejected, .. } = self {
            rejected.notify_one();
        }
    }

    fn latest(&self) -> Option<watch::Receiver<Latest>> {
        let Self::Renewed {
            source,
            latest,
            rejected,
        } = self
        else {
            return None;
        };
        let start = || {
            let (sender, receiver) = watch::channel(None);
            let (source, rejected) = (source.clone(), rejected.clone());
            driver::spawn(async move {
                tokio::select! {
                    () = sender.closed() => {}
                    () = renew(source, &sender, &rejected) => {}
                }
            });
            receiver
        };
        Some(latest.get_or_init(start).clone())
    }
}

#[derive(Clone)]
pub(super) struct Renewals(Option<watch::Receiver<Latest>>);

impl Renewals {
    /// `None` if there will be no more.
    pub async fn next(&mut self) -> Option<Credentials> {
        let latest = self.0.as_mut()?;
        loop {
            latest.changed().await.ok()?;
            if let Some(Ok(credentials)) = &*latest.borrow_and_update() {
                return Some(credentials.clone());
            }
        }
    }
}

/// A server that does not know `AUTH` quotes its arguments, and so the password, in its error.
pub(super) fn without_arguments(error: &str) -> &str {
    error.split(", with args").next().unwrap_or_default()
}

/// Asks the source again when two thirds of the time left have passed, or after a rejection.
async fn renew(source: CredentialSource, latest: &watch::Sender<Latest>, rejected: &Notify) {
    let (mut pause, mut rejection_pause) = (MIN_PAUSE, MIN_PAUSE);
    loop {
        let source = source.clone();
        // In a task of its own, since it is the user's code and may panic.
        let answer = tokio::spawn(async move { timeout(SOURCE_TIMEOUT, source()).await });
        let answer = match answer.await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(format!("no answer within {SOURCE_TIMEOUT:?}")),
            Err(_) => Err("the source panicked".to_owned()),
        };
        match answer {
            Ok(credentials) => {
                let renew_in = credentials.time_left() / 3 * 2;
                let due = sleep(renew_in);
                latest.send_replace(Some(Ok(credentials)));
                sleep(renew_in.clamp(MIN_PAUSE, rejection_pause)).await;
                rejection_pause = tokio::select! {
                    () = due => MIN_PAUSE,
                    () = rejected.notified() => MAX_PAUSE.min(2 * rejection_pause),
                };
                pause = MIN_PAUSE;
            }
            Err(error) => {
                if pause == MIN_PAUSE {
                    tracing::warn!(target: "stampede", %error, "the source of credentials failed");
                }
                let usable =
                    matches!(&*latest.borrow(), Some(Ok(old)) if !old.time_left().is_zero());
                if !usable {
                    latest.send_replace(Some(Err(error)));
                }
                sleep(pause).await;
                pause = MAX_PAUSE.min(2 * pause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_source_whose_credentials_are_always_refused_is_asked_less_and_less_often() {
        static CALLS: AtomicU32 = AtomicU32::new(0);
        static REJECTED: Notify = Notify::const_new();
        let source: CredentialSource = Arc::new(|| {
            CALLS.fetch_add(1, SeqCst);
            REJECTED.notify_one();
            Box::pin(async { Ok(Credentials::new(None, "revoked")) })
        });
        let (latest, _receiver) = watch::channel(None);
        let _ = timeout(Duration::from_secs(20), renew(source, &latest, &REJECTED)).await;
        // At 0, 0.5, 1.5, 3.5, 7.5 and 15.5 s.
        assert_eq!(CALLS.load(SeqCst), 6);
    }

    #[test]
    fn the_password_is_cut_from_the_error_of_a_server_without_auth() {
        assert_eq!(
            without_arguments("ERR unknown command 'AUTH', with args beginning with: 'hunter2'"),
            "ERR unknown command 'AUTH'"
        );
    }
}

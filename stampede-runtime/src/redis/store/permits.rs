//! An origin's permits across the fleet: our side of `lua/permits.lua`.

use std::time::Duration;

use super::parse;
use crate::base::digest::Digest;
use crate::redis::format::script;
use crate::redis::transport::{Class, Request, Script};
use crate::redis::{PermitGrant, PermitRequest, Redis};

static PERMITS: Script = script!("permits.lua");

impl Redis {
    /// Reports what this process holds, which renews it, and asks for more. `None` if Redis does not answer.
    pub async fn request_permits(
        &self,
        origin: Digest,
        request: PermitRequest,
    ) -> Option<PermitGrant> {
        self.connection.is_usable().then_some(())?;
        let script = self.permits_script(origin, &self.connection.sender.to_string(), request);
        let reply = self
            .connection
            .request(Class::Call, vec![script])
            .await
            .pop()?;
        let (permits, borrowers, resumed, retry_in, paused_for, most_elsewhere, unpublished) =
            parse(reply)?;
        if unpublished {
            self.locks.publish_wake(origin);
        }
        Some(PermitGrant {
            permits,
            borrowers,
            resumed,
            retry_in: (retry_in > 0).then(|| Duration::from_micros(retry_in)),
            paused_for: Duration::from_micros(paused_for),
            most_elsewhere,
        })
    }

    /// Pauses the origin in every process. The request is sent before this returns.
    pub fn pause(&self, origin: Digest, pause: Duration) {
        if self
            .connection
            .reaches(&self.connection.keys.origin(origin))
        {
            let request = PermitRequest {
                pause,
                ..PermitRequest::default()
            };
            self.connection
                .post(vec![self.permits_script(origin, "", request)]);
        }
    }

    fn permits_script(&self, origin: Digest, process: &str, request: PermitRequest) -> Request {
        let micros = |duration: Duration| duration.as_nanos().div_ceil(1000) as u64;
        let (interval, burst) = request.limits.spacing();
        Request::script(&PERMITS, &[self.connection.keys.origin(origin)])
            .arg((
                process,
                micros(request.pause),
                micros(self.connection.settings.lease),
            ))
            .arg((
                request.admitted,
                request.working,
                request.wanted,
                request.waiting,
                request.borrowers,
                request.resuming,
            ))
            .arg((
                request.limits.concurrency.unwrap_or(0),
                micros(interval),
                burst,
            ))
            .arg(self.locks.wake_message(origin))
            .arg(request.turns)
    }
}

//! What a process writes for operators. Nobody waits for it, and a failure is left: the `stampede`
//! program asks again for what it lacks.

use redis::FromRedisValue;

use super::Connection;
use crate::model::control::CatalogueEntry;
use crate::redis::format::{Keys, script};
use crate::redis::transport::{Class, Reply, Request, Script};
use crate::redis::{Heartbeat, Redis, Upload};

static CATALOGUE: Script = script!("catalogue.lua");
static REPORT: Script = script!("report.lua");

/// Each week has a catalogue of its own, so that functions which are no longer used drop out.
pub(in crate::redis) const WEEK_MS: u64 = 7 * 24 * 3600 * 1000;
const WEEKS_KEPT: u64 = 4;

/// Lua can unpack only so many arguments.
const ENTRIES_PER_SCRIPT: usize = 1000;

impl Connection {
    /// Passes on what a heartbeat has read, and sends the answers.
    pub(super) fn follow_control(&self, control: &[u8], epoch: u64, redis_now: u64) {
        let heartbeat = Heartbeat {
            control,
            epoch,
            redis_now,
            week: redis_now / WEEK_MS,
        };
        for upload in self.events.heartbeat(&heartbeat) {
            self.upload(upload);
        }
    }

    fn upload(&self, upload: Upload) {
        let requests = match upload {
            Upload::Report(text) => {
                let key = format!("{}:report:{}", self.keys.log, self.sender);
                vec![Request::script(&REPORT, &[key]).arg(text)]
            }
            Upload::Catalogue(week, entries) => {
                let request = |entries: &[String]| {
                    let script = Request::script(&CATALOGUE, &[catalogue_key(&self.keys, week)]);
                    (entries.iter()).fold(script.arg(WEEKS_KEPT * WEEK_MS), |script, entry| {
                        script.arg((entry, ""))
                    })
                };
                entries.chunks(ENTRIES_PER_SCRIPT).map(request).collect()
            }
        };
        self.post(requests);
    }
}

impl Redis {
    /// The name that operators know this machine by.
    pub fn host(&self) -> std::ffi::OsString {
        hostname::get().unwrap_or_default()
    }

    /// `false` if there is no connection to send it on.
    pub fn upload(&self, upload: Upload) -> bool {
        let is_reached = self.connection.reaches(&self.connection.keys.log);
        is_reached.then(|| self.connection.upload(upload)).is_some()
    }

    /// As much of the catalogue as Redis gives in time.
    pub async fn catalogue(&self, week: u64) -> Vec<CatalogueEntry> {
        let requests = catalogue_requests(&self.connection.keys, week);
        catalogue_entries(self.connection.client.send(Class::Call, requests).await)
    }
}

fn catalogue_key(keys: &Keys, week: u64) -> String {
    format!("{}:functions:{week}", keys.log)
}

pub(in crate::redis) fn catalogue_requests(keys: &Keys, week: u64) -> Vec<Request> {
    let weeks = week.saturating_sub(WEEKS_KEPT)..=week;
    weeks
        .map(|week| Request::command("HKEYS", &catalogue_key(keys, week)))
        .collect()
}

pub(in crate::redis) fn catalogue_entries(replies: Vec<Reply>) -> Vec<CatalogueEntry> {
    let weeks = replies
        .into_iter()
        .filter_map(|reply| Vec::<Vec<u8>>::from_redis_value(reply.ok()?).ok());
    weeks
        .flatten()
        .filter_map(|text| CatalogueEntry::parse(&text))
        .collect()
}

//! This process's part of the catalogue of functions, by which an operator can name a key.
//!
//! It is sent when a load shows more of a key's type, when Redis has lost its data, on request, and weekly.

use std::sync::Mutex;

use crate::base::sync::locked;
use crate::engine::function::Instance;
use crate::model::control::CatalogueEntry;
use crate::redis::{Heartbeat, Redis, Upload};

#[derive(Default)]
pub(crate) struct Catalogue(Mutex<CatalogueState>);

#[derive(Default)]
struct CatalogueState {
    /// Redis has been sent the first `sent` of them.
    entries: Vec<String>,
    sent: usize,
    /// As of the last heartbeat.
    week: u64,
    epoch: u64,
    request: Option<u64>,
}

impl CatalogueState {
    fn unsent(&mut self) -> Option<Upload> {
        let entries = self.entries[self.sent..].to_vec();
        self.sent = self.entries.len();
        (!entries.is_empty()).then_some(Upload::Catalogue(self.week, entries))
    }
}

impl Catalogue {
    pub fn week(&self) -> u64 {
        locked(self.0.lock()).week
    }

    /// Takes in the arguments of a key that memory could not answer.
    pub fn note_key(&self, instance: &Instance, arguments: &[u8]) {
        let Some(outline) = locked(instance.outliner.lock()).novel(arguments) else {
            return;
        };
        let entry = CatalogueEntry::text(&instance.function.name, &outline, instance.arguments);
        locked(self.0.lock()).entries.push(entry);
    }

    /// Called before a load, so that an operator can name whatever is stored. Processes that only
    /// read leave it to the loader, which keeps a cold start cheap.
    pub fn send(&self, redis: &Redis) {
        let upload = locked(self.0.lock()).unsent();
        if upload.is_some_and(|upload| !redis.upload(upload)) {
            // It is sent whole once there is a connection.
            locked(self.0.lock()).epoch = u64::MAX;
        }
    }

    /// All of it, if Redis may lack it or there is a new `request` for it.
    pub fn on_heartbeat(&self, heartbeat: &Heartbeat<'_>, request: Option<u64>) -> Option<Upload> {
        let mut state = locked(self.0.lock());
        let is_lost =
            state.epoch != 0 && (state.epoch, state.week) != (heartbeat.epoch, heartbeat.week);
        let is_asked = request.is_some() && request != state.request;
        (state.epoch, state.week, state.request) = (heartbeat.epoch, heartbeat.week, request);
        (is_lost || is_asked).then(|| {
            state.sent = 0;
            state.unsent()
        })?
    }
}

//! Asking the sentinels where the primary is.
//!
//! All are asked, and the one with the newest configuration is believed: the first to answer may
//! not have heard of a failover yet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use redis::from_redis_value;

use super::dial::{Dialer, ServerAddress};
use super::request::{Class, Failure, Request, Timeouts};
use super::socket::Socket;
use crate::base::sync::locked;

pub(super) struct Sentinels {
    sentinels: Vec<Sentinel>,
    master_name: String,
}

struct Sentinel {
    address: ServerAddress,
    dialer: Arc<Dialer>,
    socket: Mutex<Option<Arc<Socket>>>,
}

impl Sentinels {
    pub fn new(master_name: &str) -> Self {
        Self {
            sentinels: Vec::new(),
            master_name: master_name.to_owned(),
        }
    }

    pub fn add(&mut self, address: ServerAddress, dialer: Arc<Dialer>) {
        self.sentinels.push(Sentinel {
            address,
            dialer,
            socket: Mutex::default(),
        });
    }

    pub async fn primary(&self, class: Class, timeouts: Timeouts) -> Result<ServerAddress, String> {
        let ask = |sentinel| Sentinel::ask(sentinel, &self.master_name, class, timeouts);
        let answers = join_all(self.sentinels.iter().map(ask)).await;
        // Failing an answer, a sentinel's refusal says more than another's silence.
        let best = answers.into_iter().max_by_key(|answer| match answer {
            Ok((epoch, _)) => (Some(*epoch), true),
            Err(failure) => (None, matches!(failure, Failure::Refused(_))),
        });
        match best.expect("there is at least one sentinel") {
            Ok((_, primary)) => Ok(primary),
            Err(failure) => Err(format!("asking the sentinels: {failure}")),
        }
    }
}

impl Sentinel {
    /// The epoch of its configuration, and the primary.
    async fn ask(
        &self,
        master_name: &str,
        class: Class,
        timeouts: Timeouts,
    ) -> Result<(u64, ServerAddress), Failure> {
        let socket = {
            let mut socket = locked(self.socket.lock());
            socket.take_if(|socket| socket.is_dead());
            let open = || Socket::open(&self.dialer, &self.address, timeouts);
            socket.get_or_insert_with(open).clone()
        };
        let ask = |what| socket.ask(class, Request::keyless("SENTINEL").arg((what, master_name)));
        let (master, primary) = tokio::try_join!(ask("MASTER"), ask("GET-MASTER-ADDR-BY-NAME"))?;
        let unexpected = |_| Failure::Refused(format!("{}: unexpected reply", self.address));
        let master: HashMap<String, String> = from_redis_value(master).map_err(unexpected)?;
        let (host, port) = from_redis_value(primary).map_err(unexpected)?;
        let epoch = master.get("config-epoch").and_then(|it| it.parse().ok());
        Ok((epoch.unwrap_or(0), ServerAddress::Tcp(host, port)))
    }
}

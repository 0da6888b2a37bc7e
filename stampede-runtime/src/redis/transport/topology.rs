//! Finding the servers that hold the keys.

use std::sync::Arc;

use super::cluster::{Seeds, SlotMap};
use super::dial::{Dialer, ServerAddress};
use super::request::{Class, Timeouts};
use super::sentinel::Sentinels;

pub(crate) struct Topology {
    pub(super) dialer: Arc<Dialer>,
    pub(super) discovery: Discovery,
}

pub(super) enum Discovery {
    Fixed(ServerAddress),
    Cluster(Seeds),
    Sentinel(Sentinels),
}

impl Topology {
    pub fn is_cluster(&self) -> bool {
        matches!(self.discovery, Discovery::Cluster(_))
    }

    /// Whether a primary may go on answering after it has been replaced.
    pub fn needs_polling(&self) -> bool {
        matches!(self.discovery, Discovery::Sentinel(_))
    }

    /// The error is the cause.
    pub(super) async fn discover(&self, timeouts: Timeouts) -> Result<SlotMap, String> {
        Ok(SlotMap::single(match &self.discovery {
            Discovery::Fixed(address) => address.clone(),
            Discovery::Cluster(seeds) => return seeds.slot_map(&self.dialer, timeouts).await,
            // A silent sentinel is waited for at length only if no other names the primary.
            Discovery::Sentinel(sentinels) => {
                match sentinels.primary(Class::Call, timeouts).await {
                    Ok(primary) => primary,
                    Err(_) => sentinels.primary(Class::Background, timeouts).await?,
                }
            }
        }))
    }

    pub(super) fn remember(&self, map: &SlotMap) {
        if let Discovery::Cluster(seeds) = &self.discovery {
            seeds.remember(map);
        }
    }
}

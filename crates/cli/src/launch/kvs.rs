//! The key-value store, as in PMI, of what ranks publish: their addresses, and the names of services.

use std::collections::HashMap;

use ferry_boot::checkpoint::ADDRESS_KEY;
use ferry_boot::protocol::Reply;
use serde::{Deserialize, Serialize};

use crate::node::{Block, RankId, Values};

/// Who published, in which of its runs, and under what name.
pub type KvsKey = (RankId, u32, String);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyValueStore {
    values: HashMap<KvsKey, Vec<u8>>,
    waiters: HashMap<KvsKey, Vec<RankId>>,
    ports: HashMap<String, String>,
}

impl KeyValueStore {
    /// Returns the ranks that were waiting for the value.
    pub fn publish(&mut self, key: KvsKey, value: Vec<u8>) -> Vec<RankId> {
        let waiters = self.waiters.remove(&key).unwrap_or_default();
        self.values.insert(key, value);
        waiters
    }

    /// If there is no value yet, the asker waits for it.
    pub fn lookup(&mut self, key: KvsKey, asker: RankId) -> Option<Vec<u8>> {
        let value = self.values.get(&key).cloned();
        if value.is_none() {
            self.waiters.entry(key).or_default().push(asker);
        }
        value
    }

    pub fn values_of(&self, block: &Block) -> Values {
        let Block { job, run, key, .. } = block;
        let value = |rank| Some((rank, self.values.get(&(RankId { job: *job, rank }, *run, key.clone()))?.clone()));
        block.ranks().filter_map(value).collect()
    }

    pub fn has_addresses(&self) -> bool {
        self.values.keys().any(|(.., key)| key == ADDRESS_KEY)
    }

    /// The ranks are about to close their networks, and will publish anew.
    pub fn forget_addresses(&mut self) {
        self.values.retain(|(.., key), _| key != ADDRESS_KEY);
    }

    pub fn publish_name(&mut self, service: String, port: String) -> Reply {
        if self.ports.contains_key(&service) {
            return Reply::Refused(format!("the service {service:?} is already published"));
        }
        self.ports.insert(service, port);
        Reply::Done
    }

    pub fn lookup_name(&self, service: &str) -> Reply {
        self.ports.get(service).map_or_else(|| unknown(service), |port| Reply::Value(port.clone().into()))
    }

    pub fn unpublish_name(&mut self, service: &str) -> Reply {
        self.ports.remove(service).map_or_else(|| unknown(service), |_| Reply::Done)
    }
}

fn unknown(service: &str) -> Reply {
    Reply::Refused(format!("no job of this mpirun has published the service {service:?}"))
}

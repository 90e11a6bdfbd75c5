//! Moving a cluster slot, one step at a time.

use crate::cluster::{Cluster, node_id};
use crate::server::Redis;
use crate::wait::wait_until;

/// A slot on its way to another primary. The source answers ASK for keys that it lacks.
#[derive(Debug)]
#[must_use = "the slot stays half moved until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: &'a Redis,
    to: &'a Redis,
}

impl<'a> Migration<'a> {
    pub(crate) fn begin(cluster: &'a Cluster, slot: u16, to: &'a Redis) -> Self {
        let from = cluster.slot_owner(slot);
        assert_ne!(from.port(), to.port(), "that node already owns slot {slot}");
        let migration = Self { cluster, slot, from, to };
        migration.set_slot(to, "IMPORTING", from);
        migration.set_slot(from, "MIGRATING", to);
        migration
    }

    /// Moves every key of the slot, and returns how many it found.
    pub fn move_keys(&self) -> usize {
        std::iter::repeat_with(|| self.move_some_keys(100)).take_while(|&moved| moved > 0).sum()
    }

    /// Moves up to `limit` keys of the slot, and returns how many it found.
    pub fn move_some_keys(&self, limit: usize) -> usize {
        let (slot, limit) = (self.slot.to_string(), limit.to_string());
        let keys: Vec<Vec<u8>> = self.from.command(&["CLUSTER", "GETKEYSINSLOT", &slot, &limit]);
        if !keys.is_empty() {
            redis::cmd("MIGRATE")
                .arg(&["127.0.0.1", &self.to.port().to_string(), "", "0", "5000", "KEYS"])
                .arg(&keys)
                .exec(&mut self.from.connection())
                .expect("MIGRATE");
        }
        keys.len()
    }

    /// Moves the keys that remain, hands the slot over, and waits until every live node knows.
    pub fn finish(self) {
        self.move_keys();
        // The target first, or the two could send a client back and forth.
        self.set_slot(self.to, "NODE", self.to);
        self.set_slot(self.from, "NODE", self.to);
        wait_until("every node to learn the slot's owner", || {
            self.cluster.all_agree_on_owner(self.slot, self.to)
        });
    }

    fn set_slot(&self, on: &Redis, state: &str, peer: &Redis) {
        on.command::<()>(&["CLUSTER", "SETSLOT", &self.slot.to_string(), state, &node_id(peer)]);
    }
}

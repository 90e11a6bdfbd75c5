//! One lock's worth of callers: finding, reclaiming and evicting them.

use hashbrown::HashTable;

use super::entry::{Entry, Fingerprint};

#[derive(Default)]
pub(super) struct Shard {
    entries: HashTable<Entry>,
    /// A sweep before this time would find nobody idle.
    next_idle: u64,
}

fn hash(entry: &Entry) -> u64 {
    entry.fingerprint().hash
}

impl Shard {
    #[inline]
    pub(super) fn find(&mut self, print: Fingerprint) -> Option<&mut Entry> {
        self.entries.find_mut(print.hash, |entry| entry.fingerprint() == print)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.next_idle = self.next_idle.min(entry.until());
        self.entries.insert_unique(hash(&entry), entry, hash);
    }

    /// Drops idle callers, returns spare memory, and says how many went.
    pub(super) fn sweep(&mut self, now: u64) -> usize {
        if now < self.next_idle {
            return 0;
        }
        let before = self.entries.len();
        self.next_idle = u64::MAX;
        self.entries.retain(|entry| {
            let until = entry.until();
            if until > now {
                self.next_idle = self.next_idle.min(until);
            }
            until > now
        });
        if self.entries.len() <= self.entries.capacity() / 4 {
            self.entries.shrink_to_fit(hash);
        }
        before - self.entries.len()
    }

    /// Drops the callers with the smallest share spent, and says how many went. It takes a
    /// sixteenth of the shard, so that the cost of looking is spread over many newcomers.
    pub(super) fn evict(&mut self, now: u64) -> usize {
        let before = self.entries.len();
        let mut callers_by_share = [0; 256];
        for entry in &self.entries {
            callers_by_share[usize::from(entry.share(now))] += 1;
        }
        // Everyone under `cut` goes, and `ties` of those exactly at it.
        let (mut cut, mut ties) = (0, before.div_ceil(16));
        while ties > callers_by_share[cut] {
            ties -= callers_by_share[cut];
            cut += 1;
        }
        self.entries.retain(|entry| {
            let share = usize::from(entry.share(now));
            let tied = share == cut && ties > 0;
            ties -= usize::from(tied);
            share >= cut && !tied
        });
        before - self.entries.len()
    }
}

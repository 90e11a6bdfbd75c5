//! The memory store: a sharded table with one entry for each caller.

mod decide;
mod entry;
mod options;
mod shard;

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, Once, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use siphasher::sip128::SipHasher13;

pub use self::options::MemoryOptions;
use self::{
    entry::{Buckets, Entry, Fingerprint},
    shard::Shard,
};
use super::{Clock, Line};
use crate::{Key, telemetry};

pub(super) const DEFAULT_MAX_KEYS: usize = 4_000_000;

/// Small enough that growing or sweeping a full shard takes well under a millisecond.
const KEYS_PER_SHARD: usize = 4_096;
const MAX_SHARDS: usize = 16_384;

pub(super) struct Memory {
    shards: Box<[Padded<Mutex<Shard>>]>,
    /// Keyed at random, since clients choose what is hashed.
    hasher: SipHasher13,
    max_keys: usize,
    len: Padded<AtomicUsize>,
    said_full: Once,
}

/// Keeps a value that threads write off the cache lines of its neighbours.
#[derive(Default)]
#[repr(align(64))]
struct Padded<T>(T);

impl Memory {
    pub(super) fn start(max_keys: usize, clock: Clock) -> Arc<Self> {
        let random = RandomState::new();
        let shards = (max_keys / KEYS_PER_SHARD).clamp(1, MAX_SHARDS);
        let memory = Arc::new(Self {
            shards: (0..shards).map(|_| Padded::default()).collect(),
            hasher: SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)),
            max_keys,
            len: Padded::default(),
            said_full: Once::new(),
        });
        let weak = Arc::downgrade(&memory);
        thread::Builder::new()
            .name("rl-actix-sweep".into())
            .spawn(move || sweep_until_dropped(&weak, &clock))
            .expect("rl-actix: cannot start the thread that reclaims idle callers");
        memory
    }

    pub(super) fn len(&self) -> usize {
        self.len.0.load(Relaxed)
    }

    /// Decides the lines that await `key`, atomically.
    #[inline]
    pub(super) fn decide(&self, key: &Key, lines: &mut [Line], now: u64) {
        let hash = self.hasher.hash(key.as_bytes());
        let print = Fingerprint { hash: hash.h1, check: hash.h2 as u16 };
        let mut shard = self.shard((hash.h2 >> 32) as u32).lock();
        match shard.find(print) {
            Some(entry) => entry.update(|buckets| decide::decide(buckets, key, lines, now)),
            None => {
                let mut buckets = Buckets::new();
                decide::decide(&mut buckets, key, lines, now);
                if let Some(entry) = Entry::new(print, buckets) {
                    self.admit(&mut shard, entry, now);
                }
            }
        }
    }

    /// The largest shard gets twice the callers of the smallest, on purpose. A table doubles when
    /// it grows, so equal shards would all be half empty at once; these never are, and the bytes
    /// per caller stay level at any size.
    #[inline]
    fn shard(&self, random: u32) -> &Mutex<Shard> {
        let bend = ((u64::from(random) * u64::from(!random)) >> 32) / 3;
        let index = ((u64::from(random) + bend) * self.shards.len() as u64) >> 32;
        &self.shards[index as usize].0
    }

    fn admit(&self, shard: &mut Shard, entry: Entry, now: u64) {
        if self.len() >= self.max_keys {
            self.len.0.fetch_sub(shard.evict(now), Relaxed);
            self.said_full.call_once(|| {
                tracing::warn!(
                    target: "rl_actix",
                    "the memory store holds its max_keys of {} callers, and now forgets those that have spent least; raise `max_keys` if they are real",
                    self.max_keys
                );
            });
        }
        shard.insert(entry);
        self.len.0.fetch_add(1, Relaxed);
    }
}

/// Runs on a thread of its own and holds one shard at a time, so no request pays for it.
fn sweep_until_dropped(memory: &Weak<Memory>, clock: &Clock) {
    const PAUSE: Duration = Duration::from_millis(250);
    while let Some(memory) = memory.upgrade() {
        let (started, now) = (Instant::now(), clock.now());
        for shard in &memory.shards {
            let mut shard = shard.0.lock();
            memory.len.0.fetch_sub(shard.sweep(now), Relaxed);
        }
        telemetry::callers_held(memory.len());
        drop(memory);
        // However many callers there are, this takes at most a twentieth of one core.
        thread::sleep(PAUSE.max(started.elapsed() * 20));
    }
}

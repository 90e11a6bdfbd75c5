//! The memory store: callers' buckets in tables, each under a lock of its own.

mod options;
mod shard;
mod signpost;
mod table;

use std::{
    slice,
    sync::{
        Arc, Once, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub use self::options::MemoryOptions;
use self::{shard::Shard, signpost::Signpost, table::Table};
use super::{Clock, Line, decide::decide, spread::Spread};
use crate::{Key, telemetry};

pub(super) const DEFAULT_MAX_KEYS: usize = 4_000_000;

/// Few enough that growing or sweeping a full shard is brief, and enough that the shards' own
/// state stays in the processor's cache.
const KEYS_PER_SHARD: usize = 65_536;
const MAX_SHARDS: usize = 4_096;

pub(super) struct Memory {
    shards: Box<[Padded<Mutex<Shard>>]>,
    /// One for each shard, away from the locks, which every spend writes.
    signposts: Box<[Signpost]>,
    spread: Spread,
    /// A test clock may be set back.
    clock_is_steady: bool,
    max_keys: usize,
    len: Padded<AtomicUsize>,
    said_full: Once,
}

/// Where a caller's buckets are kept.
#[derive(Clone, Copy, Default)]
pub(crate) struct Home {
    print: u64,
    shard: usize,
}

/// Keeps a value that threads write off the cache lines of its neighbours.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

impl Memory {
    pub(super) fn start(max_keys: usize, clock: Clock) -> Arc<Self> {
        let shards = (max_keys / KEYS_PER_SHARD).clamp(1, MAX_SHARDS);
        let memory = Arc::new(Self {
            shards: (0..shards).map(|_| Padded::default()).collect(),
            signposts: (0..shards).map(|_| Signpost::default()).collect(),
            spread: Spread::new(),
            clock_is_steady: matches!(clock, Clock::System { .. }),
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

    /// Also starts to fetch the caller's buckets into the processor's cache.
    #[inline(always)]
    pub(super) fn home_of(&self, key: &Key) -> Home {
        let (print, lot) = self.spread.of(key);
        let print = Table::fingerprint(print);
        let shard = ((u64::from(lot) * self.signposts.len() as u64) >> 32) as usize;
        self.signposts[shard].fetch(print);
        Home { print, shard }
    }

    /// Decides the lines that await `key`, atomically.
    pub(super) fn decide(&self, key: &Key, lines: &mut [Line], now: u64) {
        self.decide_at(self.home_of(key), key, lines, now);
    }

    /// As [`decide`](Self::decide), given the key's home.
    pub(super) fn decide_at(&self, home: Home, key: &Key, lines: &mut [Line], now: u64) {
        let (print, shard) = (home.print, &mut *self.shards[home.shard].0.lock());
        let (callers, buckets) = (shard.callers(), shard.table.buckets());
        // Another thread may have read the clock after this one, and taken the lock before it.
        let now = if self.clock_is_steady { shard.not_before_latest(now) } else { now };
        match lines {
            // The same call, which the compiler can then strip of its loops.
            [only] => decide(&mut shard.open(print), key, slice::from_mut(only), now),
            _ => decide_several(shard, print, key, lines, now),
        }
        if shard.table.buckets() > buckets {
            self.note_growth(home, shard, callers, now);
        }
    }

    /// Enforces `max_keys` and moves the signpost. `callers` is what the shard held before it grew.
    #[cold]
    fn note_growth(&self, home: Home, shard: &mut Shard, callers: usize, now: u64) {
        if shard.callers() > callers && self.len.0.fetch_add(1, Relaxed) >= self.max_keys {
            self.make_room(shard, home.print, now);
        }
        self.signposts[home.shard].point_at(&mut shard.table);
    }

    #[cold]
    fn make_room(&self, shard: &mut Shard, newcomer: u64, now: u64) {
        self.len.0.fetch_sub(shard.evict(newcomer, now), Relaxed);
        self.said_full.call_once(|| {
            tracing::warn!(
                target: "rl_actix",
                "the memory store holds its max_keys of {} callers, and now forgets those that have spent least; raise `max_keys` if they are real",
                self.max_keys
            );
        });
    }
}

#[inline(never)]
fn decide_several(shard: &mut Shard, print: u64, key: &Key, lines: &mut [Line], now: u64) {
    decide(&mut shard.open(print), key, lines, now);
}

/// Runs on a thread of its own and holds one shard at a time, so no request pays for it.
fn sweep_until_dropped(memory: &Weak<Memory>, clock: &Clock) {
    const PAUSE: Duration = Duration::from_millis(250);
    while let Some(memory) = memory.upgrade() {
        let (started, now) = (Instant::now(), clock.now());
        for (shard, signpost) in memory.shards.iter().zip(&memory.signposts) {
            let mut shard = shard.0.lock();
            memory.len.0.fetch_sub(shard.sweep(now), Relaxed);
            signpost.point_at(&mut shard.table);
        }
        telemetry::callers_held(memory.len());
        drop(memory);
        // However many callers there are, this takes at most a twentieth of one core.
        thread::sleep(PAUSE.max(started.elapsed() * 20));
    }
}

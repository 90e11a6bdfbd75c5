//! A tally in as few bytes as hold any tally, since the memory store keeps millions.

use super::{Queue, Tally, tally::MAX_USED};

/// All but the tally's queue, with a byte to spare for its owner.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PackedTally {
    /// `at`, then the epoch in the low byte.
    at: u64,
    /// `until`, then the spare byte.
    until: u64,
    /// From the low end: `used` in 40 bits, then `extra`. With older slots `extra` is a count too,
    /// and after its 40 bits comes how long before `at` the oldest was.
    counts: u128,
}

impl PackedTally {
    pub(crate) const EXPIRED: Self = Self { at: 0, until: 0, counts: 0 };

    #[inline]
    pub(crate) fn new(tally: &Tally, spare: u8) -> (Self, Queue) {
        let lag = if tally.older.is_empty() { 0 } else { tally.at - tally.oldest };
        let packed = Self {
            at: (tally.at << 8) + u64::from(tally.epoch),
            until: (tally.until << 8) + u64::from(spare),
            counts: u128::from(tally.used)
                + (u128::from(tally.extra) << 40)
                + (u128::from(lag) << 80),
        };
        (packed, tally.older)
    }

    #[inline]
    pub(crate) fn unpack(self, older: Queue) -> Tally {
        let (at, extra) = (self.at >> 8, (self.counts >> 40) as u64);
        let (extra, oldest) = match older.is_empty() {
            true => (extra, 0),
            false => (extra & MAX_USED, at - (self.counts >> 80) as u64),
        };
        let (used, epoch) = (self.counts as u64 & MAX_USED, self.at as u8);
        Tally { used, at, until: self.until(), extra, oldest, older, epoch }
    }

    #[inline]
    pub(crate) fn until(self) -> u64 {
        self.until >> 8
    }

    pub(crate) fn spare(self) -> u8 {
        self.until as u8
    }
}

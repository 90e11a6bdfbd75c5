//! The strict sliding window.
//!
//! Spends gather in slots on a fixed grid, each a sixtieth of the window wide, and a slot expires
//! one window after its latest spend. So there are at most 61, and no token returns early. The
//! newest slot is the tally's `at`, with the tokens that `older` does not account for.

use super::{Limiter, Tally};

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    latest: u64,
    tokens: u64,
}

#[inline]
fn same_slot(limiter: &Limiter, a: u64, b: u64) -> bool {
    let width = limiter.span.div_ceil(60);
    a / width == b / width
}

#[inline]
pub(super) fn advance(tally: &mut Tally, limiter: &Limiter, now: u64) {
    while tally.extra > 0 && tally.oldest + limiter.span <= now {
        take(tally, 0, u64::MAX);
    }
}

/// `cost` is already in `used`.
#[inline]
pub(super) fn charge(tally: &mut Tally, limiter: &Limiter, cost: u64, now: u64) {
    // A clock that has stepped back adds to the newest slot.
    let now = now.max(tally.at);
    let newest = tally.used - cost - tally.extra;
    if newest > 0 && !same_slot(limiter, now, tally.at) {
        if tally.extra == 0 {
            tally.oldest = tally.at;
        }
        tally.older.push_back(Slot { latest: tally.at, tokens: newest });
        tally.extra += newest;
    }
    tally.at = now;
    tally.until = now + limiter.span;
}

pub(super) fn refund(tally: &mut Tally, limiter: &Limiter, spent_at: u64, amount: u64) {
    if same_slot(limiter, spent_at, tally.at) {
        tally.used -= amount.min(tally.used - tally.extra);
    } else if let Some(index) =
        tally.older.iter().rposition(|slot| same_slot(limiter, spent_at, slot.latest))
    {
        take(tally, index, amount);
    }
}

#[inline]
pub(super) fn regained_at(tally: &Tally, limiter: &Limiter, tokens: u64) -> u64 {
    let latest = if tokens > tally.extra {
        tally.at
    } else if tokens == 1 {
        tally.oldest
    } else {
        let mut regained = 0;
        let last = tally.older.iter().find(|slot| {
            regained += slot.tokens;
            regained >= tokens
        });
        last.map_or(tally.at, |slot| slot.latest)
    };
    latest + limiter.span
}

/// Takes up to `most` tokens out of an older slot, and drops the slot if that empties it.
fn take(tally: &mut Tally, index: usize, most: u64) {
    let slot = &mut tally.older[index];
    let tokens = most.min(slot.tokens);
    slot.tokens -= tokens;
    tally.used -= tokens;
    tally.extra -= tokens;
    if slot.tokens == 0 {
        tally.older.remove(index);
        tally.oldest = tally.older.front().map_or(0, |slot| slot.latest);
    }
}

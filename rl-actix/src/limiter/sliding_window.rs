//! The strict sliding window.
//!
//! Spends gather in slots on a fixed grid, each a sixtieth of the window wide, and a slot expires
//! one window after its latest spend. So there are at most 61, and no token returns early. The
//! newest slot is the tally's `at`, with the tokens that `older` does not account for.

use super::{Limiter, Slot, Slots, Tally};

#[inline]
fn slot_start(limiter: &Limiter, time: u64) -> u64 {
    time - time % limiter.span.div_ceil(60)
}

#[inline]
pub(super) fn advance(tally: &mut Tally, slots: &mut Slots, limiter: &Limiter, now: u64) {
    while !tally.older.is_empty() && tally.oldest + limiter.span <= now {
        take(tally, slots, |_| true, u64::MAX);
    }
}

/// `cost` is already in `used`.
#[inline(always)]
pub(super) fn charge(tally: &mut Tally, slots: &mut Slots, limiter: &Limiter, cost: u64, now: u64) {
    let newest = tally.used - cost - tally.extra;
    if newest > 0 && tally.at < slot_start(limiter, now) {
        add_older(tally, slots, Slot { latest: tally.at, tokens: newest });
    }
    // A clock that has stepped back adds to the newest slot.
    tally.at = tally.at.max(now);
    tally.until = tally.at + limiter.span;
}

pub(super) fn add_older(tally: &mut Tally, slots: &mut Slots, slot: Slot) {
    if tally.older.is_empty() {
        tally.oldest = slot.latest;
    }
    slots.push(&mut tally.older, slot);
    tally.extra += slot.tokens;
}

pub(super) fn refund(
    tally: &mut Tally,
    slots: &mut Slots,
    limiter: &Limiter,
    spent_at: u64,
    amount: u64,
) {
    let took_it = |latest| slot_start(limiter, latest) == slot_start(limiter, spent_at);
    if took_it(tally.at) {
        tally.used -= amount.min(tally.used - tally.extra);
    } else {
        take(tally, slots, |slot| took_it(slot.latest), amount);
    }
}

#[inline(always)]
pub(super) fn regained_at(tally: &Tally, slots: &mut Slots, limiter: &Limiter, tokens: u64) -> u64 {
    let latest = if tokens > tally.extra {
        tally.at
    } else if tokens == 1 {
        tally.oldest
    } else {
        let mut regained = 0;
        let last = slots.oldest_first(tally.older).find(|slot| {
            regained += slot.tokens;
            regained >= tokens
        });
        last.map_or(tally.at, |slot| slot.latest)
    };
    latest + limiter.span
}

/// Takes up to `most` tokens out of an older slot.
fn take(tally: &mut Tally, slots: &mut Slots, pick: impl Fn(&Slot) -> bool, most: u64) {
    let tokens = slots.take(&mut tally.older, pick, most);
    tally.used -= tokens;
    tally.extra -= tokens;
    tally.oldest = slots.oldest_first(tally.older).next().map_or(0, |slot| slot.latest);
}

//! Decides one key's lines against its buckets, for every backend. `redis/lua/decide.lua` makes the
//! same changes to a value in Redis.

use super::{Action, Line, Status, spend::mark_unreached};
use crate::{
    Key,
    limiter::{Slots, Tally},
};

/// One caller's buckets.
pub(super) trait Buckets {
    /// Runs `step` on the tally of the line's limiter, or on a new one.
    fn update(&mut self, line: &mut Line, step: impl FnOnce(&mut Line, &mut Tally, &mut Slots));
}

#[inline(always)]
pub(super) fn decide(buckets: &mut impl Buckets, key: &Key, lines: &mut [Line], now: u64) {
    // Flood alone is decided as any other line is.
    let flood = lines.len() > 1 && lines[0].is_flood() && lines[0].awaits(key);
    let (flood, rest) = lines.split_at_mut(flood.into());
    if flood.is_empty() || decide_together(buckets, key, flood, now) {
        decide_together(buckets, key, rest, now);
    } else {
        mark_unreached(rest);
    }
}

/// Notes the line's wait, and says whether the spend may go ahead for all it cares.
#[inline(always)]
fn check(line: &mut Line, tally: &mut Tally, slots: &mut Slots, now: u64) -> bool {
    tally.advance(slots, &line.limiter, now);
    line.reading.wait = match line.action {
        Action::Spend | Action::Peek => tally.wait_for(slots, &line.limiter, line.need, now),
        _ => 0,
    };
    line.reading.wait == 0 || line.limiter.shadow
}

#[inline(always)]
fn carry_out(line: &mut Line, fits: bool, tally: &mut Tally, slots: &mut Slots, now: u64) {
    if line.action != Action::Spend {
        amend(line, tally, slots, now);
    } else if fits && line.reading.wait == 0 {
        line.receipt = tally.charge(slots, &line.limiter, line.amount, now);
    }
    line.reading = tally.read(slots, &line.limiter, line.reading.wait, now);
    line.status = Status::Decided;
}

/// The actions that need no room.
#[cold]
fn amend(line: &Line, tally: &mut Tally, slots: &mut Slots, now: u64) {
    match line.action {
        Action::Spend | Action::Peek => {}
        Action::Force => _ = tally.charge(slots, &line.limiter, line.amount, now),
        Action::Refund => tally.refund(slots, &line.limiter, line.receipt, line.amount),
        Action::Reset => tally.reset(slots),
    }
}

/// Charges every spend or none, and says which. A shadow line is charged as it would be if it
/// alone were enforced too.
#[inline(always)]
fn decide_together(buckets: &mut impl Buckets, key: &Key, lines: &mut [Line], now: u64) -> bool {
    let mut fits = true;
    let start = lines.iter().position(|line| line.awaits(key)).unwrap_or(lines.len());
    let [first, rest @ ..] = &mut lines[start..] else { return true };
    // The first line is checked last, so that one visit to its bucket does for both passes.
    for line in rest.iter_mut().filter(|line| line.awaits(key)) {
        buckets.update(
            line,
            #[inline(always)]
            |line, tally, slots| fits &= check(line, tally, slots, now),
        );
    }
    buckets.update(
        first,
        #[inline(always)]
        |line, tally, slots| {
            fits &= check(line, tally, slots, now);
            carry_out(line, fits, tally, slots, now);
        },
    );
    for line in rest.iter_mut().filter(|line| line.awaits(key)) {
        buckets.update(
            line,
            #[inline(always)]
            |line, tally, slots| carry_out(line, fits, tally, slots, now),
        );
    }
    fits
}

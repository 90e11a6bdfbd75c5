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

/// Whether the lines checked so far have room.
struct Fit {
    enforced: bool,
    all: bool,
}

impl Fit {
    #[inline(always)]
    fn check(&mut self, line: &mut Line, tally: &mut Tally, slots: &mut Slots, now: u64) {
        tally.advance(slots, &line.limiter, now);
        line.reading.wait = match line.action {
            Action::Spend | Action::Peek => tally.wait_for(slots, &line.limiter, line.need, now),
            _ => 0,
        };
        if line.reading.wait > 0 {
            self.all = false;
            self.enforced &= line.limiter.shadow;
        }
    }

    #[inline(always)]
    fn carry_out(&self, line: &mut Line, tally: &mut Tally, slots: &mut Slots, now: u64) {
        let limiter = &line.limiter;
        match line.action {
            Action::Spend | Action::Force => {
                if line.action == Action::Force || self.all || (self.enforced && !limiter.shadow) {
                    let receipt = tally.charge(slots, limiter, line.amount, now);
                    if line.action == Action::Spend {
                        line.receipt = receipt;
                    }
                }
            }
            Action::Peek => {}
            Action::Refund => tally.refund(slots, limiter, line.receipt, line.amount),
            Action::Reset => tally.reset(slots),
        }
        line.reading = tally.read(slots, limiter, line.reading.wait, now);
        line.status = Status::Decided;
    }
}

/// Charges every spend or none, and says which. Shadow lines are charged only if they would all
/// have been, had they been enforced.
#[inline(always)]
fn decide_together(buckets: &mut impl Buckets, key: &Key, lines: &mut [Line], now: u64) -> bool {
    let mut fit = Fit { enforced: true, all: true };
    let start = lines.iter().position(|line| line.awaits(key)).unwrap_or(lines.len());
    let [first, rest @ ..] = &mut lines[start..] else { return true };
    // The first line is checked last, so that one visit to its bucket does for both passes.
    for line in rest.iter_mut().filter(|line| line.awaits(key)) {
        buckets.update(line, #[inline(always)] |line, tally, slots| fit.check(line, tally, slots, now));
    }
    buckets.update(first, #[inline(always)] |line, tally, slots| {
        fit.check(line, tally, slots, now);
        fit.carry_out(line, tally, slots, now);
    });
    for line in rest.iter_mut().filter(|line| line.awaits(key)) {
        buckets.update(line, #[inline(always)] |line, tally, slots| fit.carry_out(line, tally, slots, now));
    }
    fit.enforced
}

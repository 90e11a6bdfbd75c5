//! Decides one key's lines against its buckets, for every backend. `redis/lua/decide.lua` makes the
//! same changes to a value in Redis.

use super::{Action, Line, Status, spend::mark_unreached};
use crate::{
    Key, Limiter,
    limiter::{Slots, Tally},
};

/// One caller's buckets.
pub(super) trait Buckets {
    /// Runs `step` on the limiter's tally, or on a new one.
    fn update(&mut self, limiter: &Limiter, step: impl FnOnce(&mut Tally, &mut Slots));
}

#[inline]
pub(super) fn decide(buckets: &mut impl Buckets, key: &Key, lines: &mut [Line], now: u64) {
    let flood = lines[0].is_flood() && lines[0].awaits(key);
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
    #[inline]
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
}

/// Charges every spend or none, and says which. Shadow lines are charged only if they would all
/// have been, had they been enforced.
#[inline]
fn decide_together(buckets: &mut impl Buckets, key: &Key, lines: &mut [Line], now: u64) -> bool {
    let mut fit = Fit { enforced: true, all: true };
    // The first line is checked last, so that one visit to its bucket does for both passes.
    for line in lines.iter_mut().filter(|line| line.awaits(key)).skip(1) {
        buckets.update(&{ line.limiter }, |tally, slots| fit.check(line, tally, slots, now));
    }
    for (index, line) in lines.iter_mut().filter(|line| line.awaits(key)).enumerate() {
        let limiter = &{ line.limiter };
        buckets.update(limiter, |tally, slots| {
            if index == 0 {
                fit.check(line, tally, slots, now);
            }
            match line.action {
                Action::Spend if fit.all || (fit.enforced && !limiter.shadow) => {
                    line.receipt = tally.charge(slots, limiter, line.amount, now);
                }
                Action::Spend | Action::Peek => {}
                Action::Refund => tally.refund(slots, limiter, line.receipt, line.amount),
                Action::Force => drop(tally.charge(slots, limiter, line.amount, now)),
                Action::Reset => tally.reset(slots),
            }
            line.reading = tally.read(slots, limiter, line.reading.wait, now);
            line.status = Status::Decided;
        });
    }
    fit.enforced
}

//! Decides one key's lines against its buckets. `redis/lua/decide.lua` does the same in Redis.

use super::entry::{Bucket, Buckets};
use crate::{
    Key, Limiter,
    limiter::Tally,
    store::{Action, Line, Status, spend::mark_unreached},
};

#[inline]
pub(super) fn decide(buckets: &mut Buckets, key: &Key, lines: &mut [Line], now: u64) {
    let flood = lines[0].is_flood() && lines[0].awaits(key);
    let (flood, rest) = lines.split_at_mut(flood.into());
    if flood.is_empty() || decide_together(buckets, key, flood, now) {
        decide_together(buckets, key, rest, now);
    } else {
        mark_unreached(rest);
    }
    if buckets.iter().any(|bucket| bucket.tally.until() <= now) {
        buckets.retain(|bucket| bucket.tally.until() > now);
    }
}

/// Charges every spend or none, and says which. Shadow lines are charged only if they would all
/// have been, had they been enforced.
#[inline]
fn decide_together(buckets: &mut Buckets, key: &Key, lines: &mut [Line], now: u64) -> bool {
    let (mut enforced_fit, mut all_fit) = (true, true);
    for line in lines.iter_mut().filter(|line| line.awaits(key)) {
        let tally = &mut open(buckets, &line.limiter).tally;
        tally.advance(&line.limiter, now);
        line.reading.wait = match line.action {
            Action::Spend | Action::Peek => tally.wait_for(&line.limiter, line.need, now),
            _ => 0,
        };
        if line.reading.wait > 0 {
            all_fit = false;
            enforced_fit &= line.limiter.shadow;
        }
    }
    for line in lines.iter_mut().filter(|line| line.awaits(key)) {
        let limiter = &line.limiter;
        let Bucket { tally, share, .. } = open(buckets, limiter);
        match line.action {
            Action::Spend if all_fit || (enforced_fit && !limiter.shadow) => {
                line.receipt = tally.charge(limiter, line.amount, now);
            }
            Action::Spend | Action::Peek => {}
            Action::Refund => tally.refund(limiter, line.receipt, line.amount),
            Action::Force => drop(tally.charge(limiter, line.amount, now)),
            Action::Reset => tally.reset(),
        }
        *share = (tally.used() * 255).div_ceil(limiter.limit.max(1)).min(255) as u8;
        line.reading = tally.read(limiter, line.reading.wait, now);
        line.status = Status::Decided;
    }
    enforced_fit
}

#[inline]
fn open<'a>(buckets: &'a mut Buckets, limiter: &Limiter) -> &'a mut Bucket {
    let index = buckets.iter().position(|bucket| bucket.id == limiter.id).unwrap_or_else(|| {
        buckets.reserve_exact(1);
        buckets.push(Bucket { id: limiter.id, share: 0, tally: Tally::default() });
        buckets.len() - 1
    });
    &mut buckets[index]
}

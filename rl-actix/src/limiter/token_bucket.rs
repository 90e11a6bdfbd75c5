//! The token bucket, kept as a debt so that a new capacity keeps usage.
//!
//! The debt is `used - extra / per` tokens. Carrying that remainder makes the refill exact.

use super::{
    Limiter, Receipt, Tally,
    bounds::{DAY, MILLISECOND},
};

/// Waits stop at a century, which keeps every time exact as a Lua number.
const LONGEST: u64 = 36_525 * DAY;

/// `(a * b + c) / d`, stopped at [`LONGEST`], and the remainder.
fn scale(a: u64, b: u64, c: u64, d: u64) -> (u64, u64) {
    let total = u128::from(a) * u128::from(b) + u128::from(c);
    let whole = total / u128::from(d);
    let remainder = total - whole * u128::from(d);
    (whole.min(LONGEST.into()) as u64, remainder as u64)
}

pub(super) fn advance(tally: &mut Tally, limiter: &Limiter, now: u64) {
    if now > tally.at {
        let (tokens, part) = scale(now - tally.at, limiter.refill, tally.extra, limiter.span);
        tally.at = now;
        pay(tally, tokens, part);
    }
}

/// The cost is already in `used`.
pub(super) fn charge(tally: &mut Tally, limiter: &Limiter, now: u64) {
    tally.at = tally.at.max(now);
    let life = regained_at(tally, limiter, tally.used) - tally.at;
    tally.until = tally.until.max(tally.at + life.next_multiple_of(MILLISECOND));
}

/// Everything refilled since the spend counts as that spend's tokens coming back. The bucket may
/// have been full in between, and no less cautious rule is safe without a history.
pub(super) fn refund(tally: &mut Tally, limiter: &Limiter, receipt: Receipt, amount: u64) {
    let elapsed = tally.at.saturating_sub(receipt.at);
    let (returned, part) = scale(elapsed, limiter.refill, 0, limiter.span);
    if returned >= receipt.cost {
        return;
    }
    let owed = receipt.cost - returned;
    if amount < owed {
        pay(tally, amount, tally.extra);
    } else if let Some(rest) = tally.extra.checked_sub(part) {
        pay(tally, owed, rest);
    } else {
        pay(tally, owed - 1, tally.extra + limiter.span - part);
    }
}

/// `tokens` is at least 1.
pub(super) fn regained_at(tally: &Tally, limiter: &Limiter, tokens: u64) -> u64 {
    let first = limiter.span - tally.extra;
    tally.at + scale(tokens - 1, limiter.span, first + limiter.refill - 1, limiter.refill).0
}

/// A full bucket makes no progress towards another token.
fn pay(tally: &mut Tally, tokens: u64, part: u64) {
    tally.used = tally.used.saturating_sub(tokens);
    tally.extra = if tally.used == 0 { 0 } else { part };
}

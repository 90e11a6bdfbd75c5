//! What decides when a caller's periods start, in the form that a store remembers.

use super::{Limiter, Terms, Zone, calendar};

/// An anchor, and the [id](Zone::id) of a zone or else zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BillingDay {
    pub(crate) anchor: Option<i64>,
    pub(crate) zone: u32,
}

impl BillingDay {
    #[inline]
    pub(crate) fn of(limiter: &Limiter) -> Self {
        let Terms::Calendar { anchor, zone } = limiter.terms else { return Self::default() };
        Self { anchor, zone: zone.map_or(0, Zone::id) }
    }

    /// Takes from `other` what this one lacks.
    #[inline]
    pub(crate) fn or(self, other: Self) -> Self {
        let zone = if self.zone == 0 { other.zone } else { self.zone };
        Self { anchor: self.anchor.or(other.anchor), zone }
    }

    /// The start and end of the period that a correction is dated in. Most are dated at their period's
    /// start. If one of the limiter's own periods starts then and none of this day's does, this day
    /// came after that period.
    pub(crate) fn dated_period(self, limiter: &Limiter, date: u64) -> (u64, u64) {
        let own = calendar::period(limiter, date);
        let on_this_day = calendar::period(&self.complete(*limiter), date);
        if own.0 == date && on_this_day.0 != date { own } else { on_this_day }
    }

    /// Gives the limiter what it lacks.
    pub(crate) fn complete(self, mut limiter: Limiter) -> Limiter {
        if let Terms::Calendar { anchor, zone } = &mut limiter.terms {
            *anchor = anchor.or(self.anchor);
            *zone = zone.or_else(|| Zone::with_id(Some(self.zone).filter(|&id| id > 0)?));
        }
        limiter
    }
}

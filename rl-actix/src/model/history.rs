//! What is kept of a caller whose calendar is billed: its latest periods, its anchor and its zone.
//!
//! A calendar's bucket may be dropped the moment that its period ends, by the store or by an older
//! release. So each change to it is copied to a bucket that lasts longer. That copy, the closed periods and
//! the remembered anchor are buckets with ids of their own, which every store and release keeps as it does
//! any other. `backend/remote/redis/lua/history.lua` is the same logic for Redis.

use smallvec::SmallVec;

use super::{
    Action, Algorithm, BillingDay, BucketState, Charge, Head, Limiter, MAX_USED, NEVER, Tally,
    Terms, bounds::DAY, calendar,
};

/// How many closed periods are kept.
pub(crate) const CLOSED_PERIODS: usize = 3;
/// How long a period is kept after its end.
const KEPT_FOR: u64 = 35 * DAY;
/// How long an anchor or a zone is remembered after the end of the latest period.
const REMEMBERED_FOR: u64 = 366 * DAY;
/// A period that would overlap the latest by no more than this starts that much later. Otherwise an anchor
/// that was rounded, or a zone's daylight saving, would cost a customer a whole quota.
const SMALL_OVERLAP: u64 = DAY / 24;

/// A history's buckets are numbered from 1: the latest period, the closed ones, and then this one.
const REMEMBERED: usize = CLOSED_PERIODS + 2;

fn id_of(limiter: &Limiter, number: usize) -> u32 {
    limiter.id.wrapping_add(0x9e37_79b9_u32.wrapping_mul(number as u32))
}

/// One caller's buckets that belong to no limiter.
pub(crate) trait OtherBuckets {
    /// The bucket with this id, even if it has expired.
    fn get(&mut self, id: u32) -> Option<Head>;

    fn set(&mut self, id: u32, head: Head);
}

impl BillingDay {
    fn read(Head { at, used, extra, .. }: Head) -> Self {
        let distance = at.min(NEVER) as i64;
        let anchor = match used {
            2 => Some(distance),
            3 => Some(-distance),
            _ => None,
        };
        Self { anchor, zone: extra as u32 }
    }

    fn write(self, period_end: u64) -> Head {
        let until = period_end + if self == Self::default() { KEPT_FOR } else { REMEMBERED_FOR };
        let at = self.anchor.map_or(0, i64::unsigned_abs);
        let used = self.anchor.map_or(1, |anchor| if anchor < 0 { 3 } else { 2 });
        Head { until, at, used, extra: self.zone.into(), epoch: 0 }
    }
}

impl Limiter {
    /// The limiter is a calendar that starts again.
    #[inline]
    pub(crate) fn has_periods(&self) -> bool {
        self.is_calendar() && self.algorithm != Algorithm::Lifetime
    }

    /// The limiter starts a history for each caller. Any other calendar only keeps up one that is there.
    #[inline]
    pub(crate) fn is_billed(&self) -> bool {
        matches!(self.terms, Terms::Calendar { anchor, .. } if self.soft || anchor.is_some())
            && self.has_periods()
    }
}

/// One caller's history under one limiter, while a charge is decided.
pub(super) struct History {
    /// Newest first. The first is the open period, once [`open_period`](Self::open_period) has run.
    periods: SmallVec<[Tally; CLOSED_PERIODS + 2]>,
    remembered: Option<BillingDay>,
}

impl History {
    /// `None` if the caller has none, and is to have none.
    #[inline]
    pub(super) fn of(
        bucket: &BucketState,
        Charge { limiter, action, .. }: &Charge,
        others: &mut impl OtherBuckets,
        now: u64,
    ) -> Option<Self> {
        // A period that an older release opened is not marked, though closed ones may be kept beside it.
        let is_marked = calendar::has_history(bucket) || *action == Action::ReadClosed;
        let may_have_one = limiter.has_periods() && (now >= bucket.until || is_marked);
        let is_due = limiter.is_billed()
            || (may_have_one && others.get(id_of(limiter, REMEMBERED)).is_some());
        // A reset or a refund by hand must not open a first period without knowing the caller's anchor.
        let is_by_hand = matches!(action, Action::Reset | Action::GiveBack | Action::TakeBack);
        let knows_period =
            now < bucket.until || matches!(limiter.terms, Terms::Calendar { anchor: Some(_), .. });
        let starts_one = limiter.is_billed() && (knows_period || !is_by_hand);
        let history = is_due.then(|| Self::load(limiter, others, now));
        history.filter(|history| starts_one || history.remembered.is_some())
    }

    fn load(limiter: &Limiter, others: &mut impl OtherBuckets, now: u64) -> Self {
        let mut unexpired = |number| {
            let head = others.get(id_of(limiter, number))?;
            if head.until <= now {
                // Otherwise a clock that steps back would bring it to life again.
                others.set(id_of(limiter, number), Head::default());
            }
            Some(head).filter(|head| now < head.until)
        };
        let tally = |Head { until, at, used, extra, epoch }| Tally {
            start: at,
            end: until.saturating_sub(KEPT_FOR),
            used,
            peak: extra,
            epoch,
        };
        let periods = (1..REMEMBERED).filter_map(&mut unexpired).map(tally).collect();
        let remembered = unexpired(REMEMBERED).map(BillingDay::read);
        Self { periods, remembered }
    }

    /// The bucket as it stands at `now`, with its period's start and end even if nothing is spent yet.
    pub(super) fn open_period(
        &mut self,
        bucket: &BucketState,
        limiter: &Limiter,
        now: u64,
    ) -> BucketState {
        if now < bucket.until {
            // An older release may have changed the bucket, and not its copy.
            self.copy(bucket);
            if calendar::new_subscription(limiter, bucket.at, now).is_none() {
                return *bucket;
            }
        }
        let limiter = self.remembered.unwrap_or_default().complete(*limiter);
        let mut open = BucketState::default();
        (open.at, open.until) = calendar::period(&limiter, now);
        if let Some(latest) = self.periods.first_mut() {
            match calendar::new_subscription(&limiter, latest.start, now) {
                Some(anchor) => latest.end = latest.end.min(anchor),
                // No moment has two quotas, so the latest period goes on to the new one's end.
                None if open.at + SMALL_OVERLAP < latest.end => {
                    (open.at, open.used, open.epoch) = (latest.start, latest.used, latest.epoch);
                }
                None => open.at = open.at.max(latest.end.min(now)),
            }
        }
        self.copy(&open);
        open
    }

    /// When the count of the `open` period will start again, for spends with this anchor and zone. After a
    /// change of either, [`open_period`](Self::open_period) ends the period early or carries its usage on.
    pub(super) fn next_reset(&self, open: &BucketState, limiter: &Limiter, now: u64) -> u64 {
        let subscription = |limiter| calendar::new_subscription(limiter, open.at, open.until);
        if let Some(anchor) = subscription(limiter).filter(|&anchor| anchor > now) {
            return anchor;
        }
        let limiter = self.remembered.unwrap_or_default().complete(*limiter);
        let (start, end) = calendar::period(&limiter, open.until);
        let overlaps = start + SMALL_OVERLAP < open.until && subscription(&limiter).is_none();
        if overlaps && calendar::has_history(open) { end } else { open.until }
    }

    /// Makes the bucket's period the first, and closes any before it.
    fn copy(&mut self, open: &BucketState) {
        let BucketState { at: start, until: end, used, epoch, .. } = *open;
        let same = self.periods.first().filter(|it| (it.start, it.epoch) == (start, epoch));
        let peak = same.map_or(0, |same| same.peak);
        self.periods.retain(|period| period.start < start && period.used > 0);
        if let Some(latest) = self.periods.first_mut() {
            latest.end = latest.end.min(start);
        }
        self.periods.insert(0, Tally { start, end, used, peak, epoch });
        self.periods.truncate(1 + CLOSED_PERIODS);
    }

    /// The newest is number 1.
    pub(super) fn closed_period(&self, number: u64) -> Option<Tally> {
        self.periods.get(number as usize).copied()
    }

    /// Makes a correction in the closed period that `time` is in. Returns how many tokens moved.
    pub(super) fn amend(&mut self, charge: &Charge, time: u64) -> u64 {
        let place = self.periods.iter().take_while(|period| period.start > time).count();
        let adds = matches!(charge.action, Action::Force | Action::TakeBack);
        let is_for_epoch = matches!(charge.action, Action::Refund | Action::TakeBack);
        match self.periods.get(place).map(|period| (period.end, period.epoch)) {
            Some((end, epoch)) if time < end => {
                if is_for_epoch && epoch != charge.receipt.epoch {
                    return 0;
                }
            }
            _ if !adds => return 0,
            // The period was empty at its end: the store heard of no spend in it, or all were refunded.
            earlier => {
                let (start, end) =
                    self.remembered.unwrap_or_default().dated_period(&charge.limiter, time);
                let start = start.max(earlier.map_or(0, |(end, _)| end));
                let end = end.min(self.periods[place - 1].start);
                self.periods.insert(place, Tally { start, end, ..Tally::default() });
            }
        }
        let used = &mut self.periods[place].used;
        let moved = match charge.action {
            Action::Refund => charge.amount.min(charge.receipt.cost).min(*used),
            _ => charge.amount.min(if adds { MAX_USED - *used } else { *used }),
        };
        *used = if adds { *used + moved } else { *used - moved };
        moved
    }

    /// Takes in a change to the open period, whose settled tokens were `before`. Returns the period's
    /// peak, before and after.
    pub(super) fn follow(&mut self, charge: &Charge, open: &BucketState, before: u64) -> [u64; 2] {
        let (after, is_reset) = (calendar::settled(open), self.periods[0].epoch != open.epoch);
        let peak = if is_reset { 0 } else { self.periods[0].peak.max(before) };
        // A spend that nobody heard of must not use up the warning that a later one would give.
        let undone = if charge.is_undoing() { before.saturating_sub(after) } else { 0 };
        self.copy(open);
        self.periods[0].peak = after.max(peak.saturating_sub(undone));
        [peak, self.periods[0].peak]
    }

    pub(super) fn save(&self, charge: &Charge, others: &mut impl OtherBuckets) {
        for number in 1..REMEMBERED {
            let head = |&Tally { start, end, used, peak, epoch }| Head {
                until: end + KEPT_FOR,
                at: start,
                used,
                extra: peak,
                epoch,
            };
            let head = self.periods.get(number - 1).map_or_else(Head::default, head);
            others.set(id_of(&charge.limiter, number), head);
        }
        let day = match self.remembered {
            // A correction has the anchor of its own spend, which may be out of date.
            Some(remembered) if charge.action != Action::Spend => remembered,
            remembered => BillingDay::of(&charge.limiter).or(remembered.unwrap_or_default()),
        };
        others.set(id_of(&charge.limiter, REMEMBERED), day.write(self.periods[0].end));
    }
}

//! The least and the most that one bucket can have counted.

use super::{JobId, Stretch, Tick, periods};
use crate::plan::{Time, catalog::Kind};

/// Tokens that one spend took or may have taken, or that one `Store::refund` gave back.
pub struct Entry {
    pub job: JobId,
    pub cost: u64,
    /// What the store has counted at least, ever since `sure_since`. It only falls.
    pub least: u64,
    pub sure_since: Option<Tick>,
    /// What the store has counted at most, from each tick on. It only falls.
    most: Vec<(Tick, u64)>,
    /// The same at this moment, but a reset clears it only in the period that the reset was made in.
    pub most_billed: u64,
    /// What `most` falls to once an owed correction has arrived.
    pub corrected_to: Option<u64>,
    /// The store dated it between these times. With no `latest`, it may be on its way still.
    pub earliest: Time,
    pub latest: Option<Time>,
    /// From when it cannot reach the store any more, so that a reset surely clears it.
    pub landed: Option<Tick>,
    /// The limit that admitted it, unless it needed no room.
    pub limit: Option<u64>,
    pub is_refund: bool,
    /// A replica counted it by itself, and adds it to the store afterwards.
    pub is_added: bool,
    /// A reset may have cleared it from the store.
    pub may_be_reset: bool,
    /// The most that its corrections give back.
    pub given_back: u64,
}

impl Entry {
    fn most_since(&self, tick: Tick) -> u64 {
        self.most.iter().rfind(|(from, _)| *from < tick).map_or(self.cost, |(_, most)| *most)
    }

    pub fn lower_most(&mut self, tick: Tick, most: u64) {
        self.most.push((tick, most.min(self.most_since(tick))));
        self.most_billed = self.most_billed.min(most);
    }

    /// All but `kept` is to be given back.
    pub fn correct_to(&mut self, kept: u64) {
        self.least = self.least.min(kept);
        self.given_back = self.given_back.max(self.cost.saturating_sub(kept));
        self.corrected_to = Some(kept.min(self.corrected_to.unwrap_or(kept)));
    }
}

pub struct Bucket {
    kind: Kind,
    is_leased: bool,
    pub entries: Vec<Entry>,
    /// Resets that have begun, and may not have reached the store yet.
    pub open_resets: usize,
    /// A spend was neither soft nor anchored, so the store need not have kept its period.
    pub has_unbilled_spend: bool,
    /// A reset was not answered, so observers may not have been told what it gave back.
    pub has_unheard_reset: bool,
}

/// How to count the entry of the job that is asking, which knows more of it than the books do.
#[derive(Clone, Copy)]
pub struct Own {
    pub entry: usize,
    pub at_most: u64,
}

impl Bucket {
    pub fn new(kind: Kind, is_leased: bool) -> Self {
        Self {
            kind,
            is_leased,
            entries: Vec::new(),
            open_resets: 0,
            has_unbilled_spend: false,
            has_unheard_reset: false,
        }
    }

    pub fn open(&mut self, job: JobId, cost: u64, now: Time) -> usize {
        self.entries.push(Entry {
            job,
            cost,
            least: if self.open_resets == 0 { cost } else { 0 },
            sure_since: None,
            most: Vec::new(),
            most_billed: cost,
            corrected_to: None,
            earliest: now,
            latest: None,
            landed: None,
            limit: None,
            is_refund: false,
            is_added: false,
            may_be_reset: self.open_resets > 0,
            given_back: 0,
        });
        self.entries.len() - 1
    }

    /// The store has the entry and all its corrections.
    pub fn arrive(&mut self, entry: usize, tick: Tick, now: Time) {
        let entry = &mut self.entries[entry];
        entry.latest.get_or_insert(now);
        entry.landed.get_or_insert(tick);
        entry.sure_since.get_or_insert(tick);
        if let Some(kept) = entry.corrected_to.take() {
            // A token bucket reduces a refund by what it has refilled since the spend.
            let refilled = match self.kind {
                Kind::TokenBucket { per_token } => (now - entry.earliest).div_ceil(per_token),
                _ => 0,
            };
            entry.lower_most(tick, kept + refilled);
        }
    }

    /// The spends that nobody has an answer to may stay, unless this is a calendar.
    pub fn lose_replies(&mut self) {
        if !matches!(self.kind, Kind::Calendar(..)) {
            let unanswered = self.entries.iter_mut().filter(|entry| entry.latest.is_none());
            unanswered.for_each(|entry| entry.corrected_to = None);
        }
    }

    pub fn begin_reset(&mut self) {
        self.open_resets += 1;
        self.entries.iter_mut().for_each(|entry| (entry.least, entry.may_be_reset) = (0, true));
    }

    /// A reset that began at `since` has been made.
    pub fn end_reset(&mut self, since: Tick, tick: Tick, now: Time) {
        self.open_resets -= 1;
        let cleared = self.entries.iter_mut().filter(|it| it.landed.is_some_and(|at| at < since));
        for entry in cleared {
            let billed = entry.most_billed;
            entry.lower_most(tick, 0);
            if periods::end_of(self.kind, entry.earliest).is_some_and(|end| end <= now) {
                entry.most_billed = billed;
            }
        }
    }

    /// The count was at least this all through the stretch.
    pub fn least(&self, stretch: Stretch, own: Option<Own>) -> u64 {
        let spent = self.spent_at_least(stretch.to, |index, entry| match own {
            Some(own) if own.entry == index => entry.least.min(own.at_most),
            _ if entry.sure_since.is_some_and(|since| since < stretch.since) => entry.least,
            _ => 0,
        });
        spent.saturating_sub(self.refunded_at_most(stretch))
    }

    /// The part of the count that a limit above `limit` may have admitted at `time` or later.
    pub fn admitted_above(&self, limit: u64, time: Time) -> u64 {
        let is_above = |it: &&Entry| {
            it.sure_since.is_some()
                && it.limit.is_none_or(|own| own > limit)
                && it.latest.is_none_or(|latest| latest >= time)
        };
        self.entries.iter().filter(is_above).map(|entry| entry.least).sum()
    }

    /// The count was never above this in the stretch.
    pub fn most(&self, stretch: Stretch, own: Option<Own>, now: Time) -> u64 {
        let spends = self.entries.iter().enumerate().filter(|(_, entry)| !entry.is_refund);
        let tokens = spends.map(|(index, entry)| {
            let cap = own.filter(|own| own.entry == index).map_or(u64::MAX, |own| own.at_most);
            (entry.latest.unwrap_or(now), entry.most_since(stretch.since).min(cap))
        });
        let spent = match self.kind {
            Kind::TokenBucket { per_token } => debt(tokens, per_token, stretch.from),
            _ => {
                let out = tokens.filter(|&(at, _)| self.may_be_out(at, stretch.from, now));
                out.map(|(_, tokens)| tokens).sum()
            }
        };
        let is_sure = |it: &&Entry| {
            it.sure_since.is_some_and(|since| since < stretch.since)
                && self.is_surely_out(it.earliest, stretch.to)
        };
        spent.saturating_sub(self.refunds().filter(is_sure).map(|entry| entry.least).sum())
    }

    /// Spends that overlapped cannot be put in order, but the last of them saw all the others. Gives
    /// the count that it made at least, and the highest limit that any of them had.
    pub fn admitted_together(&self, stretch: Stretch) -> Option<(u64, u64)> {
        let is_new = |it: &Entry| it.sure_since.is_some_and(|since| since >= stretch.since);
        let limit = self.entries.iter().filter(|it| is_new(it)).filter_map(|it| it.limit).max()?;
        let spent = self.spent_at_least(stretch.to, |_, entry| {
            let counts = entry.sure_since.is_some() && (entry.limit.is_some() || !is_new(entry));
            if counts { entry.least } else { 0 }
        });
        Some((spent.saturating_sub(self.refunded_at_most(stretch)), limit))
    }

    /// What a refund can take without reaching zero, whatever the jobs that are `running` do.
    pub fn refundable(&self, stretch: Stretch, running: impl Fn(JobId) -> bool) -> u64 {
        let spent = self.spent_at_least(stretch.to, |_, entry| {
            if entry.sure_since.is_some() && !running(entry.job) { entry.least } else { 0 }
        });
        spent.saturating_sub(self.refunded_at_most(stretch))
    }

    fn spent_at_least(&self, time: Time, sure: impl Fn(usize, &Entry) -> u64) -> u64 {
        let spends = self.entries.iter().enumerate().filter(|(_, entry)| !entry.is_refund);
        let tokens = spends.map(|(index, entry)| (entry.earliest, sure(index, entry)));
        match self.kind {
            Kind::TokenBucket { per_token } => debt(tokens, per_token, time),
            _ => tokens.filter(|&(at, _)| self.is_surely_out(at, time)).map(|it| it.1).sum(),
        }
    }

    fn refunds(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_refund)
    }

    fn refunded_at_most(&self, stretch: Stretch) -> u64 {
        let counts = |it: &&Entry| {
            self.may_be_out(it.latest.unwrap_or(stretch.to), stretch.from, stretch.to)
        };
        let by_hand = self.refunds().filter(counts).map(|entry| entry.most_since(stretch.since));
        // A replica has no receipt from the store for what it counted by itself. So it gives such
        // tokens back even if another replica has reset them.
        let added = self.entries.iter().filter(|it| it.is_added && it.may_be_reset).filter(counts);
        by_hand.chain(added.map(|entry| entry.given_back)).sum()
    }

    /// Tokens that were spent no earlier than `at` have not returned by `time`.
    fn is_surely_out(&self, at: Time, time: Time) -> bool {
        match self.kind {
            Kind::Window { span } => time < at + span,
            Kind::Calendar(..) => periods::end_of(self.kind, at).is_none_or(|end| time < end),
            Kind::Holds { longest } => time < at + longest,
            Kind::TokenBucket { .. } | Kind::Ban { .. } => unreachable!("no entry returns alone"),
        }
    }

    /// Tokens that were spent no later than `at` may not have returned by `time`.
    fn may_be_out(&self, at: Time, time: Time, now: Time) -> bool {
        match self.kind {
            // A token returns with the last of the spends that came within a sixtieth of the window.
            Kind::Window { span } if time >= at + span => {
                let slot_end = at + span.div_ceil(60);
                let delays = |other: &Entry| {
                    other.earliest < slot_end && time < other.latest.unwrap_or(now) + span
                };
                time < slot_end + span && self.entries.iter().any(delays)
            }
            // A remote store learns that a hold has run out only when its process says so.
            Kind::Holds { .. } if self.is_leased => true,
            _ => self.is_surely_out(at, time),
        }
    }
}

/// The tokens that a token bucket lacks at `time`, after these spends.
fn debt(spends: impl Iterator<Item = (Time, u64)>, per_token: Time, time: Time) -> u64 {
    let mut spends = Vec::from_iter(spends.map(|(at, tokens)| (at.min(time), tokens)));
    spends.sort_unstable();
    let full_at =
        spends.iter().fold(0, |full_at, &(at, tokens)| at.max(full_at) + tokens * per_token);
    full_at.saturating_sub(time).div_ceil(per_token)
}

//! The holds that this process has in a shared store, and what that store has been told of them.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Instant,
};

use super::{RENEW_AFTER, TERM};
use crate::{
    Key, Limiter,
    model::{Action, BucketId, Charge, Holds, LeaseNote, MAX_USED, Note, Origin, Status},
};

pub(super) struct LeaseTable {
    owner: u64,
    /// Numbers both notes and holds.
    sequence: u64,
    buckets: HashMap<BucketId, Entry>,
}

struct Entry {
    limiter: Limiter,
    holds: Holds,
    released: u64,
    /// Charges that the store has yet to answer, and the tokens that they ask for.
    unanswered: usize,
    asked: u64,
    /// The lease in the store may not match `holds`.
    is_untold: bool,
    unheard: UnheardHold,
    /// When the latest call that the store answered was sent, or else the first.
    told: Instant,
    /// When it last had a hold, or asked for one. A term later, the store has forgotten the lease.
    needed: Instant,
    is_lost: bool,
}

/// Whether the lease may count a hold whose answer was lost. Only a note that is sent while no
/// other call asks for tokens can rule that out.
#[derive(Clone, Copy, PartialEq)]
enum UnheardHold {
    None,
    /// The store has not answered since, so nothing should wait for it.
    Fresh,
    /// New calls wait for such a moment, which a busy bucket would otherwise never have.
    Clearing,
}

/// One charge of a call.
pub(super) struct Sent {
    pub(super) index: usize,
    bucket: BucketId,
    action: Action,
    asked: u64,
    /// This charge's note is the one that brings the store up to date.
    had_news: bool,
    /// Its note is the one that rules out an [`UnheardHold`].
    clears_unheard: bool,
    time: Instant,
}

fn needs_note(charge: &Charge) -> bool {
    charge.limiter.is_concurrent() && charge.is_pending()
}

impl Entry {
    fn new(limiter: Limiter) -> Self {
        let now = Instant::now();
        Self {
            limiter,
            holds: Holds::default(),
            released: 0,
            unanswered: 0,
            asked: 0,
            is_untold: false,
            unheard: UnheardHold::None,
            told: now,
            needed: now,
            is_lost: false,
        }
    }

    fn end_holds(&mut self, end: impl FnOnce(&mut Holds)) {
        let before = self.holds.count();
        end(&mut self.holds);
        if self.holds.count() < before {
            self.released = (self.released + before - self.holds.count()) % LeaseNote::RANGE;
            (self.is_untold, self.needed) = (true, Instant::now());
        }
    }

    fn is_idle(&self) -> bool {
        self.holds.count() == 0 && self.unanswered == 0
    }
}

impl LeaseTable {
    pub(super) fn new() -> Self {
        let owner = RandomState::new().hash_one(()) % LeaseNote::RANGE;
        Self { owner, sequence: 0, buckets: HashMap::new() }
    }

    pub(super) fn release(&mut self, charge: &Charge) {
        if let Some(entry) = self.buckets.get_mut(&charge.bucket()) {
            entry.end_holds(|holds| holds.end(charge.receipt));
        }
    }

    pub(super) fn must_wait(&self, charges: &[Charge]) -> bool {
        let takes = charges.iter().filter(|it| needs_note(it) && it.action == Action::Spend);
        let mut entries = takes.filter_map(|charge| self.buckets.get(&charge.bucket()));
        entries.any(|entry| entry.unheard == UnheardHold::Clearing && entry.asked > 0)
    }

    /// Gives each charge its note. A release needs nothing more than that.
    pub(super) fn begin(&mut self, charges: &mut [Charge], now: u64, term: u64) -> Vec<Sent> {
        self.sequence += 1;
        let (mut call, time) = (Vec::new(), Instant::now());
        for (index, charge) in charges.iter_mut().enumerate().filter(|(_, it)| needs_note(it)) {
            let (bucket, action) = (charge.bucket(), charge.action);
            let entry = self.buckets.entry(bucket).or_insert_with(|| Entry::new(charge.limiter));
            entry.end_holds(|holds| holds.expire(now));
            charge.note = Note::Lease(LeaseNote {
                owner: self.owner,
                sequence: self.sequence,
                released: entry.released,
                held: entry.holds.count(),
                most: (entry.holds.count() + entry.asked).min(MAX_USED),
                life: entry.holds.until().saturating_sub(now).min(term),
                new_life: charge.limiter.span.min(term),
            });
            let clears_unheard = entry.asked == 0 && entry.unheard != UnheardHold::None;
            if clears_unheard {
                entry.unheard = UnheardHold::None;
            }
            if action == Action::Refund {
                charge.action = Action::Renew;
            }
            let asked = if action == Action::Spend { charge.amount } else { 0 };
            let had_news = std::mem::take(&mut entry.is_untold);
            call.push(Sent { index, bucket, action, asked, had_news, clears_unheard, time });
        }
        // Only now, so that charges on one bucket carry the same note.
        for sent in &call {
            let Some(entry) = self.buckets.get_mut(&sent.bucket) else { continue };
            (entry.unanswered, entry.asked) = (entry.unanswered + 1, entry.asked + sent.asked);
            if sent.asked > 0 {
                entry.needed = time;
            }
        }
        call
    }

    /// Takes in what became of a charge, if that is known. A new hold gets its receipt.
    pub(super) fn end(&mut self, sent: &Sent, charge: Option<&mut Charge>, now: u64) {
        let Some(entry) = self.buckets.get_mut(&sent.bucket) else { return };
        (entry.unanswered, entry.asked) = (entry.unanswered - 1, entry.asked - sent.asked);
        match charge.as_ref().map_or(Status::Pending, |charge| charge.status) {
            Status::Decided => {
                (entry.told, entry.is_lost) = (entry.told.max(sent.time), false);
                if entry.unheard == UnheardHold::Fresh {
                    entry.unheard = UnheardHold::Clearing;
                }
            }
            Status::Pending if sent.asked > 0 => {
                (entry.is_untold, entry.unheard) = (true, UnheardHold::Fresh)
            }
            // The store may not have taken the note in, as when flood refuses the request.
            _ => {
                entry.is_untold |= sent.had_news;
                if sent.clears_unheard {
                    entry.unheard = UnheardHold::Fresh;
                }
            }
        }
        match charge {
            Some(charge) if charge.action == Action::Renew => charge.action = sent.action,
            Some(charge) if charge.holds_tokens() && charge.status == Status::Decided => {
                self.sequence += 1;
                let until = now + charge.limiter.span;
                charge.receipt = entry.holds.add(self.sequence, charge.receipt.cost, until);
            }
            _ => {}
        }
        if entry.is_idle() && !entry.is_untold && entry.unheard == UnheardHold::None {
            self.buckets.remove(&sent.bucket);
        }
    }

    /// The renewals that are due, and the key and limiter of each lease that has just been lost.
    pub(super) fn due(
        &mut self,
        now: u64,
        has_term: bool,
    ) -> (Vec<Charge>, Vec<(Key, &'static str)>) {
        let (mut due, mut lost, time) = (Vec::new(), Vec::new(), Instant::now());
        self.buckets.retain(|&(key, _), entry| {
            entry.end_holds(|holds| holds.expire(now));
            let age = (has_term && entry.holds.count() > 0).then(|| time - entry.told);
            if age >= Some(TERM) && !std::mem::replace(&mut entry.is_lost, true) {
                lost.push((key, entry.limiter.name));
            }
            let is_kept = !entry.is_idle() || time - entry.needed < TERM;
            if is_kept
                && (entry.is_untold
                    || entry.unheard != UnheardHold::None
                    || age >= Some(RENEW_AFTER))
            {
                let charge = Charge::spend(entry.limiter, key, 1, Origin::Direct);
                due.push(Charge { action: Action::Renew, ..charge });
            }
            is_kept
        });
        self.buckets.shrink_to(4 * self.buckets.len());
        (due, lost)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_note_that_flood_kept_from_the_store_clears_no_unheard_hold() {
        let streams = Limiter::concurrent("streams", 4, Duration::from_secs(60));
        let hold = Charge::spend(streams, "ann".into(), 1, Origin::Direct);
        let mut table = LeaseTable::new();
        let begin = |table: &mut LeaseTable, charge| table.begin(&mut [charge], 0, 10).remove(0);
        let end = |table: &mut LeaseTable, sent, status| {
            table.end(&sent, Some(&mut Charge { status, ..hold }), 0);
        };
        let [lost, refused] = [(); 2].map(|()| begin(&mut table, hold));
        end(&mut table, lost, Status::Pending);
        // Another call is under way, so this renewal leaves room for a hold in the lease.
        let renewal = begin(&mut table, Charge { action: Action::Renew, ..hold });
        end(&mut table, renewal, Status::Decided);
        end(&mut table, refused, Status::Unreached);
        let alone = begin(&mut table, hold);
        end(&mut table, alone, Status::Unreached);
        assert_eq!(table.due(0, true).0.len(), 1);
    }
}

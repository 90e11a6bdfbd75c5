//! What is owed, key by key, and whose turn it is to be sent.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Key,
    backend::{CallInDoubt, Ticket},
    model::{Action, Charge},
};

/// The most corrections that are kept. Time returns the tokens of all kinds but calendars by itself,
/// so those kinds get only half of the room.
pub(super) const MOST_OWED: usize = 100_000;
/// A key with this many corrections merges a token bucket's refunds, though that returns less.
const MANY_FOR_ONE_KEY: usize = 128;

#[derive(Default)]
pub(super) struct Book {
    accounts: HashMap<Key, Account>,
    /// Keys that have yet to be tried, each with its time, soonest first. Some may have been taken since.
    fresh: VecDeque<(Key, Instant)>,
    /// Keys whose last try failed, in the order that they did.
    failed: VecDeque<Key>,
    /// Keys whose turn a worker has taken, each with the time that it did, oldest first.
    with_workers: VecDeque<(Key, Instant)>,
    /// How many charges are kept, with those that are being sent.
    size: usize,
}

/// What is owed on one key. It is sent by one call at a time, and not while an earlier call is in
/// doubt, since a refund that overtook a debit could find nothing to return.
struct Account {
    owed: Owed,
    turn: Turn,
}

#[derive(Default)]
pub(super) struct Owed {
    pub(super) in_doubt: Vec<CallInDoubt>,
    pub(super) corrections: Vec<Charge>,
    /// The oldest of their tickets.
    pub(super) ticket: Option<Ticket>,
}

enum Turn {
    Fresh,
    Failed,
    Sending {
        /// Copies of the charges that are still out.
        out: Vec<Charge>,
        /// How many went out. They keep their room until the turn ends.
        size: usize,
        /// The oldest of them was owed before this mark.
        mark: u64,
        began: Instant,
    },
}

/// What has been taken out to be sent.
pub(super) struct Taken {
    pub(super) key: Key,
    pub(super) owed: Owed,
    /// Tells this turn from the key's later ones.
    began: Instant,
}

impl Owed {
    fn size(&self) -> usize {
        self.corrections.len() + self.in_doubt.iter().map(|call| call.asked.len()).sum::<usize>()
    }

    fn keep_ticket(&mut self, ticket: &Ticket) {
        if self.ticket.as_ref().is_none_or(|kept| kept.next_mark() > ticket.next_mark()) {
            self.ticket = Some(ticket.clone());
        }
    }

    /// Says if it could be merged with a correction that is already here.
    fn merge(&mut self, correction: &Charge) -> bool {
        let known = &mut self.corrections;
        let is_long = known.len() >= MANY_FOR_ONE_KEY;
        let merged = known.iter_mut().rposition(|known| known.merge_correction(correction));
        if let Some(place) = merged.filter(|&place| known[place].is_empty()) {
            known.remove(place);
        }
        merged.is_some()
            || (is_long && known.iter_mut().rev().any(|it| it.merge_refund_roughly(correction)))
    }
}

impl Book {
    /// Adds a correction, to be tried after `delay` unless its key has a turn already. False if there
    /// is no room.
    pub(super) fn add(&mut self, correction: Charge, ticket: &Ticket, delay: Duration) -> bool {
        if let Some(Account { owed, .. }) = self.accounts.get_mut(&correction.key) {
            let before = owed.corrections.len();
            if owed.merge(&correction) {
                self.size -= before - owed.corrections.len();
                owed.keep_ticket(ticket);
                return true;
            }
        }
        let Some(owed) = self.make_room(&[correction], ticket, delay) else { return false };
        // Most keys have one, and a list's first growth would make room for four.
        owed.corrections.reserve_exact(usize::from(owed.corrections.is_empty()));
        owed.corrections.push(correction);
        true
    }

    /// As [`add`](Self::add), for a correction that a backend could not deliver.
    pub(super) fn put_back(&mut self, correction: Charge, ticket: &Ticket) -> bool {
        self.note_return(&correction);
        self.add(correction, ticket, Duration::ZERO)
    }

    /// A backend hands back what it could not deliver before the turn that sent it ends. From then on
    /// it is no longer out, or a stop would log it twice.
    fn note_return(&mut self, charge: &Charge) {
        let is_copy = |it: &Charge| {
            it.same_bucket(charge) && (it.action, it.amount) == (charge.action, charge.amount)
        };
        if let Some(Account { turn: Turn::Sending { out, .. }, .. }) =
            self.accounts.get_mut(&charge.key)
            && let Some(place) = out.iter().position(is_copy)
        {
            out.remove(place);
        }
    }

    /// Hands the call back if there is no room.
    pub(super) fn add_in_doubt(
        &mut self,
        call: CallInDoubt,
        ticket: &Ticket,
    ) -> Option<CallInDoubt> {
        call.asked.iter().filter(|it| it.is_from_outbox()).for_each(|it| self.note_return(it));
        let Some(owed) = self.make_room(&call.asked, ticket, Duration::ZERO) else {
            return Some(call);
        };
        owed.in_doubt.push(call);
        None
    }

    /// `charges` are all on one key.
    fn make_room(
        &mut self,
        charges: &[Charge],
        ticket: &Ticket,
        delay: Duration,
    ) -> Option<&mut Owed> {
        let (key, has_calendar) =
            (charges[0].key, charges.iter().any(|it| it.limiter.is_calendar()));
        let has_room =
            self.size + charges.len() <= if has_calendar { MOST_OWED } else { MOST_OWED / 2 };
        // What is being sent keeps its room, in case it comes back.
        let is_back = |account: &Account| matches!(&account.turn, Turn::Sending { size, .. } if account.owed.size() < *size);
        // A bucket has at most one renewal, and only while this process has holds on it.
        let is_renewal = charges[0].action == Action::Renew;
        (has_room || is_renewal || self.accounts.get(&key).is_some_and(is_back)).then_some(())?;
        self.size += charges.len();
        let account = self.accounts.entry(key).or_insert_with(|| {
            match delay {
                Duration::ZERO => self.fresh.push_front((key, Instant::now())),
                _ => self.fresh.push_back((key, Instant::now() + delay)),
            }
            Account { owed: Owed::default(), turn: Turn::Fresh }
        });
        account.owed.keep_ticket(ticket);
        Some(&mut account.owed)
    }

    /// The next key that has yet to be tried, if its time has come.
    pub(super) fn take_fresh(&mut self, now: Instant) -> Option<Taken> {
        loop {
            let (key, _) = self.fresh.pop_front_if(|(_, due)| *due <= now)?;
            if let Some(taken) = self.take(key, |account| matches!(account.turn, Turn::Fresh)) {
                return Some(taken);
            }
        }
    }

    pub(super) fn next_fresh(&self) -> Option<Instant> {
        self.fresh.front().map(|&(_, due)| due)
    }

    /// A worker may send what is fresh, unless a call is in doubt. All of that then leaves in one call.
    pub(super) fn take_for_worker(&mut self, key: Key) -> Option<Taken> {
        let has_ended = |(key, _): &mut (Key, _)| !self.accounts.contains_key(key);
        while self.with_workers.pop_front_if(has_ended).is_some() {}
        let is_due = |it: &Account| matches!(it.turn, Turn::Fresh) && it.owed.in_doubt.is_empty();
        self.take(key, is_due).inspect(|taken| self.with_workers.push_back((key, taken.began)))
    }

    /// Ends the turns that workers began before `time`. A worker that has stalled keeps the call that it
    /// is making, but holds up nothing else on that key. Says if a key needs another turn.
    pub(super) fn end_workers_turns(&mut self, time: Instant) -> bool {
        let mut needs_turn = false;
        while let Some((key, began)) = self.with_workers.pop_front_if(|(_, began)| *began < time) {
            needs_turn |= self.end_turn(&mut Taken { key, owed: Owed::default(), began }, false);
        }
        needs_turn
    }

    /// The key that has waited longest since it failed.
    pub(super) fn take_failed(&mut self) -> Option<Taken> {
        let key = self.failed.pop_front()?;
        self.take(key, |account| matches!(account.turn, Turn::Failed))
    }

    pub(super) fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    fn take(&mut self, key: Key, is_due: impl Fn(&Account) -> bool) -> Option<Taken> {
        let account = self.accounts.get_mut(&key).filter(|account| is_due(account))?;
        let (owed, began) = (std::mem::take(&mut account.owed), Instant::now());
        let mark = owed.ticket.as_ref().map_or(u64::MAX, Ticket::next_mark);
        let asked = owed.in_doubt.iter().flat_map(|call| &call.asked);
        let out = asked.chain(&owed.corrections).copied().collect();
        account.turn = Turn::Sending { out, size: owed.size(), mark, began };
        Some(Taken { key, owed, began })
    }

    /// Ends a key's turn, unless that has been done, and takes back what was not sent. After a failure,
    /// whatever has come back meanwhile is as old as that. Says if the key needs another turn.
    pub(super) fn end_turn(&mut self, taken: &mut Taken, has_failed: bool) -> bool {
        let (key, rest) = (taken.key, std::mem::take(&mut taken.owed));
        let Some(account) = self.accounts.get_mut(&key) else { return false };
        let size = match &account.turn {
            Turn::Sending { size, began, .. } if *began == taken.began => *size,
            _ => return false,
        };
        self.size = self.size + rest.size() - size;
        account.owed.in_doubt.extend(rest.in_doubt);
        account.owed.corrections.extend(rest.corrections);
        if account.owed.size() == 0 {
            self.accounts.remove(&key);
            // An outage may have made the table large.
            if self.accounts.is_empty() && self.accounts.capacity() > MANY_FOR_ONE_KEY {
                *self = Self::default();
            }
            return false;
        }
        if has_failed {
            rest.ticket.inspect(|ticket| account.owed.keep_ticket(ticket));
            self.failed.push_back(key);
        } else {
            self.fresh.push_front((key, Instant::now()));
        }
        account.turn = if has_failed { Turn::Failed } else { Turn::Fresh };
        true
    }

    /// Something that was owed on the key before `mark` has yet to be delivered.
    pub(super) fn owes_since(&self, key: &Key, mark: u64) -> bool {
        self.accounts.get(key).is_some_and(|Account { owed, turn }| {
            matches!(*turn, Turn::Sending { mark: oldest, .. } if oldest <= mark)
                || owed.ticket.as_ref().is_some_and(|ticket| ticket.next_mark() <= mark)
        })
    }

    pub(super) fn has(&self, key: &Key) -> bool {
        self.accounts.contains_key(key)
    }

    /// Takes the corrections that are waiting on one key.
    pub(super) fn take_corrections(&mut self, key: &Key) -> Vec<Charge> {
        let account = self.accounts.get_mut(key);
        let taken = account.map(|it| std::mem::take(&mut it.owed.corrections)).unwrap_or_default();
        self.size -= taken.len();
        taken
    }

    /// Empties the book. Returns what was waiting, and copies of the charges that are being sent.
    pub(super) fn take_all(&mut self) -> (Vec<Owed>, Vec<Charge>) {
        let (mut waiting, mut being_sent) = (Vec::new(), Vec::new());
        for Account { owed, turn } in std::mem::take(self).accounts.into_values() {
            waiting.push(owed);
            if let Turn::Sending { out, .. } = turn {
                being_sent.extend(out);
            }
        }
        (waiting, being_sent)
    }
}

//! How a shared store counts holds. `backend/remote/redis/lua/leases.lua` is the same logic for Redis.
//!
//! A bucket has one *lease* for each process: the number of tokens that it holds, until a time that
//! the process keeps renewing. Every call on the bucket carries a [`LeaseNote`], which brings that
//! process's lease up to date. So a note may be lost, repeated or overtaken, and no harm is done.
#![cfg_attr(not(any(feature = "redis", feature = "postgres")), allow(dead_code))]

use super::{Charge, InFlight, LeaseNote, MAX_USED, Note, Receipt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    pub(crate) owner: u64,
    pub(crate) sequence: u64,
    pub(crate) released: u64,
    pub(crate) count: u64,
    pub(crate) until: u64,
}

/// The most that fit in a stored bucket. To any further process, the bucket is full.
const MAX_LEASES: usize = 2_000;

#[derive(Default)]
pub(crate) struct Leases(pub(crate) Vec<Lease>);

fn note_of(charge: &Charge) -> LeaseNote {
    if let Note::Lease(note) = charge.note { note } else { LeaseNote::default() }
}

impl Leases {
    fn find(&mut self, note: &LeaseNote) -> Option<&mut Lease> {
        self.0.iter_mut().find(|lease| lease.owner == note.owner)
    }

    fn find_or_add(&mut self, note: &LeaseNote, now: u64) -> Option<&mut Lease> {
        if self.find(note).is_none() && self.0.len() < MAX_LEASES {
            let LeaseNote { owner, sequence, released, held, life, .. } = *note;
            self.0.push(Lease { owner, sequence, released, count: held, until: now + life });
        }
        self.find(note)
    }
}

impl InFlight for Leases {
    fn advance(&mut self, charge: &Charge, now: u64) -> u64 {
        let note = note_of(charge);
        self.0.retain(|lease| lease.until > now);
        let is_full = self.0.len() >= MAX_LEASES;
        let own = if note.held > 0 { self.find_or_add(&note, now) } else { self.find(&note) };
        match own {
            Some(lease) if note.sequence > lease.sequence => {
                let released = note.released.wrapping_sub(lease.released) % LeaseNote::RANGE;
                lease.count = lease.count.saturating_sub(released).min(note.most).max(note.held);
                (lease.sequence, lease.released) = (note.sequence, note.released);
                lease.until = lease.until.max(now + note.life);
            }
            Some(_) => {}
            None if is_full => return self.count().max(charge.limiter.limit),
            None => {}
        }
        self.count()
    }

    fn take(&mut self, charge: &Charge, now: u64) -> Receipt {
        let (note, cost) = (note_of(charge), charge.amount.min(MAX_USED - self.count()));
        if let Some(lease) = self.find_or_add(&note, now) {
            lease.count += cost;
            lease.until = lease.until.max(now + note.new_life);
        }
        Receipt { cost, ..Receipt::default() }
    }

    /// Only a note ends a hold. Anything else that was overtaken by one would end the hold twice.
    fn release(&mut self, _: &Charge) {}

    fn count(&self) -> u64 {
        self.0.iter().map(|lease| lease.count).sum::<u64>().min(MAX_USED)
    }
}

//! A tally as the memory store keeps it: packed between steps, with its slots beside it.

use crate::limiter::{Limiter, PackedTally, Reading, Receipt, Slots, Tally};

#[derive(Debug, Default)]
pub(super) struct Kept {
    tally: Tally,
    slots: Slots,
}

impl Kept {
    fn step<T>(&mut self, step: impl FnOnce(&mut Tally, &mut Slots) -> T) -> T {
        let result = step(&mut self.tally, &mut self.slots);
        let (packed, mut older) = PackedTally::new(&self.tally, 0xa5);
        assert_eq!((packed.spare(), packed.until()), (0xa5, self.tally.until));
        self.slots.shrink([&mut older].into_iter());
        self.tally = packed.unpack(older);
        result
    }

    pub(super) fn advance(&mut self, limiter: &Limiter, now: u64) {
        self.step(|tally, slots| tally.advance(slots, limiter, now));
    }

    pub(super) fn charge(&mut self, limiter: &Limiter, cost: u64, now: u64) -> Receipt {
        self.step(|tally, slots| tally.charge(slots, limiter, cost, now))
    }

    pub(super) fn refund(&mut self, limiter: &Limiter, receipt: Receipt, amount: u64) {
        self.step(|tally, slots| tally.refund(slots, limiter, receipt, amount));
    }

    pub(super) fn reset(&mut self) {
        self.step(Tally::reset);
    }

    pub(super) fn wait_for(&self, limiter: &Limiter, need: u64, now: u64) -> u64 {
        self.tally.wait_for(&mut self.slots.clone(), limiter, need, now)
    }

    pub(super) fn read(&self, limiter: &Limiter, wait: u64, now: u64) -> Reading {
        self.tally.read(&mut self.slots.clone(), limiter, wait, now)
    }

    pub(super) fn used(&self) -> u64 {
        self.tally.used()
    }

    pub(super) fn until(&self) -> u64 {
        self.tally.until
    }
}

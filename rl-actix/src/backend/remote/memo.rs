//! Answers a caller that flood or a ban is refusing from this process, so that an attack costs a
//! shared store little.
//!
//! A refusal stays true until its wait is over, unless the bucket is reset or refunded elsewhere.
//! So it is repeated for under a second, and one request at a time is sent on to renew it.

use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

use crate::{
    Key, Limiter,
    backend::{Clock, key_hasher::KeyHasher},
    model::{Action, Charge, Note, Reading, Status, mark_unreached},
};

const PLACES: usize = 4_096;
const RENEW_AFTER: u64 = 300_000;
const FORGET_AFTER: u64 = 900_000;

/// A table of fixed size, where a newer refusal takes the place of an older one. It is made at the
/// first refusal.
pub(super) struct RefusalMemo {
    places: OnceLock<Box<[Mutex<Option<Refusal>>]>>,
    hasher: KeyHasher,
}

struct Refusal {
    key: Key,
    /// With its limit, so that a raised one is not held to the old answer.
    limiter: Limiter,
    reading: Reading,
    /// By this process's clock. A wait counted from here is never too short.
    read_by: u64,
    renew_at: u64,
    forget_at: u64,
}

impl RefusalMemo {
    pub(super) fn new() -> Self {
        Self { places: OnceLock::new(), hasher: KeyHasher::new() }
    }

    fn place(&self, charge: &Charge) -> Option<MutexGuard<'_, Option<Refusal>>> {
        let places = self.places.get()?;
        let hash = self.hasher.of(&charge.key).1 ^ charge.limiter.id;
        Some(places[hash as usize % PLACES].lock())
    }

    /// Decides the whole spend if it is known to be refused. A banned caller still spends flood, so
    /// a spend that has flood is decided here only if flood refuses it.
    pub(super) fn recall(&self, charges: &mut [Charge], now: u64) {
        let mut is_refused = match charges.first_mut() {
            Some(flood) if flood.is_flood() && flood.is_pending() => {
                if !self.repeat(flood, now, true) {
                    return;
                }
                true
            }
            _ => false,
        };
        for ban in charges.iter_mut().filter(|it| it.limiter.is_ban() && it.is_pending()) {
            if ban.action == Action::Spend {
                is_refused |= self.repeat(ban, now, !is_refused) && ban.refuses();
            } else if ban.action == Action::Strike {
                self.repeat(ban, now, false);
            }
        }
        if is_refused {
            mark_unreached(charges);
        }
    }

    /// Gives the charge its bucket's last refusal, and says if it did. One that `may_renew` is left
    /// for the store when that is due.
    fn repeat(&self, charge: &mut Charge, now: u64, may_renew: bool) -> bool {
        let Some(mut place) = self.place(charge) else { return false };
        let holds = |known: &&mut Refusal| {
            known.key == charge.key && known.limiter == charge.limiter && now < known.forget_at
        };
        let Some(known) = place.as_mut().filter(holds) else { return false };
        if may_renew && now >= known.renew_at {
            known.renew_at = known.forget_at;
            return false;
        }
        charge.reading = known.reading.after(now.saturating_sub(known.read_by));
        (charge.status, charge.note) = (Status::Decided, Note::Repeated);
        true
    }

    /// Takes in the store's answer to a spend that was `sent` at that time.
    pub(super) fn note(&self, charges: &[Charge], sent: u64, clock: &Clock) {
        let is_news =
            |it: &&Charge| it.status == Status::Decided && !matches!(it.note, Note::Repeated);
        for charge in charges.iter().filter(is_news) {
            // A repeated ban would hide another limiter's longer wait.
            let is_longer = |it: &Charge| {
                it.refuses() && !it.is_flood() && it.reading.wait > charge.reading.wait
            };
            let is_ban = charge.limiter.is_ban();
            let is_repeatable = charge.is_refusing_flood()
                || (is_ban
                    && charge.action == Action::Spend
                    && charge.is_short()
                    && !charges.iter().any(is_longer));
            if is_repeatable {
                self.remember(charge, sent, clock);
            } else if (is_ban || charge.is_flood() || charge.action == Action::Reset)
                && let Some(mut place) = self.place(charge)
            {
                place.take_if(|known| (known.key, known.limiter.id) == charge.bucket());
            }
        }
    }

    fn remember(&self, charge: &Charge, sent: u64, clock: &Clock) {
        self.places.get_or_init(|| (0..PLACES).map(|_| Mutex::new(None)).collect());
        let Some(mut place) = self.place(charge) else { return };
        *place = Some(Refusal {
            key: charge.key,
            limiter: charge.limiter,
            reading: charge.reading,
            read_by: clock.latest_time_of(&charge.reading).max(sent),
            renew_at: sent + RENEW_AFTER,
            // The store read its clock after `sent`, so no token has returned by then.
            forget_at: sent + charge.reading.wait.min(FORGET_AFTER),
        });
    }
}

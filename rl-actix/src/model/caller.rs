//! Who a request is from, with the limits that are its own.

use std::{collections::BTreeSet, time::SystemTime};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::{Charge, Charges, Key, Limiter, Origin, Status, Terms, ToKey};

/// What a [`KeyBy::caller`](crate::KeyBy::caller) lookup found: a key, and what is that customer's own.
///
/// What is its own applies wherever a request spends as this caller: in the
/// middleware, and in an attribute or a `Meter` with no key of its own.
///
/// A [global](Limiter::global) limiter is a cap on everybody, so only a lower [`limit`](Self::limit)
/// applies to it. Anything else is logged once.
///
/// ```
/// use rl_actix::{Caller, Limiter};
/// use std::time::Duration;
///
/// const ORG: Limiter = Limiter::sliding_window("org", 1_000, Duration::from_secs(60));
///
/// let caller = Caller::new(("key", 17)).key(ORG, ("org", 3)).limit(ORG, 5_000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Caller {
    pub(crate) key: Option<Key>,
    /// By the id of the limiter as declared.
    own: SmallVec<[(u32, Own); 2]>,
}

/// One thing that a caller has of its own, for one limiter.
#[derive(Clone, Copy, Debug)]
enum Own {
    Limit(u64),
    Refill(u64),
    Soft,
    /// `None` if it was made from an address that could not be read.
    Key(Option<Key>),
    Anchor(Option<i64>),
    #[cfg(feature = "zones")]
    Zone(super::Zone),
}

impl Caller {
    /// A caller metered under `key`, at the limits that everyone has.
    pub fn new(key: impl ToKey) -> Self {
        Self::from_key(Some(key.to_key()))
    }

    /// A caller that is not metered, flood and global limiters included. An attribute's own
    /// `key =` still applies.
    pub fn exempt() -> Self {
        Self::from_key(None)
    }

    /// Gives this caller its own limit, as [`Limiter::with_limit`] does. Usage is kept when the
    /// limit changes. On a shared bucket, the caller is served while the shared count is within it.
    pub fn limit(self, limiter: Limiter, limit: u64) -> Self {
        self.with(&limiter, Own::Limit(limit))
    }

    /// Gives this caller its own refill, as [`Limiter::with_refill`] does. A token bucket's
    /// [`limit`](Self::limit) is only its burst, so a faster plan needs both.
    ///
    /// # Panics
    /// Unless `limiter` is a token bucket.
    #[track_caller]
    pub fn refill(self, limiter: Limiter, refill: u64) -> Self {
        self.with(&limiter, Own::Refill(limiter.with_refill(refill).refill))
    }

    /// Makes `limiter` [`soft`](Limiter::soft) for this caller, as for a plan that pays for overage.
    /// That takes priority over `soft = false` in live settings.
    ///
    /// # Panics
    /// On a ban.
    #[track_caller]
    pub fn soft(self, limiter: Limiter) -> Self {
        self.with(&limiter.soft(), Own::Soft)
    }

    /// Says whose bucket `limiter` is, such as the organisation's and not the API key's.
    ///
    /// It does not apply to a global limiter, to an attribute with its own `key =`, or after
    /// [`Meter::key`](crate::Meter::key).
    pub fn key(self, limiter: Limiter, key: impl ToKey) -> Self {
        self.with(&limiter, Own::Key(Some(key.to_key())))
    }

    /// Gives this caller its own billing day, as [`Limiter::anchored`] does.
    ///
    /// # Panics
    /// Unless `limiter` is a calendar.
    #[track_caller]
    pub fn anchor(self, limiter: Limiter, anchor: SystemTime) -> Self {
        let Terms::Calendar { anchor, .. } = limiter.anchored(anchor).terms else { return self };
        self.with(&limiter, Own::Anchor(anchor))
    }

    /// Gives this caller its own time zone, as [`Limiter::in_zone`] does.
    ///
    /// *Needs the `zones` feature.*
    ///
    /// # Panics
    /// Unless `limiter` is a calendar.
    #[cfg(feature = "zones")]
    #[track_caller]
    pub fn zone(self, limiter: Limiter, zone: super::Zone) -> Self {
        self.with(&limiter.in_zone(zone), Own::Zone(zone))
    }

    fn with(mut self, limiter: &Limiter, own: Own) -> Self {
        let kind = std::mem::discriminant(&own);
        self.own.retain(|(id, old)| *id != limiter.id || std::mem::discriminant(old) != kind);
        self.own.push((limiter.id, own));
        self
    }

    #[inline]
    pub(crate) fn from_key(key: Option<Key>) -> Self {
        Self { key, own: SmallVec::new() }
    }

    /// The caller has a limit, or anything else, of its own.
    #[inline]
    pub(crate) fn has_own_limits(&self) -> bool {
        !self.own.is_empty()
    }

    /// The caller's own key, and those that it gives to single limiters.
    pub(crate) fn keys_mut(&mut self) -> impl Iterator<Item = &mut Option<Key>> {
        let others = self.own.iter_mut().filter_map(|(_, own)| match own {
            Own::Key(key) => Some(key),
            _ => None,
        });
        std::iter::once(&mut self.key).chain(others)
    }

    /// A spend of `cost` as this caller, from each of `limiters` once.
    pub(crate) fn charges(
        &self,
        limiters: impl IntoIterator<Item = Limiter>,
        cost: u64,
    ) -> Charges {
        let mut charges = Charges::new();
        for limiter in limiters {
            if charges.iter().all(|known| known.limiter.id != limiter.id) {
                let mut charge = Charge::spend(limiter, Key::CALLER, cost, Origin::Direct);
                self.bind(&mut charge);
                charges.push(charge);
            }
        }
        charges
    }

    /// Makes a declared charge this caller's. With no key, it is skipped.
    #[inline]
    pub(crate) fn bind(&self, charge: &mut Charge) {
        match &self.key {
            Some(_) if charge.limiter.global => {}
            Some(key) => charge.key = *key,
            None => skip(charge),
        }
        if self.has_own_limits() {
            self.apply(charge);
        }
    }

    fn apply(&self, charge: &mut Charge) {
        let id = charge.limiter.id;
        for (_, own) in self.own.iter().filter(|(other, _)| *other == id) {
            let limiter = &mut charge.limiter;
            match (*own, &mut limiter.terms) {
                (Own::Limit(_), _) if limiter.own_limit => {}
                (Own::Limit(limit), _) => charge.set_callers_limit(limit),
                _ if limiter.global => warn_of_global(limiter),
                (Own::Refill(refill), _) if !limiter.own_refill => {
                    *limiter = limiter.with_refill(refill);
                }
                (Own::Soft, _) => {
                    limiter.soft_for_others.get_or_insert(limiter.soft);
                    limiter.soft = true;
                }
                (Own::Key(Some(key)), _) if self.key.is_some() => charge.key = key,
                (Own::Key(None), _) => skip(charge),
                (Own::Anchor(own), Terms::Calendar { anchor, .. }) => *anchor = own,
                #[cfg(feature = "zones")]
                (Own::Zone(own), Terms::Calendar { zone, .. }) => {
                    limiter.own_zone |= zone.replace(own) != Some(own);
                }
                _ => {}
            }
        }
    }
}

impl Charge {
    /// As [`Limiter::with_limit`], but no caller's limit lifts a global cap.
    #[inline]
    pub(crate) fn set_callers_limit(&mut self, limit: u64) {
        if self.limiter.global && limit > self.limiter.limit {
            warn_of_global(&self.limiter);
            self.callers_limit = limit;
        } else {
            self.limiter = self.limiter.with_limit(limit);
        }
    }
}

/// Once for each limiter's name.
#[cold]
fn warn_of_global(limiter: &Limiter) {
    static SAID: RwLock<BTreeSet<&str>> = RwLock::new(BTreeSet::new());
    let is_said = SAID.read().contains(limiter.name);
    if !is_said && SAID.write().insert(limiter.name) {
        tracing::warn!(target: "rl_actix", "limiter `{}` is a global cap, so a caller's own higher limit, refill, `soft`, key, anchor or zone does not apply to it; for a bucket that only some callers share, use `Caller::key` in place of `.global()`", limiter.name);
    }
}

#[inline]
fn skip(charge: &mut Charge) {
    (charge.key, charge.status) = (Key::CALLER, Status::Skipped);
}

impl<K: ToKey> From<K> for Caller {
    fn from(key: K) -> Self {
        Self::new(key)
    }
}

impl From<&Caller> for Caller {
    fn from(caller: &Caller) -> Self {
        caller.clone()
    }
}

//! Which limiters are not the same for every caller. The admin page states a limiter's own limit for a
//! caller only if no replica has seen it vary.

use std::{cell::Cell, collections::HashMap};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    Limiter,
    control::{Control, SettingsSnapshot},
    model::{Charge, CostSource},
    observe::ById,
};

/// How a limiter has been seen to differ from its declaration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Variation {
    /// Some caller has had a limit or a refill of its own.
    pub(crate) own_limit: bool,
    /// The limiter is soft for some callers only.
    pub(crate) own_soft: bool,
    /// The highest declared cost that has been a whole limit. A scale goes no lower than such a cost.
    pub(crate) floor: u64,
}

impl Variation {
    pub(super) fn with(self, other: Self) -> Self {
        Self {
            own_limit: self.own_limit || other.own_limit,
            own_soft: self.own_soft || other.own_soft,
            floor: self.floor.max(other.floor),
        }
    }

    pub(super) fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

/// A limiter's id, whether the limit is a caller's own, whether it is soft for that caller and for
/// others, and a floor.
type Form = (u32, bool, bool, Option<bool>, u64);

#[derive(Default)]
pub(super) struct Variations {
    /// Requests search this without a lock.
    met: ById<Form>,
    /// By the limiter's name, in lower case.
    pub(super) by_name: Mutex<HashMap<String, Variation>>,
}

#[inline]
fn is_own(limiter: &Limiter) -> bool {
    limiter.own_limit || limiter.own_refill
}

impl Control {
    #[inline]
    pub(super) fn note_variation(&self, settings: &SettingsSnapshot, charge: &Charge) {
        let limiter = &charge.limiter;
        let is_floor = charge.amount == limiter.limit
            && charge.amount > 1
            && charge.cost_source != CostSource::Request;
        if !(is_own(limiter) || limiter.soft || is_floor || charge.is_short())
            || settings.caller_limits.find(limiter, &charge.key, || self.now()).is_some()
        {
            return;
        }
        let floor = if is_floor { charge.amount } else { 0 };
        let form = (limiter.id, is_own(limiter), limiter.soft, limiter.soft_for_others, floor);
        let is_new = Cell::new(false);
        let add = || {
            is_new.set(true);
            form
        };
        self.0.fleet.notes.variations.met.with(limiter.id, |met| *met == form, add, |_| ());
        if is_new.get() {
            self.add_variation(settings, charge, floor);
        }
    }

    #[cold]
    fn add_variation(&self, settings: &SettingsSnapshot, charge: &Charge, floor: u64) {
        let (limiter, name) = (&charge.limiter, charge.limiter.name.to_ascii_lowercase());
        let declared = self.0.registry.names.lock().limiters.get(&name).copied();
        let Some(common) = declared.or_else(|| settings.overrides.declared(&name)) else { return };
        let own_soft = limiter.soft != settings.overrides.applied_to(common).soft;
        let mut by_name = self.0.fleet.notes.variations.by_name.lock();
        let known = by_name.entry(name).or_default();
        *known = known.with(Variation { own_limit: is_own(limiter), own_soft, floor });
    }
}

//! Turns a spend as the program declared it into what a backend is to be asked.

use super::{Control, SettingsSnapshot};
use crate::{
    ConfigError, Limiter, LimiterSettings,
    model::{Action, Charge, CostSource, MAX_LIMIT, OnFailure, Status, Terms},
};

impl Control {
    /// Applies the settings, sums the charges on each bucket, and checks their costs. `earlier` is
    /// what the same request has been charged already.
    ///
    /// # Errors
    /// A limiter has the id of another. Its charge has failed, and the rest are ready.
    pub(crate) fn prepare(
        &self,
        settings: &SettingsSnapshot,
        charges: &mut [Charge],
        earlier: &[Charge],
    ) -> Result<(), ConfigError> {
        let mut outcome = Ok(());
        for charge in charges.iter_mut() {
            match self.apply(settings, &mut charge.limiter) {
                Ok(true) => {}
                Ok(false) => turn_off(charge),
                Err(clash) => {
                    settings.warnings.warn_text(clash.to_string());
                    (charge.status, charge.limiter.on_failure) =
                        (Status::Failed, OnFailure::Refuse);
                    outcome = Err(clash);
                }
            }
            self.apply_caller(settings, charge);
        }
        // A lone charge within its limit has nothing to be summed, skipped or scaled.
        if let ([charge], []) = (&mut *charges, earlier)
            && charge.amount <= charge.limiter.limit
            && charge.is_pending()
            && settings.overrides.for_limiter(charge.limiter.name).is_none()
        {
            charge.need = charge.amount;
            return outcome;
        }
        skip_impossible_costs(settings, charges, earlier);
        self.scale(settings, charges, earlier);
        sum_needs(charges, earlier);
        pass_zones_on(charges);
        outcome
    }

    /// Gives a charge the limit that [`prepare`](Self::prepare) would, even if its limiter is turned
    /// off. The limiter may be another replica's, so this process takes no note of it.
    #[cfg(feature = "admin")]
    pub(crate) fn preview(&self, settings: &SettingsSnapshot, charge: &mut Charge) {
        charge.limiter = settings.overrides.applied_to(charge.limiter);
        self.apply_caller(settings, charge);
        self.scale(settings, std::slice::from_mut(charge), &[]);
    }

    /// Applies the limits of the charge's own caller that come after the settings.
    #[inline]
    fn apply_caller(&self, settings: &SettingsSnapshot, charge: &mut Charge) {
        if charge.callers_limit < charge.limiter.limit {
            charge.limiter = charge.limiter.with_limit(charge.callers_limit);
        }
        // A negative or huge cost is refused, or it would be billed as overage.
        charge.limiter.soft &= charge.amount <= MAX_LIMIT;
        let set = self.limit_set_for(settings, charge);
        if let Some(limit) = set {
            charge.limiter = charge.limiter.with_limit(limit);
        }
        // An operator's zero is an order to stop, and no plan to bill by. No code declares a zero.
        let is_operators = set.is_some() || !charge.limiter.own_limit;
        charge.limiter.soft &= !(is_operators && charge.limiter.limit == 0);
    }

    /// The limit that an operator has set for this charge's bucket.
    fn limit_set_for(&self, settings: &SettingsSnapshot, charge: &Charge) -> Option<u64> {
        settings.caller_limits.find(&charge.limiter, &charge.key, || self.now())
    }

    /// A scaled limit still has room for all that the program itself charges one request.
    fn scale(&self, settings: &SettingsSnapshot, charges: &mut [Charge], earlier: &[Charge]) {
        let is_declared = |charge: &Charge| {
            charge.cost_source != CostSource::Request && charge.status != Status::Skipped
        };
        for index in 0..charges.len() {
            let charge = &charges[index];
            let overrides = settings.overrides.overrides_of(&charge.limiter);
            if let Some(scale) = overrides.and_then(|overrides| overrides.scale)
                && self.limit_set_for(settings, charge).is_none()
            {
                let cost =
                    total(charge, charges, is_declared) + total(charge, earlier, is_declared);
                let limiter = &mut charges[index].limiter;
                limiter.limit = scale.of(limiter.limit).max(cost.min(limiter.limit));
                if limiter.kind().refills {
                    limiter.refill = scale.of(limiter.refill);
                }
            }
        }
    }

    /// False if the settings turn the limiter off.
    fn apply(
        &self,
        settings: &SettingsSnapshot,
        limiter: &mut Limiter,
    ) -> Result<bool, ConfigError> {
        let registry = &self.0.registry;
        let mut overrides = settings.overrides.for_limiter(limiter.name);
        if let Some(clash) = overrides.and_then(|overrides| overrides.clash(limiter)) {
            settings.report_flaw(clash);
            overrides = settings.overrides.overrides_of(limiter);
        }
        // Settings may declare their limiter anew, which is no clash with its earlier self.
        if !overrides.is_some_and(LimiterSettings::is_declaration) {
            registry.meet(limiter, |clash| settings.warnings.warn_text(clash.to_string()))?;
        }
        let Some(overrides) = overrides else { return Ok(true) };
        if let Some(ignored) = overrides.ignored(limiter) {
            settings.warnings.warn_text(format!("limiters.{}: {ignored}", limiter.name));
        }
        let enabled = overrides.apply(limiter);
        registry.claim(limiter).map(|_| enabled)
    }
}

/// A limiter that is turned off keeps its counts, so a change by hand is still made to them.
fn turn_off(charge: &mut Charge) {
    match charge.action {
        // As in shadow, the answer refuses nobody.
        Action::Strike | Action::Ban => charge.limiter.shadow = true,
        action if action.is_order() => {}
        _ => charge.status = Status::Skipped,
    }
}

/// The sum of the `counted` charges on one charge's bucket.
fn total(charge: &Charge, among: &[Charge], counted: impl Fn(&Charge) -> bool) -> u64 {
    let beside = among.iter().filter(|other| other.same_bucket(charge) && counted(other));
    beside.map(|other| other.amount).sum()
}

/// Flood is decided apart from the rest.
fn is_decided_with(charge: &Charge, other: &Charge) -> bool {
    other.is_pending() && other.is_flood() == charge.is_flood()
}

/// A cost that is above the limit for every request is the program's mistake, so the caller is
/// served. Only costs that no request has a say in are counted, or a request could use this to
/// switch a limiter off.
fn skip_impossible_costs(settings: &SettingsSnapshot, charges: &mut [Charge], earlier: &[Charge]) {
    let is_fixed = |charge: &Charge| charge.cost_source == CostSource::ProgramForCaller;
    for index in 0..charges.len() {
        let charge = &charges[index];
        let (cost, held) = match charge.cost_source {
            _ if !charge.is_pending() || charge.limiter.own_limit => continue,
            // A limiter that settings have closed is meant to fit no cost.
            _ if matches!(charge.limiter.highest_cost(), 0 | u64::MAX) => continue,
            CostSource::Request => continue,
            CostSource::Program => (charge.amount, 0),
            CostSource::ProgramForCaller => (
                total(charge, charges, |other| is_fixed(other) && is_decided_with(charge, other)),
                total(charge, earlier, |other| is_fixed(other) && other.frame == charge.frame),
            ),
        };
        let Limiter { name, limit, .. } = charge.limiter;
        if cost > limit {
            settings.warnings.warn_text(format!(
                "limiter `{name}` has a limit of {limit}, under a declared cost of {cost}; those requests are served without it until the limit is raised or the cost lowered"
            ));
        } else if cost + held > limit {
            settings.warnings.warn_text(format!(
                "limiter `{name}` has a limit of {limit}, under the {} that the app and a route spend of it together; that route's share is skipped until it has a limiter of its own",
                cost + held
            ));
        } else {
            continue;
        }
        // The charge is skipped only after the loop, so that it still counts towards the others' sums.
        charges[index].need = 0;
    }
    charges
        .iter_mut()
        .filter(|charge| charge.need == 0)
        .for_each(|charge| charge.status = Status::Skipped);
}

/// A retry would make the earlier charges again. So where those and these together are above the
/// limit, no wait would help, and the need says so.
pub(crate) fn sum_needs(charges: &mut [Charge], earlier: &[Charge]) {
    for index in 0..charges.len() {
        let charge = &charges[index];
        let need = total(charge, charges, |other| is_decided_with(charge, other));
        let with_earlier = need + total(charge, earlier, |_| true);
        charges[index].need = if with_earlier > charge.limiter.limit { with_earlier } else { need };
    }
}

/// A store checks every charge before it makes the first, and may then remember the first one's zone. A later
/// charge on that bucket that brings no zone is given it now, so that it is checked and made in the same one.
fn pass_zones_on(charges: &mut [Charge]) {
    for index in 1..charges.len() {
        let (before, [charge, ..]) = charges.split_at_mut(index) else { continue };
        if let Terms::Calendar { anchor, zone: None } = charge.limiter.terms
            && let Some(last) = before.iter().rfind(|it| it.is_pending() && it.same_bucket(charge))
            && let Terms::Calendar { zone, .. } = last.limiter.terms
        {
            charge.limiter.terms = Terms::Calendar { anchor, zone };
        }
    }
}

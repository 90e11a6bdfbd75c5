//! The shape of a seed's app: its limiters, its rule sets and its callers' plans.

use fastrand::Rng;

use super::{
    Mix, SECOND, Time,
    catalog::{self, Key, Kind, Owner, Spec},
    events::Job,
    features::{Feature, Features},
    one_in, pick,
};

/// How long anything that waits for tokens is willing to wait.
pub const MAX_WAIT: Time = 20 * SECOND;

#[derive(Debug)]
pub struct App {
    pub callers: usize,
    /// All that the seed spends, but for flood and the ban.
    pub limiters: Vec<&'static Spec>,
    pub ban: Option<&'static Spec>,
    pub outer: RuleSet,
    pub inner: Inner,
    pub plans: Vec<CallerPlan>,
    /// The cap of the `Overload` around the app, if it has one.
    pub in_flight: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    pub limiters: Vec<&'static Spec>,
    pub flood: Option<&'static Spec>,
    pub has_rules: bool,
    /// A rule spends this on the requests that ask for it.
    pub by_rule: Option<&'static Spec>,
    /// A published rule spends this on the requests that ask for it.
    pub by_published_rule: Option<&'static Spec>,
    pub waits: bool,
    /// Any 5xx is refunded.
    pub refunds: bool,
    /// A 404 is a strike, and so a refusal is not.
    pub strikes_on_404: bool,
}

/// What wraps the app's one scope.
#[derive(Debug)]
pub enum Inner {
    Nothing,
    OuterAgain,
    Another(RuleSet),
}

/// One caller's own terms for one limiter.
#[derive(Clone, Copy, Debug)]
pub struct CallerPlan {
    pub caller: usize,
    pub spec: &'static Spec,
    pub limit: u64,
    pub soft: bool,
    /// For a token bucket: the tokens that it regains in the time in which others regain one.
    pub refill: Option<u64>,
}

impl App {
    pub(super) fn draw(rng: &mut Rng, mix: Mix, features: &Features) -> Self {
        let mut limiters = catalog::SPENDABLE.to_vec();
        rng.shuffle(&mut limiters);
        match mix {
            Mix::Any => limiters.truncate(rng.usize(1..=5)),
            Mix::Credits => limiters = vec![&catalog::CREDITS, &catalog::BUDGET],
            Mix::Bills => limiters.retain(|it| [&catalog::BILLED, &catalog::OVERAGE].contains(it)),
        }
        let callers = if mix == Mix::Credits { 6 } else { rng.usize(1..=3) };
        let bans = [&catalog::ABUSE, &catalog::GUARD];
        let ban = features.has(Feature::Bans).then(|| pick(rng, &bans));

        // The rule sets take their limiters from the front. Routes and handlers spend the rest.
        let mut unplaced = limiters.iter().copied();
        let mut outer = RuleSet::draw(rng, features, &mut unplaced);
        outer.flood = features.has(Feature::Flood).then_some(&catalog::FLOOD);
        outer.has_rules = features.has(Feature::Rules);
        outer.by_rule = outer.has_rules.then(|| unplaced.next()).flatten();
        outer.by_published_rule = features.has(Feature::PublishedRule).then_some(&catalog::EXPORT);
        let mut inner = match features.has(Feature::Nesting) {
            false => Inner::Nothing,
            true if one_in(rng, 3) => Inner::OuterAgain,
            true => Inner::Another(RuleSet::draw(rng, features, &mut unplaced)),
        };
        match &mut inner {
            Inner::Another(inner) if one_in(rng, 3) => inner.limiters.extend(ban),
            _ => outer.limiters.extend(ban),
        }

        let mut plans = Vec::new();

        for (caller, &spec) in limiters.iter().flat_map(|spec| (0..callers).zip([spec; 8])) {
            if mix == Mix::Credits {
                let limit = spec.limit * rng.u64(2..=12);
                plans.push(CallerPlan { caller, spec, limit, soft: false, refill: None });
            } else if features.now_and_then(Feature::Plans, rng, 2) {
                let limit = rng.u64(0..=spec.limit * 3 / 2);
                let soft = spec.owner != Owner::Everyone && one_in(rng, 5);
                let refills = matches!(spec.kind, Kind::TokenBucket { .. }) && !one_in(rng, 4);
                // Each of these divides the bucket's time for a token.
                let refill = refills.then(|| rng.u64(2..=6));
                plans.push(CallerPlan { caller, spec, limit, soft, refill });
            }
        }
        Self { callers, limiters, ban, outer, inner, plans, in_flight: None }
    }

    pub fn plan(&self, caller: usize, spec: &Spec) -> Option<&CallerPlan> {
        self.plans.iter().find(|plan| plan.caller == caller && plan.spec == spec)
    }

    /// How one key's bucket counts, given its caller's own refill.
    pub fn kind_of(&self, spec: &Spec, key: Key) -> Kind {
        match (spec.kind, self.plan(key.1, spec).and_then(|plan| plan.refill)) {
            (Kind::TokenBucket { per_token }, Some(refill)) => {
                Kind::TokenBucket { per_token: per_token / refill }
            }
            (kind, _) => kind,
        }
    }

    /// A plan reaches a global cap only through a `Caller`, which a call on one key does not take.
    pub fn plan_of(&self, job: &Job, spec: &Spec) -> Option<&CallerPlan> {
        self.plan(job.caller, spec).filter(|_| job.takes_caller() || spec.owner != Owner::Everyone)
    }

    /// The limiters that no rule set has, so that a request spends each limiter in one place.
    pub(super) fn spare_limiters(&self) -> Vec<&'static Spec> {
        let mut taken = [&self.outer.limiters[..], self.outer.by_rule.as_slice()].concat();
        if let Inner::Another(inner) = &self.inner {
            taken.extend(&inner.limiters);
        }
        self.limiters.iter().copied().filter(|spec| !taken.contains(spec)).collect()
    }

    /// All that the code has.
    pub fn every_limiter(&self) -> Vec<&'static Spec> {
        self.limiters.iter().copied().chain(self.outer.flood).chain(self.ban).collect()
    }
}

impl RuleSet {
    fn draw(
        rng: &mut Rng,
        features: &Features,
        unplaced: &mut impl ExactSizeIterator<Item = &'static Spec>,
    ) -> Self {
        let has_routes = features.has(Feature::Attributes) || features.has(Feature::Meter);
        let available = unplaced.len().saturating_sub(has_routes.into());
        Self {
            limiters: unplaced.take(rng.usize(1..=2).min(available)).collect(),
            waits: features.now_and_then(Feature::Waiting, rng, 2),
            refunds: features.now_and_then(Feature::Refunds, rng, 2),
            strikes_on_404: features.now_and_then(Feature::Bans, rng, 2),
            ..Self::default()
        }
    }
}

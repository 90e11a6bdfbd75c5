//! Overrides for one limiter.

mod declaring;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::declaring::{FailureName, KindName, PeriodName};
use super::values::{Count, Scale, Span, Written, or_note, refuse};
use crate::{
    ConfigError, Limiter,
    model::{Algorithm, Kind, Terms},
};

/// Overrides for one limiter. What is not set stays as the code declares it. They can also
/// [declare](Self::declaring) a limiter that the code does not have.
///
/// A value out of bounds is an error from [`Store::reconfigure`](crate::Store::reconfigure).
///
/// ```
/// use rl_actix::{LimiterSettings, Settings};
///
/// let settings = Settings::new().limiter("burst", LimiterSettings::new().limit(200).shadow(true));
/// ```
///
#[doc = include_str!("keys.md")]
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct LimiterSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<Count<0>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refill: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    longest_hold: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_ban: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    doubling_to: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scale: Option<Scale>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shadow: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hidden: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    soft: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_failure: Option<FailureName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    algorithm: Option<KindName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<PeriodName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    global: Option<bool>,
    /// For layers that were merged: those beneath the highest one that is a declaration.
    #[serde(skip)]
    beneath: Option<Box<Self>>,
    #[serde(
        skip_deserializing,
        skip_serializing_if = "Option::is_none",
        serialize_with = "refuse"
    )]
    mistake: Option<ConfigError>,
}

impl LimiterSettings {
    /// No overrides.
    pub fn new() -> Self {
        Self::default()
    }

    /// The limit, or a token bucket's capacity: 0 to 10^12. Usage is kept. A caller's own limit
    /// beats it, but never lifts a global cap. Zero refuses everything, even on a soft limiter. A ban's
    /// strikes cannot be zero.
    pub fn limit(mut self, limit: u64) -> Self {
        self.limit = or_note(Count::new(limit), "limit", &mut self.mistake);
        self
    }

    /// A sliding window's length: 1 ms to 366 days. A new window starts every count afresh.
    pub fn window(mut self, window: Duration) -> Self {
        self.window = or_note(Written(window).try_into(), "window", &mut self.mistake);
        self
    }

    /// The tokens that a token bucket regains each `per`: 1 to 10^12. Usage is kept. Each bucket
    /// keeps its old rate until the next spend from it, granted or not. A caller's own refill beats it.
    pub fn refill(mut self, refill: u64) -> Self {
        self.refill = or_note(Count::new(refill), "refill", &mut self.mistake);
        self
    }

    /// A token bucket's refill time: 1 ms to 366 days. A new one starts every count afresh.
    pub fn per(mut self, per: Duration) -> Self {
        self.per = or_note(Written(per).try_into(), "per", &mut self.mistake);
        self
    }

    /// A concurrency limiter's longest hold: 1 ms to 366 days. A new one starts every count afresh.
    pub fn longest_hold(mut self, longest_hold: Duration) -> Self {
        self.longest_hold =
            or_note(Written(longest_hold).try_into(), "longest_hold", &mut self.mistake);
        self
    }

    /// How long a ban counts a strike: 1 ms to 366 days. A new time forgets every strike and ban.
    pub fn within(mut self, within: Duration) -> Self {
        self.within = or_note(Written(within).try_into(), "within", &mut self.mistake);
        self
    }

    /// How long a caller's first ban lasts: 1 ms to 366 days.
    pub fn first_ban(mut self, first_ban: Duration) -> Self {
        self.first_ban = or_note(Written(first_ban).try_into(), "first_ban", &mut self.mistake);
        self
    }

    /// The longest that a ban [grows](Limiter::doubling_to) to: 1 ms to 366 days.
    pub fn doubling_to(mut self, doubling_to: Duration) -> Self {
        self.doubling_to =
            or_note(Written(doubling_to).try_into(), "doubling_to", &mut self.mistake);
        self
    }

    /// Multiplies the limit, a token bucket's refill and every caller's own of those: 0.001 to 10.
    /// Usage is kept. A limit never falls under a cost that the code declares, and zero stays zero.
    pub fn scale(mut self, scale: f64) -> Self {
        self.scale = or_note(Scale::new(scale), "scale", &mut self.mistake);
        self
    }

    /// Puts the limiter in [shadow](Limiter::shadow), or enforces one declared so. Usage is kept.
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.shadow = Some(shadow);
        self
    }

    /// Makes the limiter [hidden](Limiter::hidden), or states one declared so.
    pub fn hidden(mut self, hidden: bool) -> Self {
        self.hidden = Some(hidden);
        self
    }

    /// Makes the limiter [soft](Limiter::soft), or enforces one declared so. Usage is kept. A caller
    /// whose [own plan is soft](crate::Caller::soft) stays so.
    pub fn soft(mut self, soft: bool) -> Self {
        self.soft = Some(soft);
        self
    }

    /// With `false`, the limiter is not counted, enforced or stated.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.enabled = Some(enabled);
        self
    }

    /// Each key that is set here, and the rest from `under`. A declaration says by itself what its
    /// limiter counts, so it takes from `under` only how that limiter is run.
    pub(super) fn over(&self, under: &Self) -> Self {
        let beneath = match &self.beneath {
            Some(beneath) => Some(Box::new(beneath.over(under))),
            None if self.is_declaration() => Some(Box::new(under.clone())),
            None => under.beneath.clone(),
        };
        let Self { scale, shadow, enabled, on_failure, hidden, soft, doubling_to, .. } = *under;
        let how_run = Self { scale, shadow, enabled, on_failure, ..Self::default() };
        let under = match self.algorithm {
            None => under,
            // Where a declaration has none of the keys below, it means them to be off.
            Some(_) if under.is_declaration() => &how_run,
            Some(KindName(name)) if name == Kind::of(Algorithm::Ban).name => {
                &Self { hidden, doubling_to, ..how_run }
            }
            Some(_) => &Self { hidden, soft, ..how_run },
        };
        Self {
            limit: self.limit.or(under.limit),
            window: self.window.or(under.window),
            refill: self.refill.or(under.refill),
            per: self.per.or(under.per),
            longest_hold: self.longest_hold.or(under.longest_hold),
            within: self.within.or(under.within),
            first_ban: self.first_ban.or(under.first_ban),
            doubling_to: self.doubling_to.or(under.doubling_to),
            scale: self.scale.or(under.scale),
            shadow: self.shadow.or(under.shadow),
            enabled: self.enabled.or(under.enabled),
            hidden: self.hidden.or(under.hidden),
            soft: self.soft.or(under.soft),
            on_failure: self.on_failure.or(under.on_failure),
            algorithm: self.algorithm.or(under.algorithm),
            period: self.period.or(under.period),
            global: self.global.or(under.global),
            beneath,
            mistake: self.mistake.clone().or(under.mistake.clone()),
        }
    }

    /// Leaves out a layer that declares another limiter of this one's name. The layers above that
    /// one go with it, since they may have been written for the limiter that it declares.
    #[inline]
    pub(super) fn meant_for(&self, limiter: &Limiter) -> Option<&Self> {
        std::iter::successors(Some(self), |it| it.beneath.as_deref())
            .find(|it| !it.declares_another(limiter))
    }

    /// Each kind has at most one of these keys.
    fn spans(&self) -> [(&'static str, Option<Span>); 4] {
        let Self { window, per, longest_hold, within, .. } = *self;
        [("window", window), ("per", per), ("longest_hold", longest_hold), ("within", within)]
    }

    fn span_for(&self, kind: &Kind) -> Option<Span> {
        self.spans().into_iter().find_map(|(key, span)| span.filter(|_| kind.span_key == Some(key)))
    }

    /// The first key that does not fit the limiter, of those that say what a `limit` counts.
    fn other_measure(&self, limiter: &Limiter) -> Option<&'static str> {
        let kind = limiter.kind();
        let spans =
            self.spans().map(|(key, span)| (key, span.is_some() && kind.span_key != Some(key)));
        first_wrong([
            ("algorithm", self.algorithm.is_some_and(|it| it.0 != kind.name)),
            ("period", self.period.is_some_and(|it| Some(it.into()) != kind.period)),
            ("global", self.global.is_some_and(|it| it != limiter.global)),
        ])
        .or(first_wrong(spans))
    }

    /// These settings declare a limiter that only shares its name with this one.
    #[inline]
    pub(crate) fn declares_another(&self, limiter: &Limiter) -> bool {
        self.is_declaration() && self.other_measure(limiter).is_some()
    }

    /// Says what [`apply`](Self::apply) leaves out for this limiter, and why.
    pub(crate) fn ignored(&self, limiter: &Limiter) -> Option<String> {
        let misfit = self.misfit(limiter)?;
        let with_limit = self.limit.is_some() && self.other_measure(limiter).is_some();
        let rest = if with_limit { ", and so is the `limit` that goes with it" } else { "" };
        Some(format!("{misfit}; that key is ignored{rest}"))
    }

    fn allows_no_strikes(&self, limiter: &Limiter) -> bool {
        limiter.is_ban() && self.limit.is_some_and(|limit| limit.0 == 0)
    }

    /// A limit of 5 a minute must not make a monthly quota 5 a month.
    pub(crate) fn limit_fits(&self, limiter: &Limiter) -> bool {
        self.other_measure(limiter).is_none() && !self.allows_no_strikes(limiter)
    }

    /// Names a key that does not fit the limiter.
    pub(crate) fn misfit(&self, limiter: &Limiter) -> Option<String> {
        let kind = limiter.kind();
        if self.allows_no_strikes(limiter) {
            return Some("a ban's `limit` is its strikes, so it must be at least 1".to_owned());
        }
        let key = self.other_measure(limiter).or(first_wrong([
            ("refill", self.refill.is_some() && !kind.refills),
            ("first_ban", self.first_ban.is_some() && !limiter.is_ban()),
            ("doubling_to", self.doubling_to.is_some() && !limiter.is_ban()),
            ("soft", self.soft.is_some() && limiter.is_ban()),
        ]))?;
        let is_fixed = match key {
            "period" => kind.period.is_some(),
            _ => key == "algorithm" || (key == "global" && !limiter.is_ban()),
        };
        let what = limiter.describe();
        Some(match is_fixed {
            true => format!(
                "`{key}` differs from the code's, which declares {what}; settings cannot change it, so declare a limiter of another name"
            ),
            false => format!("`{key}` does not apply to {what}, which has {}", kind.keys),
        })
    }

    /// False if the limiter is turned off.
    pub(crate) fn apply(&self, limiter: &mut Limiter) -> bool {
        let fits = self.limit_fits(limiter);
        let is_global = limiter.global;
        let in_force = |set: u64, in_code: u64, is_own: bool| match (is_own, is_global) {
            (false, _) => set,
            (true, true) => set.min(in_code),
            (true, false) => in_code,
        };
        if let Some(Count(limit)) = self.limit.filter(|_| fits) {
            limiter.limit = in_force(limit, limiter.limit, limiter.own_limit);
            // A cap that is closed is closed by the settings, whatever the caller's own limit.
            limiter.own_limit &= !(is_global && limit == 0);
        }
        if let Some(Count(refill)) = self.refill.filter(|_| limiter.kind().refills) {
            limiter.refill = in_force(refill, limiter.refill, limiter.own_refill);
        }
        if let Some(Span(span)) = self.span_for(limiter.kind()) {
            limiter.set_span(span);
        }
        if let Terms::Ban { first, longest } = &mut limiter.terms {
            let declared_cap = (longest > first).then_some(*longest);
            *first = self.first_ban.map_or(*first, |span| span.0);
            *longest =
                self.doubling_to.map(|span| span.0).or(declared_cap).unwrap_or(0).max(*first);
        } else if let Some(soft) = self.soft {
            *limiter.soft_for_others.as_mut().unwrap_or(&mut limiter.soft) = soft;
        }
        limiter.hidden = self.hidden.unwrap_or(limiter.hidden);
        limiter.on_failure = self.on_failure.map_or(limiter.on_failure, Into::into);
        limiter.shadow = self.shadow.unwrap_or(limiter.shadow);
        self.enabled.unwrap_or(true)
    }
}

fn first_wrong<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, is_wrong)| is_wrong.then_some(key))
}

//! Overrides of what the code declares, which can change while the service runs.

mod by_name;
mod caller_limits;
mod check;
pub(crate) mod conditions;
mod fields;
#[cfg(feature = "config")]
mod file;
mod flaws;
mod limiter;
pub(crate) mod list;
mod mistake;
mod moment;
pub(crate) mod paths;
mod rule;
mod rule_set;
mod values;

use serde::{Deserialize, Serialize};

#[cfg(feature = "config")]
pub(crate) use self::file::FileContents;
#[cfg(feature = "admin")]
pub(crate) use self::moment::Moment;
pub(crate) use self::{
    by_name::ByName,
    caller_limits::{CallerLimit, CallerLimits},
    check::{NO_PROXIES, Program, no_such_limiter},
    fields::{DRAFT_6, LEGACY, Trio},
    mistake::Mistake,
    paths::Patterns,
    rule::RuleAction,
};
pub use self::{
    fields::{EXPOSED_HEADERS, Fields},
    limiter::LimiterSettings,
    rule::Rule,
    rule_set::RuleSetSettings,
};
use crate::Limiter;

/// Overrides for [`Store::reconfigure`](crate::Store::reconfigure), by limiter and rule set name.
///
/// Build it in code, or deserialize it from any serde format. An unknown key is an error.
/// Settings that a store accepts serialize in the same form.
///
/// ```toml
/// [limiters.burst]
/// limit = 200
///
/// [rules.default]
/// exclude = ["/livez"]
/// ```
///
#[doc = include_str!("reference.md")]
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Settings {
    #[serde(skip_serializing_if = "ByName::is_empty")]
    limiters: ByName<LimiterSettings>,
    #[serde(skip_serializing_if = "ByName::is_empty")]
    rules: ByName<RuleSetSettings>,
}

impl Settings {
    /// No overrides: everything is as the code declares it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the overrides of the limiter with this name, wherever it is spent from.
    pub fn limiter(mut self, name: impl Into<String>, settings: LimiterSettings) -> Self {
        self.limiters.add(name.into(), settings);
        self
    }

    /// Sets the overrides of the rule set with this [name](crate::RateLimited::name).
    pub fn rule_set(mut self, name: impl Into<String>, settings: RuleSetSettings) -> Self {
        self.rules.add(name.into(), settings);
        self
    }

    /// These settings laid over `under`, key by key. A rule replaces the whole rule of its name.
    pub(crate) fn over(&self, under: &Self) -> Self {
        Self {
            limiters: self.limiters.over(&under.limiters, LimiterSettings::over),
            rules: self.rules.over(&under.rules, RuleSetSettings::over),
        }
    }

    #[inline]
    pub(crate) fn for_limiter(&self, name: &str) -> Option<&LimiterSettings> {
        self.limiters.get(name)
    }

    /// The overrides that apply to this limiter.
    #[inline]
    pub(crate) fn overrides_of(&self, limiter: &Limiter) -> Option<&LimiterSettings> {
        self.for_limiter(limiter.name)?.meant_for(limiter)
    }

    /// The limiter as they change it, whether or not they turn it off.
    pub(crate) fn applied_to(&self, mut limiter: Limiter) -> Limiter {
        if let Some(overrides) = self.overrides_of(&limiter) {
            overrides.apply(&mut limiter);
        }
        limiter
    }

    /// The limiter that they declare with this name.
    pub(crate) fn declared(&self, name: &str) -> Option<Limiter> {
        let (name, settings) = self.limiters.entry(name)?;
        settings.declared(name)
    }

    pub(crate) fn for_rule_set(&self, name: &str) -> Option<&RuleSetSettings> {
        self.rules.get(name)
    }

    pub(crate) fn limiters(&self) -> impl Iterator<Item = (&str, &LimiterSettings)> {
        self.limiters.iter()
    }

    pub(crate) fn rule_sets(&self) -> impl Iterator<Item = (&str, &RuleSetSettings)> {
        self.rules.iter()
    }
}

/// Edits in place. Names ignore case.
#[cfg(feature = "admin")]
impl Settings {
    /// Every rule, after the name of its rule set and its own.
    pub(crate) fn rules(&self) -> impl Iterator<Item = (&str, &str, &Rule)> {
        self.rule_sets().flat_map(|(set, settings)| {
            settings.when.iter().map(move |(name, rule)| (set, name, rule))
        })
    }

    pub(crate) fn rule(&self, rule_set: &str, name: &str) -> Option<&Rule> {
        self.for_rule_set(rule_set)?.when.get(name)
    }

    /// Adds a rule, or replaces the one of that name.
    pub(crate) fn set_rule(&mut self, rule_set: &str, name: &str, rule: Rule) {
        let mut settings = self.rules.remove(rule_set).unwrap_or_default();
        settings.when.set(name.to_owned(), rule);
        self.rules.set(rule_set.to_owned(), settings);
    }

    pub(crate) fn remove_rule(&mut self, rule_set: &str, name: &str) -> Option<Rule> {
        let mut settings = self.rules.remove(rule_set)?;
        let rule = settings.when.remove(name);
        self.rules.set(rule_set.to_owned(), settings);
        rule
    }

    pub(crate) fn remove_rules(&mut self, pick: impl Fn(&str, &str, &Rule) -> bool) {
        let picked = self.rules().filter(|(set, name, rule)| pick(set, name, rule));
        let picked = Vec::from_iter(picked.map(|(set, name, _)| (set.to_owned(), name.to_owned())));
        picked.iter().for_each(|(set, name)| drop(self.remove_rule(set, name)));
    }

    /// With `None`, these settings no longer say anything of the limiter.
    pub(crate) fn set_limiter(&mut self, name: &str, settings: Option<LimiterSettings>) {
        match settings {
            Some(settings) => self.limiters.set(name.to_owned(), settings),
            None => drop(self.limiters.remove(name)),
        }
    }
}

//! The limiters and rule sets that this process has used on a store.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::{ConfigError, Limiter, telemetry::Sampler};

/// A program that makes limiters without end goes unchecked past this many.
const MAX_LIMITERS: usize = 1_024;

#[derive(Default)]
pub(crate) struct Catalog {
    limiters: ArcSwap<Vec<Arc<Known>>>,
    /// Its lock also lets one thread at a time add to `limiters`.
    rule_sets: Mutex<RuleSets>,
}

#[derive(Default)]
struct RuleSets {
    names: Vec<Arc<str>>,
    any_flood: bool,
}

pub(crate) struct Known {
    limiter: Limiter,
    pub(crate) sampler: Sampler,
}

impl Catalog {
    /// Adds a limiter at start-up, unless it clashes with an earlier one.
    pub(crate) fn declare(&self, limiter: &Limiter) -> Result<(), ConfigError> {
        let _adding = self.rule_sets.lock();
        self.check(limiter)?;
        self.add(limiter);
        Ok(())
    }

    /// Adds a limiter that a request names, and warns the first time if it clashes.
    pub(crate) fn meet(&self, limiter: &Limiter) {
        if self.lacks(limiter) {
            let _adding = self.rule_sets.lock();
            if let (true, Err(clash)) = (self.lacks(limiter), self.check(limiter)) {
                tracing::warn!(target: "rl_actix", "{clash}");
            }
            self.add(limiter);
        }
    }

    fn lacks(&self, limiter: &Limiter) -> bool {
        let known = self.limiters.load();
        let same = |other: &Limiter| other.id == limiter.id && other.has_name(limiter.name);
        known.len() < MAX_LIMITERS && !known.iter().any(|known| same(&known.limiter))
    }

    fn add(&self, limiter: &Limiter) {
        if self.lacks(limiter) {
            let mut known = Vec::clone(&self.limiters.load());
            known.push(Arc::new(Known { limiter: *limiter, sampler: Sampler::default() }));
            self.limiters.store(Arc::new(known));
        }
    }

    fn check(&self, limiter: &Limiter) -> Result<(), ConfigError> {
        let name = limiter.name;
        for other in self.limiters.load().iter().map(|known| &known.limiter) {
            let clash = match (other.has_name(name), other.id == limiter.id) {
                (true, false) => {
                    format!("is declared as both {} and {}", other.describe(), limiter.describe())
                }
                (false, true) => format!("hashes to the same bucket as `{}`", other.name),
                _ => continue,
            };
            return Err(ConfigError::new(format!(
                "limiter `{name}` {clash}; rename one of the two"
            )));
        }
        Ok(())
    }

    pub(crate) fn with_known<T>(&self, name: &str, read: impl FnOnce(&Known) -> T) -> Option<T> {
        self.limiters
            .load()
            .iter()
            .find(|known| known.limiter.has_name(name))
            .map(|known| read(known))
    }

    pub(crate) fn limiter(&self, name: &str) -> Option<Limiter> {
        self.with_known(name, |known| known.limiter)
    }

    pub(crate) fn declare_rule_set(&self, name: &Arc<str>) {
        let names = &mut self.rule_sets.lock().names;
        if !names.contains(name) {
            names.push(name.clone());
        }
    }

    pub(crate) fn has_rule_set(&self, name: &str) -> bool {
        self.rule_sets.lock().names.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    pub(crate) fn declare_flood(&self) {
        self.rule_sets.lock().any_flood = true;
    }

    pub(crate) fn has_flood(&self) -> bool {
        self.rule_sets.lock().any_flood
    }

    /// An app has started on this store.
    pub(crate) fn has_rule_sets(&self) -> bool {
        !self.rule_sets.lock().names.is_empty()
    }

    pub(crate) fn has_limiters(&self) -> bool {
        !self.limiters.load().is_empty()
    }
}

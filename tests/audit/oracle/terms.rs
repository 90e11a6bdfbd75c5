//! The terms that a limiter has for one caller, after plans, settings and temporary limits.

use crate::plan::{
    Time,
    app::CallerPlan,
    catalog::{Key, OnFailure, Owner, Spec},
    events::{Change, Override},
};

/// The settings that one replica has in force.
#[derive(Clone, Default)]
pub struct Settings {
    pub own: Vec<Override>,
    pub published: Vec<Override>,
    /// Operators' temporary changes, oldest first.
    pub adjusted: Vec<Override>,
    pub temporary: Vec<TemporaryLimit>,
}

#[derive(Clone, Copy)]
pub struct TemporaryLimit {
    pub spec: &'static Spec,
    pub key: Key,
    pub limit: u64,
    pub until: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    pub limit: u64,
    pub enabled: bool,
    pub soft: bool,
    pub shadow: bool,
    pub hidden: bool,
    pub on_failure: OnFailure,
}

impl Settings {
    pub fn terms(&self, spec: &Spec, key: Key, plan: Option<&CallerPlan>, now: Time) -> Terms {
        let Spec { limit, soft, shadow, hidden, on_failure, .. } = *spec;
        let mut terms = Terms { limit, enabled: true, soft, shadow, hidden, on_failure };
        let mut halved = false;
        let layers = self.own.iter().chain(&self.published).chain(&self.adjusted);
        for layer in layers.filter(|it| it.spec == spec) {
            match layer.change {
                Change::Limit(limit) => terms.limit = limit,
                Change::Halve => halved = true,
                Change::Shadow(shadow) => terms.shadow = shadow,
                Change::Soft(soft) => terms.soft = soft,
                Change::Hidden(hidden) => terms.hidden = hidden,
                Change::OnFailure(on_failure) => terms.on_failure = on_failure,
                Change::Disable => terms.enabled = false,
                // The layers above it are taken to be meant for the limiter that it declares.
                Change::Redeclare => break,
            }
        }
        // No plan lifts a global cap.
        let is_global = spec.owner == Owner::Everyone;
        let mut is_closed = terms.limit == 0 && (is_global || plan.is_none());
        if let Some(plan) = plan {
            terms.limit = if is_global { plan.limit.min(terms.limit) } else { plan.limit };
            terms.soft |= plan.soft;
        }
        if halved && terms.limit > 1 {
            terms.limit /= 2;
        }
        let is_set = |it: &&TemporaryLimit| it.spec == spec && it.key == key && now < it.until;
        if let Some(temporary) = self.temporary.iter().find(is_set) {
            terms.limit = temporary.limit;
            is_closed = temporary.limit == 0;
        }
        // An operator's zero stops even a caller whose plan is soft.
        terms.soft &= !is_closed;
        terms
    }
}

impl Terms {
    /// A failure of the store refuses the spend.
    pub fn fails_closed(&self) -> bool {
        self.on_failure == OnFailure::Closed && !self.shadow
    }

    pub fn fails_locally(&self) -> bool {
        self.on_failure == OnFailure::Local && !self.shadow
    }
}

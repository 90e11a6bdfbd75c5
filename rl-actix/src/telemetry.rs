//! Tells observers, the log and metrics what was decided.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    Key, Store,
    limiter::SECOND,
    store::{Line, Live, Status},
};

pub(crate) type Observer = Arc<dyn Fn(&DecisionEvent<'_>) + Send + Sync>;

/// What one limiter did about one spend. A limiter that had room, in a spend that another
/// refused, took nothing and reports nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It had the tokens.
    Allowed,
    /// It refused the spend.
    Refused,
    /// A shadow limiter would have refused the spend.
    WouldRefuse,
    /// It was not consulted: there was no caller, or live settings skip it.
    Unmetered,
    /// The store failed, so the limiter's failure setting decided.
    Degraded,
}

impl Outcome {
    /// Its name in logs and metrics, such as `would_refuse`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::WouldRefuse => "would_refuse",
            Self::Unmetered => "unmetered",
            Self::Degraded => "degraded",
        }
    }
}

/// What [`Store::on_decision`] is told.
#[derive(Clone, Copy, Debug)]
pub struct DecisionEvent<'a> {
    rule_set: &'a str,
    limiter: &'static str,
    key: Option<&'a Key>,
    cost: u64,
    outcome: Outcome,
}

impl<'a> DecisionEvent<'a> {
    /// The [name](crate::RateLimited::name) of the rule set, or `direct` for a call on the store.
    pub fn rule_set(&self) -> &'a str {
        self.rule_set
    }

    /// The limiter's name.
    pub fn limiter(&self) -> &'static str {
        self.limiter
    }

    /// The bucket's key. `None` if the request had no caller.
    pub fn key(&self) -> Option<&'a Key> {
        self.key
    }

    /// The tokens asked for.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// What the limiter did.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }
}

/// Reports for one rule set on one worker.
pub(crate) struct Reporter {
    rule_set: Arc<str>,
    /// Looking a counter up costs more than a decision does.
    #[cfg(feature = "metrics")]
    counters: std::cell::RefCell<Vec<(&'static str, Outcome, metrics::Counter)>>,
}

impl Reporter {
    pub(crate) fn new(rule_set: Arc<str>) -> Self {
        Self {
            rule_set,
            #[cfg(feature = "metrics")]
            counters: Default::default(),
        }
    }

    /// Reports the lines of one decided spend.
    #[inline]
    pub(crate) fn report(&self, store: &Store, live: &Live, lines: &[Line]) {
        for line in lines {
            let outcome = match line.status {
                Status::Skipped => Outcome::Unmetered,
                Status::Failed => Outcome::Degraded,
                Status::Pending | Status::Unreached => continue,
                Status::Decided if line.refuses() => Outcome::Refused,
                Status::Decided if line.is_short() => Outcome::WouldRefuse,
                Status::Decided if line.local => Outcome::Degraded,
                Status::Decided if line.holds_tokens() => Outcome::Allowed,
                Status::Decided => continue,
            };
            self.emit(store, live, line, Some(&line.key), outcome);
        }
    }

    /// Reports lines that went unspent because the request has no caller.
    pub(crate) fn report_no_caller(&self, store: &Store, live: &Live, lines: &[Line]) {
        for line in lines {
            self.emit(store, live, line, None, Outcome::Unmetered);
        }
    }

    #[inline]
    fn emit(&self, store: &Store, live: &Live, line: &Line, key: Option<&Key>, outcome: Outcome) {
        let event = DecisionEvent {
            rule_set: &self.rule_set,
            limiter: line.limiter.name,
            key,
            cost: line.amount,
            outcome,
        };
        for observer in &live.observers {
            observer(&event);
        }
        #[cfg(feature = "metrics")]
        self.count(&event);
        if tracing::enabled!(target: "rl_actix", tracing::Level::TRACE) {
            trace(&event);
        }
        if !matches!(outcome, Outcome::Allowed | Outcome::Unmetered) {
            store
                .0
                .catalog
                .with_known(event.limiter, |known| known.sampler.log(&event, store.0.clock.now()));
        }
    }

    #[cfg(feature = "metrics")]
    fn count(&self, event: &DecisionEvent<'_>) {
        const NAME: &str = "rl_decisions_total";
        let DecisionEvent { limiter, outcome, .. } = *event;
        let mut counters = self.counters.borrow_mut();
        if let Some((.., counter)) =
            counters.iter().find(|known| known.1 == outcome && known.0 == limiter)
        {
            return counter.increment(1);
        }
        metrics::describe_counter!(NAME, "Decisions by rule set, limiter and outcome.");
        let counter = metrics::counter!(NAME, "rule_set" => self.rule_set.clone(), "limiter" => limiter, "outcome" => outcome.as_str());
        counter.increment(1);
        counters.push((limiter, outcome, counter));
    }
}

#[cold]
fn trace(&DecisionEvent { rule_set, limiter, key, cost, outcome }: &DecisionEvent<'_>) {
    let key = key.map(tracing::field::display);
    tracing::trace!(target: "rl_actix", rule_set, limiter, key, cost, outcome = outcome.as_str(), "decision");
}

/// Logs one limiter's troubled outcomes, each at most once in ten seconds, so that an attack
/// cannot flood the log.
#[derive(Default)]
pub(crate) struct Sampler([Sample; 5]);

#[derive(Default)]
struct Sample {
    quiet_until: AtomicU64,
    unlogged: AtomicU64,
}

impl Sampler {
    fn log(
        &self,
        &DecisionEvent { rule_set, limiter, key, cost, outcome }: &DecisionEvent<'_>,
        now: u64,
    ) {
        let sample = &self.0[outcome as usize];
        sample.unlogged.fetch_add(1, Relaxed);
        let due = |quiet_until| (now >= quiet_until).then_some(now + 10 * SECOND);
        if sample.quiet_until.fetch_update(Relaxed, Relaxed, due).is_ok() {
            let (key, count) = (key.map(tracing::field::display), sample.unlogged.swap(0, Relaxed));
            tracing::info!(target: "rl_actix", rule_set, limiter, key, cost, outcome = outcome.as_str(), count, "rate limit");
        }
    }
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn callers_held(callers: usize) {
    #[cfg(feature = "metrics")]
    {
        const NAME: &str = "rl_callers_held";
        metrics::describe_gauge!(NAME, "Callers whose counts this process holds.");
        metrics::gauge!(NAME).set(callers as f64);
    }
}

/// Records one round trip to Redis.
#[cfg(feature = "redis")]
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn store_call(took: std::time::Duration) {
    #[cfg(feature = "metrics")]
    {
        const NAME: &str = "rl_store_call_duration_seconds";
        metrics::describe_histogram!(
            NAME,
            "Round trips to Redis, each of which may carry many spends."
        );
        metrics::histogram!(NAME).record(took);
    }
}

/// Counts spends that the store failed. Zero makes the series exist, so an alert sees it rise.
#[cfg(feature = "redis")]
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn store_errors(spends: u64) {
    #[cfg(feature = "metrics")]
    {
        const NAME: &str = "rl_store_errors_total";
        metrics::describe_counter!(NAME, "Spends that the store failed to decide.");
        metrics::counter!(NAME).increment(spends);
    }
}

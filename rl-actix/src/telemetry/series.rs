//! The series of the `metrics` feature. Without it, everything here does nothing.
#![cfg_attr(not(feature = "metrics"), expect(unused_variables, dead_code))]

use super::Outcome;

const DECISIONS: &str = "rl_decisions_total";
const CALLERS_HELD: &str = "rl_callers_held";
const STORE_CALLS: &str = "rl_store_call_duration_seconds";
const STORE_ERRORS: &str = "rl_store_errors_total";

pub(super) fn describe() {
    #[cfg(feature = "metrics")]
    {
        metrics::describe_counter!(DECISIONS, "Decisions by rule set, limiter and outcome.");
        metrics::describe_gauge!(CALLERS_HELD, "Callers whose counts this process holds.");
        metrics::describe_histogram!(STORE_CALLS, "Round trips that Redis answered.");
        metrics::describe_counter!(STORE_ERRORS, "Spends that the store failed to decide.");
    }
}

/// One limiter's counters in one rule set. Looking them up costs more than a decision does.
pub(super) struct Counters(#[cfg(feature = "metrics")] [metrics::Counter; Outcome::ALL.len()]);

impl Counters {
    /// Every outcome starts at zero, because `rate()` misses the first step of a new series.
    pub(super) fn new(rule_set: &str, limiter: &'static str) -> Self {
        // The recorder may have been installed after the store was built.
        describe();
        Self(
            #[cfg(feature = "metrics")]
            Outcome::ALL.map(|outcome| {
                let (rule_set, outcome) = (rule_set.to_owned(), outcome.as_str());
                metrics::counter!(DECISIONS, "rule_set" => rule_set, "limiter" => limiter, "outcome" => outcome)
            }),
        )
    }

    #[inline]
    pub(super) fn count(&self, outcome: Outcome) {
        #[cfg(feature = "metrics")]
        self.0[outcome as usize].increment(1);
    }
}

pub(crate) fn callers_held(callers: usize) {
    #[cfg(feature = "metrics")]
    metrics::gauge!(CALLERS_HELD).set(callers as f64);
}

/// Records one round trip to Redis, which may carry many spends.
#[cfg(feature = "redis")]
pub(crate) fn store_call(took: std::time::Duration) {
    #[cfg(feature = "metrics")]
    metrics::histogram!(STORE_CALLS).record(took);
}

/// Counts spends that the store failed. Zero makes the series exist, so an alert sees it rise.
#[cfg(feature = "redis")]
pub(crate) fn store_errors(spends: u64) {
    #[cfg(feature = "metrics")]
    metrics::counter!(STORE_ERRORS).increment(spends);
}

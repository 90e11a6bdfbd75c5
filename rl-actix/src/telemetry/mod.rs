//! Tells observers, the log and metrics what was decided.

mod channel;
mod log;
mod series;

use std::sync::Arc;

#[cfg(feature = "redis")]
pub(crate) use self::series::{store_call, store_errors};
pub(crate) use self::{channel::Channels, series::callers_held};
use crate::{
    Key, Store,
    store::{Line, Live, Status},
};

pub(crate) type Observer = Arc<dyn Fn(&DecisionEvent<'_>) + Send + Sync>;

/// What one limiter did about one spend. A limiter that had room, in a spend that another
/// refused, took nothing and reports nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It had the tokens. A later refund does not take this back.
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
    /// In the order declared, so that `outcome as usize` is an index into it.
    const ALL: [Self; 5] =
        [Self::Allowed, Self::Refused, Self::WouldRefuse, Self::Unmetered, Self::Degraded];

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

/// Reports for one rule set.
pub(crate) struct Reporter {
    rule_set: Arc<str>,
}

impl Reporter {
    pub(crate) fn new(rule_set: Arc<str>) -> Self {
        Self { rule_set }
    }

    /// As [`report`](Self::report), for lines that were all granted. Often nothing listens for that.
    #[inline]
    pub(crate) fn report_granted(&self, store: &Store, live: &Live, lines: &[Line]) {
        if cfg!(feature = "metrics") || !live.observers.is_empty() || log::is_tracing() {
            self.report(store, live, lines);
        }
    }

    /// Reports the lines of one decided spend.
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
        log::trace(&event);
        let troubled = !matches!(outcome, Outcome::Allowed | Outcome::Unmetered);
        if troubled || cfg!(feature = "metrics") {
            store.0.catalog.channels.with(&event, |channel| {
                channel.counters.count(outcome);
                if troubled {
                    channel.sampler.log(&event, store.0.clock.now());
                }
            });
        }
    }
}

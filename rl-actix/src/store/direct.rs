//! Spending without a request: jobs, messages, an operator's reset.

use std::{sync::LazyLock, time::Duration};

use super::{Action, Line, Origin, Store, StoreError};
use crate::{Limiter, ToKey, limiter::micros, telemetry::Reporter};

/// One limiter's answer for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    allowed: bool,
    limit: u64,
    remaining: u64,
    reset_after: u64,
    retry_after: Option<u64>,
}

impl Decision {
    pub(crate) fn new(line: &Line) -> Self {
        Self {
            allowed: !line.refuses(),
            limit: line.limiter.limit,
            remaining: line.remaining(),
            reset_after: line.reading.reset_after,
            retry_after: Line::longest_wait(std::slice::from_ref(line)),
        }
    }

    /// The tokens were taken. After a peek: one token could be.
    #[must_use]
    pub fn allowed(&self) -> bool {
        self.allowed
    }

    /// The limit in force, after live settings and the caller's own limit.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Tokens that can be spent now.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// Until more tokens return: zero if none are out. For a calendar, until the period ends.
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.reset_after)
    }

    /// Until the refused cost fits. `None` if it was allowed, or is above the limit.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.map(Duration::from_micros)
    }
}

impl Store {
    /// Takes `cost` tokens if they are there. A cost of 0 takes 1. A refusal is `Ok` too, so check
    /// [`allowed`](Decision::allowed).
    ///
    /// ```
    /// use rl_actix::{Limiter, Store};
    /// use std::time::Duration;
    ///
    /// const EMAILS: Limiter = Limiter::sliding_window("emails", 10, Duration::from_secs(60));
    ///
    /// # actix_web::rt::System::new().block_on(async {
    /// let store = Store::memory().await;
    /// assert_eq!(store.acquire(EMAILS, ("tenant", 7), 8).await?.remaining(), 2);
    /// assert!(!store.acquire(EMAILS, ("tenant", 7), 5).await?.allowed());
    /// # Ok::<(), rl_actix::StoreError>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// The store failed, and the limiter neither fails open nor counts locally.
    pub async fn acquire(
        &self,
        limiter: Limiter,
        key: impl ToKey,
        cost: u64,
    ) -> Result<Decision, StoreError> {
        self.direct(Line::spend(limiter, key.to_key(), cost, Origin::Direct)).await
    }

    /// As [`acquire`](Self::acquire), but waits for the tokens if they will be there within
    /// `max_wait`. At most 256 spends wait on one key and 10,000 on one store; more are refused.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    pub async fn wait(
        &self,
        limiter: Limiter,
        key: impl ToKey,
        cost: u64,
        max_wait: Duration,
    ) -> Result<Decision, StoreError> {
        let line = Line::spend(limiter, key.to_key(), cost, Origin::Direct);
        self.direct(Line { max_wait: micros(max_wait), ..line }).await
    }

    /// Reads a bucket and spends nothing.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    pub async fn peek(&self, limiter: Limiter, key: impl ToKey) -> Result<Decision, StoreError> {
        let line = Line::spend(limiter, key.to_key(), 1, Origin::Direct);
        self.direct(Line { action: Action::Peek, ..line }).await
    }

    /// Gives a bucket all its tokens back.
    ///
    /// # Errors
    /// The store failed, whatever the limiter's failure setting.
    pub async fn reset(&self, limiter: Limiter, key: impl ToKey) -> Result<Decision, StoreError> {
        let line = Line::spend(limiter, key.to_key(), 1, Origin::Direct);
        self.direct(Line { action: Action::Reset, ..line }).await
    }

    async fn direct(&self, line: Line) -> Result<Decision, StoreError> {
        let action = line.action;
        let lines = &mut [line];
        let live = self.live();
        self.0.catalog.meet(&lines[0].limiter);
        live.prepare(lines);
        if action == Action::Reset {
            // A limiter that is turned off keeps its counts, so it can still be reset.
            lines[0].ask(action, 0);
        }
        let mut failure = None;
        self.spend(lines, self.0.clock.now(), &mut failure).await;
        if action == Action::Spend {
            static DIRECT: LazyLock<Reporter> = LazyLock::new(|| Reporter::new("direct".into()));
            DIRECT.report(self, &live, lines);
        }
        match failure {
            Some(error) if action == Action::Reset || lines[0].fails_closed() => Err(error),
            _ => Ok(Decision::new(&lines[0])),
        }
    }
}

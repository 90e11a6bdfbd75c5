//! Keeps this process's leases in a shared store. `model/leases.rs` says what a lease is.
//!
//! The holds themselves are here, in [`table`]. Every call on their bucket tells the store how they
//! stand, and a task off the workers makes such a call whenever none has been made for a while.

mod table;

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;

use self::table::{Sent, Table};
use super::Store;
use crate::{
    StoreError,
    backend::Clock,
    model::{Action, Charge},
};

/// How long a lease lasts unless it is renewed.
const TERM: Duration = Duration::from_secs(10);
const RENEW_AFTER: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(250);
/// Enough renewals at once to fill the calls, and too few to look like an overload.
const RENEWALS_AT_ONCE: usize = 1_024;

pub(super) struct Leases {
    table: Mutex<Table>,
    upkeep: Once,
}

impl Leases {
    pub(super) fn new() -> Self {
        Self { table: Mutex::new(Table::new()), upkeep: Once::new() }
    }

    /// Ends the holds that these charges ask to release. The store has yet to be told.
    #[inline]
    pub(super) fn release(&self, charges: &[Charge]) {
        let is_release = |it: &&Charge| {
            it.limiter.is_concurrent()
                && it.action == Action::Refund
                && it.is_pending()
                && !it.local
        };
        charges.iter().filter(is_release).for_each(|charge| self.table.lock().release(charge));
    }
}

/// A call that is under way. If it is dropped, nobody knows what the store did.
struct Call<'a>(&'a Leases, Vec<Sent>);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.1.drain(..).for_each(|sent| self.0.table.lock().end(&sent, None, 0));
    }
}

impl Store {
    /// Asks the backend about a spend that has a concurrency limiter.
    pub(super) async fn decide_with_leases(
        &self,
        charges: &mut [Charge],
    ) -> Result<(), StoreError> {
        let leases = &self.0.leases;
        leases.upkeep.call_once(|| self.start_upkeep());
        while leases.table.lock().must_wait(charges) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let sent = leases.table.lock().begin(charges, self.now(), self.lease_term());
        let mut call = Call(leases, sent);
        let outcome = self.0.backend.decide(charges).await;
        let (mut table, now) = (leases.table.lock(), self.now());
        for sent in call.1.drain(..) {
            table.end(&sent, Some(&mut charges[sent.index]), now);
        }
        outcome
    }

    /// A test's clock leaps where no renewal could keep up, so under one a lease has no term.
    fn lease_term(&self) -> Option<Duration> {
        matches!(self.0.clock, Clock::System).then_some(TERM)
    }

    fn start_upkeep(&self) {
        let (shared, Some(background)) = (Arc::downgrade(&self.0), &self.0.background) else {
            return;
        };
        background.runtime.spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                let Some(shared) = shared.upgrade() else { return };
                Store(shared).renew_leases().await;
            }
        });
    }

    async fn renew_leases(&self) {
        let (mut due, lost) = self.0.leases.table.lock().due(self.now(), self.lease_term());
        if let [(key, name), ..] = lost[..] {
            tracing::warn!(
                target: "rl_actix",
                limiter = name, %key, count = lost.len(),
                "a lease was lost, because the store could not be told within {TERM:?}; the work goes on, and other replicas may admit more than the limit until the store is back"
            );
        }
        for batch in due.chunks_mut(RENEWALS_AT_ONCE) {
            let renewals = batch.chunks_mut(1).map(|renewal| self.decide_with_leases(renewal));
            // The store has logged its failure, and the next tick tries again.
            if join_all(renewals).await.iter().all(Result::is_err) {
                return;
            }
        }
    }
}

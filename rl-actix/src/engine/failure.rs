//! Asks the backend, and decides by the limiters' failure settings what it cannot.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;

use super::Pipeline;
use crate::{
    ConfigError, Key, StoreError, StoreErrorKind,
    model::{Action, Charge, NEVER, OnFailure, Reading, Status},
};

/// After a slow failure, a request does not ask that server again for this long. So a dead server
/// costs it one deadline.
const PAUSE: Duration = Duration::from_secs(1);

/// How the store last failed one request.
#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) error: StoreError,
    pause: Option<Arc<Pause>>,
}

struct Pause {
    until: Instant,
    /// The keys whose servers failed.
    keys: Vec<Key>,
}

impl Failure {
    /// `charges` are as the failed call left them.
    fn after(error: StoreError, charges: &[Charge], earlier: Option<Self>) -> Self {
        let mut pause = earlier.and_then(|earlier| earlier.pause);
        if error.was_slow {
            let failed = charges.iter().filter(|it| it.is_pending() || it.status == Status::Failed);
            let mut keys = Vec::from_iter(failed.map(|charge| charge.key));
            keys.dedup();
            let now = Instant::now();
            keys.extend(pause.iter().filter(|it| now < it.until).flat_map(|it| &it.keys));
            pause = Some(Arc::new(Pause { until: now + PAUSE, keys }));
        }
        Self { error, pause }
    }
}

impl From<ConfigError> for Failure {
    fn from(clash: ConfigError) -> Self {
        let error = StoreError::new(StoreErrorKind::Misconfigured, clash.to_string());
        Self { error, pause: None }
    }
}

impl Pipeline {
    /// Decides every pending charge. A spend that the backend decided only in part is still all or
    /// nothing.
    pub(super) async fn decide(&self, charges: &mut [Charge], failure: &mut Option<Failure>) {
        // The second round, if there is one, refunds what the first took.
        for is_first_round in [true, false] {
            self.0.leases.release(charges);
            if let Some(pause) = failure.as_ref().and_then(|last| last.pause.as_deref()) {
                self.do_without_paused(charges, pause);
            }
            self.decide_locally(charges);
            if let Some(first) = charges.iter().find(|charge| charge.is_pending()) {
                let outcome = match first.action.is_order() {
                    true => Box::pin(self.carry_out_order(charges)).await,
                    false => self.ask_backend(charges).await,
                };
                match outcome {
                    Ok(()) if charges.iter().all(Charge::is_granted) => return,
                    Ok(()) => {}
                    Err(error) => *failure = Some(Failure::after(error, charges, failure.take())),
                }
                self.do_without_backend(charges, |_| true);
                self.decide_locally(charges);
            }
            if !is_first_round || !charges.iter().any(Charge::ends_the_spend) {
                return;
            }
            charges.iter_mut().filter(|charge| !charge.is_flood()).for_each(Charge::ask_refund);
        }
    }

    /// Holds on a store that processes share go by way of leases.
    #[inline]
    pub(crate) fn ask_backend<'a>(
        &'a self,
        charges: &'a mut [Charge],
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        self.0.leases.decide(&*self.0.backend, &self.0.clock, charges)
    }

    /// Asks the backend itself, as the differential test has to.
    #[cfg(all(test, feature = "redis"))]
    pub(crate) async fn decide_plainly(&self, charges: &mut [Charge]) -> Result<(), StoreError> {
        self.0.leases.release(charges);
        self.ask_backend(charges).await
    }

    /// A reset, a ban or a refund by hand comes after all that is owed on its key.
    async fn carry_out_order(&self, charges: &mut [Charge]) -> Result<(), StoreError> {
        let Some(outbox) = &self.0.outbox else { return self.ask_backend(charges).await };
        outbox.settle_key(&charges[0].key).await?;
        let order = outbox.start_order(charges[0].key);
        let outcome = self.ask_backend(charges).await;
        order.end(outcome.as_ref().is_err_and(|error| error.is_in_doubt));
        if outcome.is_ok() && charges[0].action == Action::Reset {
            self.forget_locally(&charges[0]);
        }
        outcome
    }

    #[cold]
    fn do_without_paused(&self, charges: &mut [Charge], pause: &Pause) {
        if Instant::now() >= pause.until {
            return;
        }
        let is_beside = |a: &Key, b: &Key| self.0.backend.has_on_one_server([a, b]);
        self.do_without_backend(charges, |it| pause.keys.iter().any(|key| is_beside(key, &it.key)));
        // The other servers would only be charged and refunded.
        if charges.iter().any(Charge::is_unavailable) {
            self.do_without_backend(charges, |charge| charge.action.needs_room());
        }
    }

    /// Applies the failure setting to the pending charges that `pick` chooses. One that is to be counted
    /// in this process stays pending.
    fn do_without_backend(&self, charges: &mut [Charge], pick: impl Fn(&Charge) -> bool) {
        for charge in charges.iter_mut().filter(|it| it.is_pending() && !it.local && pick(it)) {
            let limiter = &charge.limiter;
            match charge.action {
                // The last reading stands.
                Action::Refund | Action::Force => {
                    self.0.outbox.as_ref().inspect(|outbox| outbox.post(*charge));
                    charge.status = Status::Failed;
                }
                action if action.is_order() => charge.status = Status::Failed,
                // No store is needed to know that this can never be served.
                Action::Spend
                    if charge.need > limiter.limit && !limiter.soft && !limiter.is_ban() =>
                {
                    // Nothing has been read, so no token is said to be left.
                    charge.reading =
                        Reading { used: limiter.limit, wait: NEVER, ..Reading::default() };
                    charge.status = Status::Decided;
                }
                _ if limiter.on_failure == OnFailure::CountLocally && !limiter.shadow => {
                    charge.local = true
                }
                _ => (charge.status, charge.reading) = (Status::Failed, Reading::default()),
            }
        }
    }
}

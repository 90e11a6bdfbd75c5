//! Asks the backend, and decides by the limiters' failure settings what it cannot.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;

use super::Store;
use crate::{
    ConfigError, StoreError, StoreErrorKind,
    backend::{Backend, memory::Memory},
    model::{Action, Charge, NEVER, OnFailure, Reading, Status},
};

/// After a failure a request makes no calls for this long, so a dead store costs it one deadline.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) error: StoreError,
    no_calls_until: Instant,
}

impl Failure {
    fn after(error: StoreError) -> Self {
        let pause = if error.only_global { Duration::ZERO } else { PAUSE };
        Self { error, no_calls_until: Instant::now() + pause }
    }
}

impl From<ConfigError> for Failure {
    fn from(clash: ConfigError) -> Self {
        let error = StoreError::new(StoreErrorKind::Misconfigured, clash.to_string());
        Self { error, no_calls_until: Instant::now() }
    }
}

impl Store {
    /// Decides every pending charge. A spend that the backend decided only in part is still all or
    /// nothing.
    pub(super) async fn decide(&self, charges: &mut [Charge], failure: &mut Option<Failure>) {
        // The second round, if there is one, refunds what the first took.
        for is_first_round in [true, false] {
            if self.get_ready_to_ask(charges, failure) {
                match self.ask_backend(charges).await {
                    Ok(()) if charges.iter().all(Charge::is_granted) => return,
                    Ok(()) => {}
                    Err(error) => *failure = Some(Failure::after(error)),
                }
                set_local(charges, Status::Unreached, Status::Pending);
            }
            self.do_without_backend(charges);
            if !is_first_round || !charges.iter().any(|it| it.refuses() || it.is_unavailable()) {
                return;
            }
            charges.iter_mut().filter(|charge| !charge.is_flood()).for_each(Charge::ask_refund);
        }
    }

    /// Says if the backend is to be asked.
    #[inline]
    fn get_ready_to_ask(&self, charges: &mut [Charge], failure: &Option<Failure>) -> bool {
        self.0.leases.release(charges);
        let asks = failure.as_ref().is_none_or(|last| Instant::now() >= last.no_calls_until)
            && charges.iter().any(|charge| charge.is_pending() && !charge.local);
        if asks {
            // Tokens that were counted in this process are settled in it, so those are set aside.
            set_local(charges, Status::Pending, Status::Unreached);
        }
        asks
    }

    /// Decides the charges that are still pending.
    fn do_without_backend(&self, charges: &mut [Charge]) {
        charges.iter_mut().filter(|charge| charge.is_pending() && !charge.local).for_each(fail);
        if charges.iter().any(Charge::is_pending) {
            self.local().try_decide(charges);
        }
    }

    /// Holds on a store that processes share go by way of leases.
    #[inline]
    pub(super) fn ask_backend<'a>(
        &'a self,
        charges: &'a mut [Charge],
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        let has_holds = charges.iter().any(|it| it.limiter.is_concurrent() && it.is_pending());
        match has_holds && !self.0.backend.keeps_holds() {
            true => Box::pin(self.decide_with_leases(charges)),
            false => self.0.backend.decide(charges),
        }
    }

    fn local(&self) -> &Memory {
        self.0.local.get_or_init(|| {
            let memory = Arc::new(Memory::new(self.0.max_local_keys, self.0.clock.clone()));
            if let Some(background) = &self.0.background {
                let memory = memory.clone();
                background.runtime.spawn(async move {
                    loop {
                        tokio::time::sleep(memory.sweep()).await;
                    }
                });
            }
            memory
        })
    }
}

#[inline]
fn set_local(charges: &mut [Charge], from: Status, to: Status) {
    let local = charges.iter_mut().filter(|charge| charge.local && charge.status == from);
    local.for_each(|charge| charge.status = to);
}

/// Applies the failure setting. A charge that is to be counted in this process stays pending.
fn fail(charge: &mut Charge) {
    let limiter = &charge.limiter;
    match charge.action {
        // Those tokens are in the backend, and the last reading stands.
        action if action == Action::Refund || action.is_order() => charge.status = Status::Failed,
        // It takes no store to know that this can never be served.
        Action::Spend if charge.need > limiter.limit && !limiter.soft && !limiter.is_ban() => {
            charge.reading = Reading { wait: NEVER, ..Reading::default() };
            charge.status = Status::Decided;
        }
        _ if limiter.on_failure == OnFailure::CountLocally && !limiter.shadow => {
            charge.local = true
        }
        _ => (charge.status, charge.reading) = (Status::Failed, Reading::default()),
    }
}

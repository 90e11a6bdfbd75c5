//! Counts `fail_local` limiters in this process while the store cannot.

use std::sync::Arc;

use super::Pipeline;
use crate::{
    backend::{Backend, local::memory::Memory},
    model::{Action, Charge, Charges, Status},
};

fn is_due(charge: &Charge) -> bool {
    charge.local && charge.is_pending()
}

impl Pipeline {
    /// Decides the pending charges that are counted in this process.
    #[inline]
    pub(super) fn decide_locally(&self, charges: &mut [Charge]) {
        if charges.iter().any(is_due) {
            self.count_locally(charges);
        }
    }

    #[cold]
    fn count_locally(&self, charges: &mut [Charge]) {
        let mut own = Charges::from_iter(charges.iter().copied().filter(is_due));
        // What is taken here is owed to the store at once, so a spend that will not be served only asks.
        if charges.iter().any(Charge::ends_the_spend) {
            own.iter_mut()
                .filter(|it| it.is_conditional())
                .for_each(|it| it.action = Action::Check);
        }
        let now = self.local_counts().try_decide(&mut own);
        for (charge, decided) in charges.iter_mut().filter(|it| is_due(it)).zip(own) {
            *charge = Charge { action: charge.action, ..decided };
            let owed = decided.owed_for_local(now).or_else(|| sign_of_return(&decided, now));
            if let (Some(outbox), Some(owed), Status::Decided) =
                (&self.0.outbox, owed, decided.status)
            {
                outbox.post(owed);
            }
        }
    }

    /// Forgets what this process has counted for the charge's bucket.
    pub(super) fn forget_locally(&self, charge: &Charge) {
        if let Some(local) = self.0.local.get() {
            local.try_decide(&mut [Charge {
                action: Action::Reset,
                status: Status::Pending,
                ..*charge
            }]);
        }
    }

    fn local_counts(&self) -> &Memory {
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

/// A strike that was counted here lasts only as long as the outage, since no other replica could lift
/// the ban that it leads to. This is a peek for the outbox, whose answer shows that the store is back.
fn sign_of_return(charge: &Charge, now: u64) -> Option<Charge> {
    let owed_until = now + charge.reading.reset_after.max(charge.limiter.span);
    let peek = Charge { action: Action::Peek, local: false, owed_until, ..*charge };
    (charge.action == Action::Strike).then_some(peek)
}

#[cfg(all(test, feature = "redis"))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Limiter, Period, Store, model::Origin};

    #[actix_web::test]
    async fn a_spend_that_has_already_failed_takes_nothing_here() {
        const MONTH: Limiter = Limiter::calendar("month", 9, Period::Month).fail_local();
        const CREDITS: Limiter = Limiter::calendar("credits", 9, Period::Lifetime);
        let redis = rl_test_servers::Redis::start();
        let store = Store::redis(redis.url()).deadline(Duration::from_secs(20)).await.unwrap();
        let spend = |limiter| Charge::spend(limiter, "ann".into(), 4, Origin::Direct);
        let count_beside = |status| {
            let mut charges =
                [Charge { status, ..spend(CREDITS) }, Charge { local: true, ..spend(MONTH) }];
            store.pipeline().decide_locally(&mut charges);
            let [_, month] = charges;
            (month.reading.used, month.holds_tokens(), month.refuses())
        };
        assert_eq!(count_beside(Status::Failed), (0, false, false));
        assert_eq!(count_beside(Status::Pending), (4, true, false));
        assert_eq!(count_beside(Status::Pending), (8, true, false));
        assert_eq!(count_beside(Status::Failed), (8, false, true));
        store.flush().await.unwrap();
        assert_eq!(store.peek(MONTH, "ann").await.unwrap().used(), 8);
    }
}

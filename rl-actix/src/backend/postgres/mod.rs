//! The Postgres store.
//!
//! Every worker queues its spends for the process's one [`connection`] ([`queue`]). The [`driver`]
//! gives those that have gathered one transaction, which locks their callers' rows of the [`table`], decides them here
//! with the memory store's code ([`batch`]), and writes the rows that changed.

mod batch;
mod causes;
mod columns;
mod connection;
mod driver;
mod locked;
mod queue;
mod records;
mod table;
mod tls;
mod url;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    time::{Instant, timeout_at},
};

use self::{
    driver::Driver,
    queue::{Job, Queue, Reply, Spend},
};
pub(crate) use self::{table::Table, url::Server};
use super::{
    Backend, Clock, StoreError, StoreErrorKind as Kind, Swap,
    health::{CHECKS, Health, Seldom},
    memo::RefusalMemo,
    series,
};
use crate::{
    Key,
    model::{Action, Charge, Origin},
};

pub(crate) struct Postgres {
    setup: Arc<Setup>,
    queue: Queue,
    /// The first connection has been made, or has failed.
    has_tried: watch::Receiver<bool>,
    memo: RefusalMemo,
    health: Health,
    unexplained: Seldom,
}

/// What the driver needs.
pub(crate) struct Setup {
    pub(crate) server: Server,
    pub(crate) table: Table,
    pub(crate) deadline: Duration,
    pub(crate) clock: Clock,
}

impl Backend for Postgres {
    fn try_decide(&self, charges: &mut [Charge]) -> u64 {
        let now = self.setup.clock.now();
        self.memo.recall(charges, now);
        now
    }

    fn decide<'a>(&'a self, charges: &'a mut [Charge]) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async {
            self.decide_spend(charges).await.inspect_err(|_| series::store_errors(1))
        })
    }

    fn check(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async {
            self.first_attempt().await;
            let charge = Charge::spend(CHECKS, Key::from((CHECKS.name(), 0)), 1, Origin::Direct);
            self.decide(&mut [Charge { action: Action::Force, ..charge }]).await
        })
    }

    fn read_record<'a>(
        &'a self,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Vec<u8>>, StoreError>> {
        Box::pin(self.read(name))
    }

    fn swap_record<'a>(&'a self, swap: Swap<'a>) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(self.swap(swap))
    }

    fn name(&self) -> &'static str {
        "postgres"
    }
}

impl Postgres {
    /// Starts to connect on `runtime`, which does all of its I/O.
    pub(crate) fn start(setup: Setup, runtime: &Handle) -> Self {
        series::store_errors(0);
        let setup = Arc::new(setup);
        let ((queue, inbox), (tried, has_tried)) = (Queue::new(), watch::channel(false));
        runtime.spawn(Driver::new(setup.clone(), inbox).run(tried));
        Self {
            queue,
            has_tried,
            memo: RefusalMemo::new(),
            health: Health::new(setup.server.describe()),
            unexplained: Seldom::default(),
            setup,
        }
    }

    async fn first_attempt(&self) {
        let _ = self.has_tried.clone().wait_for(|has_tried| *has_tried).await;
    }

    async fn decide_spend(&self, charges: &mut [Charge]) -> Result<(), StoreError> {
        let pending = Vec::from_iter(charges.iter().filter(|charge| charge.is_pending()).copied());
        if pending.is_empty() {
            return Ok(());
        }
        let (sent, deadline) = (self.setup.clock.now(), Instant::now() + self.setup.deadline);
        let job = |reply| Job::Spend(Spend { charges: pending, deadline, reply });
        let decided = self.ask(job, deadline).await?;
        self.health.answered(decided.iter().any(Charge::holds_tokens));
        self.memo.note(&decided, sent, &self.setup.clock);
        let pending = charges.iter_mut().filter(|charge| charge.is_pending());
        pending.zip(decided).for_each(|(charge, decided)| *charge = decided);
        Ok(())
    }

    /// Queues a job, waits for its answer, and logs a failure.
    async fn ask<T>(
        &self,
        job: impl FnOnce(Reply<T>) -> Job,
        deadline: Instant,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        // A job is dropped only with its connection, perhaps after the commit, so it is never sent again.
        let lost = |_| StoreError::new(Kind::Unreachable, "the connection to Postgres was lost");
        let answer = async {
            self.queue.send(job(reply))?;
            timeout_at(deadline, answer).await.map_err(|_| self.setup.too_slow())?.map_err(lost)?
        };
        answer.await.inspect_err(|error| self.log(error, deadline))
    }

    #[cold]
    fn log(&self, error: &StoreError, deadline: Instant) {
        match error.kind {
            Kind::Damaged => self.health.damaged(error),
            // A database that is only slow is not down. If it is, the driver will say so.
            kind if kind == Kind::Overloaded || Instant::now() >= deadline => {
                if !self.health.is_troubled() && self.unexplained.is_due() {
                    tracing::warn!(target: "rl_actix", "a spend failed: {}", error.cause);
                }
            }
            _ => self.health.failed(error),
        }
    }
}

impl Setup {
    /// How long a transaction may last before either side takes the other for dead.
    fn patience(&self) -> Duration {
        (2 * self.deadline).max(Duration::from_secs(1))
    }

    fn too_slow(&self) -> StoreError {
        let cause = format!("Postgres did not answer within the deadline of {:?}", self.deadline);
        StoreError::new(Kind::Unreachable, cause)
    }
}

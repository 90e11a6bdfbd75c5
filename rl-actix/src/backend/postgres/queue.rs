//! The queue between all the workers and the process's one connection.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};
use tokio_postgres::Row;

use super::connection::Statement;
use crate::{StoreError, StoreErrorKind as Kind, model::Charge};

const MAX_QUEUED: usize = 16_384;
/// The most spends that are taken from the queue for one transaction.
const MAX_BATCH: usize = 1_024;
/// A transaction with this many spends shows that the store is busy.
const BUSY_BATCH: usize = 32;
/// The longest that a busy store waits for more spends to share its next transaction.
const GATHER_FOR: Duration = Duration::from_millis(1);

/// A send fails only if whoever asked has stopped waiting.
pub(super) type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Job {
    Spend(Spend),
    /// It has a transaction to itself.
    Statement(Statement, Reply<Vec<Row>>),
}

pub(super) struct Spend {
    /// At least one, and all pending.
    pub(super) charges: Vec<Charge>,
    pub(super) deadline: Instant,
    pub(super) reply: Reply<Vec<Charge>>,
}

impl Spend {
    /// A refund, a settlement or a reset does its work even if nobody hears of it.
    pub(super) fn is_worth_sending_late(&self) -> bool {
        !self.charges[0].action.needs_room()
    }

    pub(super) fn fail(self, error: &StoreError) {
        let _ = self.reply.send(Err(error.clone()));
    }
}

/// The workers' end.
pub(super) struct Queue {
    sender: mpsc::Sender<Job>,
    /// How many spends can queue and still be answered in time.
    limit: Arc<AtomicUsize>,
}

/// The connection's end. No write has been sent for the jobs in hand, so if a connection fails,
/// the next may have them.
pub(super) struct Inbox {
    receiver: mpsc::Receiver<Job>,
    limit: Arc<AtomicUsize>,
    /// How many spends the next transaction waits for, and until when.
    awaited: Option<(usize, Instant)>,
    pub(super) spends: Vec<Spend>,
    pub(super) statements: VecDeque<(Statement, Reply<Vec<Row>>)>,
}

impl Queue {
    pub(super) fn new() -> (Self, Inbox) {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        let limit = Arc::new(AtomicUsize::new(MAX_QUEUED));
        let (spends, statements) = Default::default();
        let inbox = Inbox { receiver, limit: limit.clone(), awaited: None, spends, statements };
        (Self { sender, limit }, inbox)
    }

    pub(super) fn send(&self, job: Job) -> Result<(), StoreError> {
        let is_too_late = MAX_QUEUED - self.sender.capacity() >= self.limit.load(Relaxed)
            && matches!(&job, Job::Spend(spend) if !spend.is_worth_sending_late());
        if is_too_late || self.sender.try_send(job).is_err() {
            let cause = "Postgres could not have answered within the deadline";
            return Err(StoreError::new(Kind::Overloaded, cause));
        }
        Ok(())
    }
}

impl Inbox {
    /// Takes in hand what has gathered, and waits if that is nothing. `None` once the store has
    /// been dropped.
    pub(super) async fn receive(&mut self) -> Option<()> {
        if let Some((count, until)) = self.awaited {
            while self.spends.len() < count
                && let Ok(Some(job)) = timeout_at(until, self.receiver.recv()).await
            {
                self.take(job);
            }
            self.awaited = None;
        }
        if self.spends.is_empty() && self.statements.is_empty() {
            let first = self.receiver.recv().await?;
            self.take(first);
        }
        while self.spends.len() < MAX_BATCH
            && let Ok(job) = self.receiver.try_recv()
        {
            self.take(job);
        }
        Some(())
    }

    /// This many spends are about to be answered. An answer often leads to another spend, such as
    /// the handler's after the middleware's. A busy store waits a moment for those, since one large
    /// transaction costs the database less than two small ones.
    pub(super) fn expect_more_after(&mut self, answered: usize) {
        if answered >= BUSY_BATCH {
            let count = MAX_BATCH.min(self.receiver.len() + answered);
            self.awaited = Some((count, Instant::now() + GATHER_FOR));
        }
    }

    fn take(&mut self, job: Job) {
        match job {
            Job::Spend(spend) => self.spends.push(spend),
            Job::Statement(statement, reply) => self.statements.push_back((statement, reply)),
        }
    }

    /// Lets as many spends queue as this many transactions take, or one.
    pub(super) fn admit(&self, transactions: f64) {
        self.limit.store(((transactions * MAX_BATCH as f64) as usize).max(MAX_BATCH), Relaxed);
    }

    /// Fails every job at once until `work` is done.
    pub(super) async fn refuse_during<T>(
        &mut self,
        error: &StoreError,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            self.spends.drain(..).for_each(|spend| spend.fail(error));
            self.statements.drain(..).for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                received = self.receive() => received?,
            }
        }
    }
}

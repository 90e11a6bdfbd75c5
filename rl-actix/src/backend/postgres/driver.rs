//! The task that keeps a connection open, empties the queue into it, and clears expired rows.
//!
//! One transaction runs at a time. A commit costs about the same for one spend as for hundreds, so
//! the busier the store is, the more spends share each.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Setup, batch,
    connection::{Connection, Statement},
    locked::LockedRows,
    queue::Inbox,
};
use crate::{StoreError, StoreErrorKind as Kind, backend::series};

const RECONNECT_EVERY: Duration = Duration::from_millis(500);
const CLEAR_EVERY: Duration = Duration::from_secs(5);
/// More than a batch adds, and few enough that the next batch is not kept waiting.
const CLEARED_AT_ONCE: usize = 4_096;

/// Its methods return `None` once the store has been dropped.
pub(super) struct Driver {
    setup: Arc<Setup>,
    inbox: Inbox,
    locked: LockedRows,
    clear_at: Instant,
    /// The present connection has decided a spend.
    has_served: bool,
}

impl Driver {
    pub(super) fn new(setup: Arc<Setup>, inbox: Inbox) -> Self {
        Self {
            setup,
            inbox,
            locked: LockedRows::default(),
            clear_at: Instant::now(),
            has_served: false,
        }
    }

    /// Sets `has_tried` when the first connection has been made, or has failed.
    pub(super) async fn run(mut self, has_tried: watch::Sender<bool>) -> Option<()> {
        let mut trouble = None;
        loop {
            let next_attempt = Instant::now() + RECONNECT_EVERY;
            let opened = self.connect(trouble).await?;
            has_tried.send_replace(true);
            trouble = match opened {
                Ok(connection) => self.serve(connection).await?.err(),
                Err(trouble) => Some(trouble),
            };
            if let Some(trouble) = &trouble {
                self.inbox.refuse_during(trouble, sleep_until(next_attempt)).await?;
            }
        }
    }

    /// Jobs queue for a connection for a while, and not at all if the last one failed.
    async fn connect(
        &mut self,
        known_down: Option<StoreError>,
    ) -> Option<Result<Connection, StoreError>> {
        let mut attempt = pin!(Connection::open(self.setup.clone()));
        let trouble = match known_down {
            Some(trouble) => trouble,
            None => match timeout(self.setup.patience(), &mut attempt).await {
                Ok(opened) => return Some(opened),
                Err(_) => self.setup.too_slow(),
            },
        };
        self.inbox.refuse_during(&trouble, attempt).await
    }

    /// Works until the connection fails. `Ok` means that a new one may well work, as after an idle
    /// timeout or a failover, so jobs should wait for it.
    async fn serve(&mut self, mut connection: Connection) -> Option<Result<(), StoreError>> {
        let settled_at = Instant::now() + RECONNECT_EVERY;
        self.has_served = false;
        let trouble = loop {
            select! {
                biased;
                trouble = connection.closed() => break trouble,
                received = self.inbox.receive() => received?,
                () = sleep_until(self.clear_at) => {}
            }
            match timeout(self.setup.patience(), self.work(&connection)).await {
                Ok(Ok(())) => {}
                Ok(Err(trouble)) => break trouble,
                Err(_) => return Some(Err(self.setup.too_slow())),
            }
        };
        // A server that fails every connection at once must not be dialled in a loop.
        Some(if self.has_served || Instant::now() >= settled_at { Ok(()) } else { Err(trouble) })
    }

    /// Gives each kind of work a turn, so that none is starved.
    async fn work(&mut self, connection: &Connection) -> Result<(), StoreError> {
        self.decide(connection).await?;
        if let Some((statement, reply)) = self.inbox.statements.pop_front()
            && !reply.is_closed()
        {
            let outcome = connection.run(&statement).await;
            let trouble = outcome.as_ref().err().cloned();
            let _ = reply.send(outcome);
            trouble.map_or(Ok(()), unless_busy)?;
        }
        self.clear(connection).await.or_else(unless_busy)
    }

    async fn decide(&mut self, connection: &Connection) -> Result<(), StoreError> {
        let spends = &mut self.inbox.spends;
        self.locked.fail_spends(connection, spends).await.map(drop).or_else(unless_busy)?;
        if spends.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        if let Err(trouble) = batch::decide(connection, &mut self.inbox).await {
            let spends = &mut self.inbox.spends;
            unless_busy(trouble.clone())?;
            self.locked.suspect(spends);
            // If it was for single rows, the other spends go in the next batch.
            if !self.locked.fail_spends(connection, spends).await.unwrap_or(false) {
                spends.drain(..).for_each(|spend| spend.fail(&trouble));
            }
            return Ok(());
        }
        self.has_served = true;
        series::store_call(started.elapsed());
        // The other half is for the transaction under way, and the spend's own.
        self.inbox.admit((self.setup.deadline / 2).div_duration_f64(started.elapsed()));
        Ok(())
    }

    async fn clear(&mut self, connection: &Connection) -> Result<(), StoreError> {
        if Instant::now() < self.clear_at {
            return Ok(());
        }
        self.clear_at = Instant::now() + CLEAR_EVERY;
        let clear = Statement::at_store_time(self.setup.table.clear(CLEARED_AT_ONCE), &self.setup);
        if connection.run(&clear).await?.len() == CLEARED_AT_ONCE {
            self.clear_at = Instant::now();
        }
        Ok(())
    }
}

/// A wait for a lock that ran out says nothing against the connection.
fn unless_busy(trouble: StoreError) -> Result<(), StoreError> {
    if trouble.kind == Kind::Overloaded { Ok(()) } else { Err(trouble) }
}

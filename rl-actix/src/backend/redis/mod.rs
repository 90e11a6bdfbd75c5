//! The Redis store.
//!
//! A spend is queued on this runtime's link to the server that holds its keys ([`link`]). The link's
//! [`connection`] sends what has gathered as one script call ([`batch`], [`wire`],
//! [`encoding`]), as fast as Redis can take it ([`pace`]). The script changes the values and returns
//! them as they were, and the answers are worked out here from those ([`answers`]).
//!
//! Several keys share a call only once that is shown to be safe ([`proof`]). Otherwise each key has
//! a call of its own, and a spend on several keys takes two rounds ([`split`]).

mod answers;
mod batch;
mod causes;
mod check;
mod client;
mod connection;
#[cfg(any(feature = "redis-cluster", feature = "redis-sentinel"))]
pub(crate) mod discovery;
mod encoding;
mod link;
pub(crate) mod login;
#[cfg(any(feature = "redis-cluster", feature = "redis-sentinel"))]
mod lookup;
mod pace;
mod proof;
mod records;
#[cfg(feature = "redis-sentinel")]
mod sentinel;
pub(crate) mod servers;
mod spare_lists;
mod split;
pub(crate) mod target;
mod url;
mod wire;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use self::{
    batch::{Job, Reply},
    link::Links,
    records::Records,
    servers::Servers,
    split::Rivals,
};
use super::{
    Backend, Clock, StoreError, StoreErrorKind as Kind, Swap, health::Seldom, memo::RefusalMemo,
    series,
};
use crate::{Key, model::Charge};

/// A slot that is moving takes two: `MOVED`, then `ASK`.
const MAX_REDIRECTS: usize = 4;

pub(crate) struct Redis {
    setup: Arc<Setup>,
    links: Links,
    refusals: RefusalMemo,
    rivals: Rivals,
    records: Records,
    unexplained: Seldom,
}

/// What every link needs.
pub(crate) struct Setup {
    pub(crate) servers: Servers,
    pub(crate) prefix: String,
    pub(crate) deadline: Duration,
    pub(crate) clock: Clock,
    /// No script call may name more than one key.
    pub(crate) one_key_per_call: bool,
}

impl Backend for Redis {
    fn try_decide(&self, charges: &mut [Charge]) -> u64 {
        let now = self.setup.clock.now();
        self.refusals.recall(charges, now);
        now
    }

    fn decide<'a>(&'a self, charges: &'a mut [Charge]) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.decide_spend(charges))
    }

    fn check(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(self.check_primaries())
    }

    fn read_record<'a>(
        &'a self,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Vec<u8>>, StoreError>> {
        Box::pin(self.records.read(&self.setup, name))
    }

    fn swap_record<'a>(&'a self, swap: Swap<'a>) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(self.records.swap(&self.setup, swap))
    }

    fn name(&self) -> &'static str {
        "redis"
    }
}

impl Redis {
    pub(crate) fn new(setup: Setup) -> Self {
        series::store_errors(0);
        Self {
            setup: Arc::new(setup),
            links: Links::default(),
            refusals: RefusalMemo::new(),
            rivals: Rivals::new(),
            records: Records::default(),
            unexplained: Seldom::default(),
        }
    }

    async fn decide_spend(&self, charges: &mut [Charge]) -> Result<(), StoreError> {
        let (now, deadline) = (self.setup.clock.now(), Instant::now() + self.setup.deadline);
        charges.iter_mut().for_each(|charge| encoding::note_boundaries(charge, now));
        let mut outcome = self.call(charges, deadline).await;
        if outcome.is_ok() && charges.iter().any(Charge::is_pending) {
            // Boxed, so that a spend on one key does not carry its size.
            outcome = Box::pin(self.decide_apart(charges, deadline)).await;
        }
        self.refusals.note(charges, now, &self.setup.clock);
        outcome.inspect_err(|_| series::store_errors(1))
    }

    /// Decides the pending charges in one script call. If their keys cannot share one, it leaves
    /// them pending.
    async fn call(&self, charges: &mut [Charge], deadline: Instant) -> Result<(), StoreError> {
        let mut keys = charges.iter().filter(|charge| charge.is_pending()).map(|one| &one.key);
        let Some(&key) = keys.next() else { return Ok(()) };
        let is_one_key = keys.all(|other| *other == key);
        if !is_one_key && !self.setup.keys_may_share_a_call() {
            return Ok(());
        }
        let decided = timeout_at(deadline, self.send(&key, charges, deadline))
            .await
            .unwrap_or_else(|_| Err(self.unexplained(self.setup.too_slow())))
            .map_err(|error| {
                let at_once = Instant::now() + self.setup.deadline * 9 / 10 < deadline;
                StoreError { only_global: at_once && is_one_key && key == Key::GLOBAL, ..error }
            })?;
        let pending = charges.iter_mut().filter(|charge| charge.is_pending());
        pending.zip(&decided).for_each(|(charge, decided)| *charge = *decided);
        spare_lists::keep(decided);
        Ok(())
    }

    /// Returns the pending charges decided, or none if their keys cannot share a call.
    async fn send(
        &self,
        key: &Key,
        charges: &[Charge],
        deadline: Instant,
    ) -> Result<Vec<Charge>, StoreError> {
        let address = self.setup.servers.address_of(&self.setup.prefix, key).await;
        let (mut address, mut asking) = (address.map_err(|error| self.unexplained(error))?, false);
        for _ in 0..=MAX_REDIRECTS {
            let mut pending = spare_lists::take(charges.len());
            pending.extend(charges.iter().filter(|charge| charge.is_pending()));
            let (job, reply) = Job::new(pending, deadline, asking);
            self.links.send(&self.setup, &address, job).map_err(|error| self.unexplained(error))?;
            // A job is dropped only with its connection, perhaps after Redis ran it, so it is never
            // sent again.
            let lost = |_| StoreError::new(Kind::Unreachable, "the connection to Redis was lost");
            match reply.await.map_err(lost)? {
                Reply::Done(Err(error)) if error.kind == Kind::Overloaded => {
                    return Err(self.unexplained(error));
                }
                Reply::Done(outcome) => return outcome,
                Reply::Apart => return Ok(Vec::new()),
                Reply::Redirect { to, ask } => (address, asking) = (to, ask),
            }
        }
        Err(self.unexplained(StoreError::new(
            Kind::Unreachable,
            "the cluster's nodes disagree on which one holds the key",
        )))
    }

    /// Logs a failure that no server's health accounts for, such as time lost in a queue.
    #[cold]
    fn unexplained(&self, error: StoreError) -> StoreError {
        if !self.links.any_troubled() && self.unexplained.is_due() {
            tracing::warn!(target: "rl_actix", "a spend failed: {}", error.cause);
        }
        error
    }
}

impl Setup {
    /// A script's keys must share a cluster slot, so there each key gets a call of its own.
    fn keys_may_share_a_call(&self) -> bool {
        !self.one_key_per_call && !self.servers.is_cluster()
    }

    fn too_slow(&self) -> StoreError {
        let cause = format!("Redis did not answer within the deadline of {:?}", self.deadline);
        self.servers.late_login().unwrap_or_else(|| StoreError::new(Kind::Unreachable, cause))
    }
}

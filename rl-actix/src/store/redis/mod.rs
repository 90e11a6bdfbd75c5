//! The Redis store.
//!
//! A spend is packed into a plan ([`wire`]) and queued on this runtime's link to the server that
//! holds its key ([`link`]). The link sends what has gathered as one script call ([`batch`]).

mod batch;
#[cfg(any(feature = "redis-cluster", feature = "redis-sentinel"))]
mod discovery;
mod flood;
mod health;
mod link;
mod options;
mod servers;
mod url;
mod wire;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

pub use self::options::RedisOptions;
use self::{
    batch::{Job, Reply},
    flood::FloodMemo,
    link::Links,
    servers::Servers,
    wire::{Plan, Rows},
};
use super::{
    Action, Clock, Line, Status, StoreError,
    memory::{DEFAULT_MAX_KEYS, Memory},
};
use crate::{
    Key,
    limiter::{OnFailure, Reading},
    telemetry,
};

/// A slot that is moving takes two: `MOVED`, then `ASK`.
const MAX_REDIRECTS: usize = 4;

pub(super) struct Redis {
    setup: Arc<Setup>,
    links: Links,
    flood: FloodMemo,
    /// Counts `fail_local` limiters. It starts with the first failure that needs it.
    pub(super) local: OnceLock<Arc<Memory>>,
}

/// What every link needs.
struct Setup {
    servers: Servers,
    prefix: String,
    deadline: Duration,
    clock: Clock,
}

impl Redis {
    fn new(setup: Setup) -> Self {
        telemetry::store_errors(0);
        Self {
            setup: Arc::new(setup),
            links: Links::default(),
            flood: FloodMemo::new(),
            local: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn refuse_known_flood(&self, lines: &mut [Line], now: u64) {
        self.flood.recall(lines, now);
    }

    /// Decides the lines that await `key`: on Redis, or else by each one's failure setting. The
    /// first call of a spend sets `deadline` for the rest.
    pub(super) async fn decide(
        &self,
        key: &Key,
        lines: &mut [Line],
        now: u64,
        deadline: &mut Option<Instant>,
        failure: &mut Option<StoreError>,
    ) {
        if failure.is_none()
            && let Some(plan) = Plan::new(key, lines)
        {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.setup.deadline);
            let asked_flood = lines[0].is_flood() && lines[0].awaits(key);
            match timeout_at(deadline, self.call(key, plan))
                .await
                .unwrap_or_else(|_| Err(self.setup.too_slow()))
            {
                Ok(rows) => {
                    wire::read_rows(&rows, key, lines);
                    if asked_flood || lines[0].action == Action::Reset {
                        self.flood.note(&lines[0], now, &self.setup.clock);
                    }
                }
                Err(error) => {
                    telemetry::store_errors(1);
                    *failure = Some(error);
                }
            }
        }
        if lines.iter().any(|line| line.awaits(key)) {
            self.fall_back(key, lines);
        }
    }

    async fn call(&self, key: &Key, plan: Plan) -> Result<Rows, StoreError> {
        let mut address = self.setup.servers.address_of(&self.setup.prefix, key).await?;
        let mut asking = false;
        for _ in 0..=MAX_REDIRECTS {
            let (job, reply) = Job::new(*key, plan.clone(), asking);
            self.links.send(&self.setup, &address, job)?;
            // A job is dropped only with its connection, perhaps after Redis ran it, so it is never
            // sent again. A redirected one was not run.
            match reply.await.map_err(|_| StoreError::new("the connection to Redis was lost"))? {
                Reply::Done(outcome) => return outcome,
                Reply::Redirect { to, ask } => (address, asking) = (to, ask),
            }
        }
        Err(StoreError::new("the cluster's nodes disagree on which one holds the key"))
    }

    fn fall_back(&self, key: &Key, lines: &mut [Line]) {
        for line in lines.iter_mut().filter(|line| line.awaits(key) && !line.local) {
            match line.action {
                // Those tokens are in Redis, and the last reading stands.
                Action::Refund => line.status = Status::Failed,
                _ if line.limiter.on_failure == OnFailure::CountLocally && !line.limiter.shadow => {
                    line.local = true
                }
                _ => (line.status, line.reading) = (Status::Failed, Reading::default()),
            }
        }
        if lines.iter().any(|line| line.awaits(key)) {
            let clock = &self.setup.clock;
            self.local.get_or_init(|| Memory::start(DEFAULT_MAX_KEYS, clock.clone())).decide(
                key,
                lines,
                clock.now(),
            );
        }
    }
}

impl Setup {
    fn too_slow(&self) -> StoreError {
        StoreError::new(format!("Redis did not answer within the deadline of {:?}", self.deadline))
    }
}

impl StoreError {
    fn new(cause: impl Into<Arc<str>>) -> Self {
        Self(cause.into())
    }
}

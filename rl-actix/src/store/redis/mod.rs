//! The Redis store.
//!
//! A spend is queued on this runtime's link to the server that holds its key ([`link`]). The link
//! sends what has gathered as one script call ([`batch`], [`wire`]). The script changes the values
//! and returns them as they were, and the answers are worked out here from those ([`stored`]).

mod batch;
#[cfg(any(feature = "redis-cluster", feature = "redis-sentinel"))]
mod discovery;
mod flood;
#[cfg(fuzzing)]
pub mod fuzzing;
mod health;
mod link;
mod options;
mod servers;
mod stored;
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
    health::Seldom,
    link::Links,
    servers::Servers,
};
use super::{
    Action, Clock, Line, Status, StoreError,
    memory::{DEFAULT_MAX_KEYS, Memory},
    spend::mark_unreached,
};
use crate::{
    Key,
    limiter::{NEVER, OnFailure, Reading},
    telemetry,
};

/// A slot that is moving takes two: `MOVED`, then `ASK`.
const MAX_REDIRECTS: usize = 4;

pub(super) struct Redis {
    setup: Arc<Setup>,
    links: Links,
    flood: FloodMemo,
    unexplained: Seldom,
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
            unexplained: Seldom::default(),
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
        let may_call =
            failure.as_ref().is_none_or(|error| error.only_global && *key != Key::GLOBAL);
        if may_call && lines.iter().any(|line| is_remote(line, key)) {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.setup.deadline);
            let asked_flood = lines[0].is_flood() && lines[0].awaits(key);
            match timeout_at(deadline, self.call(key, lines))
                .await
                .unwrap_or_else(|_| Err(self.unexplained(self.setup.too_slow())))
            {
                Ok(decided) => {
                    let remote = lines.iter_mut().filter(|line| is_remote(line, key));
                    remote.zip(&decided).for_each(|(line, decided)| *line = *decided);
                    if lines[0].is_refusing_flood() {
                        mark_unreached(lines);
                    }
                    if asked_flood || lines[0].action == Action::Reset {
                        self.flood.note(&lines[0], now, &self.setup.clock);
                    }
                }
                Err(error) => {
                    telemetry::store_errors(1);
                    let at_once = Instant::now() + self.setup.deadline * 9 / 10 < deadline;
                    let only_global = at_once && *key == Key::GLOBAL;
                    *failure = Some(StoreError { only_global, ..error });
                }
            }
        }
        if lines.iter().any(|line| line.awaits(key)) {
            self.fall_back(key, lines);
        }
    }

    /// Returns the lines that were for Redis, decided.
    async fn call(&self, key: &Key, lines: &[Line]) -> Result<Vec<Line>, StoreError> {
        let mut address = self
            .setup
            .servers
            .address_of(&self.setup.prefix, key)
            .await
            .map_err(|error| self.unexplained(error))?;
        let mut asking = false;
        for _ in 0..=MAX_REDIRECTS {
            let mut remote = Vec::with_capacity(lines.len());
            remote.extend(lines.iter().filter(|line| is_remote(line, key)));
            let (job, reply) = Job::new(remote, asking);
            self.links.send(&self.setup, &address, job).map_err(|error| self.unexplained(error))?;
            // A job is dropped only with its connection, perhaps after Redis ran it, so it is never
            // sent again. A redirected one was not run.
            match reply.await.map_err(|_| StoreError::new("the connection to Redis was lost"))? {
                Reply::Done(outcome) => return outcome,
                Reply::Redirect { to, ask } => (address, asking) = (to, ask),
            }
        }
        Err(self.unexplained(StoreError::new(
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

    fn fall_back(&self, key: &Key, lines: &mut [Line]) {
        for line in lines.iter_mut().filter(|line| line.awaits(key) && !line.local) {
            match line.action {
                // Those tokens are in Redis, and the last reading stands.
                Action::Refund => line.status = Status::Failed,
                // It takes no store to know that this can never be served.
                Action::Spend if line.need > line.limiter.limit => {
                    line.reading = Reading { wait: NEVER, ..Reading::default() };
                    line.status = Status::Decided;
                }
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

/// Redis decides the lines that await this key, but for those counted in this process.
fn is_remote(line: &Line, key: &Key) -> bool {
    line.awaits(key) && !line.local
}

impl Setup {
    fn too_slow(&self) -> StoreError {
        StoreError::new(format!("Redis did not answer within the deadline of {:?}", self.deadline))
    }
}

impl StoreError {
    fn new(cause: impl Into<Arc<str>>) -> Self {
        Self { cause: cause.into(), only_global: false }
    }
}

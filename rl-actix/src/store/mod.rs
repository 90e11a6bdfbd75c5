//! Where counts live.

mod catalog;
mod clock;
mod decide;
#[cfg(all(test, feature = "redis"))]
mod differential;
mod direct;
mod line;
mod live;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod said;
mod spend;
mod spread;
mod steady;
mod waiting;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicU64},
};

use arc_swap::ArcSwap;

#[cfg(feature = "redis")]
pub use self::redis::RedisOptions;
#[cfg(all(fuzzing, feature = "redis"))]
pub use self::redis::fuzzing;
pub(crate) use self::{
    catalog::Catalog,
    clock::Clock,
    line::{Action, Line, Origin, Status},
    live::Live,
    memory::Home,
    said::Topic,
};
pub use self::{clock::TestClock, direct::Decision, memory::MemoryOptions};
use self::{memory::Memory, waiting::Waiting};

/// Holds all counts and live settings. It is a cheap handle: clones share everything.
///
/// Build one, before `HttpServer::new`, and move a clone into the closure. Building is async so
/// that it cannot happen inside that closure, where each worker would get a quota of its own.
///
/// ```
/// # actix_web::rt::System::new().block_on(async {
/// let store = rl_actix::Store::memory().await;
/// # });
/// ```
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    backend: Backend,
    pub(crate) clock: Clock,
    pub(crate) catalog: Catalog,
    live: ArcSwap<Live>,
    /// That of `live`, so that a worker checks its own copy with one plain load.
    version: AtomicU64,
    waiting: Waiting,
}

enum Backend {
    Memory(Arc<Memory>),
    #[cfg(feature = "redis")]
    Redis(Box<redis::Redis>),
}

impl Store {
    fn new(backend: Backend, clock: Clock) -> Self {
        Self(Arc::new(Shared {
            backend,
            clock,
            catalog: Catalog::default(),
            live: ArcSwap::default(),
            version: AtomicU64::new(0),
            waiting: Waiting::default(),
        }))
    }

    /// How many callers this process holds counts for. On Redis, those are the ones that a
    /// [`fail_local`](crate::Limiter::fail_local) limiter counted during an outage.
    pub fn callers_held(&self) -> usize {
        match &self.0.backend {
            Backend::Memory(memory) => memory.len(),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.local.get().map_or(0, |memory| memory.len()),
        }
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0.backend {
            Backend::Memory(_) => "Store(memory)",
            #[cfg(feature = "redis")]
            Backend::Redis(_) => "Store(redis)",
        })
    }
}

/// The store could not answer. The message names the cause, never a password.
///
/// Returned from a handler, it is a 503 problem that shows the client none of that message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the rate limit store failed: {cause}")]
pub struct StoreError {
    cause: Arc<str>,
    /// It came at once from the server of the global buckets, so says nothing of a caller's own.
    #[cfg(feature = "redis")]
    only_global: bool,
}

//! Runs one test on every kind of store.

use std::{
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use rl_actix::{RedisOptions, Store, TestClock};
use rl_test_servers::{Cluster, Redis};

/// For each `async fn name(backend: Backend)`, makes the tests `name::memory`, `name::redis` and
/// `name::cluster`.
macro_rules! on_every_store {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::support::Backend;

            #[actix_web::test]
            async fn memory() {
                super::$name(Backend::memory()).await;
            }

            #[actix_web::test]
            async fn redis() {
                super::$name(Backend::redis()).await;
            }

            #[actix_web::test]
            async fn cluster() {
                super::$name(Backend::cluster()).await;
            }
        }
    )+};
}
pub(crate) use on_every_store;

/// A place to count, empty and apart from every other test's.
pub struct Backend {
    pub clock: TestClock,
    kind: Kind,
    prefix: String,
}

enum Kind {
    Memory,
    Redis,
    Cluster,
}

static REDIS: LazyLock<(Redis, Child)> = LazyLock::new(|| {
    let redis = Redis::start();
    let reaper = stop_at_exit([&redis]);
    (redis, reaper)
});

static CLUSTER: LazyLock<(Cluster, Child)> = LazyLock::new(|| {
    let cluster = Cluster::start();
    let reaper = stop_at_exit(cluster.nodes());
    (cluster, reaper)
});

/// A static is never dropped. So a shell waits on a pipe from this process, and when that closes,
/// stops the servers and removes their directories.
fn stop_at_exit<'a>(servers: impl IntoIterator<Item = &'a Redis>) -> Child {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        r#"read -r _; while [ $# -gt 0 ]; do kill -9 "$1"; rm -rf "$2"; shift 2; done"#,
        "sh",
    ]);
    for server in servers {
        let (_, directory): (String, String) = server.command(&["CONFIG", "GET", "dir"]);
        shell.arg(server.pid().to_string()).arg(directory);
    }
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

impl Backend {
    pub fn memory() -> Self {
        Self::new(Kind::Memory)
    }

    pub fn redis() -> Self {
        Self::new(Kind::Redis)
    }

    pub fn cluster() -> Self {
        Self::new(Kind::Cluster)
    }

    fn new(kind: Kind) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self {
            clock: TestClock::new(),
            kind,
            prefix: format!("test{}", NEXT.fetch_add(1, Ordering::Relaxed)),
        }
    }

    /// A store on [`clock`](Self::clock). On Redis, each call gives another replica on the same counts.
    pub async fn store(&self) -> Store {
        match self.redis_options() {
            Some(options) => options.clock(&self.clock).await.unwrap(),
            None => Store::memory().clock(&self.clock).await,
        }
    }

    /// The same, on the system's or Redis's own clock.
    pub async fn store_in_real_time(&self) -> Store {
        match self.redis_options() {
            Some(options) => options.await.unwrap(),
            None => Store::memory().await,
        }
    }

    /// Two replicas on the same counts. Memory has only one process, so there they are one store.
    pub async fn replicas(&self) -> (Store, Store) {
        let first = self.store().await;
        let second =
            if matches!(self.kind, Kind::Memory) { first.clone() } else { self.store().await };
        (first, second)
    }

    fn redis_options(&self) -> Option<RedisOptions> {
        let options = match self.kind {
            Kind::Memory => return None,
            Kind::Redis => Store::redis(REDIS.0.url()),
            Kind::Cluster => Store::redis_cluster(CLUSTER.0.urls()),
        };
        // These tests are about counts, so a busy machine must not look like an outage.
        Some(options.prefix(&self.prefix).deadline(Duration::from_secs(20)))
    }
}

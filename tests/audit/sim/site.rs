//! The servers of one kind of store, and the faults that they can suffer. Seeds use a site in turn.

use std::{path::PathBuf, time::Duration};

use rl_actix::{Store, TestClock};
use rl_test_servers::{Cluster, PgBouncer, Postgres, Redis, Relay, Twemproxy, wait_until};
use tempfile::TempDir;

use crate::plan::{Backend, events::Fault};

/// Redis writes each change to its log before it replies, so a kill loses nothing.
const KEEPS_DATA: [&str; 6] =
    ["--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "2mb"];
/// On a busy machine, nodes must not take each other for dead.
const PATIENT_NODES: [&str; 2] = ["--cluster-node-timeout", "60000"];
const SEEDS_BETWEEN_CLEARINGS: u32 = 50;

pub struct Site {
    pub backend: Backend,
    /// All traffic passes one of these. A cluster has one for each node.
    relays: Vec<Relay>,
    servers: Servers,
    crashed: Option<usize>,
    seeds: u32,
}

enum Servers {
    None(TempDir),
    Redis { servers: Vec<Redis>, _proxy: Option<Twemproxy> },
    Cluster(Cluster),
    Postgres { _pool: Option<PgBouncer>, server: Postgres },
}

/// Where one seed counts.
#[derive(Clone)]
pub enum Address {
    Memory,
    File(PathBuf),
    Redis { url: String, prefix: String },
    Cluster { urls: Vec<String>, prefix: String },
    Postgres { url: String, table: String },
}

impl Site {
    pub fn start(backend: Backend) -> Self {
        let before = |port| vec![Relay::to_port(port, Duration::ZERO)];
        let (relays, servers) = match backend {
            Backend::Memory | Backend::File => (vec![], Servers::None(TempDir::new().unwrap())),
            Backend::Redis | Backend::Twemproxy => {
                let count = if backend == Backend::Redis { 1 } else { 3 };
                let servers = Vec::from_iter((0..count).map(|_| Redis::start_with(&KEEPS_DATA)));
                let proxy = (count > 1).then(|| Twemproxy::start(&servers));
                let port = proxy.as_ref().map_or(servers[0].port(), Twemproxy::port);
                (before(port), Servers::Redis { servers, _proxy: proxy })
            }
            Backend::Cluster => {
                let cluster = Cluster::start_with(&[&KEEPS_DATA[..], &PATIENT_NODES].concat());
                let relays = Relay::before_each_node(&cluster, Duration::ZERO);
                (relays, Servers::Cluster(cluster))
            }
            Backend::Postgres | Backend::PgBouncer => {
                let server = Postgres::start();
                let pool =
                    (backend == Backend::PgBouncer).then(|| PgBouncer::start(&server).supervised());
                let port = pool.as_ref().map_or(server.port(), PgBouncer::port);
                (before(port), Servers::Postgres { _pool: pool, server })
            }
        };
        Self { backend, relays, servers, crashed: None, seeds: 0 }
    }

    /// An empty place to count. Its name decides which shard has each key, so it is the seed's.
    pub(super) fn address_for(&mut self, seed: u64) -> Address {
        self.seeds += 1;
        self.lose_data();
        let name = format!("audit{seed}");
        match &self.servers {
            Servers::None(_) if self.backend == Backend::Memory => Address::Memory,
            Servers::None(directory) => {
                let files = std::fs::read_dir(directory).unwrap().flatten();
                files.for_each(|file| drop(std::fs::remove_file(file.path())));
                Address::File(directory.path().join(format!("{name}-{}", self.seeds)))
            }
            Servers::Redis { .. } => Address::Redis { url: self.relays[0].url(), prefix: name },
            Servers::Cluster(_) => Address::Cluster {
                urls: self.relays.iter().map(Relay::url).collect(),
                prefix: name,
            },
            Servers::Postgres { server, .. } => {
                if self.seeds.is_multiple_of(SEEDS_BETWEEN_CLEARINGS) {
                    server.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
                }
                let url =
                    format!("postgres://postgres@127.0.0.1:{}/postgres", self.relays[0].port());
                Address::Postgres { url, table: format!("{name}_{}", self.seeds) }
            }
        }
    }

    pub(super) fn inflict(&mut self, fault: Fault) {
        let relay = |target: usize| &self.relays[target % self.relays.len()];
        match fault {
            Fault::Delay(target, delay) => relay(target).set_delay(delay),
            Fault::HoldReplies(target) => relay(target).hold_replies(true),
            Fault::HoldRequests(target) => relay(target).hold_requests(true),
            Fault::LoseReply(target) if self.backend.is_redis() => {
                relay(target).cut_reply_to("EVAL")
            }
            Fault::LoseReply(target) => relay(target).cut_reply_to("COMMIT"),
            Fault::CutLinks(target) => relay(target).cut_connections(),
            Fault::Partition(target) => relay(target).turn_away(),
            Fault::Crash(_) if self.crashed.is_some() => {}
            Fault::Crash(target) => {
                match &self.servers {
                    Servers::Postgres { server, .. } => server.kill(),
                    _ => self.redis()[target % self.redis().len()].kill(),
                }
                self.crashed = Some(target);
            }
        }
    }

    pub(super) fn heal(&mut self) {
        self.relays.iter().for_each(Relay::heal);
        let Some(target) = self.crashed.take() else { return };
        match &self.servers {
            Servers::Postgres { server, .. } => server.restart(),
            Servers::Cluster(cluster) => {
                let (node, port) = (&cluster.nodes()[target], self.relays[target].port());
                node.restart();
                node.command::<()>(&["CONFIG", "SET", "cluster-announce-port", &port.to_string()]);
                wait_until("the node to serve again", || {
                    node.command::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                });
            }
            _ => self.redis()[target % self.redis().len()].restart(),
        }
    }

    /// Leaves Redis as a restart without its data does.
    pub(super) fn lose_data(&self) {
        for server in self.redis() {
            server.command::<()>(&["FLUSHALL"]);
            server.command::<()>(&["SCRIPT", "FLUSH"]);
        }
    }

    fn redis(&self) -> &[Redis] {
        match &self.servers {
            Servers::Redis { servers, .. } => servers,
            Servers::Cluster(cluster) => cluster.nodes(),
            Servers::None(_) | Servers::Postgres { .. } => &[],
        }
    }
}

impl Address {
    pub async fn open(&self, clock: &TestClock, deadline: Duration) -> Result<Store, String> {
        let opened = match self {
            Self::Memory => Ok(Store::memory().clock(clock).await),
            // Saves then run beside the spends.
            Self::File(path) => {
                Store::file(path).save_every(Duration::from_millis(20)).clock(clock).await
            }
            Self::Redis { url, prefix } => {
                Store::redis(url).prefix(prefix).deadline(deadline).clock(clock).await
            }
            Self::Cluster { urls, prefix } => {
                Store::redis_cluster(urls).prefix(prefix).deadline(deadline).clock(clock).await
            }
            Self::Postgres { url, table } => {
                Store::postgres(url).table(table).deadline(deadline).clock(clock).await
            }
        };
        opened.map_err(|error| error.to_string())
    }
}

//! A server behind a relay, with one store that goes through the relay and one that does not.

use std::time::Duration;

use rl_actix::{Limiter, Period, Store, TestClock, ToKey};
#[cfg(feature = "postgres")]
use rl_test_servers::Postgres;
use rl_test_servers::{Redis, Relay};
use tokio::time::{sleep, timeout};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const PATIENT: Duration = Duration::from_secs(20);
pub const CREDITS: Limiter = Limiter::calendar("credits", 1_000_000, Period::Lifetime);
pub const HOURLY: Limiter = Limiter::sliding_window("hourly", 1_000_000, HOUR);

/// For each `async fn name(site: Site)`, makes the tests `name::redis` and `name::postgres`.
macro_rules! on_each_server {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::common::Site;

            #[actix_web::test]
            async fn redis() {
                super::$name(Site::redis(std::time::Duration::ZERO)).await;
            }

            #[cfg(feature = "postgres")]
            #[actix_web::test]
            async fn postgres() {
                super::$name(Site::postgres(std::time::Duration::ZERO)).await;
            }
        }
    )+};
}
pub(crate) use on_each_server;

pub struct Site {
    pub relay: Relay,
    server: Server,
}

enum Server {
    Redis(Redis),
    /// With the URL that leads through the relay.
    #[cfg(feature = "postgres")]
    Postgres(Postgres, String),
}

impl Site {
    /// It keeps its data through a restart.
    pub fn redis(delay: Duration) -> Self {
        let redis = Redis::start_with(&["--appendonly", "yes", "--appendfsync", "always"]);
        Self { relay: Relay::delayed(&redis, delay), server: Server::Redis(redis) }
    }

    #[cfg(feature = "postgres")]
    pub fn postgres(delay: Duration) -> Self {
        let postgres = Postgres::start();
        let (relay, url) = Relay::before_postgres(&postgres, delay);
        Self { relay, server: Server::Postgres(postgres, url) }
    }

    /// A store that has connected through the relay.
    pub async fn store(&self, deadline: Duration) -> Store {
        let store = match &self.server {
            Server::Redis(_) => Store::redis(self.relay.url()).deadline(deadline).await,
            #[cfg(feature = "postgres")]
            Server::Postgres(_, url) => Store::postgres(url).deadline(deadline).await,
        };
        let store = store.unwrap();
        // It may be too far away to count within its deadline.
        let _ = store.check().await;
        store
    }

    /// A patient store whose time is the `clock`'s.
    pub async fn store_with_clock(&self, clock: &TestClock) -> Store {
        let store = match &self.server {
            Server::Redis(_) => Store::redis(self.relay.url()).clock(clock).deadline(PATIENT).await,
            #[cfg(feature = "postgres")]
            Server::Postgres(_, url) => Store::postgres(url).clock(clock).deadline(PATIENT).await,
        };
        store.unwrap()
    }

    /// The same, but it does not go through the relay.
    pub async fn direct_store_with_clock(&self, clock: &TestClock) -> Store {
        let store = match &self.server {
            Server::Redis(redis) => Store::redis(redis.url()).clock(clock).deadline(PATIENT).await,
            #[cfg(feature = "postgres")]
            Server::Postgres(postgres, _) => {
                Store::postgres(postgres.url()).clock(clock).deadline(PATIENT).await
            }
        };
        store.unwrap()
    }

    /// What the server itself has counted.
    pub async fn used(&self, limiter: Limiter, key: impl ToKey) -> u64 {
        let direct = match &self.server {
            Server::Redis(redis) => Store::redis(redis.url()).deadline(PATIENT).await,
            #[cfg(feature = "postgres")]
            Server::Postgres(postgres, _) => {
                Store::postgres(postgres.url()).deadline(PATIENT).await
            }
        };
        let direct = direct.unwrap();
        eventually(async || direct.peek(limiter, &key).await.ok()).await.used()
    }

    /// The next write is carried out, and its reply is lost with its connection.
    pub fn lose_next_reply(&self) {
        self.relay.cut_reply_to(match self.server {
            Server::Redis(_) => "EVALSHA",
            #[cfg(feature = "postgres")]
            Server::Postgres(..) => "_write(",
        });
    }

    pub fn kill(&self) {
        match &self.server {
            Server::Redis(redis) => redis.kill(),
            #[cfg(feature = "postgres")]
            Server::Postgres(postgres, _) => postgres.kill(),
        }
    }

    pub fn restart(&self) {
        match &self.server {
            Server::Redis(redis) => redis.restart(),
            #[cfg(feature = "postgres")]
            Server::Postgres(postgres, _) => postgres.restart(),
        }
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        match (&self.server, is_frozen) {
            (Server::Redis(redis), true) => redis.freeze(),
            (Server::Redis(redis), false) => redis.thaw(),
            #[cfg(feature = "postgres")]
            (Server::Postgres(postgres, _), true) => postgres.freeze(),
            #[cfg(feature = "postgres")]
            (Server::Postgres(postgres, _), false) => postgres.thaw(),
        }
    }
}

/// Tries until it gives something.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let tries = async {
        loop {
            match attempt().await {
                Some(found) => return found,
                None => sleep(SECOND / 50).await,
            }
        }
    };
    timeout(60 * SECOND, tries).await.expect("it to come about")
}

/// Waits until nothing is owed, however busy the machine is.
pub async fn flushed(store: &Store) {
    eventually(async || store.flush().await.ok()).await;
}

/// Waits until the store answers.
pub async fn back(store: &Store) {
    eventually(async || store.peek(HOURLY, "anyone").await.ok()).await;
}

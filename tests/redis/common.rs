//! Limiters, stores and waits that these tests share.

use std::{pin::pin, time::Duration};

use actix_web::{
    App, Error,
    body::MessageBody,
    dev::{Service, ServiceResponse},
    test, web,
};
use futures_util::FutureExt;
use rl_actix::{Limiter, RateLimited, RedisOptions, Store, ToKey, TrustedProxies};
use rl_test_servers::Redis;
use tokio::time::{sleep, timeout};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const FIVE: Limiter = Limiter::sliding_window("five", 5, HOUR);
pub const PLENTY: Limiter = Limiter::sliding_window("plenty", 1_000_000, HOUR);

pub const DOWN: &str = "the rate limit store is down";
pub const UP: &str = "the rate limit store is up again";

/// With a deadline that a busy machine cannot make it miss.
pub async fn patient(options: RedisOptions) -> Store {
    options.deadline(20 * SECOND).await.unwrap()
}

pub async fn store_on(redis: &Redis) -> Store {
    patient(Store::redis(redis.url())).await
}

/// Spends one of [`PLENTY`], and returns how many the key has now spent.
pub async fn spend(store: &Store, key: impl ToKey) -> u64 {
    PLENTY.limit() - store.acquire(PLENTY, key, 1).await.unwrap().remaining()
}

/// The error of a spend that has to fail.
pub async fn failure(store: &Store, key: impl ToKey) -> String {
    store.acquire(PLENTY, key, 1).await.unwrap_err().to_string()
}

/// As [`spend`], but tries until the store answers, which it must within two seconds.
pub async fn spend_once_back(store: &Store, key: impl ToKey) -> u64 {
    let tries = async {
        loop {
            match store.acquire(PLENTY, &key, 1).await {
                Ok(decision) => return PLENTY.limit() - decision.remaining(),
                Err(_) => sleep(SECOND / 50).await,
            }
        }
    };
    within(2 * SECOND, tries).await
}

/// Panics unless `work` ends in time. A stalled machine delays this timer as much as those that
/// `work` sets when it is first polled, so `limit` needs little slack.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    match work.as_mut().now_or_never() {
        Some(done) => done,
        None => timeout(limit, work).await.unwrap_or_else(|_| panic!("no answer in {limit:?}")),
    }
}

/// Lets this runtime's connections run after a test has blocked it, as a server's always do.
pub async fn breathe() {
    sleep(SECOND / 20).await;
}

pub async fn until(done: impl Fn() -> bool) {
    let polls = async {
        while !done() {
            breathe().await;
        }
    };
    within(10 * SECOND, polls).await;
}

pub fn limits<const N: usize>(store: &Store, limiters: [Limiter; N]) -> RateLimited {
    RateLimited::new(store, limiters, TrustedProxies::none())
}

/// Answers 200 on every path that `limits` lets through.
pub async fn app(
    limits: RateLimited,
) -> impl Service<actix_http::Request, Response = ServiceResponse<impl MessageBody>, Error = Error>
{
    test::init_service(App::new().wrap(limits).default_service(web::to(async || "served"))).await
}

pub fn keys(redis: &Redis) -> Vec<String> {
    let mut keys: Vec<String> = redis.command(&["KEYS", "*"]);
    keys.sort();
    keys
}

/// `url` with `login`, such as `user:password`, before its host.
pub fn with_login(url: &str, login: &str) -> String {
    url.replace("://", &format!("://{login}@"))
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in: {text}");
}

//! `max_wait`, on the middleware and on the attribute.

use std::time::Duration;

use actix_web::web;
use futures_util::FutureExt;
use rl_actix::{Limiter, Store, TestClock, rate_limited};

use crate::{site::*, support::get_from};

const ONE: Limiter = Limiter::sliding_window("one", 1, Duration::from_secs(6));
const SLOW: Limiter = Limiter::sliding_window("slow", 1, Duration::from_secs(12));

#[rate_limited(slow, max_wait = 12 * SECOND)]
async fn patient() -> &'static str {
    "served"
}

#[rate_limited(slow, max_wait = 11 * SECOND)]
async fn hasty() -> &'static str {
    "served"
}

/// A site whose caller has just spent its one token of `ONE`, and of `SLOW`.
async fn spent(max_wait: Duration) -> (Site, Store, TestClock) {
    let clock = TestClock::new();
    let store = Store::memory().clock(&clock).await;
    let limits = by_address(&store, [ONE, BURST]).flood(HOURLY.with_limit(999)).max_wait(max_wait);
    let site = Site::with(limits, &|config| {
        config.route("/patient", web::to(patient)).route("/hasty", web::to(hasty));
        routes(config);
    })
    .await;
    assert_eq!(site.get("/patient").await.status, 200);
    (site, store, clock)
}

#[track_caller]
fn held(mut request: Pending) -> Pending {
    let answer = (&mut request).now_or_never();
    assert!(answer.is_none(), "{answer:?}");
    request
}

#[actix_web::test]
async fn takes_the_tokens_only_once_they_are_there() {
    let (site, store, clock) = spent(6 * SECOND).await;
    let request = held(site.get("/"));
    clock.advance(6 * SECOND - Duration::from_millis(1));
    let request = held(request);
    assert_eq!(left(&store, [BURST]).await, [9]);
    clock.advance(Duration::from_millis(1));
    let answer = request.await;
    assert_eq!((answer.status, answer.r("one"), answer.r("burst")), (200, 0, 8));
    assert_eq!(left(&store, [HOURLY]).await, [98], "flood is spent once for each request");
}

#[actix_web::test]
async fn a_wait_that_would_not_fit_is_refused_at_once() {
    for max_wait in [Duration::ZERO, 6 * SECOND - Duration::from_millis(1)] {
        let refused = spent(max_wait).await.0.get("/").await;
        assert_eq!((refused.status, refused.retry_after()), (429, Some(6)));
    }
}

#[actix_web::test]
async fn a_waiter_that_loses_the_token_gets_the_same_429() {
    let (site, store, clock) = spent(11 * SECOND).await;
    let (first, second) = (held(site.get("/")), held(site.get("/")));
    clock.advance(6 * SECOND);
    assert_eq!(first.await.status, 200);
    let (waited, plain) = (second.await, Site::behind(by_address(&store, [ONE, BURST])).await);
    let at_once = plain.get("/").await;
    assert_eq!((waited.status, waited.retry_after()), (429, Some(6)));
    assert_eq!((waited.limits, waited.body), (at_once.limits, at_once.body));
}

#[actix_web::test]
async fn a_waiter_that_loses_the_token_waits_again_if_there_is_time() {
    let (site, _, clock) = spent(12 * SECOND).await;
    let (first, second) = (held(site.get("/")), held(site.get("/")));
    clock.advance(6 * SECOND);
    assert_eq!(first.await.r("burst"), 8);
    let second = held(second);
    clock.advance(6 * SECOND);
    let second = second.await;
    assert_eq!((second.status, second.r("burst")), (200, 7));
}

#[actix_web::test]
async fn a_routes_wait_is_counted_from_the_requests_arrival() {
    let (site, _, clock) = spent(6 * SECOND).await;
    let request = held(site.get("/hasty"));
    clock.advance(6 * SECOND);
    let refused = request.await;
    assert_eq!((refused.status, refused.retry_after(), refused.r("one")), (429, Some(6), 1));

    let (site, _, clock) = spent(6 * SECOND).await;
    let request = held(site.get("/patient"));
    clock.advance(6 * SECOND);
    let request = held(request);
    clock.advance(6 * SECOND);
    assert_eq!(request.await.body, "served");
}

#[actix_web::test]
async fn a_route_does_not_inherit_the_apps_wait() {
    let site = Site::behind(by_address(&memory().await, [BURST]).max_wait(HOUR)).await;
    assert_eq!(site.repeat(4, "/search").await, [200, 200, 200, 429]);
}

#[actix_web::test]
async fn waiters_are_bounded_and_one_that_leaves_spends_nothing() {
    let (site, store, clock) = spent(Duration::MAX).await;
    let mut waiting: Vec<_> = (0..256).map(|_| held(site.get("/"))).collect();
    assert_eq!(site.get("/").await.status, 429);
    assert_eq!(site.send(get_from("192.0.2.2", "/")).await.status, 200);
    waiting.push(held(site.send(get_from("192.0.2.2", "/"))));

    waiting.clear();
    let request = held(site.get("/"));
    clock.advance(6 * SECOND);
    assert_eq!(request.await.status, 200);
    assert_eq!(left(&store, [BURST]).await, [8]);
}

#[actix_web::test]
async fn waits_on_the_real_clock() {
    let brief = Limiter::sliding_window("brief", 1, Duration::from_millis(50));
    let site = Site::behind(by_address(&Store::memory().await, [brief]).max_wait(MINUTE)).await;
    let started = std::time::Instant::now();
    assert_eq!(site.repeat(3, "/").await, [200; 3]);
    assert!(started.elapsed() >= Duration::from_millis(100));
}

//! `wait` and `max_wait`: only when the tokens will come in time, and only so many at once.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use actix_web::{App, dev::Service, test, web};
use futures_util::{FutureExt, StreamExt, future::join, stream::FuturesUnordered};
use rl_actix::{Limiter, Store, rate_limited};

use crate::{
    harness::*,
    support::{Backend, get, on_every_store},
};

on_every_store!(
    a_wait_ends_when_the_tokens_are_there,
    a_wait_that_cannot_end_in_time_does_not_begin,
    a_waiter_holds_no_tokens_and_may_lose_them,
    a_route_that_waits_charges_the_app_once,
    waiting_spends_flood_once,
    the_wait_is_counted_from_arrival,
    a_request_keeps_its_turn_when_a_test_clock_moves_before_it_asks,
    only_so_many_requests_of_one_caller_wait,
    a_thousand_jobs_wait_on_one_key,
    waiting_paces_a_job_in_real_time,
);

const EACH_SECOND: Limiter = Limiter::sliding_window("each_second", 1, SECOND);
const APP: Limiter = Limiter::sliding_window("app", 10, MINUTE);
const PATIENCE: Duration = Duration::from_secs(2);

/// A store where the caller has just spent its one token.
async fn emptied(backend: &Backend) -> Store {
    let store = backend.store().await;
    assert!(store.acquire(EACH_SECOND, CALLER, 1).await.unwrap().allowed());
    store
}

#[rate_limited(EACH_SECOND, max_wait = PATIENCE)]
async fn patient() -> &'static str {
    "ok"
}

async fn a_wait_ends_when_the_tokens_are_there(backend: Backend) {
    let store = emptied(&backend).await;
    for max_wait in [SECOND, Duration::MAX] {
        let mut wait = pin!(store.wait(EACH_SECOND, CALLER, 1, max_wait));
        for step in [SECOND - MILLISECOND, MILLISECOND] {
            assert!(until_idle(&store, &mut wait).await.is_none());
            backend.clock.advance(step);
        }
        let decision = wait.await.unwrap();
        assert_eq!((decision.allowed(), decision.reset_after()), (true, SECOND));
    }
}

async fn a_wait_that_cannot_end_in_time_does_not_begin(backend: Backend) {
    let store = emptied(&backend).await;
    for (cost, max_wait, retry_after) in [
        (1, SECOND - MILLISECOND, Some(SECOND)),
        (1, Duration::ZERO, Some(SECOND)),
        (2, Duration::MAX, None),
    ] {
        let mut wait = pin!(store.wait(EACH_SECOND, CALLER, cost, max_wait));
        let refused = until_idle(&store, &mut wait).await.expect("no wait").unwrap();
        assert_eq!((refused.allowed(), refused.retry_after()), (false, retry_after));
    }
}

async fn a_waiter_holds_no_tokens_and_may_lose_them(backend: Backend) {
    let store = emptied(&backend).await;
    let limits = by_address(&store, [APP, EACH_SECOND]).max_wait(1_500 * MILLISECOND);
    let site = site(limits, |_| {}).await;
    let mut request = pin!(site.get("/"));
    assert!(until_idle(&store, &mut request).await.is_none());
    assert_eq!(left(&store, APP, CALLER).await, 10);

    backend.clock.advance(SECOND);
    assert!(store.acquire(EACH_SECOND, CALLER, 1).await.unwrap().allowed());
    let refused = until_idle(&store, &mut request).await.expect("no second wait");
    assert_eq!((refused.status, refused.retry_after(), refused.r("app")), (429, Some(1), 10));
}

async fn a_route_that_waits_charges_the_app_once(backend: Backend) {
    let store = backend.store().await;
    let site = site_of(by_address(&store, [APP]), patient).await;
    let mut both = pin!(join(site.get("/"), site.get("/")));
    assert!(until_idle(&store, &mut both).await.is_none());
    backend.clock.advance(SECOND);
    let (first, second) = both.await;
    assert_eq!((first.status, second.status), (200, 200));
    assert_eq!(left(&store, APP, CALLER).await, 8);
}

async fn waiting_spends_flood_once(backend: Backend) {
    let store = emptied(&backend).await;
    let flood = APP.with_limit(1);
    let site = site(by_address(&store, [EACH_SECOND]).flood(flood).max_wait(HOUR), |_| {}).await;
    let mut request = pin!(site.get("/"));
    assert!(until_idle(&store, &mut request).await.is_none());
    backend.clock.advance(SECOND);
    assert_eq!(request.await.status, 200);

    let refused = until_idle(&store, &mut pin!(site.get("/"))).await.expect("flood never waits");
    assert_eq!((refused.status, refused.stated()), (429, vec!["app"]));
}

async fn the_wait_is_counted_from_arrival(backend: Backend) {
    let store = backend.store().await;
    let slow = Limiter::sliding_window("slow", 1, 1_500 * MILLISECOND);
    store.acquire(slow, CALLER, 1).await.unwrap();
    let site = site_of(by_address(&store, [slow]).max_wait(PATIENCE), patient).await;
    let mut request = pin!(site.get("/"));
    assert!(until_idle(&store, &mut request).await.is_none());

    // The route's token is then a second away, with half a second of patience left.
    backend.clock.advance(1_500 * MILLISECOND);
    store.acquire(EACH_SECOND, CALLER, 1).await.unwrap();
    let refused = until_idle(&store, &mut request).await.expect("no second wait");
    assert_eq!((refused.status, refused.r("slow")), (429, 1));
}

async fn only_so_many_requests_of_one_caller_wait(backend: Backend) {
    let store = emptied(&backend).await;
    let site = site(by_address(&store, [EACH_SECOND]).max_wait(HOUR), |_| {}).await;
    // The second crowd finds the places that the first gave up by going away.
    for _ in 0..2 {
        let mut crowd = FuturesUnordered::from_iter((0..260).map(|_| site.get("/")));
        while let Some(answer) = until_idle(&store, &mut crowd.next()).await {
            assert_eq!(answer.expect("some wait").retry_after(), Some(1));
        }
        assert_eq!(crowd.len(), 256);
    }
}

async fn a_thousand_jobs_wait_on_one_key(backend: Backend) {
    const PACE: Limiter = Limiter::sliding_window("pace", 200, SECOND);
    let store = backend.store().await;
    let jobs = (0..1_000).map(|_| store.wait(PACE, CALLER, 1, HOUR));
    let mut jobs = FuturesUnordered::from_iter(jobs);
    for _ in 0..5 {
        for _ in 0..200 {
            assert!(jobs.next().await.unwrap().unwrap().allowed());
        }
        assert!(until_idle(&store, &mut jobs.next()).await.flatten().is_none());
        backend.clock.advance(SECOND);
    }
}

#[actix_web::test]
async fn a_wait_is_not_counted_from_a_test_clock_that_has_moved_since_the_refusal() {
    let backend = Backend::memory();
    let store = emptied(&backend).await;
    let app = App::new().wrap(by_address(&store, [EACH_SECOND]).max_wait(SECOND));
    let app = test::init_service(app.default_service(web::to(async || "ok"))).await;
    // Memory refuses it at the call, and it starts to wait when it is first polled.
    let request = app.call(get("/").to_request());
    backend.clock.advance(SECOND);
    assert_eq!(request.now_or_never().expect("its token is there").unwrap().status(), 200);
}

async fn a_request_keeps_its_turn_when_a_test_clock_moves_before_it_asks(backend: Backend) {
    let store = emptied(&backend).await;
    let app = App::new().wrap(by_address(&store, [EACH_SECOND]).max_wait(HOUR));
    let app = test::init_service(app.default_service(web::to(async || "ok"))).await;
    let request = |name| app.call(get("/").to_request()).map(move |_| name);
    let first = request("first");
    backend.clock.advance(SECOND / 2);
    let mut both = FuturesUnordered::from_iter([first, request("second")]);
    assert!(until_idle(&store, &mut both.next()).await.is_none());
    backend.clock.advance(SECOND / 2);
    assert_eq!(both.next().await, Some("first"));
}

#[actix_web::test]
async fn only_so_many_wait_on_one_store() {
    let store = Backend::memory().store().await;
    let mut waiting = Vec::new();
    for key in 0..10_001 {
        store.acquire(EACH_SECOND, key, 1).await.unwrap();
        let mut wait = Box::pin(store.wait(EACH_SECOND, key, 1, HOUR));
        if (&mut wait).now_or_never().is_none() {
            waiting.push(wait);
        }
    }
    assert_eq!(waiting.len(), 10_000);
    waiting.pop();
    assert!(store.wait(EACH_SECOND, 10_000, 1, HOUR).now_or_never().is_none());
}

async fn waiting_paces_a_job_in_real_time(backend: Backend) {
    let store = backend.store_in_real_time().await;
    let pace = Limiter::sliding_window("pace", 1, 50 * MILLISECOND);
    let started = Instant::now();
    for _ in 0..4 {
        assert!(store.wait(pace, "job", 1, MINUTE).await.unwrap().allowed());
    }
    assert!(started.elapsed() >= 150 * MILLISECOND, "{:?}", started.elapsed());
}

//! Spends that involve several limiters, keys or layers: all or nothing, and refunded once.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode, web};
use rl_actix::{Limiter, Meter, Period, rate_limited};

use crate::{
    harness::*,
    support::{Backend, get_from, on_every_store, send},
};

on_every_store!(
    a_route_that_refuses_refunds_the_app,
    each_route_keeps_its_own_count_and_expiry,
    several_keys_are_all_or_nothing,
    the_same_bucket_twice_is_summed,
    a_limiter_on_both_app_and_route_is_spent_twice,
    no_wait_is_stated_for_the_requests_own_tokens,
    a_global_cap_refuses_without_charging_the_caller,
    a_late_refund_makes_no_tokens,
    a_refund_from_before_a_reset_makes_no_tokens,
    two_reasons_to_refund_return_the_tokens_once,
);

const APP: Limiter = Limiter::sliding_window("app", 10, MINUTE);
const ROUTE: Limiter = Limiter::sliding_window("route", 3, MINUTE);

#[rate_limited(route)]
async fn three_a_minute() -> &'static str {
    "ok"
}

async fn a_route_that_refuses_refunds_the_app(backend: Backend) {
    let site = site(by_address(&backend.store().await, [APP]), |routes| {
        routes.route("/route", web::to(three_a_minute));
    })
    .await;
    assert_eq!(site.served("/route", 4).await, 3);
    let fifth = site.get("/route").await;
    assert_eq!((fifth.status, fifth.r("route"), fifth.r("app")), (429, 0, 7));
    assert_eq!(site.get("/sibling").await.r("app"), 6);
}

async fn each_route_keeps_its_own_count_and_expiry(backend: Backend) {
    const LONG: Limiter = Limiter::sliding_window("long", 100, Duration::from_secs(30));
    const SHORT: Limiter = Limiter::sliding_window("short", 1, SECOND);
    #[rate_limited(long)]
    async fn a() -> &'static str {
        "a"
    }
    #[rate_limited(short)]
    async fn b() -> &'static str {
        "b"
    }
    let site = site(by_address(&backend.store().await, []), |routes| {
        routes.route("/a", web::to(a)).route("/b", web::to(b));
    })
    .await;
    assert_eq!(site.served("/a", 101).await, 100);
    for second in 0..30 {
        assert_eq!(site.served("/b", 2).await, 1, "second {second}");
        assert_eq!(site.get("/a").await.retry_after(), Some(30 - second));
        backend.clock.advance(SECOND);
    }
    assert_eq!(site.get("/a").await.r("long"), 99);
}

async fn several_keys_are_all_or_nothing(backend: Backend) {
    const USER: Limiter = Limiter::sliding_window("user", 5, MINUTE);
    const TEAM: Limiter = Limiter::token_bucket("team", 5, 1, MINUTE);
    const FIRM: Limiter = Limiter::calendar("firm", 5, Period::Day);
    #[rate_limited(user, key = ("user", *id), cost = 2)]
    #[rate_limited(team, key = ("team", *id), cost = 2)]
    #[rate_limited(firm, key = ("firm", *id), cost = 2)]
    async fn nested(id: web::Path<usize>) -> String {
        id.to_string()
    }
    let store = backend.store().await;
    let site = site(by_address(&store, []), |routes| {
        routes.route("/{id}", web::to(nested));
    })
    .await;
    let limiters = [USER, TEAM, FIRM];
    for (id, short) in limiters.into_iter().enumerate() {
        store.acquire(short, (short.name(), id), 2).await.unwrap();
        assert_eq!(site.served(&format!("/{id}"), 3).await, 1);
        let refused = site.get(&format!("/{id}")).await;
        assert_eq!(refused.json()["violated-policies"], serde_json::json!([short.name()]));
        for limiter in limiters {
            let (name, expected) = (limiter.name(), if limiter == short { 1 } else { 3 });
            let found = (refused.r(name), left(&store, limiter, (name, id)).await);
            assert_eq!(found, (expected, expected), "{name}, when {} refuses", short.name());
        }
    }
}

async fn the_same_bucket_twice_is_summed(backend: Backend) {
    #[rate_limited(app, cost = 3)]
    #[rate_limited(app, cost = 4)]
    async fn twice() -> &'static str {
        "ok"
    }
    let store = backend.store().await;
    store.acquire(APP, CALLER, 1).await.unwrap();
    backend.clock.advance(10 * SECOND);
    store.acquire(APP, CALLER, 4).await.unwrap();
    let site = site_of(by_address(&store, []), twice).await;

    // Either cost would fit alone, and both do only when the second spend is back.
    let refused = site.get("/").await;
    assert_eq!((refused.status, refused.r("app"), refused.retry_after()), (429, 5, Some(60)));
    backend.clock.advance(MINUTE);
    let served = site.get("/").await;
    assert_eq!((served.status, served.stated(), served.r("app")), (200, vec!["app"], 3));
}

async fn a_limiter_on_both_app_and_route_is_spent_twice(backend: Backend) {
    let site = site_of(by_address(&backend.store().await, [ROUTE]), three_a_minute).await;
    for status in [200, 429, 429] {
        let answer = site.get("/").await;
        assert_eq!((answer.status, answer.stated(), answer.r("route")), (status, vec!["route"], 1));
    }
}

/// With the app's token the cost is above the limit, so a retry could only fail in the same way.
async fn no_wait_is_stated_for_the_requests_own_tokens(backend: Backend) {
    #[rate_limited(route, cost = *cost)]
    async fn priced(cost: web::Path<u64>) -> String {
        cost.to_string()
    }
    let site = site_of(by_address(&backend.store().await, [ROUTE]), priced).await;
    let refused = site.get("/3").await;
    assert_eq!((refused.status, refused.retry_after(), refused.r("route")), (429, None, 3));
    assert_eq!(site.get("/2").await.status, 200);
}

async fn a_global_cap_refuses_without_charging_the_caller(backend: Backend) {
    let cap = Limiter::sliding_window("cap", 4, HOUR).global();
    let site = plain_site(&backend.store().await, [cap, ROUTE]).await;
    assert_eq!(site.served("/", 6).await, 3);
    for status in [200, 429, 429] {
        let answer = send(&site, get_from("192.0.2.2", "/")).await;
        assert_eq!((answer.status, answer.r("cap"), answer.r("route")), (status, 0, 2));
    }
}

async fn a_late_refund_makes_no_tokens(backend: Backend) {
    let store = backend.store().await;
    let bucket = Limiter::token_bucket("bucket", 10, 10, MINUTE);
    let calendar = Limiter::calendar("day", 10, Period::Day);
    for (limiter, delay) in [(APP, MINUTE), (bucket, 30 * SECOND), (calendar, DAY)] {
        let others = store.clone();
        let clock = backend.clock.clone();
        // While it runs, its own five come back and others spend eight.
        let slow = move || {
            let (others, clock) = (others.clone(), clock.clone());
            async move {
                clock.advance(delay);
                others.acquire(limiter, CALLER, 8).await.unwrap();
                HttpResponse::BadGateway().finish()
            }
        };
        let limits = by_address(&store, [limiter]).cost(5).refund_if(|s| s.is_server_error());
        let answer = site_of(limits, slow).await.get("/").await;
        assert_eq!((answer.status, answer.r(limiter.name())), (502, 2), "{limiter:?}");
        assert_eq!(left(&store, limiter, CALLER).await, 2, "{limiter:?}");
    }
}

async fn a_refund_from_before_a_reset_makes_no_tokens(backend: Backend) {
    let store = backend.store().await;
    let operator = store.clone();
    let resets = move || {
        let operator = operator.clone();
        async move {
            operator.reset(APP, CALLER).await.unwrap();
            operator.acquire(APP, CALLER, 8).await.unwrap();
            "ok"
        }
    };
    let site = site_of(by_address(&store, [APP]).cost(5).refund_if(|_| true), resets).await;
    assert_eq!(site.get("/").await.r("app"), 2);
    assert_eq!(left(&store, APP, CALLER).await, 2);
}

async fn two_reasons_to_refund_return_the_tokens_once(backend: Backend) {
    async fn forbidden(meter: Meter) -> HttpResponse {
        meter.refund(APP).await.unwrap();
        HttpResponse::Forbidden().finish()
    }
    let store = backend.store().await;
    store.acquire(APP, CALLER, 6).await.unwrap();
    let limits = by_address(&store, [APP]).cost(2).admitted_only();
    let site = site_of(limits.refund_if(|status| status == StatusCode::FORBIDDEN), forbidden).await;
    assert_eq!(site.get("/").await.r("app"), 4);
    assert_eq!(left(&store, APP, CALLER).await, 4);
}

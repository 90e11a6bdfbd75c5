//! Where the attribute finds its store and its caller.

use actix_web::{App, HttpResponse, test::TestRequest, web};
use rl_actix::{Limiter, RateLimited, rate_limited};

use crate::{
    custom_keys::by_tenant,
    site::*,
    support::{Backend, Logs, on_every_store},
};

on_every_store!(
    app_data_is_enough_and_the_fields_reach_the_wire,
    a_limiter_of_both_app_and_route_is_spent_twice_and_stated_once,
    shares_of_app_and_route_above_the_limit_promise_no_retry,
);

async fn app_data_is_enough_and_the_fields_reach_the_wire(backend: Backend) {
    let store = backend.store().await;
    let limits = by_address(&store, [])
        .legacy_headers(true)
        .on_refusal(|_| HttpResponse::TooManyRequests().body("later"));
    let site = Site::new(App::new().app_data(limits).configure(routes)).await;
    let handshake = site.get("/search/101").await;
    assert_eq!((handshake.status, handshake.stated()), (101, vec![]));
    for (status, left) in [(200, 2), (500, 1), (401, 0)] {
        let answer = site.send(forwarded("192.0.2.1", &format!("/search/{status}"))).await;
        assert_eq!((answer.status, answer.r("search"), answer.q("search")), (status, left, 3));
    }
    let refused = site.get("/search").await;
    assert_eq!(
        (&*refused.body, refused.r("search"), refused.retry_after()),
        ("later", 0, Some(60))
    );
    assert_eq!(refused.header("x-ratelimit-limit"), Some("3"));
}

async fn a_limiter_of_both_app_and_route_is_spent_twice_and_stated_once(backend: Backend) {
    let store = backend.store().await;
    let site = Site::behind(by_address(&store, [BURST, SEARCH])).await;
    for status in [200, 429] {
        let answer = site.get("/search").await;
        assert_eq!(
            (answer.status, answer.header("ratelimit")),
            (status, Some(r#""search";r=1;t=60, "burst";r=9;t=60"#))
        );
        assert_eq!(answer.policies.len(), 2);
    }
    assert_eq!(left(&store, [SEARCH]).await, [1]);
}

async fn shares_of_app_and_route_above_the_limit_promise_no_retry(backend: Backend) {
    #[rate_limited(burst, cost = 10)]
    async fn declared() -> &'static str {
        "served"
    }

    #[rate_limited(burst, cost = *cost)]
    async fn chosen(cost: web::Path<u64>) -> String {
        cost.to_string()
    }

    let logs = Logs::capture();
    let site = Site::with(by_address(&backend.store().await, [BURST]), &|config| {
        config.route("/", web::to(declared)).route("/{cost}", web::to(chosen));
    })
    .await;
    let refused = site.get("/10").await;
    assert_eq!((refused.status, refused.retry_after(), refused.r("burst")), (429, None, 10));
    assert_eq!(site.repeat(2, "/").await, [200, 200]);
    assert_eq!(logs.count("under the 11 that the app and a route spend"), 1, "{}", logs.text());
    assert_eq!(site.get("/9").await.retry_after(), Some(60));
    backend.clock.advance(MINUTE);
    assert_eq!(site.get("/9").await.status, 200);
}

#[actix_web::test]
async fn one_limiter_under_two_keys_is_stated_with_the_smaller_count() {
    #[rate_limited(burst, key = "everyone", cost = 3)]
    async fn handler() -> &'static str {
        "served"
    }

    let site = Site::with(by_address(&memory().await, [BURST]), &|config| {
        config.route("/shared", web::to(handler));
    })
    .await;
    assert_eq!(site.get("/shared").await.header("ratelimit"), Some(r#""burst";r=7;t=60"#));
    site.repeat(6, "/").await;
    assert_eq!(site.get("/shared").await.header("ratelimit"), Some(r#""burst";r=2;t=60"#));
}

#[actix_web::test]
async fn a_middleware_comes_before_app_data() {
    let (wrapped, given) = (memory().await, memory().await);
    let site = Site::with(by_address(&wrapped, []), &|config| {
        config.app_data(by_address(&given, [])).configure(routes);
    })
    .await;
    site.get("/search").await;
    assert_eq!([left(&wrapped, [SEARCH]).await, left(&given, [SEARCH]).await], [[2], [3]]);
}

#[actix_web::test]
async fn with_no_rule_set_it_serves_and_says_so_once() {
    #[rate_limited(pair)]
    async fn orphan() -> &'static str {
        "served"
    }

    let logs = Logs::capture();
    let site = Site::new(App::new().route("/", web::to(orphan))).await;
    assert_eq!(site.repeat(3, "/").await, [200; 3]);
    assert_eq!(
        logs.count("on `orphan` found no `RateLimited`; wrap the app"),
        1,
        "{}",
        logs.text()
    );
}

#[actix_web::test]
async fn with_no_caller_it_serves_and_says_so_once() {
    let (logs, store) = (Logs::capture(), memory().await);
    let rows = [
        (RateLimited::new(&store, [], by_tenant()), "serving without limiter `search`"),
        (by_address(&store, []), "no peer address"),
    ];
    for (limits, words) in rows {
        let requests = [(); 4].map(|()| TestRequest::get().uri("/search"));
        assert_eq!(Site::behind(limits).await.statuses(requests).await, [200; 4]);
        assert_eq!(logs.count(words), 1, "{}", logs.text());
    }
}

#[actix_web::test]
async fn a_name_clash_that_only_a_request_shows_is_said_once() {
    let logs = Logs::capture();
    let twin = Limiter::sliding_window("Search", 10, HOUR);
    let site = Site::behind(by_address(&memory().await, [twin])).await;
    assert_eq!(site.repeat(4, "/search").await, [200, 200, 200, 429]);
    assert_eq!(logs.count("rename one of the two"), 1, "{}", logs.text());
}

//! What a request spends of the app-wide limiters, and what it leaves to the next request.

use actix_web::{HttpResponse, http::Method, web};
use futures_util::future::join_all;
use rl_actix::{RateLimited, rate_limited};
use tokio::sync::Barrier;

use crate::{
    site::*,
    support::{Backend, get, get_from, on_every_store},
};

on_every_store!(the_cost_comes_from_each_limiter_or_from_none);

async fn the_cost_comes_from_each_limiter_or_from_none(backend: Backend) {
    let store = backend.store().await;
    let site = Site::behind(by_address(&store, [HOURLY, BURST]).cost(4)).await;
    for (status, hourly, burst) in [(200, 96, 6), (200, 92, 2), (429, 92, 2)] {
        let answer = site.get("/").await;
        assert_eq!((answer.status, answer.r("hourly"), answer.r("burst")), (status, hourly, burst));
    }
    assert_eq!(left(&store, [HOURLY, BURST]).await, [92, 2]);
}

#[actix_web::test]
async fn the_apps_cost_leaves_a_routes_alone() {
    let site = Site::behind(by_address(&memory().await, [BURST]).cost(10)).await;
    let answer = site.get("/search").await;
    assert_eq!((answer.status, answer.r("burst"), answer.r("search")), (200, 0, 2));
}

#[actix_web::test]
async fn a_limiter_listed_twice_is_spent_twice_and_stated_once() {
    let answer = Site::behind(by_address(&memory().await, [BURST, BURST])).await.get("/").await;
    assert_eq!(answer.header("ratelimit"), Some(r#""burst";r=8;t=60"#));
    assert_eq!(answer.header("ratelimit-policy"), Some(r#""burst";q=10;w=60"#));
}

#[actix_web::test]
async fn an_empty_rule_set_meters_routes_only() {
    let site = Site::behind(by_address(&memory().await, [])).await;
    assert_eq!(site.get("/").await.header("ratelimit"), None);
    assert_eq!(site.get("/search").await.stated(), ["search"]);
}

#[actix_web::test]
async fn a_skipped_request_spends_flood_and_its_routes_own() {
    let store = memory().await;
    let limits = by_address(&store, [BURST])
        .flood(FLOOD)
        .skip_if(|req| req.method() == Method::HEAD)
        .skip_if(|req| req.query_string() == "free");
    let site = Site::behind(limits).await;
    assert!(site.send(get("/").method(Method::HEAD)).await.stated().is_empty());
    let skipped = site.get("/search?free").await;
    assert_eq!(skipped.header("ratelimit-policy"), Some(r#""search";q=3;w=60"#));
    assert_eq!(site.get("/").await.r("burst"), 9);
    assert_eq!(site.repeat(3, "/?free").await, [200, 200, 429]);
}

#[actix_web::test]
async fn a_skipped_request_is_served_on_an_empty_budget() {
    let limits = by_address(&memory().await, [PAIR]).skip_if(|req| req.path() == "/login");
    let site = Site::behind(limits).await;
    assert_eq!(site.repeat(3, "/").await, [200, 200, 429]);
    assert_eq!(site.get("/login").await.status, 200);
}

#[actix_web::test]
async fn a_global_limiter_is_shared_beside_each_callers_own() {
    let site = Site::behind(by_address(&memory().await, [PAIR.global(), BURST])).await;
    for (ip, status, pair, burst) in [("::1", 200, 1, 9), ("1::", 200, 0, 9), ("2::", 429, 0, 10)] {
        let answer = site.send(get_from(ip, "/")).await;
        assert_eq!((answer.status, answer.r("pair"), answer.r("burst")), (status, pair, burst));
    }
}

#[actix_web::test]
async fn no_request_inherits_anything_from_the_one_before() {
    let limits = by_address(&memory().await, [BURST]).admitted_only().exclude(["/login"]);
    let site = Site::behind(limits).await;
    assert_eq!(site.repeat(4, "/search").await, [200, 200, 200, 429]);
    assert_eq!(site.get("/").await.header("ratelimit"), Some(r#""burst";r=6;t=60"#));
    assert_eq!(site.get("/login").await.header("ratelimit"), None);
    assert_eq!(site.send(get_from("192.0.2.2", "/search")).await.r("search"), 2);
    assert_eq!(site.get("/status/401").await.header("ratelimit"), Some(r#""burst";r=6;t=60"#));
}

#[actix_web::test]
async fn requests_in_flight_together_each_get_their_own_answer() {
    const CALLERS: usize = 1_500;

    #[rate_limited(hourly, cost = *cost)]
    async fn meet(cost: web::Path<u64>, everyone: web::Data<Barrier>) -> HttpResponse {
        everyone.wait().await;
        HttpResponse::Ok().finish()
    }

    let everyone = web::Data::new(Barrier::new(CALLERS));
    let site = Site::with(by_address(&memory().await, [BURST]), &|config| {
        config.app_data(everyone.clone()).route("/{cost}", web::get().to(meet));
    })
    .await;
    let cost = |caller: usize| caller as u64 % 50 + 1;
    for round in 1..=2 {
        let requests = (0..CALLERS)
            .map(|caller| get_from(&format!("2001:db8:{caller}::"), &format!("/{}", cost(caller))));
        let answers = join_all(requests.map(|request| site.send(request))).await;
        for (caller, answer) in answers.iter().enumerate() {
            let expected = (100 - round * cost(caller), 10 - round);
            assert_eq!((answer.r("hourly"), answer.r("burst")), expected);
        }
    }
}

#[actix_web::test]
async fn a_rule_set_can_be_cloned_into_another_thread() {
    let limits = by_address(&memory().await, [BURST]).skip_if(|_| false).refund_if(|_| false);
    let moved = limits.clone();
    let copy: RateLimited = std::thread::spawn(move || moved.clone()).join().unwrap();
    assert_eq!(Site::behind(limits).await.get("/").await.r("burst"), 9);
    assert_eq!(Site::behind(copy).await.get("/").await.r("burst"), 8);
}

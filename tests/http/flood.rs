//! `.flood(..)`

use actix_web::{App, web};
use serde_json::json;

use crate::{
    site::*,
    support::{Backend, Logs, get_from, on_every_store},
};

on_every_store!(
    is_stated_only_in_its_own_refusal_and_alone,
    stays_spent_when_anything_else_refuses,
    needs_no_other_limiter_and_no_route,
);

async fn is_stated_only_in_its_own_refusal_and_alone(backend: Backend) {
    let store = backend.store().await;
    let site = Site::behind(by_address(&store, [BURST]).flood(FLOOD)).await;
    for _ in 0..5 {
        let served = site.get("/").await;
        assert_eq!(served.stated(), ["burst"]);
        assert_eq!(served.header("ratelimit-policy"), Some(r#""burst";q=10;w=60"#));
    }
    for path in ["/", "/search"] {
        let refused = site.get(path).await;
        assert_eq!((refused.status, refused.retry_after()), (429, Some(60)));
        assert_eq!(refused.header("ratelimit"), Some(r#""flood";r=0;t=60"#));
        assert_eq!(refused.header("ratelimit-policy"), Some(r#""flood";q=5;w=60"#));
        assert_eq!(refused.json()["violated-policies"], json!(["flood"]));
    }
    assert_eq!(left(&store, [BURST, SEARCH]).await, [5, 3]);
    assert_eq!(site.send(get_from("192.0.2.2", "/")).await.status, 200);
    backend.clock.advance(MINUTE);
    assert_eq!(site.get("/").await.r("burst"), 9);
}

async fn stays_spent_when_anything_else_refuses(backend: Backend) {
    let store = backend.store().await;
    let site = Site::behind(by_address(&store, [PAIR]).flood(FLOOD)).await;
    assert_eq!(site.repeat(3, "/").await, [200, 200, 429]);
    assert_eq!(site.get("/").await.stated(), ["pair"]);
    assert_eq!(left(&store, [FLOOD]).await, [1]);

    backend.clock.advance(MINUTE);
    let site = Site::behind(by_address(&store, [BURST]).flood(FLOOD)).await;
    assert_eq!(site.repeat(4, "/search").await, [200, 200, 200, 429]);
    assert_eq!(left(&store, [FLOOD, BURST]).await, [1, 7]);
}

async fn needs_no_other_limiter_and_no_route(backend: Backend) {
    let site = Site::behind(by_address(&backend.store().await, []).flood(PAIR)).await;
    let served = site.get("/").await;
    assert_eq!((served.header("ratelimit"), served.header("ratelimit-policy")), (None, None));
    assert_eq!(site.repeat(2, "/nowhere").await, [404, 429]);
}

#[actix_web::test]
async fn spends_one_token_whatever_the_cost() {
    let store = memory().await;
    Site::behind(by_address(&store, [BURST]).flood(FLOOD).cost(6)).await.get("/").await;
    assert_eq!(left(&store, [FLOOD, BURST]).await, [4, 4]);
}

#[actix_web::test]
async fn never_waits() {
    let site = Site::behind(by_address(&memory().await, [BURST]).flood(PAIR).max_wait(HOUR)).await;
    assert_eq!(site.repeat(3, "/").await, [200, 200, 429]);
}

#[actix_web::test]
async fn ignores_include_and_obeys_exclude() {
    let store = memory().await;
    let limits = by_address(&store, [BURST]).flood(PAIR).include(["/login"]).exclude(["/address"]);
    let site = Site::behind(limits).await;
    assert_eq!(site.repeat(3, "/").await, [200, 200, 429]);
    assert_eq!(site.get("/address").await.status, 200);
    assert_eq!(left(&store, [BURST]).await, [10]);
}

#[actix_web::test]
async fn on_the_app_it_logs_no_warning() {
    let logs = Logs::capture();
    let site = Site::behind(by_address(&memory().await, [BURST]).flood(FLOOD)).await;
    assert_eq!(site.repeat(2, "/search").await, [200, 200]);
    assert_eq!(logs.text(), "");
}

#[actix_web::test]
async fn mounted_behind_routing_is_said_once() {
    let logs = Logs::capture();
    let limits = by_address(&memory().await, []).flood(PAIR);
    let site =
        Site::new(App::new().service(web::scope("/v1").wrap(limits).configure(routes))).await;
    assert_eq!(site.repeat(3, "/v1/login").await, [200, 200, 429]);
    assert_eq!(logs.count("wrap the `App` with it"), 1, "{}", logs.text());
}

#[actix_web::test]
async fn mounted_twice_is_said_once() {
    let (logs, store) = (Logs::capture(), memory().await);
    let (inner, outer) = (by_address(&store, []).flood(PAIR), by_address(&store, []).flood(FLOOD));
    let site = Site::nested(outer, inner).await;
    assert_eq!(site.repeat(3, "/").await, [200, 200, 429]);
    assert_eq!(logs.count("keep it on the outer one only"), 1, "{}", logs.text());
}
